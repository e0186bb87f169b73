package sched

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const (
	// maxPreemptions bounds one pass's work. Another pass follows at once.
	maxPreemptions = 32
	// A job that has failed to start this often evicts nobody, since it may well fail again.
	failuresBeforeMeek = 3
	// disturbance is what an eviction costs each CPU, on top of the work that it loses.
	disturbance = time.Minute
)

func anyPreemptor(p *api.Policy) bool { return slices.ContainsFunc(p.Qos, (*api.Qos).GetPreemptor) }

// mayPreempt is a strict order, so that no two jobs evict each other in turn.
func mayPreempt(by, of *api.Qos) bool {
	return by.GetPreemptor() && of.GetPreemptee() != api.Preemption_PREEMPTION_NONE && (!of.Preemptor || of.Priority < by.Priority)
}

// victim is a running job that could make way.
type victim struct {
	job  *api.Job
	qos  *api.Qos
	mode api.Preemption
	// frees is what it would give up or lend.
	frees      []take
	cpus, cost float64
}

// victims is the jobs that one QOS may evict, with what the nodes would offer if it evicted all.
type victims struct {
	all  []*victim
	most *pool
	// grace is the longest that any of them has to checkpoint.
	grace time.Duration
}

// evictions is what a pass knows of who could go, and who is going.
type evictions struct {
	victims map[*api.Qos]*victims
	told    map[*api.Job]api.Preemption
	// returning is, by node, the room whose holders have been told to give it up. It is nil until needed.
	returning []room
}

func (p *pass) victimsOf(qos *api.Qos) *victims {
	if known := p.victims[qos]; known != nil {
		return known
	}
	v := &victims{}
	for _, job := range p.view.Placed() {
		if of := qosOf(p.policy, job.Spec); fsm.Preemptible(job) && !p.chosen(job) && mayPreempt(qos, of) {
			if found := p.victimOf(job, of); found != nil {
				if v.all = append(v.all, found); found.mode == api.Preemption_PREEMPTION_CHECKPOINT {
					v.grace = max(v.grace, time.Duration(of.CheckpointGraceSeconds)*time.Second)
				}
			}
		}
	}
	if p.returning == nil {
		p.returning = make([]room, len(p.nodes))
		for node := range p.up.each {
			p.returning[node] = p.exiting(node)
		}
	}
	freed := p.freedBy(v.all)
	v.most = p.newPool(p.up, p.packing(), func(node int) room { return p.available(node, &reach{borrower: qos}, freed[node]) })
	put(&p.victims, qos, v)
	return v
}

// victimOf is nil for a job on a node that is silent, and so would never report it gone.
func (p *pass) victimOf(job *api.Job, qos *api.Qos) *victim {
	v, lost := &victim{job: job, qos: qos, mode: qos.Preemptee}, disturbance
	if job.Spec.NoRerun {
		v.mode = api.Preemption_PREEMPTION_SUSPEND
	}
	if v.mode == api.Preemption_PREEMPTION_REQUEUE {
		lost += time.Duration(fsm.RunTime(job, p.now))
	}
	for _, part := range job.Run.Parts {
		node, ok := p.position(part.Node)
		if !ok || p.silent(node) {
			return nil
		}
		freed := partRoom(part)
		if v.mode == api.Preemption_PREEMPTION_SUSPEND {
			freed = room{cpus: freed.cpus}
		}
		v.frees = append(v.frees, take{node: node, room: freed})
		v.cpus += inCPUs(p.policy, float64(part.Cpus), float64(len(part.Gpus)))
	}
	v.cost = v.cpus * lost.Seconds()
	return v
}

func (p *pass) silent(node int) bool {
	i, out := slices.BinarySearchFunc(p.out, node, func(o outage, node int) int { return cmp.Compare(o.node, node) })
	return out && p.out[i].silent
}

// freedBy is, by node, the room that is on its way back if some victims go too.
func (p *pass) freedBy(chosen []*victim) []room {
	freed := slices.Clone(p.returning)
	for _, victim := range chosen {
		for _, t := range victim.frees {
			freed[t.node] = freed[t.node].plus(1, t.room)
		}
	}
	return freed
}

// eviction is room for a job, and who must go for it.
type eviction struct {
	takes   []take
	victims []*victim
	cost    float64
}

// preempt claims room for a job, if evicting others would let it start.
func (p *pass) preempt(e *entry, s search) bool {
	if !s.qos.GetPreemptor() || e.job.StartFailureCount >= failuresBeforeMeek || len(p.Preemptions) >= maxPreemptions {
		return false
	}
	v := p.victimsOf(s.qos)
	s.nodes = s.nodes.and(p.outsideWindows(s.request, p.now+int64(v.grace)))
	if s.pool, s.admits = v.most, nil; s.fit() == nil {
		return false
	}
	v.all = slices.DeleteFunc(v.all, func(v *victim) bool { return p.chosen(v.job) })
	// The cheapest jobs may be many small ones where one larger would do, and the other way round.
	var best *eviction
	for _, key := range []func(*victim) float64{func(v *victim) float64 { return v.cost }, func(v *victim) float64 { return v.cost / v.cpus }} {
		slices.SortFunc(v.all, func(a, b *victim) int {
			return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(b.job.Run.Placement, a.job.Run.Placement))
		})
		if found := p.evictFirst(s, p.reachOf(e), v); found != nil && (best == nil || found.cost < best.cost) {
			best = found
		}
	}
	if best == nil {
		return false
	}
	p.commit(e, best)
	return true
}

// evictFirst finds room by evicting the fewest victims from the front of the list, then spares those that are not needed for it.
func (p *pass) evictFirst(s search, within reach, v *victims) *eviction {
	within.borrower = s.qos
	var freed []room
	going := map[*api.Job]bool{}
	s.admits = p.amongTenants(s.request, p.now, func(job *api.Job) bool { return leaving(job) || going[job] || p.evicted(job) })
	fit := func(n int) []take {
		freed = p.freedBy(v.all[:n])
		if clear(going); s.admits != nil {
			for _, victim := range v.all[:n] {
				going[victim.job] = victim.mode != api.Preemption_PREEMPTION_SUSPEND
			}
		}
		s.pool = p.future(p.packing(), func(node int) room { return p.available(node, &within, freed[node]) })
		return s.find()
	}
	n := sort.Search(len(v.all), func(n int) bool { return fit(n) != nil })
	found := &eviction{takes: fit(n)}
	if found.takes == nil {
		return nil
	}
	needs := map[int]room{}
	for _, t := range found.takes {
		needs[t.node] = t.room
	}
	for _, victim := range slices.SortedStableFunc(slices.Values(v.all[:n]), func(a, b *victim) int { return cmp.Compare(b.cost, a.cost) }) {
		was := going[victim.job]
		delete(going, victim.job)
		if slices.ContainsFunc(victim.frees, func(t take) bool {
			need, used := needs[t.node]
			return used && (!p.available(t.node, &within, freed[t.node].plus(-1, t.room)).covers(need) || s.admits != nil && !s.admits(t.node))
		}) {
			going[victim.job], found.victims, found.cost = was, append(found.victims, victim), found.cost+victim.cost
			continue
		}
		for _, t := range victim.frees {
			freed[t.node] = freed[t.node].plus(-1, t.room)
		}
	}
	return found
}

func (p *pass) chosen(job *api.Job) bool { return p.told[job] != api.Preemption_PREEMPTION_NONE }

// evicted reports whether this pass has told a job to leave its nodes.
func (p *pass) evicted(job *api.Job) bool {
	return p.chosen(job) && p.told[job] != api.Preemption_PREEMPTION_SUSPEND
}

func (p *pass) commit(e *entry, found *eviction) {
	// Which GPUs the job gets is settled when it starts.
	op := &api.PreemptOp{Claim: p.placement(e, inCountingOrder(found.takes, p.names), func(node int) uint64 { return p.nodes[node].Total().GPUs })}
	for _, v := range found.victims {
		put(&p.told, v.job, v.mode)
		op.Victims = append(op.Victims, &api.Victim{
			Job: v.job.ID().Ref(), Placement: v.job.Run.Placement, Mode: v.mode, Signal: v.qos.CheckpointSignal, GraceSeconds: v.qos.CheckpointGraceSeconds,
		})
	}
	p.Preemptions, p.returning = append(p.Preemptions, op), p.freedBy(found.victims)
	p.occupy(e, found.takes)
}
