package sched

import (
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

func leaving(job *api.Job) bool { return fsm.Stopping(job.Run) }

// exiting is the room on a node that its holders have been told to give up, or to lend.
func (p *pass) exiting(node int) (sum room) {
	for h := range p.view.Holdings(p.names[node]) {
		freed := partRoom(h.Part)
		if h.Lent {
			freed.cpus = 0
		}
		if job := p.view.Holder(h); job == nil || leaving(job) {
			sum = sum.plus(1, freed)
		} else if job.Run.Suspend {
			sum.cpus += freed.cpus
		}
	}
	return sum
}

// honourClaims starts the jobs whose victims have gone, and keeps the room of those whose victims are going.
func (p *pass) honourClaims() {
	for job := range p.view.Claimants() {
		e := p.aside(job)
		takes := p.claimed(e)
		if takes == nil {
			p.Preemptions = append(p.Preemptions, &api.PreemptOp{Claim: &api.Placement{Job: job.ID().Ref(), Revision: job.Revision}})
			continue
		}
		if put(&p.settled, job.ID(), true); p.roomFor(e.request, takes, func(int) room { return room{} }, nil) {
			p.start(e, takes)
		} else {
			p.occupy(e, takes)
		}
	}
}

// claimed is a job's claim, or nil if the job would not start there once its victims have gone.
func (p *pass) claimed(e *entry) (takes []take) {
	nodes := p.outsideWindows(e.request, p.now)
	for _, part := range e.job.Claim {
		node, ok := p.position(part.Node)
		if !ok || !p.up.has(node) || !nodes.has(node) {
			return nil
		}
		takes = append(takes, take{node, partRoom(part), part.Slots, part.OmpThreads})
	}
	over, maxNodes := p.checkLimits(e, &reach{}, hard)
	if over != nil || len(takes) > maxNodes || !fsm.Ready(e.job) || e.lane.queue.GetStopped() || p.atArrayLimit(e.id()) || !p.roomFor(e.request, takes, p.exiting, leaving) {
		return nil
	}
	return takes
}

func (p *pass) roomFor(r *request, takes []take, more func(node int) room, gone func(*api.Job) bool) bool {
	admits := p.amongTenants(r, p.now, gone)
	return !slices.ContainsFunc(takes, func(t take) bool {
		return !p.available(t.node, &reach{lent: true}, more(t.node)).covers(t.room) || admits != nil && !admits(t.node)
	})
}

// resumeSuspended gives suspended jobs their CPUs back before any waiting job has a turn.
func (p *pass) resumeSuspended() {
	for job := range p.view.Suspending() {
		if job.State != api.Suspended || slices.ContainsFunc(job.Run.Parts, func(part *api.Part) bool {
			node, ok := p.position(part.Node)
			return !ok || p.free[node].cpus+p.lent[node] < int64(part.Cpus)
		}) {
			continue
		}
		for _, part := range job.Run.Parts {
			node, _ := p.position(part.Node)
			p.lent[node] -= int64(part.Cpus)
			p.changeFree(node, room{})
		}
		p.Resumes = append(p.Resumes, &api.ResumeOp{Job: job.ID().Ref()})
	}
}
