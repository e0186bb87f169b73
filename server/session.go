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
	"github.com/batchd/batchd/fsm"
)

const (
	maxOrdersBytes = 4 << 20
	maxFeatures    = 1000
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
	if offer := hello.Facts.GetCapacity(); offer == nil || hello.Pulse == nil || offer.Gpus > api.MaxNodeGPUs || len(offer.Features) > maxFeatures {
		return connect.Errorf(connect.CodeInvalidArgument, "a node must state its pulse and capacity, with at most %d GPUs and %d features", api.MaxNodeGPUs, maxFeatures)
	}
	register := &api.RegisterOp{Node: caller.Peer.Name, KeyId: caller.Peer.KeyID, Facts: hello.Facts}
	if register.Tenancies, err = newsIn(hello.Recollection, t.replica.view(), register.Node); err != nil {
		return err
	}
	skew := skewOf(hello.Pulse, time.Now())
	var result *api.Result
	if err := t.leases.prove(func() (err error) {
		result, err = t.propose(ctx, &api.Command{Op: &api.Command_Register{Register: register}})
		return err
	}); err != nil {
		return err
	}

	ctx, end := context.WithCancel(ctx)
	defer context.AfterFunc(t.proposer.term, end)()
	s := &session{node: register.Node, keyID: register.KeyId, number: result.Number, end: end, due: newSignal(), revokedUntil: hello.Recollection.GetRevokedUntilNs()}
	defer t.presence.detach(s, "its connection to the leader broke")
	if !t.presence.attach(s, hello.Health) {
		return errSessionOver
	}
	s.skew.Store(int64(skew))
	t.leases.pulse(s, hello.Pulse)
	// Returning closes the stream, which ends this goroutine's Receive.
	go t.listen(ctx, s, stream)
	return t.instruct(ctx, s, stream)
}

// listen passes an agent's reports to the log, in order and without waiting for them.
func (t *term) listen(ctx context.Context, s *session, stream api.ClusterSessionServerStream) {
	defer s.end()
	silence := time.AfterFunc(api.SilenceTimeout, func() {
		t.presence.detach(s, fmt.Sprintf("its agent has been silent for over %v", api.SilenceTimeout))
	})
	defer silence.Stop()
	// The agent repeats its reports in a new session only.
	endOnFailure := func(answer fsm.Answer) {
		if answer.Err != nil {
			s.end()
		}
	}
	for ctx.Err() == nil {
		message, err := stream.Receive()
		if err != nil {
			return
		}
		silence.Reset(api.SilenceTimeout)
		t.presence.spoke(s, message.Health)
		if message.Pulse != nil {
			s.skew.Store(int64(skewOf(message.Pulse, time.Now())))
			t.leases.pulse(s, message.Pulse)
		}
		if len(message.Reports) == 0 {
			continue
		}
		unskew(message.Reports, time.Duration(s.skew.Load()))
		op := &api.ReportOp{Node: s.node, Session: s.number, Reports: message.Reports}
		if t.send(ctx, &api.Command{Op: &api.Command_Report{Report: op}}, endOnFailure) != nil {
			return
		}
	}
}

// instruct sends a node its whole set of assignments, and then each change.
func (t *term) instruct(ctx context.Context, s *session, stream api.ClusterSessionServerStream) error {
	renewal, view := s.renewal.Swap(nil), t.replica.view()
	if renewal == nil {
		// No job may start without a lease.
		return errSessionOver
	}
	w := ordersWriter{send: stream.Send, node: s.node, told: map[uint64]bool{}, orders: &api.Orders{Cluster: view.Founding.Name, Epoch: view.Epoch().GetNumber()}}
	var stale []uint64
	for h := range view.Holdings(s.node) {
		stale = append(stale, h.Placement)
	}
	heartbeat := time.NewTimer(0)
	defer heartbeat.Stop()
	var servers *[]string
	var terms *api.LeaseTerms
	var capacity *api.Capacity
	for whole, beat := true, true; ; whole = false {
		node := view.Node(s.node)
		if node == nil || node.KeyId != s.keyID || node.Session != s.number {
			return errSessionOver
		}
		if now := t.addresses.Load(); now != servers {
			servers, w.orders.Servers = now, *now
		}
		if now := view.Node(s.node).Facts.Capacity; now != capacity {
			capacity, w.orders.Capacity, beat = now, now, true
		}
		if renewal != nil && node.NewestTerms() != terms {
			terms = node.NewestTerms()
			renewal.Terms = terms
		}
		if news := api.RevokedAfter(view.Revoked, s.revokedUntil); len(news) > 0 {
			w.orders.Revoked, s.revokedUntil, beat = news, news[len(news)-1].AtNs, true
		}
		if beat || len(stale) > 0 || renewal != nil {
			if err := w.write(view, stale, whole, renewal); err != nil {
				return err
			}
			// The answer to the next pulse usually comes first.
			heartbeat.Reset(api.HeartbeatInterval * 5 / 4)
		}
		select {
		case <-s.due:
			beat = false
		case <-heartbeat.C:
			beat = true
		case <-ctx.Done():
			return errSessionOver
		}
		// The marks are taken first, so the view is at least as new as each of them.
		renewal, stale = s.renewal.Swap(nil), s.takeStale()
		view = t.replica.view()
	}
}

// ordersWriter turns stale placements into messages of bounded size.
type ordersWriter struct {
	send func(*api.Orders) error
	node string
	// told holds the placements that the agent has been given in this session.
	told   map[uint64]bool
	orders *api.Orders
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
