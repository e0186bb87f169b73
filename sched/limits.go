package sched

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

// strictness is which of its two values a limit is held to.
type strictness int

const (
	soft strictness = iota
	hard
)

func (s strictness) of(l *api.Limit) int64 {
	switch {
	case l == nil || s == hard && l.Hard == nil:
		return math.MaxInt64
	case s == hard:
		return signed(*l.Hard)
	}
	return signed(l.Soft)
}

// tally is how near a party is to its limits.
type tally struct {
	party  fsm.Party
	limits *api.Limits
	placed fsm.Amount
	// waiting counts its jobs that have had their turn and found no room.
	waiting int64
	// promised is an overdue job for which the party's jobs must leave room under its limits.
	promised *entry
}

// tallyOf is nil for a party without limits.
func (p *pass) tallyOf(party fsm.Party) *tally {
	if party.Name == "" {
		return nil
	}
	limits := party.Limits(p.policy)
	if limits == nil {
		return nil
	}
	if p.tallies[party] == nil {
		put(&p.tallies, party, &tally{party: party, limits: limits, placed: p.view.Ledger(party).Placed})
	}
	return p.tallies[party]
}

// countsWaiting reports whether only so many of the party's waiting jobs compete with others'.
func (t *tally) countsWaiting() bool { return soft.of(t.limits.Queued) < hard.of(t.limits.Queued) }

// allowance is what limits leave of the amounts that depend on where a job is placed.
type allowance struct {
	nodes int
	cpus  int64
}

var unlimited = allowance{unbounded, math.MaxInt64}

func allowed(limits *api.Limits, has fsm.Amount, s strictness) allowance {
	return allowance{int(min(unbounded, s.of(limits.Nodes)-has.Nodes)), s.of(limits.Cpus) - has.CPUs}
}

func (a allowance) least(o allowance) allowance {
	return allowance{min(a.nodes, o.nodes), min(a.cpus, o.cpus)}
}

// wholeCPUs is how many CPUs a job with nodes to itself would have in an idle cluster.
func (p *pass) wholeCPUs(r *request) int64 {
	if p.idleAll == nil {
		p.idleAll = p.newPool(p.all, func(node int, _ room) int64 { return p.total[node].cpus }, func(node int) room { return p.total[node] })
	}
	s := r.in(p.idleAll)
	if most, err := aloneWithinLimits(p.policy, r.spec); err == nil {
		s.most = s.most.least(most)
	}
	return r.heldBy(s.find()).CPUs
}

// excess is a limit that a job would pass.
type excess struct {
	party               fsm.Party
	noun                string
	has, asks, limit    int64
	waiting, soft, size bool
}

// exceeded finds the first limit that asks would pass on top of has.
func exceeded(party fsm.Party, limits *api.Limits, has, asks fsm.Amount, s strictness) *excess {
	for _, m := range [...]struct {
		noun      string
		limit     *api.Limit
		has, asks int64
	}{
		{"job", limits.Jobs, has.Jobs, asks.Jobs}, {"CPU", limits.Cpus, has.CPUs, asks.CPUs}, {"GPU", limits.Gpus, has.GPUs, asks.GPUs},
		{"node", limits.Nodes, has.Nodes, asks.Nodes}, {"", limits.MemBytes, has.MemBytes, asks.MemBytes},
	} {
		if limit := s.of(m.limit); m.asks > 0 && m.asks > limit-m.has {
			return &excess{party: party, noun: m.noun, has: m.has, asks: m.asks, limit: limit, soft: limit < hard.of(m.limit), size: m.noun == ""}
		}
	}
	return nil
}

func (x *excess) amount(n int64) string {
	if x.size {
		return units.FormatSize(uint64(n)) + " of memory"
	}
	return count(n, x.noun)
}

func (x *excess) String() string {
	kind, limit := "limit", strconv.FormatInt(x.limit, 10)
	if x.soft {
		kind = "soft limit"
	}
	switch {
	case x.waiting:
		return fmt.Sprintf("%s has %s waiting before it, and its soft limit is %s", x.party, x.amount(x.has), limit)
	case x.noun == "job":
		return fmt.Sprintf("%s has %s running or due to start, and its %s is %s", x.party, x.amount(x.has), kind, limit)
	case x.size:
		limit = units.FormatSize(uint64(x.limit))
	}
	return fmt.Sprintf("needs %s; %s has %s in use or reserved, and its %s is %s", x.amount(x.asks), x.party, x.amount(x.has), kind, limit)
}

// checkLimits gives the limit that keeps a job back, or else the most that it may take.
// A hold that the job would meet counts as running, so that the job leaves it room under the limits too.
// A firm one always does, since it would be lost if its job were past a limit meanwhile.
func (p *pass) checkLimits(e *entry, within *reach, asked strictness) (_ *excess, most allowance) {
	most = unlimited
	for _, t := range e.lane.tallies {
		has, s := t.placed, asked
		if first := t.promised; first != nil && first.id() != e.id() {
			has = has.Plus(1, first.request.amount())
		}
		for i, h := range p.holds {
			if (within.meets(i) || h.firm && h.id != e.id()) && fsm.Parties(h.spec)[t.party.Kind] == t.party {
				has = has.Plus(1, h.heldBy(h.takes))
				if h.firm {
					s = min(s, h.within)
				}
			}
		}
		if x := exceeded(t.party, t.limits, has, e.request.amount(), s); x != nil {
			return x, allowance{}
		}
		if queued := soft.of(t.limits.Queued); asked == soft && t.countsWaiting() && t.waiting >= queued {
			return &excess{party: t.party, noun: "job", has: t.waiting, limit: queued, waiting: true, soft: true}, allowance{}
		}
		most = most.least(allowed(t.limits, has, s))
	}
	return nil, most
}

// pastLimitAlone reports whether a job would pass a hard limit even if nothing else ran.
func (p *pass) pastLimitAlone(e *entry) bool {
	return slices.ContainsFunc(e.lane.tallies, func(t *tally) bool {
		return exceeded(t.party, t.limits, fsm.Amount{}, e.request.amount(), hard) != nil
	})
}

// promise keeps smaller jobs of one party from overtaking an overdue job under that party's limit for ever. It holds no node.
func (p *pass) promise(e *entry, over *excess) {
	if t := p.tallies[over.party]; t.promised == nil && !over.waiting && over.asks <= over.limit {
		t.promised = new(*e)
	}
}

// countWaiting counts a job that found no room against its parties, and with rest, those behind it in its shape.
func (p *pass) countWaiting(e *entry, rest bool) {
	for _, t := range e.lane.tallies {
		if !t.countsWaiting() {
			continue
		}
		t.waiting++
		for range p.view.Behind(e.shape, e.job) {
			if !rest || t.waiting >= soft.of(t.limits.Queued) {
				break
			}
			t.waiting++
		}
	}
}

func (p *pass) atArrayLimit(id api.JobID) bool {
	return id.IsMember() && p.members[id.Number] >= fsm.Headroom(p.view.Record(api.WholeJob(id.Number)))
}
