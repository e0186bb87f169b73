package main

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

// victims is the daemons that a kind of fault can strike.
type victims int

const (
	aServer victims = iota
	anAgent
	anyDaemon
)

type kind struct {
	name    string
	victims victims
	// layer is what it takes hold of. A daemon has one fault at a time in each.
	layer string
	// inject strikes the victim, or on the network the victim's side, which it comes first in.
	inject func(w *world, side []*rig.Daemon) (mend func())
}

const (
	process = "process"
	network = "network"
)

var kinds = []kind{
	{"kill-server", aServer, process, kill},
	{"stop-server", aServer, process, pause},
	{"kill-agent", anAgent, process, kill},
	{"stop-agent", anAgent, process, pause},
	{"kill-supervisor", anAgent, process, func(_ *world, side []*rig.Daemon) func() {
		side[0].AwaitSupervisor()
		side[0].KillSupervisor()
		return func() {}
	}},
	{"stop-supervisor", anAgent, process, func(_ *world, side []*rig.Daemon) func() { return side[0].PauseSupervisor() }},
	{"split", anyDaemon, network, func(w *world, side []*rig.Daemon) func() {
		w.Split(side...)
		return w.Heal
	}},
	{"deaf", anyDaemon, network, func(w *world, side []*rig.Daemon) func() {
		w.Drop(without(w.daemons, side), side)
		return w.Heal
	}},
	{"mute", anyDaemon, network, func(w *world, side []*rig.Daemon) func() {
		w.Drop(side, without(w.daemons, side))
		return w.Heal
	}},
	{"cut-servers", anyDaemon, network, func(w *world, side []*rig.Daemon) func() {
		if servers := without(w.Servers, side); len(servers) > 0 {
			w.Drop(side, servers)
			w.Drop(servers, side)
		}
		return w.Heal
	}},
	{"fill-server", aServer, "disk", fill},
	{"fill-agent", anAgent, "disk", fill},
	{"hang-mount", anyDaemon, "mount", func(w *world, side []*rig.Daemon) func() { return side[0].Hang(w.Path(mountDir)) }},
}

func kill(_ *world, side []*rig.Daemon) func() {
	side[0].Kill()
	return side[0].Start
}

func pause(_ *world, side []*rig.Daemon) func() {
	side[0].Pause()
	return side[0].Continue
}

func fill(w *world, side []*rig.Daemon) func() {
	w.disks[side[0]].Fill()
	return w.disks[side[0]].Free
}

func without(all, some []*rig.Daemon) []*rig.Daemon {
	return slices.DeleteFunc(slices.Clone(all), func(d *rig.Daemon) bool { return slices.Contains(some, d) })
}

func kindNames() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

// fault is a kind and whom it strikes. Daemons are numbered from the leader, through the other servers, to the agents.
type fault struct {
	kind
	side []int
}

// clashes reports whether two faults cannot be had at once.
func (f fault) clashes(other fault) bool {
	// A stopped supervisor on a silent node cannot freeze its jobs, which is a stated limit of the promises.
	unfenced := func(a, b fault) bool { return a.name == "stop-supervisor" && b.layer == network }
	return f.layer == other.layer && (f.layer == network || f.side[0] == other.side[0]) || unfenced(f, other) || unfenced(other, f)
}

// nemesis injects faults in rounds. What it draws depends on the seed alone.
type nemesis struct {
	*world
	rand *rand.Rand
	// deck is the kinds still to come before any comes again.
	deck   []kind
	rounds int
	counts map[string]int
}

func newNemesis(w *world) *nemesis {
	return &nemesis{world: w, rand: w.random(0), counts: map[string]int{}}
}

// draw gives up to five faults that can be had at once.
func (n *nemesis) draw() (faults []fault) {
	if len(n.deck) == 0 {
		n.deck = slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !slices.Contains(n.kinds, k.name) })
		n.rand.Shuffle(len(n.deck), func(i, j int) { n.deck[i], n.deck[j] = n.deck[j], n.deck[i] })
	}
	most := 1 + n.rand.IntN(5)
	n.deck = slices.DeleteFunc(n.deck, func(k kind) bool {
		f := fault{k, n.drawSide(k)}
		fits := len(faults) < most && !slices.ContainsFunc(faults, f.clashes)
		if fits {
			faults = append(faults, f)
		}
		return fits
	})
	return faults
}

func (n *nemesis) drawSide(k kind) []int {
	side := n.rand.Perm(serverCount + nodeCount)
	switch {
	case k.victims == aServer:
		// The leader has more than its share.
		return []int{max(0, n.rand.IntN(serverCount+1)-1)}
	case k.victims == anAgent:
		return []int{serverCount + n.rand.IntN(nodeCount)}
	case k.layer == network:
		return side[:1+n.rand.IntN(len(side)/2)]
	}
	return side[:1]
}

func (n *nemesis) upTo(d time.Duration) time.Duration { return time.Duration(n.rand.Int64N(int64(d))) }

// round injects some faults, lets them last, and mends them in another order.
func (n *nemesis) round() {
	daemons, lasting := n.leaderFirst(), n.upTo(2*time.Second)
	// Some rounds freeze jobs, and some outlast the leases.
	switch n.rounds++; n.rounds % 6 {
	case 2:
		lasting += lostAfter + 4*time.Second
	case 5:
		lasting = lostAfter/2 + n.upTo(lostAfter/2+time.Second)
	}
	var mends []func()
	for _, f := range n.draw() {
		var side []*rig.Daemon
		var names []string
		for _, number := range f.side {
			side, names = append(side, daemons[number]), append(names, daemons[number].Name)
		}
		// A mount hangs where the daemon's process has it, so there must be one.
		if f.layer == "mount" && !side[0].Running() {
			continue
		}
		n.logf("%s %v", f.name, names)
		mends = append(mends, f.inject(n.world, side))
		n.counts[f.name]++
		n.wait(n.upTo(200 * time.Millisecond))
	}
	n.wait(lasting)
	n.rand.Shuffle(len(mends), func(i, j int) { mends[i], mends[j] = mends[j], mends[i] })
	for _, mend := range mends {
		mend()
	}
	if len(mends) > 0 {
		n.logf("mended")
	}
	n.wait(n.upTo(2 * time.Second))
	// An agent that died before it had replaced its supervisor would leave nobody to freeze the jobs.
	for _, agent := range n.agents {
		agent.AwaitSupervisor()
	}
}

func (n *nemesis) leaderFirst() []*rig.Daemon {
	var status rig.Status
	// Without a leader any order will do.
	_ = json.Unmarshal([]byte(n.Admin.Try("cluster", "status", "--json", "--timeout", "1s").Stdout), &status)
	daemons := slices.Clone(n.daemons)
	at := max(0, slices.IndexFunc(daemons, func(d *rig.Daemon) bool { return d.Name == status.Leader }))
	daemons[0], daemons[at] = daemons[at], daemons[0]
	return daemons
}
