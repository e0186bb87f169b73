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
		switch job := p.view.Holder(h); {
		case h.Stray != nil:
			// It has no job, and yet runs on.
		case job == nil || leaving(job):
			sum = sum.plus(1, freed)
		case job.Run.Suspend:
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
		if p.roomFor(e.request, takes, func(int) room { return room{} }, nil) {
			p.start(e, takes)
			takes = nil
		} else {
			p.occupy(e, takes)
		}
		put(&p.claims, job.ID(), takes)
	}
}

// startElsewhere is the turn of a job whose victims have yet to go, which may take long. It takes other room that has come free.
func (p *pass) startElsewhere(e *entry, claim []take, s strictness) {
	amount := p.requestOf(e).heldBy(claim)
	e.lane.count(-1, amount)
	if now, over := p.searchNow(e, s); over == nil {
		if takes := now.find(); takes != nil {
			p.start(e, inCountingOrder(takes, p.names))
			p.claims[e.id()] = nil
			return
		}
	}
	e.lane.count(1, amount)
}

// claimed is a job's claim, or nil if the job would not start there once its victims have gone.
func (p *pass) claimed(e *entry) (takes []take) {
	nodes := p.outsideWindows(e.request, p.now)
	for _, part := range e.job.Claim {
		node, ok := p.position(part.Node)
		if !ok || !p.up.has(node) || !nodes.has(node) {
			return nil
		}
		takes = append(takes, take{node: node, room: partRoom(part), slots: part.Slots, threads: part.OmpThreads})
	}
	over, most := p.checkLimits(e, &reach{}, hard)
	if over != nil || len(takes) > most.nodes || e.request.heldBy(takes).CPUs > most.cpus || !fsm.Ready(e.job) || e.lane.queue.GetStopped() || p.atArrayLimit(e.id()) || !p.roomFor(e.request, takes, p.exiting, leaving) {
		return nil
	}
	return takes
}

func (p *pass) roomFor(r *request, takes []take, more func(node int) room, gone func(*api.Job) bool) bool {
	admits := p.amongTenants(r, p.now, gone)
	return !slices.ContainsFunc(takes, func(t take) bool {
		return !p.available(t.node, &reach{borrower: r.qos}, more(t.node)).covers(t.room) || admits != nil && !admits(t.node)
	})
}

// loan is the CPUs that a suspended job has on a node. Only a job that may evict it can borrow them.
type loan struct {
	placement uint64
	qos       *api.Qos
	cpus      int64
}

func (p *pass) loansOn(node string) (loans []loan) {
	for h := range p.view.Holdings(node) {
		if job := p.view.Holder(h); h.Lent && job != nil {
			loans = append(loans, loan{h.Placement, qosOf(p.policy, job.Spec), int64(h.Part.Cpus)})
		}
	}
	return loans
}

func (p *pass) lent(node int, counts func(loan) bool) (cpus int64) {
	for _, l := range p.loans[node] {
		if counts(l) {
			cpus += l.cpus
		}
	}
	return cpus
}

// resumeSuspended gives suspended jobs their CPUs back before any waiting job has a turn.
func (p *pass) resumeSuspended() {
	for job := range p.view.Suspending() {
		if job.State != api.Suspended || slices.ContainsFunc(job.Run.Parts, func(part *api.Part) bool {
			node, ok := p.position(part.Node)
			return !ok || p.free[node].cpus+p.lent(node, func(loan) bool { return true }) < int64(part.Cpus)
		}) {
			continue
		}
		for _, part := range job.Run.Parts {
			node, _ := p.position(part.Node)
			p.loans[node] = slices.DeleteFunc(p.loans[node], func(l loan) bool { return l.placement == job.Run.Placement })
			p.changeFree(node, room{})
		}
		p.Resumes = append(p.Resumes, &api.ResumeOp{Job: job.ID().Ref()})
	}
}
