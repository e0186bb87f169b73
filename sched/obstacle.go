package sched

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

// fewShapes is a queue so short that running a pass costs less than the request for an explanation.
const fewShapes = 256

// obstacle is what keeps a shape's jobs from starting.
type obstacle struct {
	Why
	// rival is a hold on nodes that they could use.
	rival *hold
}

// outcome is a start, a claim or a hold.
type outcome struct {
	starts, preempts bool
	hold             *hold
}

func (e *Explainer) begin() *pass {
	if e.pass == nil {
		e.pass = newPass(e.view, e.health, e.now)
	}
	return e.pass
}

// run plays the pass that the leader would, and leaves the cluster as that does.
func (e *Explainer) run() {
	p := e.begin()
	if e.ran {
		return
	}
	e.ran, e.shapes, e.unheld, e.outcomes = true, nil, nil, map[api.JobID]outcome{}
	p.watcher = func(*entry) bool { return true }
	p.run()
	note := func(id api.JobID, o outcome) {
		e.outcomes[id] = o
		// An array's row is about the members that still wait.
		if whole := api.WholeJob(id.Number); id.IsMember() && o.hold != nil && e.outcomes[whole].hold == nil {
			e.outcomes[whole] = o
		}
	}
	for _, h := range p.holds {
		note(h.id, outcome{hold: h})
	}
	for _, op := range p.Preemptions {
		note(op.Claim.Job.ID(), outcome{preempts: len(op.Claim.Parts) > 0})
	}
	for _, start := range p.Starts {
		note(start.Job.ID(), outcome{starts: true})
	}
}

// inLine explains a job that only the scheduler keeps waiting.
func (e *Explainer) inLine(job *api.Job) Why {
	if e.view.ShapeCount() <= fewShapes || qosOf(e.view.Policy, job.Spec).GetPreemptor() {
		e.run()
	}
	shape := e.turn.Shape
	if job != e.turn.Job {
		shape = fsm.ShapeOf(job)
	}
	found, known := e.shapes[shape]
	if !known {
		if found = e.obstacleTo(job, nil); found.rival != nil {
			found.Detail += fmt.Sprintf("; job %s holds the reservation", found.rival.id)
		}
		put(&e.shapes, shape, found)
	}
	switch o := e.outcomes[job.ID()]; {
	case o.starts:
		return Why{api.ReasonPriority, "it is about to start"}
	case o.preempts:
		return Why{api.ReasonResources, "room is being cleared for it"}
	case o.hold != nil:
		// The shape's obstacle may be this very hold.
		found = e.obstacleTo(job, o.hold)
		found.Detail += "; room is reserved for it " + e.when(o.hold)
	}
	return found.Why
}

func (e *Explainer) when(h *hold) string {
	if h.from == fsm.Forever {
		if len(e.pass.loans) > 0 {
			return "once jobs that are suspended or have no walltime end"
		}
		return "once jobs without a walltime end"
	}
	return "in " + e.until(h.from)
}

// obstacleTo lifts the rules one after another, from the plainest, until the job would start. own is its hold, if it has one.
func (e *Explainer) obstacleTo(job *api.Job, own *hold) obstacle {
	p := e.begin()
	entry := p.aside(job)
	r := entry.request
	if p.closed(r) {
		return obstacle{Why: Why{api.ReasonReservation, e.shut(r)}}
	}
	if own != nil {
		// Its own hold and the later ones were not there at its turn.
		defer func(all []*hold) { p.holds = all }(p.holds)
		p.holds = p.holds[:slices.Index(p.holds, own)]
	}
	over, most := p.checkLimits(entry, &reach{}, hard)
	if own != nil {
		most = allowance{max(most.nodes, len(own.takes)), max(most.cpus, r.heldBy(own.takes).CPUs)}
	} else if over != nil {
		return obstacle{Why: Why{api.ReasonLimit, over.String()}}
	}
	if text := e.barredForGood(r); text != "" {
		return obstacle{Why: Why{api.ReasonReservation, text}}
	}
	if e.unheld == nil {
		e.unheld = p.poolWithin(reach{})
	}
	s := r.in(e.unheld)
	if s.most = s.most.least(most); s.fit() == nil {
		return e.lackOfRoom(entry, s)
	}
	if s.nodes = p.outsideWindows(r, p.now); s.fit() == nil {
		return obstacle{Why: Why{api.ReasonReservation, e.barred(s)}}
	}
	if s = p.during(s, p.now); s.fit() == nil {
		return obstacle{Why: Why{api.ReasonResources, e.needs(s) + "; other nodes with room are kept to one user at a time"}}
	}
	if !e.ran {
		e.run()
		return e.obstacleTo(job, nil)
	}
	return obstacle{Why: e.yields(entry)}
}

// yields explains a job for which there is room, but not its turn.
func (e *Explainer) yields(entry *entry) Why {
	p, r := e.pass, entry.request
	now, over := p.searchNow(entry, hard)
	if over != nil {
		return Why{api.ReasonLimit, over.String()}
	}
	within := p.reachOf(entry)
	text := "there is room, and jobs are being started in priority order"
	if rival := e.rival(r, &within); now.fit() == nil && rival != nil {
		text = fmt.Sprintf("the free room is kept for job %s, which starts %s", rival.id, e.when(rival))
		if r.duration == fsm.Forever {
			text += "; this one has no walltime, so it might delay that"
		} else {
			text += "; this one might still be running then"
		}
	} else if p.blocker != nil {
		text = fmt.Sprintf("job %s comes first and waits for room, and backfill is off", *p.blocker)
	}
	narrow, over := p.searchNow(entry, soft)
	if over != nil {
		return Why{api.ReasonLimit, over.String() + "; past that it gets only what nobody else wants, and " + text}
	}
	if narrow.most != now.most && now.fit() != nil && narrow.fit() == nil {
		return Why{api.ReasonLimit, "the nodes that are free would take it past a soft limit"}
	}
	return Why{api.ReasonPriority, text}
}

// rival is the first hold on nodes that a job could use, among those in a reach if one is given.
func (e *Explainer) rival(r *request, within *reach) *hold {
	for i, h := range e.pass.holds {
		if (within == nil || within.meets(i)) && slices.ContainsFunc(h.takes, func(t take) bool { return r.allowed.has(t.node) }) {
			return h
		}
	}
	return nil
}

func (e *Explainer) lackOfRoom(entry *entry, s search) obstacle {
	p := e.pass
	if !p.couldRun(s) {
		most, err := aloneWithinLimits(p.policy, s.spec)
		if err == nil {
			err = feasibleIn(e.allIdle(), s.spec, most)
		}
		if errors.Is(err, ErrNoNodes) {
			return obstacle{Why: Why{api.ReasonResources, err.Error()}}
		} else if err != nil {
			return obstacle{Why: Why{api.ReasonResources, "the present nodes can never run it: " + err.Error()}}
		}
	}
	wider := s
	if wider.most.cpus = unlimited.cpus; s.narrowsCPUs() && wider.fit() != nil {
		return obstacle{Why: Why{api.ReasonLimit, "the whole nodes that are free have more than the " + count(s.most.cpus, "CPU") + " that its limits leave"}}
	}
	if wider = s.in(s.pool); wider.most.nodes > s.most.nodes && wider.fit() != nil {
		return obstacle{Why: Why{api.ReasonLimit, e.needs(s) + ", which is all that its limits on nodes leave"}}
	}
	return obstacle{Why{api.ReasonResources, e.needs(s)}, e.rival(entry.request, nil)}
}

func (e *Explainer) allIdle() *pool {
	if e.idle == nil {
		e.idle = e.pass.idlePool(e.pass.all)
	}
	return e.idle
}

// needs sets what a job needs against what a search finds.
func (e *Explainer) needs(s search) string {
	need, short, found := s.shortage()
	if short == nil {
		return "needs " + need + "; that is not free all at once"
	}
	free := fmt.Sprintf("%d are free", found)
	switch found {
	case 0:
		free = "none is free"
	case 1:
		free = "1 is free"
	}
	return "needs " + need + "; " + free + e.unavailable(s.request, short)
}

// unavailable names the first nodes that would suit a chunk but take none of the user's work.
func (e *Explainer) unavailable(r *request, c *api.Chunk) string {
	const named = 2
	p, n := e.pass, 0
	var text strings.Builder
	name := func(node int, state NodeState, reason string) {
		if !suits(p.nodes[node], c, r.queue.GetFeatures()) {
			return
		}
		if n++; n <= named {
			fmt.Fprintf(&text, "; %s is %s: %s", p.names[node], state, reason)
		}
	}
	for _, out := range p.out {
		name(out.node, out.state, out.reason)
	}
	if struck := p.struck[r.spec.User]; struck != nil {
		for node := range struck.and(p.up).each {
			standing := p.nodes[node].Standing(r.spec.User)
			name(node, "avoided for "+NodeState(e.until(standing.UntilNs)), standing.Message)
		}
	}
	if n > named {
		fmt.Fprintf(&text, "; %d more are out of service", n-named)
	}
	return text.String()
}

func (e *Explainer) clock(ns int64) string {
	return time.Unix(0, ns).In(e.now.Location()).Format("2006-01-02 15:04 MST")
}

func (e *Explainer) shut(r *request) string {
	if w := e.pass.ownWindow(r, e.pass.now); w.exists() {
		return fmt.Sprintf("its reservation %s opens in %s, at %s", r.spec.Reservation, e.until(w.start), e.clock(w.start))
	}
	return fmt.Sprintf("its reservation %s is over: free it with batchd alter --reservation '', or cancel it", r.spec.Reservation)
}

// barredForGood names a reservation without which a job could run, and with which it never can.
func (e *Explainer) barredForGood(r *request) string {
	p := e.pass
	i := slices.IndexFunc(p.windows, func(w *schedule) bool { return w.nodes.meets(r.allowed) && w.barsForGood(r, p.now) })
	if i < 0 {
		return ""
	}
	s, w := r.in(e.allIdle()), p.windows[i]
	open := s
	if open.nodes = p.everOpen(r); open.fit() != nil || s.fit() == nil {
		return ""
	}
	if w.longestGap() == 0 {
		return fmt.Sprintf("the reservation %s takes the nodes that it needs, and has no end", w.Name)
	}
	return fmt.Sprintf("the reservation %s recurs, so it can start only with a walltime of at most %s: change that with batchd alter", w.Name, units.FormatDuration(time.Duration(w.longestGap())))
}

// barred names the first window that keeps a job off nodes with room.
func (e *Explainer) barred(s search) string {
	p := e.pass
	var first *schedule
	for _, w := range p.windows {
		full := func(node int) bool { return s.pool.free[node].cpus <= 0 }
		if w.bars(s.request, p.now) && !w.nodes.eachShared(s.allowed, full) && (first == nil || w.first.start < first.first.start) {
			first = w
		}
	}
	switch w := first.first; {
	case w.start <= p.now && w.end == fsm.Forever:
		return fmt.Sprintf("the reservation %s has the nodes that it needs", first.Name)
	case w.start <= p.now:
		return fmt.Sprintf("the reservation %s has the nodes that it needs until %s", first.Name, e.clock(w.end))
	case s.duration == fsm.Forever:
		return fmt.Sprintf("it has no walltime, so it might run into the reservation %s, which begins in %s", first.Name, e.until(w.start))
	default:
		return fmt.Sprintf("it would run into the reservation %s, which begins in %s", first.Name, e.until(w.start))
	}
}
