package sched

import (
	"cmp"
	"slices"
	"sort"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const (
	maxHolds = 256
	// These bound the search for a gap between recurring windows: in all, and once every job has ended.
	maxStretches, maxIdleStretches = 1024, 64
)

// hold is room that is kept for a waiting job. from is Forever if it waits for jobs without a walltime.
type hold struct {
	booking
	id api.JobID
	// firm means that no job may pass it on a prediction.
	firm bool
	// within is the limits that its job was within.
	within strictness
}

func (h *hold) outranks(r *request) bool {
	return h.queue.GetPriority() > r.queue.GetPriority() || h.qos.GetPriority() > r.qos.GetPriority()
}

// checkpoint is what is left of a node when a hold begins. Free room falls only at such moments,
// so a job fits for a span of time if it fits at its start and at each checkpoint within it.
type checkpoint struct {
	hold  int
	spare room
}

// debit takes room from the checkpoints of the holds that its taker meets.
func (p *pass) debit(t take, meets func(hold int) bool) {
	points := p.checkpoints[t.node]
	for i := range points {
		if meets(points[i].hold) {
			points[i].spare = points[i].spare.plus(-1, t.room)
		}
	}
}

// timeline is each future change of free room, if every job takes its whole walltime.
type timeline struct {
	events []event
	loaded bool
	// booked is how many of the pass's bookings are among the events.
	booked int
	// free is the nodes' room once the events before cursor have happened, and cpus its sum.
	free   []room
	cpus   int64
	cursor int
	// scratch is reused for each look at the future. work counts the nodes looked at.
	scratch *pool
	work    int
}

// event is the end of a placed job, or else the start or end of a booking.
type event struct {
	at    int64
	job   *api.Job
	takes []take
	sign  int64
}

// rewind brings the timeline up to date, and back to the present.
func (p *pass) rewind() {
	t := &p.timeline
	if !t.loaded {
		t.loaded = true
		for end, job := range p.view.Placed() {
			if end >= fsm.Forever {
				break
			}
			t.events = append(t.events, event{at: end, job: job, sign: 1})
		}
	}
	known := len(t.events)
	for _, b := range p.bookings[t.booked:] {
		if b.from > p.now && b.from < fsm.Forever {
			t.events = append(t.events, event{at: b.from, takes: b.takes, sign: -1})
		}
		if b.until < fsm.Forever {
			t.events = append(t.events, event{at: b.until, takes: b.takes, sign: 1})
		}
	}
	if t.booked = len(p.bookings); len(t.events) > known {
		slices.SortStableFunc(t.events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	}
	t.free, t.cpus, t.cursor = append(t.free[:0], p.free...), p.freeCPUs, 0
}

// seek moves the timeline to just after the events at a time.
func (p *pass) seek(at int64) {
	t := &p.timeline
	for ; t.cursor < len(t.events) && t.events[t.cursor].at <= at; t.cursor++ {
		p.happen(&t.events[t.cursor], 1)
	}
	for ; t.cursor > 0 && t.events[t.cursor-1].at > at; t.cursor-- {
		p.happen(&t.events[t.cursor-1], -1)
	}
}

func (p *pass) happen(e *event, direction int64) {
	t := &p.timeline
	change := func(node int, by room) {
		before := t.free[node]
		if t.free[node] = before.plus(direction*e.sign, by); p.up.has(node) {
			t.cpus += max(t.free[node].cpus, 0) - max(before.cpus, 0)
		}
	}
	for _, take := range e.takes {
		change(take.node, take.room)
	}
	if e.job == nil {
		return
	}
	run := e.job.Run
	for _, part := range run.Parts {
		if node, ok := p.position(part.Node); ok && (int(run.Remaining) == len(run.Parts) || p.view.Holding(part.Node, run.Placement) != nil) {
			change(node, partRoom(part))
		}
	}
}

// earliest finds the first room for a job after a time. Without any it gives the time at which it stopped looking.
func (p *pass) earliest(s search, after int64) (int64, []take) {
	if len(p.holds) == maxHolds {
		return after, nil
	}
	p.rewind()
	// A job past its walltime is about to end.
	from := after + 1
	for n, idle := 0, 0; n < maxStretches && idle < maxIdleStretches+len(p.holds); n++ {
		until := p.nextObstacle(s.request, from)
		if at, takes := p.earliestBetween(s, from, until); takes != nil {
			return at, takes
		}
		if until >= fsm.Forever {
			break
		}
		if from = until; p.timeline.cursor == len(p.timeline.events) {
			idle++
		}
	}
	return from, nil
}

// nextObstacle is the first start time after from at which a job would meet another hold or window, or be clear of a window.
func (p *pass) nextObstacle(r *request, from int64) int64 {
	next := p.nextWindowChange(r, from)
	for _, h := range p.holds {
		if meets := h.from - r.duration + 1; meets > from && h.from < fsm.Forever {
			next = min(next, meets)
		}
	}
	return next
}

// earliestBetween searches a stretch without obstacles, in which a later start is never worse.
func (p *pass) earliestBetween(s search, from, until int64) (int64, []take) {
	t := &p.timeline
	for p.seek(from); uint64(t.cpus) < s.totals.CPUs; p.seek(from) {
		if t.cursor == len(t.events) || t.events[t.cursor].at >= until {
			return 0, nil
		}
		from = t.events[t.cursor].at
	}
	if takes := p.fitAt(s, from); takes != nil {
		return from, takes
	}
	later := t.events[t.cursor:]
	later = later[:sort.Search(len(later), func(i int) bool { return later[i].at >= until })]
	for low, step := 0, 1; low < len(later); low, step = low+step, step*4 {
		if span := later[low:min(low+step, len(later))]; p.fitAt(s, span[len(span)-1].at) != nil {
			at := span[sort.Search(len(span)-1, func(i int) bool { return p.fitAt(s, span[i].at) != nil })].at
			return at, p.fitAt(s, at)
		}
	}
	return 0, nil
}

// fitAt prefers the nodes that are busy now, which leaves the idle ones for backfill.
func (p *pass) fitAt(s search, at int64) []take {
	if s = p.during(s, at); p.closedAt(s.request, at) {
		return nil
	}
	p.seek(at)
	s.pool = p.future(func(node int, free room) int64 {
		now := p.free[node].cpus
		return min(max(free.gpus, 0), 1)<<2 + min(max(now, 0), 1) + now/p.total[node].cpus
	}, func(node int) room {
		free := p.timeline.free[node]
		for _, point := range p.checkpoints[node] {
			if from := p.holds[point.hold].from; at < from && from < at+s.duration {
				free = free.least(point.spare)
			}
		}
		return free
	})
	return s.find()
}

func (p *pass) future(rank ranking, free func(node int) room) *pool {
	t := &p.timeline
	if t.work += len(p.nodes); t.scratch == nil {
		t.scratch = p.newPool(p.up, rank, free)
	} else {
		t.scratch.refill(p.up, rank, free)
	}
	return t.scratch
}

// someday finds room for a job that must wait for others without a walltime, on the nodes that have the least of those.
func (p *pass) someday(s search, after int64) []take {
	if len(p.holds) == maxHolds {
		return nil
	}
	p.seek(fsm.Forever - 1)
	s.nodes, s.admits = p.outsideWindows(s.request, after), nil
	s.pool = p.future(func(node int, free room) int64 {
		return min(max(free.gpus, 0), 1)<<32 + p.total[node].cpus - p.timeline.free[node].cpus
	}, func(node int) room {
		// A node serves one such job at a time, since nobody knows how long that will take.
		if slices.ContainsFunc(p.checkpoints[node], func(point checkpoint) bool { return p.holds[point.hold].from == fsm.Forever }) {
			return room{}
		}
		return p.total[node]
	})
	return s.find()
}

// hold keeps room that earliest or someday has just found.
func (p *pass) hold(e *entry, takes []take, from int64) {
	h := &hold{booking{e.request, takes, from, from + e.request.duration}, e.id(), e.firm(), p.strictness}
	p.seek(min(from, fsm.Forever-1))
	for _, t := range takes {
		p.debit(t, func(other int) bool { return from <= p.holds[other].from && p.holds[other].from < h.until })
		put(&p.checkpoints, t.node, append(p.checkpoints[t.node], checkpoint{len(p.holds), p.timeline.free[t.node].plus(-1, t.room)}))
		p.refile(t.node)
	}
	p.holds, p.bookings = append(p.holds, h), append(p.bookings, h.booking)
}
