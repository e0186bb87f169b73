package sched

import (
	"cmp"
	"sort"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

// dimension is one amount of a request that could be less, in steps.
type dimension struct {
	steps func(*api.Resources) int
	set   func(r *api.Resources, steps int)
}

// ofChunk is a dimension of requests with one kind of chunk.
func ofChunk(steps func(*api.Chunk) int, set func(*api.Chunk, int)) dimension {
	return dimension{
		func(r *api.Resources) int {
			if len(r.Chunks) > 1 {
				return 0
			}
			return steps(r.Chunks[0])
		},
		func(r *api.Resources, n int) {
			r.Chunks = []*api.Chunk{api.Shallow(r.Chunks[0])}
			set(r.Chunks[0], n)
		},
	}
}

func dimensions() (walltime dimension, sizes []dimension) {
	const minute, year, memStep = 60, 365 * 24 * 60 * 60, 256 << 20
	return dimension{
			func(r *api.Resources) int { return int((cmp.Or(r.WalltimeSeconds, year) + minute - 1) / minute) },
			func(r *api.Resources, n int) { r.WalltimeSeconds = int64(n) * minute },
		}, []dimension{
			ofChunk(func(c *api.Chunk) int { return int(c.Count) }, func(c *api.Chunk, n int) { c.Count = uint32(n) }),
			ofChunk(func(c *api.Chunk) int { return int(c.Cpus) }, func(c *api.Chunk, n int) { c.Cpus, c.Slots = uint32(n), min(c.Slots, uint32(n)) }),
			ofChunk(func(c *api.Chunk) int { return int(c.GetGpus()) }, func(c *api.Chunk, n int) { c.Gpus = new(uint32(n)) }),
			ofChunk(func(c *api.Chunk) int { return int((c.MemBytes + memStep - 1) / memStep) }, func(c *api.Chunk, n int) { c.MemBytes = uint64(n) * memStep }),
		}
}

func (d dimension) at(r *api.Resources, steps int) *api.Resources {
	r = api.Shallow(r)
	d.set(r, steps)
	return r
}

// alternatives finds the largest requests short of a job's own that would start now.
func (p *pass) alternatives(job *api.Job) (found []*api.Resources) {
	// Where asking for less cannot lose the job its place, the pass stops at its turn. Otherwise the
	// requests come from the back of the line, and the job is left out since its hold would go to another.
	keepsPlace := p.backfillOrder() == nil && p.policy.Weights.GetSize() <= 0 && job.Spec.Resources.WalltimeSeconds > 0 && len(p.laneOf(job.Spec).tallies) == 0
	p.watcher, p.absent = func(e *entry) bool { return !keepsPlace || !e.isOrIsIn(job) }, job
	if p.run(); p.blocker != nil {
		return nil
	}
	starts := func(r *api.Resources) bool {
		other := api.Shallow(job)
		other.Spec = api.Shallow(job.Spec)
		other.Spec.Resources = r
		e := p.aside(other)
		s, over := p.searchNow(e, hard)
		return over == nil && !p.closed(e.request) && s.fit() != nil
	}
	// most is the largest request below r in one dimension that passes a test, or nil.
	most := func(d dimension, r *api.Resources, passes func(*api.Resources) bool) *api.Resources {
		if n := sort.Search(d.steps(r)-1, func(i int) bool { return !passes(d.at(r, i+1)) }); n > 0 {
			return d.at(r, n)
		}
		return nil
	}
	offer := func(r *api.Resources) {
		if r != nil && policy.CheckSize(policy.Queue(p.policy, job.Spec.Queue), r) == nil {
			found = append(found, r)
		}
	}
	asked := job.Spec.Resources
	walltime, sizes := dimensions()
	offer(most(walltime, asked, starts))
	for _, d := range sizes {
		offer(most(d, asked, starts))
	}
	for _, d := range sizes {
		if len(found) > 0 {
			break
		}
		if smaller := most(d, asked, func(r *api.Resources) bool { return starts(walltime.at(r, 1)) }); smaller != nil {
			offer(most(walltime, smaller, starts))
		}
	}
	return found
}
