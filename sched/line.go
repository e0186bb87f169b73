package sched

import (
	"cmp"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// entry is a shape's place in the line. It stands for one job or member after another, and for none once job is nil.
type entry struct {
	job     *api.Job
	shape   fsm.Shape
	lane    *lane
	request *request
	// hold is what the job has from its turn within its soft limits.
	hold *hold
	cpus int64
	// score is the priority without fairshare, which changes during the pass.
	score float64
	due   int64
	// following is the next jobs of the shape, read ahead in growing batches.
	following []*api.Job
	batch     int
	// members is the first pending indices of an array, and member the one whose turn it is.
	members       []uint32
	member        int
	gpus, overdue bool
}

// verdict is what becomes of an entry after its turn.
type verdict int

const (
	nextJob verdict = iota
	// nextArray skips the array's other members.
	nextArray
	// dropShape is for a misfit, which rules out the rest of its shape.
	dropShape
	endPass
)

func (p *pass) entries() []*entry {
	slab, entries := make([]entry, 0, p.view.ShapeCount()), make([]*entry, 0, p.view.ShapeCount())
	for head := range p.view.Heads() {
		slab = append(slab, p.entryOf(head.Job, head.Shape, head.Totals))
		e := &slab[len(slab)-1]
		e.lane.owner.firstDue = min(e.lane.owner.firstDue, e.due)
		entries = append(entries, e)
	}
	return entries
}

func (p *pass) entryOf(job *api.Job, shape fsm.Shape, totals api.Totals) entry {
	e := entry{job: job, shape: shape, lane: p.laneOf(job.Spec), cpus: int64(totals.CPUs), gpus: totals.GPUs > 0}
	p.rate(&e)
	return e
}

// aside makes an entry for a job that is asked about, or placed, out of its turn.
func (p *pass) aside(job *api.Job) *entry {
	e := p.entryOf(job, fsm.ShapeOf(job), job.Spec.Resources.Totals())
	p.requestOf(&e)
	return &e
}

func (p *pass) requestOf(e *entry) *request {
	if e.request == nil {
		e.request = p.request(e.job)
		if e.request.exclusive && slices.ContainsFunc(e.lane.tallies, func(t *tally) bool { return t.limits.Cpus != nil }) {
			e.request.wholeCPUs = p.wholeCPUs(e.request)
		}
	}
	return e.request
}

func (e *entry) id() api.JobID {
	if e.job.Array == nil || !e.hasMember() {
		return e.job.ID()
	}
	return api.JobID{Number: e.job.Number, Index: int64(e.members[e.member])}
}

func (e *entry) firm() bool { return e.overdue || e.job.Spec.Boost > 0 }

// hasMember reads more of the array's indices as they are needed.
func (e *entry) hasMember() bool {
	if e.member >= len(e.members) {
		wanted := 4*e.member + 4
		e.members = make([]uint32, 0, wanted)
		for index := range fsm.Unrecorded(e.job, api.Pending) {
			if e.members = append(e.members, index); len(e.members) == wanted {
				break
			}
		}
	}
	return e.member < len(e.members)
}

// advance moves an entry on, and reports whether it still stands for a job.
func (p *pass) advance(e *entry, v verdict) bool {
	e.overdue, e.hold = false, nil
	if v == nextJob && e.job.Array != nil {
		if e.member++; e.hasMember() {
			return true
		}
	}
	if v == dropShape {
		e.job = nil
	} else if e.job, e.members, e.member = p.behind(e), nil, 0; e.job != nil {
		p.rate(e)
	}
	return e.job != nil
}

// behind takes the next job of an entry's shape, or gives nil.
func (p *pass) behind(e *entry) (next *api.Job) {
	if len(e.following) == 0 {
		e.batch = min(4*e.batch+1, 256)
		e.following = make([]*api.Job, 0, e.batch)
		for job := range p.view.Behind(e.shape, e.job) {
			if e.following = append(e.following, job); len(e.following) == e.batch {
				break
			}
		}
	}
	if len(e.following) > 0 {
		next, e.following = e.following[0], e.following[1:]
	}
	return next
}

// inTurn visits jobs in the line's order: those that an operator put first, the
// overdue, then the rest by priority. It reports false if a visit ended the pass.
func (p *pass) inTurn(entries []*entry, visit func(*entry) verdict) bool {
	var boosted, late []*entry
	for _, e := range entries {
		switch {
		case e.job.Spec.Boost > 0:
			boosted = append(boosted, e)
		case e.due <= p.now:
			late = append(late, e)
		default:
			p.wakeAt(e.due)
		}
	}
	overdue := func(e *entry) (verdict, bool) {
		if e.overdue = e.due <= p.now && p.mayBeOverdue(e.lane.owner); !e.overdue {
			return 0, false
		}
		return visit(e), true
	}
	return p.byPriority(boosted, visit) && p.inOrder(late, byDue, overdue) && p.byPriority(entries, visit)
}

// inOrder visits entries in a plain order, each until its shape is done or visit declines it.
func (p *pass) inOrder(entries []*entry, compare func(a, b *entry) int, visit func(*entry) (_ verdict, taken bool)) bool {
	line := ordered[*entry]{entries, compare}
	for line.arrange(); len(line.items) > 0; {
		v, taken := visit(line.items[0])
		if v == endPass {
			return false
		}
		line.settleFirst(taken && p.advance(line.items[0], v))
	}
	return true
}

// byPriority keeps a line within the line for each lane, so that a job's own priority reorders only its owner's jobs.
func (p *pass) byPriority(entries []*entry, visit func(*entry) verdict) bool {
	if len(entries) == 0 {
		return true
	}
	lanes := ordered[*lane]{compare: func(a, b *lane) int {
		x, y := a.entries.items[0], b.entries.items[0]
		return cmp.Or(cmp.Compare(y.job.Spec.Boost, x.job.Spec.Boost), p.byRank(x, y))
	}}
	lineUp(&lanes, entries)
	for starts := len(p.bookings); len(lanes.items) > 0; {
		own := &lanes.items[0].entries
		v := visit(own.items[0])
		if v == endPass {
			return false
		}
		own.settleFirst(p.advance(own.items[0], v))
		lanes.settleFirst(len(own.items) > 0)
		if p.thin {
			for _, l := range lanes.items {
				l.entries.items = l.entries.items[:0]
			}
			p.thin, entries = false, slices.DeleteFunc(entries, p.ruleOut)
			lineUp(&lanes, entries)
		} else if len(p.bookings)-starts > len(lanes.items)/64 {
			// A start moves every lane of its user, group and account. Among many lanes they are sorted less often.
			starts = len(p.bookings)
			lanes.arrange()
		}
	}
	return true
}

// lineUp sorts entries into their lanes, which must be empty.
func lineUp(lanes *ordered[*lane], entries []*entry) {
	lanes.items = lanes.items[:0]
	for _, e := range entries {
		if e.job == nil {
			continue
		}
		if len(e.lane.entries.items) == 0 {
			lanes.items = append(lanes.items, e.lane)
		}
		e.lane.entries.items = append(e.lane.entries.items, e)
	}
	for _, l := range lanes.items {
		l.entries.compare = byOwnersOrder
		l.entries.arrange()
	}
	lanes.arrange()
}

func (p *pass) byRank(a, b *entry) int {
	if x, y := p.priority(a), p.priority(b); x != y {
		return cmp.Compare(y, x)
	}
	return byAge(a, b)
}

func byOwnersOrder(a, b *entry) int {
	if x, y := a.job.Spec, b.job.Spec; x.Boost != y.Boost || x.Priority != y.Priority {
		return cmp.Or(cmp.Compare(y.Boost, x.Boost), cmp.Compare(y.Priority, x.Priority))
	}
	if a.score != b.score {
		return cmp.Compare(b.score, a.score)
	}
	return byAge(a, b)
}

func byDue(a, b *entry) int { return cmp.Or(cmp.Compare(a.due, b.due), byAge(a, b)) }

// byAge puts an array behind its members with records, which were due before those without.
func byAge(a, b *entry) int {
	x, y := a.job, b.job
	return cmp.Or(cmp.Compare(x.EligibleAtNs, y.EligibleAtNs), cmp.Compare(x.Number, y.Number), cmp.Compare(uint64(x.ID().Index), uint64(y.ID().Index)))
}
