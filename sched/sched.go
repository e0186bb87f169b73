// Package sched decides what to start, reserve and preempt, and says why the rest waits.
// It is a pure function of a view, the nodes' health and the time: no clock, goroutine or I/O.
// The time's location is the site's zone.
//
// Room reserved for a waiting job is called a hold here, to tell it from an
// operator's reservation, whose spells are windows.
package sched

import (
	"math"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// maxParts keeps one pass's log entry small. What is left starts in the next pass.
const maxParts = 4000

// Decisions is what one pass wants.
type Decisions struct {
	// Abandons names the silent nodes that jobs still wait for to prepare.
	Abandons    []*api.AbandonOp
	Preemptions []*api.PreemptOp
	Resumes     []*api.ResumeOp
	Starts      []*api.Placement
	// Wake is when the mere passing of time next calls for a pass. It is zero if it never does.
	Wake time.Time
}

// Commands is the decisions as the log takes them. It is empty if there is nothing to do until Wake.
func (d Decisions) Commands(now time.Time) (commands []*api.Command) {
	for _, op := range d.Abandons {
		commands = append(commands, &api.Command{Op: &api.Command_Abandon{Abandon: op}})
	}
	for _, op := range d.Preemptions {
		commands = append(commands, &api.Command{Op: &api.Command_Preempt{Preempt: op}})
	}
	for _, op := range d.Resumes {
		commands = append(commands, &api.Command{Op: &api.Command_Resume{Resume: op}})
	}
	if len(d.Starts) > 0 {
		commands = append(commands, &api.Command{Op: &api.Command_Place{Place: &api.PlaceOp{Placements: d.Starts}}})
	}
	if len(commands) == 0 && !d.Wake.IsZero() && !d.Wake.After(now) {
		commands = append(commands, &api.Command{})
	}
	return commands
}

// Plan decides what happens now. Its cost follows nodes, shapes and starts, not the queue's length.
func Plan(v *fsm.View, health Health, now time.Time) Decisions {
	p := newPass(v, health, now)
	p.run()
	p.Abandons = p.abandons()
	p.wakeAt(v.NextTimer())
	if p.wake != 0 {
		p.Wake = time.Unix(0, p.wake)
	}
	return p.Decisions
}

// pass is the cluster as one run of the scheduler leaves it.
type pass struct {
	*cluster
	Decisions
	now  int64
	zone *time.Location
	wake int64

	// free is each node's room less what is lent. Claims can take it below zero.
	free     []room
	loans    map[int][]loan
	freeCPUs int64
	pools    []reachPool
	// bookings is the room that this pass has given away, now or for later.
	bookings  []booking
	gpusTaken map[int]uint64
	parts     int
	// claims holds the room that each job with a claim still waits for, or nil if it has started.
	claims map[api.JobID][]take
	// members counts this pass's starts and claims for each array.
	members map[uint64]uint32

	identities
	backfill
	evictions
	timeline timeline
	windows  []*schedule
	tenancy  tenancy

	// watcher, if set, is told of each turn before it is taken, and may end the pass.
	// With one, the pass goes on even when nothing more can start.
	watcher func(*entry) bool
	// absent is a job or array that takes no room.
	absent *api.Job
}

func newPass(v *fsm.View, health Health, now time.Time) *pass {
	p := &pass{cluster: newCluster(v), now: now.UnixNano(), zone: now.Location()}
	p.depth = int(v.Policy.Backfill.GetDepth())
	p.survey(health, now)
	p.windows = schedules(p.cluster, now)
	return p
}

func (p *pass) run() {
	if p.view.Paused != "" {
		return
	}
	p.honourClaims()
	p.resumeSuspended()
	if p.watcher == nil && !p.anyMayStart() {
		return
	}
	for _, s := range p.windows {
		p.wakeAt(s.nextChange(p.now))
	}
	if overSoft, more := p.round(p.entries(), soft); more {
		p.round(overSoft, hard)
	}
}

// anyMayStart spares a full cluster the work of ranking its queue.
func (p *pass) anyMayStart() bool {
	p.leastCPUs = math.MaxInt64
	preempts := anyPreemptor(p.policy)
	if p.freeCPUs == 0 && !preempts {
		return false
	}
	for head := range p.view.Heads() {
		if p.leastCPUs = min(p.leastCPUs, int64(head.Totals.CPUs)); preempts && qosOf(p.policy, head.Job.Spec).GetPreemptor() {
			p.leastCPUs = 0
		}
		if p.leastCPUs <= 1 && !preempts {
			break
		}
	}
	return !p.done()
}

func (p *pass) done() bool {
	return p.watcher == nil && (p.freeCPUs < p.leastCPUs || p.parts >= maxParts)
}

func (p *pass) wakeAt(t int64) {
	if t != 0 && t < fsm.Forever && (p.wake == 0 || t < p.wake) {
		p.wake = t
	}
}

func (p *pass) abandons() (ops []*api.AbandonOp) {
	for _, out := range p.out {
		if !out.silent {
			continue
		}
		for h := range p.view.Holdings(out.name) {
			if job := p.view.Holder(h); job != nil && !job.Run.Permitted {
				ops = append(ops, &api.AbandonOp{Node: out.name, Reason: out.reason})
				break
			}
		}
	}
	return ops
}
