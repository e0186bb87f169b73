package sched

import (
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// identities is what a pass has worked out about whose jobs are waiting.
type identities struct {
	lanes  map[laneKey]*lane
	owners map[string]*owner
	usage  usage
	// tallies holds only parties that have limits.
	tallies map[fsm.Party]*tally
}

type laneKey struct{ user, group, account, queue, qos string }

// lane is the jobs that belong to all the same parties. Their owner may order them.
type lane struct {
	owner *owner
	queue *api.Queue
	qos   *api.Qos
	// credentials is the priority that the policy gives its queue, QOS, user, group and account.
	credentials [5]float64
	standings   []*standing
	tallies     []*tally
	entries     ordered[*entry]
}

// owner is a user with waiting jobs.
type owner struct {
	standing *standing
	ledger   *fsm.Ledger
	// ran is the fraction of their walltime that the user's jobs have lately used.
	ran float64
	// firstDue is the earliest time at which one of their ready jobs is overdue.
	firstDue int64
	// served is when an overdue job of theirs was last placed.
	served int64
	// waiting is set once an overdue job of theirs has found no room.
	waiting bool
}

func (p *pass) laneOf(spec *api.JobSpec) *lane {
	key := laneKey{spec.User, spec.ChargedGroup, spec.Account, spec.Queue, spec.Qos}
	if l := p.lanes[key]; l != nil {
		return l
	}
	parties := fsm.Parties(spec)
	l := &lane{owner: p.ownerOf(parties[fsm.User]), queue: policy.Queue(p.policy, spec.Queue), qos: qosOf(p.policy, spec)}
	l.credentials = [...]float64{float64(l.queue.GetPriority()), float64(l.qos.GetPriority()), 0, 0, 0}
	for i, party := range parties[fsm.User : fsm.Account+1] {
		l.credentials[2+i] = float64(party.Settings(p.policy).GetPriority())
		if party.Name != "" && fairshareWeight(p.policy, party.Kind) != 0 {
			l.standings = append(l.standings, p.usage.standingOf(p.view, party, p.now))
		}
	}
	for _, party := range parties {
		if t := p.tallyOf(party); t != nil {
			l.tallies = append(l.tallies, t)
		}
	}
	put(&p.lanes, key, l)
	return l
}

func (p *pass) ownerOf(user fsm.Party) *owner {
	if o := p.owners[user.Name]; o != nil {
		return o
	}
	ledger := p.view.Ledger(user)
	o := &owner{standing: p.usage.standingOf(p.view, user, p.now), ledger: ledger, ran: 1, firstDue: fsm.Forever, served: ledger.OverduePlacedNs}
	if runs := ledger.RecentRuns; len(runs) > 0 {
		o.ran = 0
		for _, run := range runs {
			o.ran += run / float64(len(runs))
		}
	}
	put(&p.owners, user.Name, o)
	return o
}

func (l *lane) count(sign int64, amount fsm.Amount) {
	for _, t := range l.tallies {
		t.placed = t.placed.Plus(sign, amount)
	}
}

// charge counts a job that takes room towards its parties' limits and shares.
func (p *pass) charge(l *lane, r *request, takes []take) {
	l.count(1, r.heldBy(takes))
	var held room
	for _, t := range takes {
		held = held.plus(1, t.room)
	}
	p.usage.add(p.policy, l, held)
}
