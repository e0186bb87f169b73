package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/batchd/batchd/api"
)

// pool is the room that a search may use, indexed so that the node to prefer comes first.
type pool struct {
	*cluster
	free []room
	cpus int64
	rank ranking
	// levels groups the nodes that have a free CPU by rank, then free GPUs and CPUs, least
	// first. The tightest fit keeps whole nodes free and leaves those with GPUs for last.
	levels []*level
	// recent has the levels last found, by their CPUs, which spares most nodes the search.
	recent [32]*level
}

// ranking puts a node with that much free room before those of a higher rank, however tight they are.
type ranking func(node int, free room) int64

type level struct {
	rank int64
	// most has the CPUs and GPUs of each node, and at least the memory of any.
	most  room
	nodes bitmap
	count int
}

// packing is the policy's order of nodes.
func (c *cluster) packing() ranking {
	switch c.policy.Packing {
	case api.Packing_PACKING_SMALLEST:
		return func(node int, _ room) int64 {
			t := c.total[node]
			return t.gpus<<52 | min(t.cpus, 1<<26-1)<<26 | min((t.mem+1<<29)>>30, 1<<26-1)
		}
	case api.Packing_PACKING_SPREAD:
		return func(_ int, free room) int64 { return max(free.gpus, 0)<<32 - free.cpus }
	}
	return func(int, room) int64 { return 0 }
}

// newPool has the room that free gives on each of some nodes.
func (c *cluster) newPool(nodes bitmap, rank ranking, free func(node int) room) *pool {
	p := &pool{cluster: c, free: make([]room, len(c.nodes))}
	p.refill(nodes, rank, free)
	return p
}

func (c *cluster) idlePool(nodes bitmap) *pool {
	return c.newPool(nodes, c.packing(), func(node int) room { return c.total[node] })
}

func (p *pool) refill(nodes bitmap, rank ranking, free func(node int) room) {
	for _, l := range p.levels {
		clear(l.nodes)
		l.count, l.most.mem = 0, 0
	}
	clear(p.free)
	p.cpus, p.rank = 0, rank
	for node := range nodes.each {
		p.setFree(node, free(node))
	}
}

func (p *pool) levelOf(node int) *level {
	free := p.free[node]
	rank, gpus := p.rank(node, free), max(free.gpus, 0)
	recent := &p.recent[free.cpus%int64(len(p.recent))]
	if l := *recent; l != nil && l.rank == rank && l.most.gpus == gpus && l.most.cpus == free.cpus {
		return l
	}
	at, ok := slices.BinarySearchFunc(p.levels, free.cpus, func(l *level, cpus int64) int {
		if l.rank != rank {
			return cmp.Compare(l.rank, rank)
		}
		return cmp.Or(cmp.Compare(l.most.gpus, gpus), cmp.Compare(l.most.cpus, cpus))
	})
	if !ok {
		p.levels = slices.Insert(p.levels, at, &level{rank: rank, most: room{cpus: free.cpus, gpus: gpus}, nodes: p.none()})
	}
	*recent = p.levels[at]
	return *recent
}

func (p *pool) setFree(node int, free room) {
	if cpus := p.free[node].cpus; cpus > 0 {
		l := p.levelOf(node)
		l.nodes.clear(node)
		l.count--
		p.cpus -= cpus
	}
	if p.free[node] = free; free.cpus > 0 {
		l := p.levelOf(node)
		l.nodes.set(node)
		l.count++
		l.most.mem = max(l.most.mem, free.mem)
		p.cpus += free.cpus
	}
}

// mayHold is false if some nodes surely lack room for count shares, with at most perNode on each.
func (p *pool) mayHold(nodes bitmap, each room, count, perNode int64) bool {
	for _, l := range p.levels {
		if l.count > 0 && l.most.covers(each) {
			if count -= int64(l.nodes.countShared(nodes)) * min(perNode, l.most.holds(each)); count <= 0 {
				return true
			}
		}
	}
	return false
}

const unbounded = math.MaxInt32
