package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// window is one spell of a reservation. Both ends are Forever if there is none.
type window struct{ start, end int64 }

func (w window) exists() bool { return w.start < fsm.Forever }

// windowAfter is the window that is open at a time, or else the next. A recurring one goes by the wall clock.
func windowAfter(r *api.Reservation, at int64, zone *time.Location) window {
	const day, week = 24 * 60 * 60, 7
	last := cmp.Or(r.EndNs, fsm.Forever)
	switch {
	case at >= last:
	case r.Recurrence == nil:
		return window{r.StartNs, last}
	default:
		at = max(at, r.StartNs)
		rule := r.Recurrence
		year, month, today := time.Unix(0, at).In(zone).Date()
		// A change of the clocks can swallow a window whole, so the search covers two weeks.
		for d := today - int(rule.ToSeconds/day) - 1; d <= today+2*week; d++ {
			if rule.Weekdays&(1<<time.Date(year, month, d, 0, 0, 0, 0, time.UTC).Weekday()) == 0 {
				continue
			}
			clock := func(seconds uint32) int64 { return time.Date(year, month, d, 0, 0, int(seconds), 0, zone).UnixNano() }
			if w := (window{max(clock(rule.FromSeconds), r.StartNs), min(clock(rule.ToSeconds), last)}); w.start < w.end && at < w.end {
				return w
			}
		}
	}
	return window{fsm.Forever, fsm.Forever}
}

// schedule is a reservation that has a window to come.
type schedule struct {
	*api.Reservation
	zone  *time.Location
	first window
	nodes bitmap
	// gap is the longest time between two windows in the next weeks, once gapKnown.
	gap      int64
	gapKnown bool
}

func schedules(c *cluster, now time.Time) (found []*schedule) {
	for _, r := range c.view.Reservations() {
		if w := windowAfter(r, now.UnixNano(), now.Location()); w.exists() {
			found = append(found, &schedule{Reservation: r, zone: now.Location(), first: w, nodes: c.reserved(r)})
		}
	}
	return found
}

// after is for times from the present on.
func (s *schedule) after(at int64) window {
	if at < s.first.end {
		return s.first
	}
	return windowAfter(s.Reservation, at, s.zone)
}

func (s *schedule) nextChange(at int64) int64 {
	if w := s.after(at); w.start > at {
		return w.start
	}
	return s.after(at).end
}

// bars reports whether the reservation keeps a job that starts at a time off its nodes.
func (s *schedule) bars(r *request, from int64) bool {
	w := s.after(from)
	return w.exists() && w.start < from+r.duration && !policy.InReservation(s.Reservation, r.spec)
}

// barsForGood reports whether the reservation never ends, and leaves a job no gap that is long enough.
func (s *schedule) barsForGood(r *request, now int64) bool {
	return s.EndNs == 0 && s.bars(r, now) && r.duration > s.longestGap()
}

func (s *schedule) longestGap() int64 {
	const twoWeeks = int64(14 * 24 * time.Hour)
	for w := s.first; !s.gapKnown; {
		next := s.after(w.end)
		if s.gapKnown = !next.exists() || w.start > s.first.start+twoWeeks; !s.gapKnown {
			s.gap, w = max(s.gap, next.start-w.end), next
		}
	}
	return s.gap
}

// reserved is a reservation's nodes. Nil has none.
func (c *cluster) reserved(r *api.Reservation) bitmap {
	switch {
	case r == nil:
		return c.none()
	case len(r.Nodes) == 0:
		return c.having(c.all, r.Features)
	}
	return c.having(c.named(r.Nodes), r.Features)
}

func (p *pass) outsideWindows(r *request, from int64) bitmap {
	return p.outside(r.allowed, func(s *schedule) bool { return s.bars(r, from) })
}

// everOpen is the nodes that reservations leave a job sooner or later.
func (p *pass) everOpen(r *request) bitmap {
	return p.outside(r.allowed, func(s *schedule) bool { return s.barsForGood(r, p.now) })
}

func (p *pass) outside(nodes bitmap, bars func(*schedule) bool) bitmap {
	for _, s := range p.windows {
		if s.nodes.meets(nodes) && bars(s) {
			nodes = nodes.andNot(s.nodes)
		}
	}
	return nodes
}

// nextWindowChange is the first start time after from at which a job is barred from other nodes, or its own reservation opens or closes.
func (p *pass) nextWindowChange(r *request, from int64) int64 {
	next := int64(fsm.Forever)
	for _, s := range p.windows {
		switch w := s.after(from); {
		case s.Name == r.spec.Reservation:
			next = min(next, s.nextChange(from))
		case !w.exists() || policy.InReservation(s.Reservation, r.spec) || !s.nodes.meets(r.allowed):
		case w.start < from+r.duration:
			next = min(next, w.end)
		default:
			next = min(next, w.start-r.duration+1)
		}
	}
	return next
}

// ownWindow is the window in which a job that names a reservation may start, at a time or next after it.
func (p *pass) ownWindow(r *request, at int64) window {
	if i := slices.IndexFunc(p.windows, func(s *schedule) bool { return s.Name == r.spec.Reservation }); i >= 0 {
		return p.windows[i].after(at)
	}
	return window{fsm.Forever, fsm.Forever}
}

// closedAt reports whether a job names a reservation that is not open at a time. Once started it may run past the window's end.
func (p *pass) closedAt(r *request, at int64) bool {
	return r.spec.Reservation != "" && p.ownWindow(r, at).start > at
}

func (p *pass) closed(r *request) bool { return p.closedAt(r, p.now) }

// StatusOf gives a reservation's nodes, and its open or next window. That is zero if it has none left.
func StatusOf(v *fsm.View, r *api.Reservation, now time.Time) *api.ReservationStatus {
	c, status := newCluster(v), &api.ReservationStatus{Reservation: r}
	for node := range c.reserved(r).each {
		status.Nodes = append(status.Nodes, c.names[node])
	}
	if w := windowAfter(r, now.UnixNano(), now.Location()); w.exists() {
		status.StartNs, status.EndNs = w.start, w.end
	}
	return status
}

// Overrunning lists the placed jobs that a reservation does not admit, and that may still be on its nodes in its next window.
func Overrunning(v *fsm.View, r *api.Reservation, now time.Time) (jobs []*api.Job) {
	c, w := newCluster(v), windowAfter(r, now.UnixNano(), now.Location())
	nodes := c.reserved(r)
	for end, job := range v.Placed() {
		if w.exists() && end > w.start && !policy.InReservation(r, job.Spec) && slices.ContainsFunc(job.Run.Parts, func(part *api.Part) bool {
			node, ok := c.position(part.Node)
			return ok && nodes.has(node)
		}) {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, func(a, b *api.Job) int { return a.ID().Compare(b.ID()) })
	return jobs
}

// PickNodes chooses some of a reservation's nodes that no other has in its next window: those that take work, and are free soonest.
func PickNodes(v *fsm.View, health Health, r *api.Reservation, wanted int, now time.Time) (names []string, err error) {
	p, w := newPass(v, health, now), windowAfter(r, now.UnixNano(), now.Location())
	nodes := p.reserved(r)
	for _, other := range p.windows {
		if other.after(max(w.start, p.now)).start < w.end {
			nodes = nodes.andNot(other.nodes)
		}
	}
	order := slices.Collect(nodes.each)
	if len(order) < wanted {
		return nil, fmt.Errorf("%s cannot be reserved: only %d suit and are in no other reservation then", count(wanted, "node"), len(order))
	}
	clearAt := make([]int64, len(p.nodes))
	for _, node := range order {
		for _, t := range p.tenantsOf(node) {
			clearAt[node] = max(clearAt[node], t.until)
		}
		if clearAt[node] = max(clearAt[node], w.start); !p.up.has(node) {
			clearAt[node] = fsm.Forever + 1
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(clearAt[a], clearAt[b]) })
	for _, node := range order[:wanted] {
		names = append(names, p.names[node])
	}
	slices.Sort(names)
	return names, nil
}
