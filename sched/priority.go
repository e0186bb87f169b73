package sched

import (
	"math"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const (
	// nominalWalltime ranks a job that has none.
	nominalWalltime = 24 * time.Hour
	leastEstimate   = time.Minute
	leastWalltime   = 2 * time.Minute
	// overdueRest spaces the overdue jobs of a user who is over their share, so that an old backlog does not shut others out.
	overdueRest = 30 * time.Minute
)

// partNames are the policy's names for the parts of a priority, fairshare aside.
var partNames = [...]string{"queue", "qos", "user", "group", "account", "wait", "expansion", "target", "size", "slowdown"}

type parts [len(partNames)]float64

func weightsOf(w *api.Weights) parts {
	return parts{w.GetQueue(), w.GetQos(), w.GetUser(), w.GetGroup(), w.GetAccount(), w.GetWait(), w.GetExpansion(), w.GetTarget(), w.GetSize(), w.GetSlowdown()}
}

// predicted is how long the job will probably run.
func (e *entry) predicted() int64 {
	duration := durationOf(e.job.Spec.Resources)
	if e.request != nil {
		duration = e.request.duration
	}
	if duration == fsm.Forever || e.lane.owner.ran == 1 {
		return duration
	}
	return int64(float64(duration) * e.lane.owner.ran)
}

// values gives the parts of a job's priority, unweighted. None falls as the job waits.
func (e *entry) values(now int64) parts {
	wait := float64(max(0, now-e.job.EligibleAtNs))
	walltime, estimate := float64(durationOf(e.job.Spec.Resources)), float64(e.predicted())
	if e.job.Spec.Resources.WalltimeSeconds == 0 {
		walltime, estimate = float64(nominalWalltime), float64(nominalWalltime)
	}
	expansion, target := (wait+walltime)/max(walltime, float64(leastWalltime)), 0.0
	if goal := e.lane.qos.GetExpansionTarget(); goal > 0 {
		gap := max(goal-expansion, 0.0001)
		target = 1 / (gap * gap)
	}
	c := &e.lane.credentials
	return parts{c[0], c[1], c[2], c[3], c[4], wait / float64(time.Minute), expansion, target, float64(e.cpus), math.Log1p(wait / max(estimate, float64(leastEstimate)))}
}

// rate sets the job's score and due time.
func (p *pass) rate(e *entry) {
	weights := weightsOf(p.policy.Weights)
	e.score = 0
	for i, value := range e.values(p.now) {
		e.score += weights[i] * value
	}
	e.due = fsm.Forever
	if base := p.policy.Backfill.GetOverdueSeconds(); base > 0 && e.job.Spec.Boost == 0 {
		base = min(base, fsm.Forever/16/int64(time.Second)) * int64(time.Second)
		e.due = e.job.EligibleAtNs + base + min(durationOf(e.job.Spec.Resources), base/2*5)
	}
}

func (p *pass) priority(e *entry) float64 { return e.score + p.usage.priority(e.lane) }

// mayBeOverdue reports whether a user's longest overdue job goes before all others now.
func (p *pass) mayBeOverdue(o *owner) bool {
	if o.waiting || p.usage.lack(o.standing) > 0 {
		return !o.waiting
	}
	served := o.served
	// One whose jobs fill the cluster would otherwise be rested each time that one ends.
	if p.usage.fraction(o.standing) > 0.5 {
		served = max(served, o.ledger.OverdueEndedNs)
	}
	if rested := served + int64(overdueRest); rested > p.now {
		p.wakeAt(rested)
		return false
	}
	return true
}

func (p *pass) priorityParts(e *entry) (found []*api.PriorityPart) {
	add := func(name string, value, weight float64) {
		if value*weight != 0 {
			found = append(found, &api.PriorityPart{Name: name, Value: value, Weight: weight})
		}
	}
	weights := weightsOf(p.policy.Weights)
	for i, value := range e.values(p.now) {
		add(partNames[i], value, weights[i])
	}
	for _, s := range e.lane.standings {
		add("fairshare."+s.kind.String(), p.usage.lack(s), s.weight)
	}
	return found
}
