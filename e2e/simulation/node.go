package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/agent"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
	"github.com/batchd/batchd/server"
)

// node is a machine that runs jobs.
type node struct {
	machine
	capacity *api.Capacity
	hooks    bool
	journal  [2]*file
	// trouble is what its probes find.
	trouble string
	// doomed has the power fail during the next sync.
	off, doomed bool
	// agent and supervisor are nil while there is none.
	agent      *daemon
	supervisor *supervisor
	// parts is what has processes or holds resources here, whoever knows of it.
	parts []*part
}

func (n *node) powerOff() {
	w := n.w
	if n.agent != nil {
		n.agent.dead, n.agent = true, nil
	}
	if n.supervisor != nil {
		n.supervisor.dead, n.supervisor = true, nil
	}
	n.off, n.doomed = true, false
	n.killParts()
	for _, f := range n.journal {
		f.losePower()
	}
	w.after(w.outage(), nil, func() {
		w.say("%s: boots", n.name)
		n.off, n.booted = false, w.now-w.between(time.Second, time.Minute)
		n.startAgent()
	})
}

// daemon is one life of a node's agent: the agent's own logic, and a model of its goroutines.
type daemon struct {
	process
	*node
	logic  *agent.Simulated
	link   *link
	stream *stream
}

func (n *node) startAgent() {
	if n.off || n.agent != nil {
		return
	}
	d := &daemon{node: n}
	n.agent, d.logic, d.idle = d, agent.NewSimulated(n.name, n.hooks, d), d.talk
	if !d.supervise() {
		return
	}
	n.w.after(n.w.lag(), &d.process, func() { d.logic.Probed(n.trouble) })
	n.w.after(n.w.lag(), &d.process, d.connect)
	var beat func()
	beat = func() { n.w.after(d.logic.Beat(), &d.process, beat) }
	n.w.after(0, &d.process, beat)
}

// supervise connects to the supervisor, and starts one if there is none. It reports false if the power failed meanwhile.
func (d *daemon) supervise() bool {
	if d.supervisor == nil && !d.startSupervisor() {
		return false
	}
	link, states := d.supervisor.attach(d)
	if !d.dead {
		d.link = link
		d.logic.Supervised(link, states)
	}
	return !d.dead
}

func (d *daemon) crash() {
	d.dead, d.agent = true, nil
	if s := d.stream; s != nil {
		s.up.loseTail()
		s.hangUp()
	}
	d.link.orders.loseTail()
	d.link.orders.send(d.link.supervisor.exitIfIdle)
}

func (d *daemon) Later(done func()) { d.w.after(d.w.lag(), &d.process, done) }

func (d *daemon) Poll(poll *lease.Poll, vouched func()) {
	w, deadline := d.w, d.w.now+poll.Patience()
	for _, witness := range poll.Terms.Witnesses {
		other, answered := w.node(witness.Name).agent, false
		if other == nil {
			continue
		}
		w.packet(&d.machine, &other.machine, &other.process, func() {
			if !other.logic.Vouch() {
				return
			}
			w.packet(&other.machine, &d.machine, &d.process, func() {
				if !answered && w.now <= deadline {
					answered = true
					w.Seen["witness vouched"]++
					vouched()
				}
			})
		})
	}
}

func (d *daemon) Gossip(health *api.Health) {
	d.w.say("%s: its health is %q", d.name, health.Busy)
	for _, h := range d.w.servers {
		if h.term != nil {
			d.w.packet(&d.machine, &h.machine, h.process, func() { h.gossiped(d.name, true, health) })
		}
	}
}

func (h *head) gossiped(node string, alive bool, health *api.Health) {
	if h.term != nil {
		h.term.leader.Gossiped(node, alive, health)
	}
}

func (w *world) node(name string) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == name })]
}

// stream is an agent's connection to a server, with each end's own idea of it.
type stream struct {
	up, down pipe
	// answered means that the agent has had its first orders.
	answered     bool
	agentSilence alarm

	session       *server.SimulatedSession
	hungUp        bool
	leaderSilence alarm
}

func (d *daemon) connect() {
	w, h := d.w, d.w.seekLeader()
	s := &stream{up: pipe{from: &d.machine, to: &h.machine, reader: h.process}, down: pipe{from: &h.machine, to: &d.machine, reader: &d.process}}
	d.stream, s.agentSilence = s, alarm{w: w, on: &d.process, ring: func() { d.lose(s) }}
	s.agentSilence.set(api.SilenceTimeout)
	closeDown := func() { s.down.send(func() { d.lose(s) }) }
	if h.process.dead && w.chance(0.7) {
		closeDown()
		return
	}
	hello := d.logic.Hello(&api.NodeFacts{Capacity: d.capacity, Address: d.name})
	s.up.send(func() {
		t := h.term
		if t == nil {
			closeDown()
			return
		}
		t.Go(func() {
			session, err := t.leader.Open(d.name, hello, func(orders *api.Orders) { s.down.send(func() { d.obey(s, orders) }) })
			if err == nil {
				s.session, s.leaderSilence = session, alarm{w: w, on: h.process, ring: session.FellSilent}
				if s.leaderSilence.set(api.SilenceTimeout); s.hungUp {
					session.Break()
				}
				session.Instruct()
				s.leaderSilence.stop()
			}
			// A server that lost its power closes nothing.
			if !h.process.dead || w.chance(0.5) {
				closeDown()
			}
		})
	})
}

func (d *daemon) obey(s *stream, orders *api.Orders) {
	if d.stream != s {
		return
	}
	if s.agentSilence.set(api.SilenceTimeout); !s.answered {
		d.w.say("%s: has a session with %s", d.name, s.up.to.name)
		s.answered = true
		d.logic.Connected()
	}
	if d.logic.Orders(orders); d.w.stormy() && d.w.chance(d.w.repeats) {
		d.logic.Orders(orders)
	}
}

func (d *daemon) talk() {
	s := d.stream
	if s == nil || !s.answered {
		return
	}
	for message := d.logic.Outgoing(); message != nil; message = d.logic.Outgoing() {
		hear := func() {
			s.leaderSilence.set(api.SilenceTimeout)
			if len(message.Reports) == 0 {
				s.session.Hear(message)
			} else {
				// The leader writes to the reports that it gets.
				s.session.Hear(proto.CloneOf(message))
			}
		}
		if s.up.send(hear); d.w.stormy() && d.w.chance(d.w.repeats) {
			s.up.send(hear)
		}
	}
}

func (d *daemon) lose(s *stream) {
	if d.stream != s {
		return
	}
	if s.answered {
		d.w.say("%s: lost its session", d.name)
	}
	d.stream = nil
	s.hangUp()
	d.w.after(d.w.between(50*ms, 500*ms), &d.process, d.connect)
}

func (s *stream) hangUp() {
	s.up.send(func() {
		if s.hungUp = true; s.session != nil {
			s.session.Break()
		}
	})
}
