package sched

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// pool is the nodes that a pass may use, by name, with what is free on each.
type pool struct {
	nodes []*fsm.Node
	free  []fsm.Room
	all   bitmap
	// levels groups the nodes that have a free CPU by their free GPUs and CPUs,
	// least first. The first that suffices is the tightest fit, which keeps whole
	// nodes free and leaves those with GPUs for last.
	levels   []*level
	features map[string]bitmap
	// struck holds, for each user, the nodes that their jobs stay off.
	struck map[string][]int
}

type level struct {
	gpus, cpus uint32
	nodes      bitmap
	count      int
}

// livePool is the nodes that take work now.
func livePool(v *fsm.View, health Health, now time.Time) *pool {
	p := newPool(v, func(node *fsm.Node) fsm.Room {
		if state, _ := StateOf(node, health, now); state != Up {
			return fsm.Room{}
		}
		return node.Free()
	})
	for i, node := range p.nodes {
		for _, standing := range node.Standings {
			if standing.UntilNs > now.UnixNano() {
				p.struck[standing.User] = append(p.struck[standing.User], i)
			}
		}
	}
	return p
}

// idlePool is every node as if it were up and had no job.
func idlePool(v *fsm.View) *pool { return newPool(v, (*fsm.Node).Total) }

func newPool(v *fsm.View, room func(*fsm.Node) fsm.Room) *pool {
	p := &pool{features: map[string]bitmap{}, struck: map[string][]int{}}
	for node := range v.Nodes() {
		if free := room(node); free.CPUs > 0 {
			p.nodes, p.free = append(p.nodes, node), append(p.free, free)
		}
	}
	p.all = newBitmap(len(p.nodes))
	for i := range p.nodes {
		p.all.set(i)
		p.file(i)
	}
	return p
}

func (p *pool) exhausted() bool { return len(p.levels) == 0 }

func (p *pool) position(name string) (int, bool) {
	return slices.BinarySearchFunc(p.nodes, name, func(node *fsm.Node, name string) int { return cmp.Compare(node.Name, name) })
}

func gpuCount(room fsm.Room) uint32 { return uint32(bits.OnesCount64(room.GPUs)) }

func (p *pool) levelOf(room fsm.Room) (int, bool) {
	return slices.BinarySearchFunc(p.levels, room, func(l *level, room fsm.Room) int {
		return cmp.Or(cmp.Compare(l.gpus, gpuCount(room)), cmp.Compare(l.cpus, room.CPUs))
	})
}

func (p *pool) file(i int) {
	free := p.free[i]
	if free.CPUs == 0 {
		return
	}
	at, ok := p.levelOf(free)
	if !ok {
		p.levels = slices.Insert(p.levels, at, &level{gpus: gpuCount(free), cpus: free.CPUs, nodes: newBitmap(len(p.nodes))})
	}
	p.levels[at].nodes.set(i)
	p.levels[at].count++
}

func (p *pool) setFree(i int, free fsm.Room) {
	if at, ok := p.levelOf(p.free[i]); ok {
		p.levels[at].nodes.clear(i)
		if p.levels[at].count--; p.levels[at].count == 0 {
			p.levels = slices.Delete(p.levels, at, at+1)
		}
	}
	p.free[i] = free
	p.file(i)
}

func (p *pool) withFeature(feature string) bitmap {
	nodes, ok := p.features[feature]
	if !ok {
		nodes = newBitmap(len(p.nodes))
		for i, node := range p.nodes {
			if slices.Contains(node.Facts.Capacity.Features, feature) {
				nodes.set(i)
			}
		}
		p.features[feature] = nodes
	}
	return nodes
}

// sharesIn is how many of a chunk's shares fit in some room.
func sharesIn(room fsm.Room, c *api.Chunk) uint32 {
	n := room.CPUs / c.Cpus
	if gpus := c.GetGpus(); gpus > 0 {
		n = min(n, gpuCount(room)/gpus)
	}
	if c.MemBytes > 0 {
		n = uint32(min(uint64(n), room.MemBytes/c.MemBytes))
	}
	return n
}

// roomFor is what n shares take from some room that holds them: the lowest free GPUs among it.
func roomFor(c *api.Chunk, n uint32, from fsm.Room) fsm.Room {
	rest := from.GPUs
	for range n * c.GetGpus() {
		rest &= rest - 1
	}
	return fsm.Room{CPUs: n * c.Cpus, MemBytes: uint64(n) * c.MemBytes, GPUs: from.GPUs &^ rest}
}

// candidates yields the nodes that could hold one share of a chunk, tightest fit first.
func (p *pool) candidates(r *request, c *api.Chunk) iter.Seq[int] {
	return func(yield func(int) bool) {
		offer := func(i int) bool {
			return sharesIn(p.free[i], c) == 0 || r.exclusive && p.free[i] != p.nodes[i].Total() || yield(i)
		}
		if c.Host != "" {
			if i, ok := p.position(c.Host); ok && r.allowed.has(i) && hasFeatures(p.nodes[i], c.Features) {
				offer(i)
			}
			return
		}
		eligible := r.allowed
		if len(c.Features) > 0 {
			eligible = slices.Clone(eligible)
			for _, feature := range c.Features {
				eligible.intersect(p.withFeature(feature))
			}
		}
		for _, l := range p.levels {
			if l.cpus >= c.Cpus && l.gpus >= c.GetGpus() && !l.nodes.eachShared(eligible, offer) {
				return
			}
		}
	}
}

func hasFeatures(node *fsm.Node, features []string) bool {
	return !slices.ContainsFunc(features, func(f string) bool { return !slices.Contains(node.Facts.GetCapacity().GetFeatures(), f) })
}

// take gives shares to a job. The first chunk's node comes first, and so runs the script.
func (p *pool) take(r *request, shares []share) (parts []*api.Part) {
	slices.SortFunc(shares, func(a, b share) int { return cmp.Or(cmp.Compare(a.chunk, b.chunk), cmp.Compare(a.node, b.node)) })
	byNode := make(map[int]*api.Part, len(shares))
	for _, s := range shares {
		c, part := r.chunks[s.chunk], byNode[s.node]
		if part == nil {
			part = &api.Part{Node: p.nodes[s.node].Name, OmpThreads: c.OmpThreads}
			byNode[s.node], parts = part, append(parts, part)
		}
		room := roomFor(c, s.count, p.free[s.node])
		p.setFree(s.node, p.free[s.node].Minus(room))
		part.Cpus, part.MemBytes, part.Slots = part.Cpus+room.CPUs, part.MemBytes+room.MemBytes, part.Slots+s.count*cmp.Or(c.Slots, c.Cpus)
		for gpus := room.GPUs; gpus != 0; gpus &= gpus - 1 {
			part.Gpus = append(part.Gpus, uint32(bits.TrailingZeros64(gpus)))
		}
	}
	if r.exclusive {
		// Every chunk needs a CPU, so holding them all keeps other jobs off.
		for _, s := range shares {
			byNode[s.node].Cpus = p.nodes[s.node].Total().CPUs
			p.setFree(s.node, fsm.Room{})
		}
	}
	return parts
}
