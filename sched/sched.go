// Package sched decides what to start and says why the rest waits. It is a pure
// function of a view, the nodes' health and the time: no clock, goroutine or I/O.
package sched

import (
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// maxParts keeps one pass's log entry small. What is left starts in the next pass.
const maxParts = 4000

// Decisions is what one pass wants.
type Decisions struct {
	Starts []*api.Placement
	// Abandons names the silent nodes that jobs still wait for to prepare.
	Abandons []*api.AbandonOp
	// Wake is when the mere passing of time next calls for a pass. It is zero if it never does.
	Wake time.Time
}

// Plan starts jobs in priority order wherever they fit. Its cost follows nodes, shapes and starts, not the queue's length.
func Plan(v *fsm.View, health Health, now time.Time) Decisions {
	p := pass{view: v, pool: livePool(v, health, now), placed: map[uint64]uint32{}}
	if !p.pool.exhausted() {
		p.startInPriorityOrder()
	}
	return Decisions{p.starts, abandons(v, health), nextWake(v, now)}
}

type pass struct {
	view   *fsm.View
	pool   *pool
	starts []*api.Placement
	parts  int
	// placed counts this pass's starts for each array.
	placed map[uint64]uint32
}

func (p *pass) startInPriorityOrder() {
	line := newLine(p.view)
	for job := line.first(); job != nil && !p.done(); job = line.first() {
		if p.start(job) {
			line.replaceFirst(p.view.Behind(fsm.ShapeOf(job), job))
		} else {
			// One misfit rules out its shape.
			line.replaceFirst(nil)
		}
	}
}

func (p *pass) done() bool { return p.pool.exhausted() || p.parts >= maxParts }

// start places a job, or as many of an array's members as may run. It reports false once there is no room.
func (p *pass) start(job *api.Job) bool {
	r := p.pool.request(p.view.Policy, job)
	if job.Array == nil {
		return p.atArrayLimit(job.ID()) || p.place(r, job.ID(), job.Revision)
	}
	for index := range fsm.Unrecorded(job, api.Pending) {
		id := api.JobID{Number: job.Number, Index: int64(index)}
		if p.atArrayLimit(id) || p.done() {
			break
		}
		if !p.place(r, id, job.Revision) {
			return false
		}
	}
	return true
}

func (p *pass) atArrayLimit(id api.JobID) bool {
	return id.IsMember() && p.placed[id.Number] >= fsm.Headroom(p.view.Record(api.WholeJob(id.Number)))
}

func (p *pass) place(r *request, id api.JobID, revision uint32) bool {
	shares := p.pool.fit(r)
	if shares == nil {
		return false
	}
	parts := p.pool.take(r, shares)
	p.starts = append(p.starts, &api.Placement{Job: id.Ref(), Revision: revision, Parts: parts})
	p.parts += len(parts)
	if id.IsMember() {
		p.placed[id.Number]++
	}
	return true
}

func abandons(v *fsm.View, health Health) (ops []*api.AbandonOp) {
	for node := range v.Nodes() {
		if node.Used.CPUs == 0 {
			continue
		}
		state, reason := health(node.Name)
		if state != Suspect {
			continue
		}
		for h := range v.Holdings(node.Name) {
			if job := v.Holder(h); job != nil && !job.Run.Permitted {
				ops = append(ops, &api.AbandonOp{Node: node.Name, Reason: reason})
				break
			}
		}
	}
	return ops
}

func nextWake(v *fsm.View, now time.Time) time.Time {
	earliest := v.NextTimer()
	consider := func(t int64) {
		if t > now.UnixNano() && (earliest == 0 || t < earliest) {
			earliest = t
		}
	}
	for node := range v.Nodes() {
		consider(node.QuarantinedUntilNs)
		for _, standing := range node.Standings {
			consider(standing.UntilNs)
		}
	}
	if earliest == 0 {
		return time.Time{}
	}
	return time.Unix(0, earliest)
}
