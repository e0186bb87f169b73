package server

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/lease"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// World is what a simulation puts in place of the clock, the goroutines and Raft for one term.
// It runs one task at a time, and changes between them only in the methods that wait.
type World interface {
	Now() time.Time
	SinceElection() lease.Instant
	// Go starts a task.
	Go(task func())
	// Wait lets the other tasks run, until ready holds, patience runs out or the term ends.
	Wait(patience time.Duration, ready func() bool)
	// Commit waits for an entry to be applied here. It gives nil if the outcome is unknown.
	Commit(entry []byte) []fsm.Answer
	// Barrier, StillLeads and Histories wait for the other servers, as in surroundings.
	Barrier() bool
	StillLeads() bool
	Histories() []uint64
}

// Simulated is a server without Raft, disk or network. It decides nothing: it joins the daemon's own logic to a World.
type Simulated struct{ s *server }

// NewSimulated is a server with an empty state.
func NewSimulated(log *slog.Logger) Simulated {
	s := &server{log: log, archiveDue: newSignal()}
	s.replica = newReplica(s.carryOut, defaultSnapshotBytes)
	return Simulated{s}
}

// View is the state as far as this server has applied the log.
func (s Simulated) View() *fsm.View { return s.s.replica.view() }

// Apply takes a committed entry.
func (s Simulated) Apply(index uint64, entry []byte) []fsm.Answer {
	answers, _ := s.s.replica.Apply(&raft.Log{Index: index, Data: entry}).([]fsm.Answer)
	return answers
}

// Restore replaces the state with a snapshot.
func (s Simulated) Restore(snapshot io.Reader) error {
	return s.s.replica.Restore(io.NopCloser(snapshot))
}

// SimulatedTerm is a spell of leadership. Its methods that wait are for the World's tasks.
type SimulatedTerm struct {
	t     *term
	world World
	ctx   context.Context
	end   context.CancelFunc
}

// Lead starts a term's proposer and loops. The server must have applied all that earlier leaders committed.
func (s Simulated) Lead(world World, finished History) *SimulatedTerm {
	l := &SimulatedTerm{world: world}
	l.ctx, l.end = context.WithCancel(context.Background())
	l.t = s.s.newTerm(l.ctx, finished, world.SinceElection)
	l.t.surroundings = l
	// Lingering is on the real clock. To the rest it is no more than a report that comes late.
	l.t.unhurried = func() bool { return false }
	s.s.term.Store(l.t)
	world.Go(func() {
		for l.wait(forever, func() bool { return len(l.t.waiting) > 0 }) {
			batch, entry := l.t.gather(<-l.t.waiting, world.Now())
			answerAll(batch, world.Commit(entry))
		}
	})
	for _, loop := range l.t.loops() {
		world.Go(func() { loop(l.ctx) })
	}
	return l
}

// End ends the term. The World must then let every task run to its end.
func (l *SimulatedTerm) End() {
	l.end()
	l.t.server.term.Store(nil)
}

// SetQuick stands for how long the last pass took, which decides whether the proposer plans ahead.
func (l *SimulatedTerm) SetQuick(quick bool) { l.t.planner.quick = quick }

// Health is what the leader has heard of a node.
func (l *SimulatedTerm) Health(node string) (sched.NodeState, string) {
	return l.t.presence.health(node)
}

// Gossiped takes news by gossip.
func (l *SimulatedTerm) Gossiped(node string, alive bool, health *api.Health) {
	l.t.presence.gossiped(node, alive, health)
}

// Submit is the call of that name, from an ordinary user.
func (l *SimulatedTerm) Submit(name string, request *api.SubmitRequest) (*api.SubmitResponse, error) {
	return l.t.submit(l.ctx, l.admit(name), request)
}

// ControlJobs is the call of that name, from an ordinary user.
func (l *SimulatedTerm) ControlJobs(name string, request *api.ControlJobsRequest) (*api.ControlJobsResponse, error) {
	return l.t.controlJobs(l.ctx, l.admit(name), request)
}

// admit waits out an eviction, since a task that blocked on that lock would stop all others.
func (l *SimulatedTerm) admit(name string) user {
	for !l.t.eviction.TryRLock() {
		l.world.Wait(retryPause, func() bool { return false })
	}
	l.t.eviction.RUnlock()
	return rightsOf(host.Caller{User: host.User{Name: name}}, l.t.replica.view().Policy)
}

// SimulatedSession is the leader's end of an agent's stream.
type SimulatedSession struct {
	l    *SimulatedTerm
	w    *ordersWriter
	over bool
}

// Open registers a node whose key ID is its name.
func (l *SimulatedTerm) Open(node string, hello *api.AgentMessage, send func(*api.Orders)) (*SimulatedSession, error) {
	s, err := l.t.register(l.ctx, pki.Peer{Role: api.Role_ROLE_AGENT, Name: node, KeyID: node}, hello)
	if err != nil {
		return nil, err
	}
	opened := &SimulatedSession{l: l}
	s.end = func() { opened.over = true }
	opened.w, err = l.t.open(s, hello, func(orders *api.Orders) error { send(orders); return nil })
	return opened, err
}

// Instruct sends orders until the session is over.
func (s *SimulatedSession) Instruct() {
	defer s.l.t.presence.detach(s.w.session, connectionBroke)
	var next lease.Instant
	for beat := true; !s.over && s.l.ctx.Err() == nil; {
		if sent, err := s.l.t.tell(s.w, beat); err != nil {
			return
		} else if sent {
			next = s.l.world.SinceElection() + HeartbeatPause
		}
		s.l.wait(next-s.l.world.SinceElection(), func() bool { return s.over || len(s.w.due) > 0 })
		beat = !s.w.due.take()
	}
}

// Hear takes a message of the agent's.
func (s *SimulatedSession) Hear(message *api.AgentMessage) {
	if !s.over && s.l.t.hear(s.l.ctx, s.w.session, message) != nil {
		s.Break()
	}
}

// FellSilent says that no message has come for api.SilenceTimeout.
func (s *SimulatedSession) FellSilent() { s.l.t.fellSilent(s.w.session) }

// Break says that the stream broke.
func (s *SimulatedSession) Break() { s.over = true }

// What follows is the term's surroundings.

func (l *SimulatedTerm) wait(patience time.Duration, ready func() bool) bool {
	l.world.Wait(patience, ready)
	return l.ctx.Err() == nil
}

func (l *SimulatedTerm) now() time.Time { return l.world.Now() }

func (l *SimulatedTerm) pause(_ context.Context, d time.Duration) bool {
	return l.wait(d, func() bool { return false })
}

func (l *SimulatedTerm) waitFor(_ context.Context, due signal, patience time.Duration) bool {
	defer due.take()
	return l.wait(patience, func() bool { return len(due) > 0 })
}

func (l *SimulatedTerm) lock(mu *sync.Mutex) {
	for !mu.TryLock() {
		l.wait(forever, func() bool {
			free := mu.TryLock()
			if free {
				mu.Unlock()
			}
			return free
		})
	}
}

func (l *SimulatedTerm) propose(ctx context.Context, command *api.Command) (*api.Result, error) {
	var answer *fsm.Answer
	if l.ctx.Err() != nil || l.t.send(ctx, command, func(a fsm.Answer) { answer = &a }) != nil {
		return nil, errLeadershipLost
	}
	if l.wait(forever, func() bool { return answer != nil }); answer == nil {
		return nil, errLeadershipLost
	}
	return answer.Result, answer.Err
}

func (l *SimulatedTerm) barrier(context.Context) bool       { return l.world.Barrier() }
func (l *SimulatedTerm) stillLeads(context.Context) bool    { return l.world.StillLeads() }
func (l *SimulatedTerm) histories(context.Context) []uint64 { return l.world.Histories() }

// take lowers the signal, and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}
