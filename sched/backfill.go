package sched

import (
	"cmp"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// backfill is how far a pass has got with the jobs that found no room.
type backfill struct {
	// strictness is that of the round.
	strictness strictness
	depth      int
	holds      []*hold
	// checkpoints holds, by node, what each hold leaves there at its start.
	checkpoints map[int][]checkpoint
	classes     map[classKey]*class
	// leastCPUs is the fewest that any waiting job needs free.
	leastCPUs int64
	// thin asks the line to drop the entries that no longer matter.
	thin bool
	// blocker is the job that nothing may pass, where there is no backfill.
	blocker *api.JobID
	// forecast is set when the pass holds room for every job, to see when each would start.
	forecast bool
	// idleUp is the nodes that take work, as if they had no job.
	idleUp *pool
	// idleAll is all the nodes so, the smallest first.
	idleAll *pool
}

// classKey tells apart jobs that mostly want different nodes. Each class has the
// policy's depth to itself, so that a backlog for one kind of node leaves the others their holds.
type classKey struct {
	queue *api.Queue
	gpus  bool
}

type class struct {
	// Holds at an unknown time are counted apart, since they keep back only jobs without a walltime.
	timed, untimed, searches int
	full                     bool
}

func (p *pass) classOf(e *entry) *class {
	key := classKey{gpus: e.gpus}
	if len(e.lane.queue.GetFeatures()) > 0 {
		key.queue = e.lane.queue
	}
	c := p.classes[key]
	if c == nil {
		c = &class{full: p.depth == 0}
		put(&p.classes, key, c)
	}
	return c
}

// round gives each job its turn under one strictness of the limits. It gives
// the entries that only their soft limits kept back, and false if the pass is over.
func (p *pass) round(entries []*entry, s strictness) (overSoft []*entry, more bool) {
	p.strictness = s
	for _, t := range p.tallies {
		t.promised = nil
	}
	turn := func(e *entry) verdict {
		v, limited := p.takeTurn(e, s)
		if limited && s == soft {
			overSoft = append(overSoft, new(*e))
		}
		return v
	}
	order := p.backfillOrder()
	if order == nil {
		more = p.inTurn(entries, turn)
		return overSoft, more
	}
	var behind []*entry
	more = p.inTurn(entries, func(e *entry) verdict {
		if !p.classOf(e).full || e.overdue || e.job.Spec.Boost != 0 || e.lane.qos.GetPreemptor() {
			return turn(e)
		}
		behind = append(behind, new(*e))
		return dropShape
	}) && p.inOrder(behind, order, func(e *entry) (verdict, bool) { return turn(e), true })
	return overSoft, more
}

// backfillOrder is the order of the jobs behind the last hold, or nil if they keep that of the line.
func (p *pass) backfillOrder() func(a, b *entry) int {
	switch p.policy.Backfill.GetOrder() {
	case api.BackfillOrder_BACKFILL_ORDER_SHORTEST_FIRST:
		return func(a, b *entry) int { return cmp.Or(cmp.Compare(a.predicted(), b.predicted()), p.byRank(a, b)) }
	case api.BackfillOrder_BACKFILL_ORDER_BEST_FIT:
		return func(a, b *entry) int { return cmp.Or(cmp.Compare(b.cpus, a.cpus), p.byRank(a, b)) }
	}
	return nil
}

// takeTurn starts a job, preempts for it, or holds room for it.
func (p *pass) takeTurn(e *entry, s strictness) (_ verdict, limited bool) {
	if p.done() || p.watcher != nil && !p.watcher(e) {
		return endPass, false
	}
	id := e.id()
	switch claim, claims := p.claims[id]; {
	case claim != nil:
		p.startElsewhere(e, claim, s)
		return nextJob, false
	case claims:
		return nextJob, false
	case p.atArrayLimit(id):
		return nextArray, false
	case p.hopeless(e) || e.lane.queue.GetStopped() || p.closed(p.requestOf(e)):
		return dropShape, false
	}
	now, over := p.searchNow(e, s)
	// An absent job keeps its place in both rounds, since that sets the turns of its owner's other jobs.
	switch absent := p.absent != nil && e.isOrIsIn(p.absent); {
	case over != nil:
		if e.overdue && !absent {
			p.promise(e, over)
		}
		return dropShape, true
	case absent && p.absent.Array != nil:
		return nextArray, false
	case absent:
		return nextJob, false
	}
	if takes := now.find(); takes != nil {
		p.start(e, inCountingOrder(takes, p.names))
		return nextJob, false
	}
	if e.hold != nil {
		return dropShape, false
	}
	if s == soft && p.preempt(e, now) {
		return nextJob, false
	}
	// Soft limits may have narrowed the search to too few nodes, or too small ones.
	narrowed := s == soft && len(e.lane.tallies) > 0 && (uint64(now.most.nodes) < now.totals.Chunks || now.narrowsCPUs())
	if narrowed {
		// It takes the room beyond them if nobody else wants that. Only a firm hold is kept meanwhile.
		if wider, over := p.searchNow(e, hard); over == nil && wider.most != now.most && wider.fit() != nil {
			if c := p.classOf(e); e.firm() && !c.full && p.couldRun(now) && p.reserve(e, now, c) {
				e.hold, e.lane.owner.waiting = p.holds[len(p.holds)-1], e.lane.owner.waiting || e.overdue
			}
			return dropShape, true
		}
	}
	v := p.wait(e, now)
	return v, v == dropShape && narrowed
}

// searchNow is the search for room that a job could start in now, or the limit that forbids it.
func (p *pass) searchNow(e *entry, s strictness) (search, *excess) {
	r, within := p.requestOf(e), p.reachOf(e)
	over, most := p.checkLimits(e, &within, s)
	if over != nil {
		return search{}, over
	}
	now := p.during(r.in(p.poolWithin(within)), p.now)
	now.most = now.most.least(most)
	return now, nil
}

// during keeps a search off the nodes that are closed to its job if that starts at a time.
func (p *pass) during(s search, from int64) search {
	s.nodes, s.admits = p.outsideWindows(s.request, from), p.amongTenants(s.request, from, nil)
	return s
}

// reachOf goes by the job's walltime or, where the policy lets it pass a hold so, by its predicted run time.
func (p *pass) reachOf(e *entry) (within reach) {
	r := p.requestOf(e)
	if len(p.loans) > 0 && r.qos.GetPreemptor() {
		within.borrower = r.qos
	}
	until := p.now + r.duration
	likely := p.now + e.predicted()
	if !p.policy.Backfill.GetPredict() || slices.ContainsFunc(p.holds, func(h *hold) bool { return h.outranks(r) }) {
		likely = until
	}
	for i, h := range p.holds {
		if (h.from < likely || h.firm && h.from < until) && !mayPreempt(r.qos, h.qos) && h != e.hold {
			within.holds[i/64] |= 1 << (i % 64)
		}
	}
	return within
}

// wait deals with a job that cannot start now.
func (p *pass) wait(e *entry, now search) verdict {
	c, noBackfill := p.classOf(e), p.policy.Backfill.GetOrder() == api.BackfillOrder_BACKFILL_ORDER_NONE
	if (!c.full || noBackfill) && !p.couldRun(now) {
		// It waits for nodes to come back or for a reservation to go, which nobody else need wait for.
		return dropShape
	}
	e.lane.owner.waiting = e.lane.owner.waiting || e.overdue
	held := !c.full && p.reserve(e, now, c)
	if noBackfill {
		if p.blocker == nil {
			p.blocker = new(e.id())
		}
		if !p.forecast {
			return endPass
		}
	}
	more := held && (!c.full || e.overdue)
	if p.countWaiting(e, !more); more {
		return nextJob
	}
	return dropShape
}

// couldRun reports whether the nodes that take work would hold a job if they were idle, and between reservations.
func (p *pass) couldRun(s search) bool {
	if p.idleUp == nil {
		p.idleUp = p.idlePool(p.up)
	}
	s.pool, s.nodes, s.admits = p.idleUp, p.everOpen(s.request), nil
	return s.fit() != nil
}

// reserve holds the earliest room for a job.
func (p *pass) reserve(e *entry, s search, c *class) bool {
	from, takes := p.earliest(s, p.now)
	if takes == nil && c.untimed < p.depth {
		takes, from = p.someday(s, from), fsm.Forever
	}
	if takes != nil {
		p.hold(e, takes, from)
		if from == fsm.Forever {
			c.untimed++
		} else {
			c.timed++
		}
	}
	c.searches++
	if c.timed >= p.depth || c.searches >= 2*p.depth+8 {
		c.full, p.thin = true, true
	}
	return takes != nil
}

// hopeless reports whether a job can get neither room nor a hold in this pass, by its CPUs alone.
func (p *pass) hopeless(e *entry) bool {
	return e.cpus > p.freeCPUs && !e.lane.qos.GetPreemptor() && p.classOf(e).full &&
		p.policy.Backfill.GetOrder() != api.BackfillOrder_BACKFILL_ORDER_NONE && !slices.ContainsFunc(e.lane.tallies, (*tally).countsWaiting)
}

func (p *pass) ruleOut(e *entry) bool { return e.job == nil || p.watcher == nil && p.hopeless(e) }
