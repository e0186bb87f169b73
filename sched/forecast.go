package sched

import (
	"iter"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const (
	maxAhead = 10_000
	// A forecast holds room for this many jobs, or as many as that much looking at nodes allows.
	forecastDepth = 200
	forecastWork  = 2_000_000
)

// InFull adds a waiting job's priority, expected start and alternatives to its reason.
func (e *Explainer) InFull(job *api.Job) *api.Explanation {
	full := &api.Explanation{Job: api.Shallow(job)}
	if waits(job) {
		e.run()
	}
	why := e.Explain(job)
	if full.Job.Reason, full.Job.Detail = why.Reason, why.Detail; !waits(job) {
		return full
	}
	fresh := newPass(e.view, e.health, e.now)
	entry := fresh.aside(job)
	full.Priority, full.Parts = fresh.priority(entry), fresh.priorityParts(entry)
	o := e.outcomes[job.ID()]
	full.Reserved, full.Firm = o.hold != nil, o.hold != nil && o.hold.firm
	switch {
	case job.NotBeforeNs != 0 && job.Unmet == 0:
		full.ExpectedStartNs, full.StartNote = job.NotBeforeNs, "at the earliest"
	case why.Reason == api.ReasonPaused || why.Reason == api.ReasonDependency:
		full.StartNote = "it is not in line yet"
	case why.Reason == api.ReasonStartFailed:
		full.StartNote = "it starts once a node can start it"
	case fresh.pastLimitAlone(entry):
		full.StartNote = "it waits for its limit to be raised"
	case e.atOwnLimit(job):
		full.StartNote = "it waits for one of its array's members to end"
	case len(job.Claim) > 0 || o.preempts:
		full.ExpectedStartNs, full.StartNote = e.now.UnixNano(), "once the jobs that it preempts have gone"
	default:
		fresh.countAhead(job, full)
		e.expect(job, o, full)
		if !o.starts {
			full.Alternatives = newPass(e.view, e.health, e.now).alternatives(job)
		}
	}
	return full
}

// Parts gives the parts of a waiting job's priority, without the cost of the rest of InFull.
func (e *Explainer) Parts(job *api.Job) []*api.PriorityPart {
	if e.unrun == nil {
		e.unrun = newPass(e.view, e.health, e.now)
	}
	return e.unrun.priorityParts(e.unrun.aside(job))
}

// isOrIsIn reports whether an entry stands for a job, or for a member of that array.
func (e *entry) isOrIsIn(job *api.Job) bool {
	return e.id() == job.ID() || job.Array != nil && e.job.Number == job.Number
}

func (p *pass) countAhead(job *api.Job, full *api.Explanation) {
	p.inTurn(p.entries(), func(e *entry) verdict {
		if e.isOrIsIn(job) {
			full.Overdue = e.overdue
			return endPass
		}
		if full.MoreAhead = full.Ahead == maxAhead; full.MoreAhead {
			return endPass
		}
		e.lane.owner.waiting = e.lane.owner.waiting || e.overdue
		full.Ahead++
		return nextJob
	})
}

// expect runs a pass in which every job before this one gets a hold.
func (e *Explainer) expect(job *api.Job, o outcome, full *api.Explanation) {
	if o.starts {
		full.ExpectedStartNs, full.StartNote = e.now.UnixNano(), "it is about to start"
		return
	}
	var from int64
	exact := true
	if o.hold != nil {
		from = o.hold.from
	} else {
		var known bool
		if from, exact, known = forecast(newPass(e.view, e.health, e.now), job); !known {
			full.StartNote = "the nodes that take work cannot run it, or not for as long as it asks"
			return
		}
	}
	switch {
	case from >= fsm.Forever && len(e.pass.loans) > 0:
		full.StartNote = "it waits for jobs that are suspended or have no walltime"
	case from >= fsm.Forever:
		full.StartNote = "it waits for jobs that have no walltime"
	case exact:
		full.ExpectedStartNs, full.StartNote = from, "if every job takes its whole walltime, and none overtakes it"
	default:
		full.ExpectedStartNs, full.StartNote = from, "at the earliest, if every job takes its whole walltime"
	}
}

func forecast(p *pass, job *api.Job) (from int64, exact, known bool) {
	p.depth, p.forecast = forecastDepth, true
	p.watcher = func(e *entry) bool {
		exact = e.isOrIsIn(job)
		return !exact && len(p.holds) < forecastDepth && p.timeline.work < forecastWork
	}
	p.run()
	e := p.aside(job)
	after := p.withinLimitsAt(e)
	if p.policy.Backfill.GetOrder() == api.BackfillOrder_BACKFILL_ORDER_NONE {
		for _, h := range p.holds {
			after = max(after, h.from)
		}
	}
	s := e.request.in(nil)
	if known = p.couldRun(s); !known || after >= fsm.Forever {
		return fsm.Forever, false, known
	}
	from, takes := p.earliest(s, after-1)
	if takes == nil {
		s.pool, s.nodes = p.idleUp, p.outsideWindows(e.request, from)
		return fsm.Forever, false, s.fit() != nil && !p.closedAt(e.request, from)
	}
	return from, exact && after == p.now, true
}

// withinLimitsAt is when enough of its parties' placed jobs have ended for a job to be within its hard limits.
func (p *pass) withinLimitsAt(e *entry) int64 {
	at := p.now
	for end, job := range p.view.Placed() {
		if over, _ := p.checkLimits(e, &reach{}, hard); over == nil {
			return at
		}
		for _, t := range e.lane.tallies {
			if fsm.Parties(job.Spec)[t.party.Kind] == t.party {
				t.placed, at = t.placed.Plus(-1, fsm.AmountHeld(job)), max(at, end)
			}
		}
	}
	return at
}

// Turn is a ready job's place in the line.
type Turn struct {
	Job      *api.Job
	Shape    fsm.Shape
	Priority float64
}

// InOrder yields the ready jobs in the order of their turns if none started. An array comes once.
func (e *Explainer) InOrder() iter.Seq[Turn] {
	return func(yield func(Turn) bool) {
		p := newPass(e.view, e.health, e.now)
		p.inTurn(p.entries(), func(entry *entry) verdict {
			entry.lane.owner.waiting = entry.lane.owner.waiting || entry.overdue
			if e.turn = (Turn{entry.job, entry.shape, p.priority(entry)}); !yield(e.turn) {
				return endPass
			}
			return nextArray
		})
	}
}

// Opening is room that a job could take now, if it ends by Until. That is zero for no end.
type Opening struct {
	Nodes, CPUs int
	Until       time.Time
}

// FreeNow lists the room that is free for jobs with the owner and queue of spec, the shortest opening first.
func FreeNow(v *fsm.View, health Health, spec *api.JobSpec, now time.Time) (openings []Opening) {
	e := NewExplainer(v, health, now)
	e.run()
	p, ends := e.pass, []int64{fsm.Forever + e.pass.now}
	for _, h := range p.holds {
		ends = append(ends, h.from)
	}
	for _, s := range p.windows {
		ends = append(ends, max(s.first.start, p.now))
	}
	slices.Sort(ends)
	entry := p.aside(&api.Job{Spec: spec})
	// A prediction is no promise.
	entry.lane.owner.ran = 1
	for _, end := range slices.Compact(ends) {
		var o Opening
		if end < fsm.Forever {
			o.Until = time.Unix(0, end)
		}
		entry.request.duration = end - p.now
		s := p.during(entry.request.in(p.poolWithin(p.reachOf(entry))), p.now)
		for node := range s.candidates(spec.Resources.Chunks[0], 1, 1) {
			o.Nodes, o.CPUs = o.Nodes+1, o.CPUs+int(s.pool.free[node].cpus)
		}
		if n := len(openings); n > 0 && openings[n-1].CPUs == o.CPUs {
			openings[n-1] = o
		} else if o.CPUs > 0 && end > p.now {
			openings = append(openings, o)
		}
	}
	return openings
}
