package simulation

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// climate is what a seed draws first. Outages, scripts and the storm all scale with lost_after.
type climate struct {
	lostAfter time.Duration
	// The storm is when there are faults and calls. It begins once every node has its witnesses.
	stormFrom, stormUntil time.Duration
	// gentle means that only servers fail and agents restart, which may cost no job anything.
	gentle bool
	// loss, repeats and slowness are the chances for each message.
	loss, repeats, slowness float64
	plansAhead              bool
}

func (w *world) stormy() bool { return w.stormFrom <= w.now && w.now < w.stormUntil }

// outage is as often short as it is near the times at which leases lapse and nodes are given up.
func (w *world) outage() time.Duration {
	return w.between(0, pick(w, time.Second, w.lostAfter, 2*w.lostAfter, 2*w.lostAfter))
}

const policyText = `lost_after = "%v"
[qos.urgent]
preemptor = true
priority = 100000
users = ["+"]
[qos.spare]
preemptee = %q
users = ["+"]
`

func (w *world) build() {
	w.gentle, w.plansAhead = w.chance(0.15), w.chance(0.8)
	if w.lostAfter = pick[time.Duration](w, 20, 40) * time.Second; !w.gentle {
		w.lostAfter = pick[time.Duration](w, 5, 10, 20, 40) * time.Second
		w.loss, w.repeats, w.slowness = pick(w, 0, 0.01, 0.1), pick(w, 0, 0.05), pick(w, 0, 0.02, 0.2)
	}
	w.ledger = newLedger()
	machines := 0
	newMachine := func(name string) machine {
		machines++
		return machine{w: w, name: name, index: machines - 1, booted: -w.between(time.Second, time.Hour)}
	}
	for i := range pick(w, 1, 3, 3, 3, 5) {
		h := &head{machine: newMachine(fmt.Sprint("s", i+1))}
		h.skew, w.servers = w.between(0, 2*time.Second), append(w.servers, h)
		h.start()
	}
	for i := range pick(w, 1, 2, 3, 3, 3, 4, 4, 6) {
		n := &node{machine: newMachine(fmt.Sprint("n", i+1)), capacity: &api.Capacity{Cpus: 4, MemBytes: 4 << 30, Gpus: 2}, hooks: w.chance(0.3)}
		n.journal = [2]*file{{node: n, name: "journal.0"}, {node: n, name: "journal.1"}}
		w.nodes = append(w.nodes, n)
		n.startAgent()
	}
	w.users.machine = newMachine("login")
	w.say("%d servers, %d nodes, %+v", len(w.servers), len(w.nodes), w.climate)
	w.found()
	w.tendConsensus()
	w.awaitStorm()
}

// found writes the log's first entry, in which the nodes have enrolled.
func (w *world) found() {
	rules, err := policy.Parse(fmt.Sprintf(policyText, w.lostAfter, pick(w, "requeue", "suspend", "suspend", "checkpoint")))
	if err != nil {
		w.fail("the policy: %v", err)
	}
	op := &api.FoundOp{Founding: &api.Founding{Name: "c"}, Server: &api.Server{Name: "s1"}, Policy: rules}
	entry := &api.Entry{Format: api.Format, TimeNs: w.users.Now().UnixNano(), Commands: []*api.Command{{Op: &api.Command_Found{Found: op}}}}
	for _, n := range w.nodes {
		entry.Commands = append(entry.Commands, &api.Command{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: n.name, KeyId: n.name}}})
	}
	data, _ := proto.Marshal(entry)
	w.raft.log = [][]byte{data}
}

func (w *world) awaitStorm() {
	nodes := slices.Collect(w.ledger.view.Nodes())
	if len(nodes) == 0 || slices.ContainsFunc(nodes, func(n *fsm.Node) bool { return n.Facts == nil || len(nodes) > 1 && n.Terms == nil }) {
		w.after(w.lostAfter/20, nil, w.awaitStorm)
		return
	}
	length := 3 * w.lostAfter
	w.stormFrom, w.stormUntil = w.now, w.now+length
	w.planWork(length * 2 / 3)
	// Each seed has its own few kinds of fault, so that some have many of one kind.
	var kinds []func()
	for range 2 + w.rand.IntN(4) {
		if w.gentle {
			kinds = append(kinds, pick(w, w.crashServer, w.crashAllServers, w.stopServer, w.changeLeader, w.isolateLeader, w.restartAgent))
		} else {
			kinds = append(kinds, pick(w, w.crashServer, w.crashAllServers, w.stopServer, w.changeLeader, w.isolateLeader,
				w.crashAgent, w.stopAgent, w.crashSupervisor, w.cutPower, w.cutPower, w.doomNode,
				w.isolateNode, w.isolateNode, w.partition, w.partition, w.breakStream, w.makeBusy, w.stepClock, w.slander))
		}
	}
	for range 1 + w.rand.IntN(10) {
		w.after(w.between(0, length*5/6), nil, pick(w, kinds...))
	}
	w.ledger.provoke = func() {
		if w.stormy() && w.chance(0.15) {
			w.after(w.lag(), nil, pick(w, kinds...))
		}
	}
}

// anyNode prefers the one that last started a script, since the moments after that are the delicate ones.
func (w *world) anyNode() *node {
	if name := w.ledger.lastStartOn; name != "" && w.chance(0.5) {
		return w.node(name)
	}
	return pick(w, w.nodes...)
}

func (w *world) crashHead(h *head) {
	if !h.process.dead {
		w.saw("server crashed", h.name)
		h.crash()
		w.after(w.outage(), nil, h.start)
	}
}

func (w *world) crashServer() { w.crashHead(w.seekLeader()) }

func (w *world) crashAllServers() {
	for _, h := range w.servers {
		w.crashHead(h)
	}
}

func (w *world) stopServer() {
	h := w.seekLeader()
	w.saw("server stopped", h.name)
	h.process.stoppedUntil = max(h.process.stoppedUntil, w.now+w.outage())
}

func (w *world) changeLeader() { w.elect() }

// isolateLeader parts a server from the others, and leaves it its agents.
func (w *world) isolateLeader() {
	h, lasting := w.seekLeader(), w.outage()
	w.saw("server cut off", h.name)
	for _, other := range w.servers {
		w.cut(&h.machine, &other.machine, lasting)
	}
}

func (w *world) restartAgent() { w.killAgent(w.lag()) }
func (w *world) crashAgent()   { w.killAgent(w.outage()) }

// steadyAgent is an agent that runs and has its supervisor, or nil. A node that
// loses both at once has nobody to freeze its jobs, which is a limit of promise 2.
func (w *world) steadyAgent() *daemon {
	if n := w.anyNode(); n.agent != nil && n.supervisor != nil && n.agent.stoppedUntil <= w.now {
		return n.agent
	}
	return nil
}

func (w *world) killAgent(lasting time.Duration) {
	if d := w.steadyAgent(); d != nil {
		w.saw("agent crashed", d.name)
		d.crash()
		w.after(lasting, nil, d.startAgent)
	}
}

func (w *world) stopAgent() {
	if d := w.steadyAgent(); d != nil {
		w.saw("agent stopped", d.name)
		d.stoppedUntil = w.now + w.outage()
	}
}

func (w *world) crashSupervisor() {
	if d := w.steadyAgent(); d != nil {
		w.saw("supervisor crashed", d.name)
		d.supervisor.crash()
	}
}

func (w *world) cutPower() {
	if n := w.anyNode(); !n.off {
		w.saw("power cut", n.name)
		n.powerOff()
	}
}

func (w *world) doomNode() { w.anyNode().doomed = true }

func (w *world) isolateNode() {
	n := w.anyNode()
	w.split(func(m *machine) bool { return m == &n.machine })
}

func (w *world) partition() { w.split(func(*machine) bool { return w.chance(0.4) }) }

// split cuts some machines from the rest, in one direction or both.
func (w *world) split(apart func(*machine) bool) {
	var sides [2][]*machine
	names := ""
	add := func(m *machine) {
		if apart(m) {
			sides[0], names = append(sides[0], m), names+" "+m.name
		} else {
			sides[1] = append(sides[1], m)
		}
	}
	for _, h := range w.servers {
		add(&h.machine)
	}
	for _, n := range w.nodes {
		add(&n.machine)
	}
	way, lasting := pick(w, "mute", "deaf", "cut off", "cut off"), w.outage()
	w.saw("machines "+way, fmt.Sprintf("for %v%s", lasting, names))
	for _, in := range sides[0] {
		for _, out := range sides[1] {
			if way != "deaf" {
				w.cut(in, out, lasting)
			}
			if way != "mute" {
				w.cut(out, in, lasting)
			}
		}
	}
}

func (w *world) breakStream() {
	if d := w.steadyAgent(); d != nil && d.stream != nil {
		w.saw("stream broke", d.name)
		d.stream.up.loseTail()
		d.lose(d.stream)
	}
}

func (w *world) makeBusy() {
	n := w.anyNode()
	probe := func(trouble string) {
		if n.trouble = trouble; n.agent != nil {
			d := n.agent
			w.after(0, &d.process, func() { d.logic.Probed(n.trouble) })
		}
	}
	probe("its load is high")
	w.after(w.outage(), nil, func() { probe("") })
}

func (w *world) stepClock() {
	n := w.anyNode()
	n.skew = w.between(-time.Hour, time.Hour)
	w.saw("clock stepped", n.name)
}

// slander is gossip's false word that a node is dead.
func (w *world) slander() {
	h, n := w.seekLeader(), w.anyNode()
	w.after(0, h.process, func() { h.gossiped(n.name, false, nil) })
}
