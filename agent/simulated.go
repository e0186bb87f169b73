package agent

import (
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/lease"
)

// World is what a simulation puts in place of an agent's machine. No method calls the agent back before it returns.
type World interface {
	Now() time.Time
	Uptime() lease.Instant
	// Later calls done when a slow step is over.
	Later(done func())
	// Poll asks the witnesses, and calls vouched for each yes.
	Poll(poll *lease.Poll, vouched func())
	// Gossip spreads the node's health.
	Gossip(health *api.Health)
}

// Simulated is an agent without goroutines, files or network. It decides nothing: it joins the
// daemon's own node and outbox to a World. Every step succeeds, and no output is spooled.
type Simulated struct {
	world World
	node  *node
	// outbox is the last session's.
	outbox *outbox
}

// NewSimulated is an agent that has yet to meet its supervisor. With hooks it has a prologue and an epilogue.
func NewSimulated(name string, hooks bool, world World) *Simulated {
	s := &Simulated{world: world, outbox: &outbox{}}
	s.node = newNode(nodeSettings{name: name, prologue: hooks, epilogue: hooks}, s)
	return s
}

// Supervised takes a new connection to the supervisor.
func (s *Simulated) Supervised(supervisor supervisorOrders, states []*api.PartState) {
	s.node.supervised(supervisor, states)
}

// Unsupervised says why there is no supervisor.
func (s *Simulated) Unsupervised(cause string) { s.node.unsupervised(cause) }

// Updated takes the supervisor's news.
func (s *Simulated) Updated(states ...*api.PartState) { s.node.updated(states) }

// Probed takes why the node is busy, or that it is not.
func (s *Simulated) Probed(trouble string) { s.node.probed(trouble) }

// Beat drives the lease, and gives the time until the next beat.
func (s *Simulated) Beat() time.Duration { return s.node.beat() }

// Vouch answers another node's poll.
func (s *Simulated) Vouch() bool { return s.node.member.Vouch(s.uptime()) }

// Hello is a session's first message.
func (s *Simulated) Hello(facts *api.NodeFacts) *api.AgentMessage {
	return hello(s, facts, &api.Recollection{Tenancies: s.node.tenancies()}, s.node.health)
}

// Connected begins a session whose leader has answered.
func (s *Simulated) Connected() {
	s.outbox = &outbox{waiting: make(chan struct{}, 1)}
	s.outbox.putHealth(s.node.health)
	s.node.connected()
}

// Orders takes one message of the session.
func (s *Simulated) Orders(orders *api.Orders) { s.node.orders(orders) }

// Outgoing is the session's next message, or nil if none is due.
func (s *Simulated) Outgoing() *api.AgentMessage {
	select {
	case <-s.outbox.waiting:
		return s.outbox.take()
	default:
		return nil
	}
}

// What follows is the node's effects.

func (s *Simulated) now() time.Time         { return s.world.Now() }
func (s *Simulated) uptime() lease.Instant  { return s.world.Uptime() }
func (s *Simulated) pulse(pulse *api.Pulse) { s.outbox.putPulse(pulse) }
func (s *Simulated) interrupt(uint64)       {}
func (s *Simulated) discard(string)         {}

func (s *Simulated) poll(poll *lease.Poll) { s.world.Poll(poll, func() { s.node.vouched(poll) }) }

func (s *Simulated) report(report *api.Report) {
	if s.outbox.add(report) {
		s.outbox.wake()
	} else {
		s.world.Later(s.outbox.wake)
	}
}

func (s *Simulated) announce(health *api.Health) {
	s.outbox.putHealth(health)
	s.world.Gossip(health)
}

func (s *Simulated) begin(st step) {
	var result stepResult
	switch st.kind {
	case stepIdentify:
		result.owner = &account.User{Name: st.job.Spec.User, Home: "/"}
	case stepEpilogue:
		st.note.EpilogueDue, result.note = false, st.note
	}
	s.world.Later(func() { s.node.stepDone(st.placement, result) })
}
