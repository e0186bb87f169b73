package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
)

// supervisorOrders is what a node asks of its supervisor. No order blocks, and each may be repeated.
type supervisorOrders interface {
	File(placement uint64, name string) string
	TmpDir(placement uint64) string
	BinDir() string
	Start(placement uint64, spec *api.PartSpec, launch *api.Launch)
	Abort(placement uint64, outcome *api.Outcome)
	Signal(placement uint64, order *api.SignalOrder)
	Suspend(placement uint64, suspension uint32)
	SetWalltime(placement uint64, limit time.Duration)
	SetNote(placement uint64, note []byte)
	Forget(placement uint64)
	Renew(renewal *api.Renewal)
	Terms() *api.LeaseTerms
}

// effects is all else that a node does. No method blocks, or calls the node back.
type effects interface {
	now() time.Time
	// uptime is the monotonic clock that the supervisor reads too.
	uptime() lease.Instant
	// pulse goes to the leader if a session stands.
	pulse(pulse *api.Pulse)
	// poll asks the witnesses, and each yes comes to node.vouched.
	poll(poll *lease.Poll)
	// begin starts a step, whose result comes to node.stepDone even if it is interrupted.
	begin(step step)
	interrupt(placement uint64)
	report(report *api.Report)
	announce(health *api.Health)
	// discard removes spooled output that has been delivered.
	discard(path string)
}

// nodeSettings is what converging needs of an agent's configuration.
type nodeSettings struct {
	name, socket, version string
	prologue, epilogue    bool
	cpus                  uint32
}

// node converges the parts on one node on their assignments. It is a state
// machine: no clock, goroutine, file or network but through effects and
// supervisor, and the same inputs give the same outputs in the same order.
type node struct {
	nodeSettings
	effects    effects
	supervisor supervisorOrders
	cluster    string
	parts      map[uint64]*part

	// early is the session's orders until its set is whole. Acting on them sooner
	// could give out what a stale part still holds.
	early []*api.Orders
	// whole holds for the present session, and informed once it has for any.
	whole, informed bool

	member *lease.Member
	// renewal is the leader's last, for a supervisor that has missed it.
	renewal *api.Renewal

	// The causes of being busy: the probes, the supervisor, and parts that hold what the leader counts as free.
	trouble, supervisorTrouble string
	squatters                  map[uint64]string
	health                     *api.Health
}

func newNode(settings nodeSettings, effects effects) *node {
	return &node{nodeSettings: settings, effects: effects, parts: map[uint64]*part{}, squatters: map[uint64]string{}, trouble: unchecked}
}

// connected begins a session, which has been told nothing.
func (n *node) connected() {
	n.early, n.whole = nil, false
	n.member.Connected()
}

// orders takes one message of the session.
func (n *node) orders(orders *api.Orders) {
	n.cluster = cmp.Or(orders.Cluster, n.cluster)
	switch {
	case n.whole:
		n.convergeSome(n.assign(orders))
	case orders.Whole:
		for _, p := range n.parts {
			p.removed, p.told = true, false
		}
		n.assign(append(n.early, orders)...)
		n.early, n.whole, n.informed = nil, true, true
		n.convergeAll()
	case proto.Size(orders) > 0:
		n.early = append(n.early, orders)
	}
	if n.whole && orders.Renewal != nil {
		n.renewed(orders.Renewal)
	}
}

// assign records what the leader wants, and gives the placements that it spoke of.
func (n *node) assign(messages ...*api.Orders) (touched []uint64) {
	blobs := map[string][]byte{}
	for _, orders := range messages {
		for _, blob := range orders.Blobs {
			blobs[string(blob.Hash)] = blob.Data
		}
		for _, assignment := range orders.Assignments {
			p := n.parts[assignment.Placement]
			if p == nil {
				p = &part{placement: assignment.Placement}
				n.parts[p.placement] = p
			}
			p.assign(assignment, blobs)
			touched = append(touched, p.placement)
		}
		for _, placement := range orders.Removed {
			if p := n.parts[placement]; p != nil {
				p.removed = true
				touched = append(touched, placement)
			}
		}
	}
	return touched
}

// supervised takes a new connection to the supervisor, which may have missed any earlier order.
func (n *node) supervised(supervisor supervisorOrders, states []*api.PartState) {
	n.supervisor, n.supervisorTrouble = supervisor, ""
	if n.member == nil {
		n.member = lease.NewMember(supervisor.Terms(), n.effects.uptime())
	}
	// A new supervisor must start nothing without a lease. One that has a lease may have frozen parts, whose stops must come first.
	if n.renewal != nil && supervisor.Terms() == nil {
		supervisor.Renew(n.renewal)
	}
	known := map[uint64]bool{}
	for _, state := range states {
		placement := state.Report.Placement
		known[placement] = true
		if p := n.parts[placement]; p != nil {
			p.state = state
		} else {
			n.parts[placement] = adopt(state, n.informed)
		}
	}
	for placement, p := range n.parts {
		p.ordered = ordered{}
		if known[placement] || p.state == nil {
			continue
		}
		p.held = false
		if p.state.Report.Outcome == nil {
			n.endUnheld(p, failure(api.Ending_ENDING_LOST, "the supervisor has lost its journal"))
		}
	}
	n.convergeAll()
}

// unsupervised says why there is no supervisor.
func (n *node) unsupervised(cause string) {
	n.supervisorTrouble = cause
	n.judgeHealth()
}

// updated takes the supervisor's news.
func (n *node) updated(states []*api.PartState) {
	var touched []uint64
	for _, state := range states {
		if p := n.parts[state.Report.Placement]; p != nil {
			p.state = state
			touched = append(touched, p.placement)
		}
	}
	n.convergeSome(touched)
}

// probed takes why the probes find the node busy, or that they do not.
func (n *node) probed(trouble string) {
	n.trouble = trouble
	n.judgeHealth()
}

// stepDone takes the result of a step.
func (n *node) stepDone(placement uint64, result stepResult) {
	if p := n.parts[placement]; p != nil {
		p.finishStep(result)
		n.convergeSome([]uint64{placement})
	}
}

func (n *node) convergeAll() { n.convergeSome(slices.Sorted(maps.Keys(n.parts))) }

// convergeSome judges health first, so that no part is admitted beside a
// squatter, and the leader hears that the node is busy no later than of what it freed.
func (n *node) convergeSome(placements []uint64) {
	for _, placement := range placements {
		if cause := n.parts[placement].squatting(); cause != "" {
			n.squatters[placement] = cause
		} else {
			delete(n.squatters, placement)
		}
	}
	n.judgeHealth()
	for _, placement := range placements {
		if p := n.parts[placement]; p != nil {
			n.converge(p)
		}
	}
}

func (n *node) judgeHealth() {
	busy := cmp.Or(n.supervisorTrouble, n.trouble)
	quarantined := false
	for _, placement := range slices.Sorted(maps.Keys(n.squatters)) {
		if quarantined = n.parts[placement].stuck(); quarantined {
			busy = n.squatters[placement]
			break
		}
		busy = cmp.Or(busy, n.squatters[placement])
	}
	if n.health == nil || n.health.Busy != busy {
		// The clock carries the sequence across restarts.
		n.health = &api.Health{Sequence: max(n.health.GetSequence()+1, n.effects.now().UnixNano()), Busy: busy, Quarantined: quarantined}
		n.effects.announce(n.health)
	}
}

func failure(ending api.Ending, format string, args ...any) *api.Outcome {
	return &api.Outcome{Ending: ending, Message: fmt.Sprintf(format, args...)}
}
