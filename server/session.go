package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
)

const (
	maxOrdersBytes = 4 << 20
	maxFeatures    = 1000
	// HeartbeatPause is how long a leader leaves a stream silent. The answer to the next pulse usually comes first.
	HeartbeatPause = api.HeartbeatInterval * 5 / 4

	connectionBroke = "its connection to the leader broke"
)

// session is one connection of an agent to the leader.
type session struct {
	node, keyID string
	number      uint64
	end         context.CancelFunc
	due         signal
	// revokedUntil is the time of the newest revocation that the agent has.
	revokedUntil int64
	// renewal is the newest that has yet to be sent.
	renewal atomic.Pointer[api.Renewal]
	// skew is the last skewOf the node's clock.
	skew atomic.Int64

	mu sync.Mutex
	// stale holds the placements whose assignment may differ from what the agent was last told.
	stale []uint64
}

func (s *session) mark(placement uint64) {
	s.mu.Lock()
	s.stale = append(s.stale, placement)
	s.mu.Unlock()
	s.due.raise()
}

func (s *session) takeStale() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	stale := s.stale
	s.stale = nil
	slices.Sort(stale)
	return slices.Compact(stale)
}

var errSessionOver = connect.NewError(connect.CodeUnavailable, "the session is over")

// Session registers the agent through the log before it tells it anything. That
// proves this server the leader, and fences whatever an earlier session still has in flight.
func (c clusterService) Session(ctx context.Context, stream api.ClusterSessionServerStream) error {
	t, caller, err := c.member(ctx)
	if err != nil {
		return err
	}
	if caller.Peer.IsServer() {
		return connect.NewError(connect.CodePermissionDenied, "only an agent has a session")
	}
	hello, err := stream.Receive()
	if err != nil {
		return err
	}
	s, err := t.register(ctx, caller.Peer, hello)
	if err != nil {
		return err
	}
	ctx, s.end = context.WithCancel(ctx)
	defer context.AfterFunc(t.proposer.term, s.end)()
	defer t.presence.detach(s, connectionBroke)
	w, err := t.open(s, hello, stream.Send)
	if err != nil {
		return err
	}
	// Returning closes the stream, which ends this goroutine's Receive.
	go t.listen(ctx, s, stream)
	return t.instruct(ctx, w)
}

// register commits a session's number.
func (t *term) register(ctx context.Context, peer pki.Peer, hello *api.AgentMessage) (_ *session, err error) {
	if offer := hello.Facts.GetCapacity(); offer == nil || hello.Pulse == nil || offer.Gpus > api.MaxNodeGPUs || len(offer.Features) > maxFeatures {
		return nil, connect.Errorf(connect.CodeInvalidArgument, "a node must state its pulse and capacity, with at most %d GPUs and %d features", api.MaxNodeGPUs, maxFeatures)
	}
	register := &api.RegisterOp{Node: peer.Name, KeyId: peer.KeyID, Facts: hello.Facts}
	if register.Tenancies, err = newsIn(hello.Recollection, t.replica.view(), register.Node); err != nil {
		return nil, err
	}
	s := &session{node: peer.Name, keyID: peer.KeyID, due: newSignal(), revokedUntil: hello.Recollection.GetRevokedUntilNs()}
	s.skew.Store(int64(skewOf(hello.Pulse, t.now())))
	return s, t.leases.prove(func() error {
		result, err := t.propose(ctx, &api.Command{Op: &api.Command_Register{Register: register}})
		s.number = result.GetNumber()
		return err
	})
}

// open makes a registered session the node's current one.
func (t *term) open(s *session, hello *api.AgentMessage, send func(*api.Orders) error) (*ordersWriter, error) {
	if !t.presence.attach(s, hello.Health) {
		return nil, errSessionOver
	}
	t.leases.pulse(s, hello.Pulse)
	return &ordersWriter{session: s, send: send, told: map[uint64]bool{}}, nil
}

// listen takes an agent's messages until the session ends.
func (t *term) listen(ctx context.Context, s *session, stream api.ClusterSessionServerStream) {
	defer s.end()
	silence := time.AfterFunc(api.SilenceTimeout, func() { t.fellSilent(s) })
	defer silence.Stop()
	for ctx.Err() == nil {
		message, err := stream.Receive()
		if err != nil {
			return
		}
		if silence.Reset(api.SilenceTimeout); t.hear(ctx, s, message) != nil {
			return
		}
	}
}

func (t *term) fellSilent(s *session) {
	t.presence.detach(s, fmt.Sprintf("its agent has been silent for over %v", api.SilenceTimeout))
}

// hear passes an agent's reports to the log, in order and without waiting for them.
func (t *term) hear(ctx context.Context, s *session, message *api.AgentMessage) error {
	t.presence.spoke(s, message.Health)
	if message.Pulse != nil {
		s.skew.Store(int64(skewOf(message.Pulse, t.now())))
		t.leases.pulse(s, message.Pulse)
	}
	if len(message.Reports) == 0 {
		return nil
	}
	unskew(message.Reports, time.Duration(s.skew.Load()))
	op := &api.ReportOp{Node: s.node, Session: s.number, Reports: message.Reports}
	return t.send(ctx, &api.Command{Op: &api.Command_Report{Report: op}}, func(answer fsm.Answer) {
		// The agent repeats its reports in a new session only.
		if answer.Err != nil {
			s.end()
		}
	})
}

// instruct sends a node its whole set of assignments, and then each change.
func (t *term) instruct(ctx context.Context, w *ordersWriter) error {
	heartbeat := time.NewTimer(0)
	defer heartbeat.Stop()
	for beat := true; ; {
		if sent, err := t.tell(w, beat); err != nil {
			return err
		} else if sent {
			heartbeat.Reset(HeartbeatPause)
		}
		select {
		case <-w.due:
			beat = false
		case <-heartbeat.C:
			beat = true
		case <-ctx.Done():
			return errSessionOver
		}
	}
}

// tell sends what the agent has yet to hear, and with beat sends a message even if there is nothing.
func (t *term) tell(w *ordersWriter, beat bool) (sent bool, _ error) {
	// The marks are taken first, so the view is at least as new as each of them.
	renewal, stale := w.renewal.Swap(nil), w.takeStale()
	view := t.replica.view()
	node, whole := view.Node(w.node), w.orders == nil
	// No job may start without a lease.
	if node == nil || node.KeyId != w.keyID || node.Session != w.number || whole && renewal == nil {
		return false, errSessionOver
	}
	if whole {
		w.orders, stale = &api.Orders{Cluster: view.Founding.Name, Epoch: view.Epoch().GetNumber()}, nil
		for h := range view.Holdings(w.node) {
			stale = append(stale, h.Placement)
		}
	}
	if now := t.addresses.Load(); now != w.servers {
		w.servers, w.orders.Servers = now, *now
	}
	if now := node.Facts.Capacity; now != w.capacity {
		w.capacity, w.orders.Capacity, beat = now, now, true
	}
	if renewal != nil && node.NewestTerms() != w.terms {
		w.terms = node.NewestTerms()
		renewal.Terms = w.terms
	}
	if news := api.RevokedAfter(view.Revoked, w.revokedUntil); len(news) > 0 {
		w.orders.Revoked, w.revokedUntil, beat = news, news[len(news)-1].AtNs, true
	}
	if !beat && len(stale) == 0 && renewal == nil {
		return false, nil
	}
	return true, w.write(view, stale, whole, renewal)
}

// ordersWriter turns stale placements into messages of bounded size.
type ordersWriter struct {
	*session
	send func(*api.Orders) error
	// orders is the next message, and nil before the first.
	orders *api.Orders

	// What the agent has been given in this session.
	told     map[uint64]bool
	servers  *[]string
	terms    *api.LeaseTerms
	capacity *api.Capacity
}

func (w *ordersWriter) write(view *fsm.View, placements []uint64, whole bool, renewal *api.Renewal) error {
	blobs, size := map[string]bool{}, 0
	for _, placement := range placements {
		a := view.Assignment(fsm.Notice{Node: w.node, Placement: placement})
		if a == nil {
			delete(w.told, placement)
			w.orders.Removed = append(w.orders.Removed, placement)
			continue
		}
		w.orders.Assignments = append(w.orders.Assignments, a)
		size += proto.Size(a)
		for _, hash := range fsm.BlobHashes(a.Job.GetSpec()) {
			if !w.told[placement] && !blobs[string(hash)] {
				blob := view.Blob(hash)
				blobs[string(hash)], w.orders.Blobs, size = true, append(w.orders.Blobs, blob), size+len(blob.Data)
			}
		}
		if w.told[placement] = true; size >= maxOrdersBytes {
			if err := w.flush(); err != nil {
				return err
			}
			blobs, size = map[string]bool{}, 0
		}
	}
	w.orders.Whole, w.orders.Renewal = whole, renewal
	return w.flush()
}

func (w *ordersWriter) flush() error {
	orders := w.orders
	w.orders = &api.Orders{}
	return w.send(orders)
}
