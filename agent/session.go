package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

const (
	// sessionPause spaces out sessions that break as soon as they stand.
	sessionPause         = 100 * time.Millisecond
	startReportDelay     = 10 * time.Millisecond
	maxReportsPerMessage = 1000
)

var errSilent = errors.New("the server fell silent")

// Stream is an agent's end of a session.
type Stream interface {
	Send(*api.AgentMessage) error
	Receive() (*api.Orders, error)
	Close() error
}

// session is one stream to the leader.
type session struct {
	address string
	stream  Stream
	// ctx ends with the session, and end ends it.
	ctx     context.Context
	end     context.CancelCauseFunc
	silence *time.Timer
	outbox  outbox
}

// keepSession holds a session with whichever server leads, until ctx ends or the leader refuses this node.
func (a *agent) keepSession(ctx context.Context) error {
	silent := ""
	for ctx.Err() == nil {
		var s *session
		var first *api.Orders
		err := a.daemon.SeekLeader(ctx, func(ctx context.Context, address string) (err error) {
			// The others are asked before more time is spent on a server that just fell silent.
			if address == silent {
				silent = ""
				return errSilent
			}
			s, first, err = a.openSession(ctx, address)
			return err
		})
		began := time.Now()
		if err == nil {
			a.daemon.Log.Info("connected to the leader", "address", s.address)
			if err = a.follow(s, first); errors.Is(err, errSilent) {
				silent = s.address
			}
		}
		switch {
		case ctx.Err() != nil:
		case refused(err):
			return fmt.Errorf("the cluster refused this agent: %s", client.Message(err))
		default:
			a.daemon.Log.Info("lost the leader", "cause", client.Message(err))
			pause(ctx, sessionPause-time.Since(began))
		}
	}
	return nil
}

// refused tells the leader's verdict on this node from its own troubles.
func refused(err error) bool {
	return !client.Transient(err) && slices.Contains([]connect.Code{
		connect.CodeUnauthenticated, connect.CodePermissionDenied, connect.CodeInvalidArgument,
		connect.CodeFailedPrecondition, connect.CodeNotFound, connect.CodeAlreadyExists,
	}, connect.CodeOf(err))
}

// openSession returns once the server has answered as the leader.
func (a *agent) openSession(ctx context.Context, address string) (_ *session, first *api.Orders, err error) {
	recollection, err := a.recollect(ctx)
	if err != nil {
		return nil, nil, err
	}
	s := &session{address: address, outbox: outbox{waiting: make(chan struct{}, 1)}}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.silence = time.AfterFunc(api.SilenceTimeout, func() { s.end(errSilent) })
	if s.stream, err = a.daemon.Cluster(address).Session(s.ctx); err != nil {
		s.end(err)
		return nil, nil, err
	}
	if a.config.Link != nil {
		s.stream = a.config.Link(s.ctx, s.stream)
	}
	// Receive gives the cause of a failed Send.
	_ = s.stream.Send(hello(a, a.facts, recollection, a.health.Load()))
	if first, err = s.receive(); err != nil {
		s.close(err)
		return nil, nil, err
	}
	return s, first, nil
}

func hello(clock effects, facts *api.NodeFacts, recollection *api.Recollection, health *api.Health) *api.AgentMessage {
	return &api.AgentMessage{Facts: facts, Recollection: recollection, Health: health, Pulse: &api.Pulse{AskedNs: int64(clock.uptime()), TimeNs: clock.now().UnixNano()}}
}

func (s *session) receive() (*api.Orders, error) {
	s.silence.Reset(api.SilenceTimeout)
	orders, err := s.stream.Receive()
	s.silence.Stop()
	switch {
	case err != nil && s.ctx.Err() != nil:
		return nil, context.Cause(s.ctx)
	case errors.Is(err, io.EOF):
		return nil, errors.New("the server ended the session")
	}
	return orders, err
}

func (s *session) close(cause error) {
	s.end(cause)
	_ = s.stream.Close()
}

// follow passes the leader's orders to the node until the session breaks.
func (a *agent) follow(s *session, orders *api.Orders) (err error) {
	var talking sync.WaitGroup
	defer talking.Wait()
	defer func() { s.close(err) }()
	talking.Go(s.talk)
	a.leader.set(s)
	// The node gets every message even if the session ends meanwhile: a gap in the whole set would read as removals.
	a.post(a.running, func() { a.connected(s) })
	for ; err == nil; orders, err = s.receive() {
		if len(orders.Servers) > 0 {
			if err := a.daemon.SetServers(orders.Servers); err != nil {
				a.daemon.Log.Warn("cannot store the list of servers", "error", err)
			}
		}
		a.daemon.EnterEpoch(orders.Epoch)
		a.daemon.LockOut(orders.Revoked)
		news := orders
		if news.Capacity != nil {
			a.post(a.running, func() { a.resize(news.Capacity) })
		}
		a.post(a.running, func() { a.node.orders(news) })
	}
	return err
}

// talk sends whatever has gathered since the last message. The node's pulses are the heartbeat.
func (s *session) talk() {
	for {
		select {
		case <-s.outbox.waiting:
		case <-s.ctx.Done():
			return
		}
		if s.stream.Send(s.outbox.take()) != nil {
			return
		}
	}
}

// outbox holds the newest unsent word on the node and on each part, so it never blocks and never outgrows the node.
type outbox struct {
	mutex   sync.Mutex
	health  *api.Health
	pulse   *api.Pulse
	reports map[uint64]*api.Report
	waiting chan struct{}
	later   *time.Timer
}

func (o *outbox) putHealth(health *api.Health) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.health = health
	o.wake()
}

func (o *outbox) putPulse(pulse *api.Pulse) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.pulse = pulse
	o.wake()
}

func (o *outbox) putReport(report *api.Report) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if o.add(report) {
		o.wake()
	} else if o.later == nil {
		// Nothing waits on word of a start, so it goes with the next message, which for a short job is its exit.
		o.later = time.AfterFunc(startReportDelay, o.wake)
	}
}

// add reports whether something waits on the report.
func (o *outbox) add(report *api.Report) (urgent bool) {
	if o.reports == nil {
		o.reports = map[uint64]*api.Report{}
	}
	o.reports[report.Placement] = report
	return report.StartedAtNs == 0 || report.Outcome != nil || report.Frozen != 0
}

func (o *outbox) wake() {
	select {
	case o.waiting <- struct{}{}:
	default:
	}
}

func (o *outbox) take() *api.AgentMessage {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	message := &api.AgentMessage{Health: o.health, Pulse: o.pulse}
	if o.later != nil {
		o.later.Stop()
	}
	o.health, o.pulse, o.later = nil, nil, nil
	for _, placement := range slices.Sorted(maps.Keys(o.reports)) {
		if len(message.Reports) == maxReportsPerMessage {
			o.wake()
			break
		}
		message.Reports = append(message.Reports, o.reports[placement])
		delete(o.reports, placement)
	}
	return message
}
