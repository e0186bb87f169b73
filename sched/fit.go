package sched

import (
	"cmp"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// request is a job's needs, read against one pool.
type request struct {
	chunks      []*api.Chunk
	arrangement api.Arrangement
	exclusive   bool
	// features is what the job's queue asks of every node.
	features []string
	// allowed is the nodes that have those, and that the job does not stay off.
	allowed  bitmap
	maxNodes uint32
}

// share is some of a chunk's count on one node.
type share struct {
	chunk, node int
	count       uint32
}

func (p *pool) request(pol *api.Policy, job *api.Job) *request {
	resources, queue := job.Spec.Resources, policy.Queue(pol, job.Spec.Queue)
	r := &request{resources.Chunks, resources.Arrangement, resources.Exclusive, queue.GetFeatures(), slices.Clone(p.all), queue.GetMax().GetNodes()}
	for _, feature := range r.features {
		r.allowed.intersect(p.withFeature(feature))
	}
	for _, i := range p.struck[job.Spec.User] {
		r.allowed.clear(i)
	}
	for _, name := range fsm.Avoided(job) {
		if i, ok := p.position(name); ok {
			r.allowed.clear(i)
		}
	}
	return r
}

// fit finds room for a request without taking it, or gives nil.
func (p *pool) fit(r *request) []share {
	switch r.arrangement {
	case api.Arrangement_ARRANGEMENT_SCATTER:
		return p.scatter(r)
	case api.Arrangement_ARRANGEMENT_PACK:
		return p.pack(r)
	}
	for _, try := range []func(*request) []share{p.pack, p.fill, p.scatter} {
		if shares := try(r); shares != nil && (r.maxNodes == 0 || nodeCount(shares) <= r.maxNodes) {
			return shares
		}
	}
	return nil
}

func nodeCount(shares []share) uint32 {
	nodes := map[int]bool{}
	for _, s := range shares {
		nodes[s.node] = true
	}
	return uint32(len(nodes))
}

// merged is all the chunks as one, or nil if they name different hosts.
func merged(chunks []*api.Chunk) *api.Chunk {
	t := (&api.Resources{Chunks: chunks}).Totals()
	whole := &api.Chunk{Count: 1, Cpus: uint32(t.CPUs), MemBytes: t.MemBytes, Gpus: new(uint32(t.GPUs))}
	for _, c := range chunks {
		if whole.Host = cmp.Or(whole.Host, c.Host); c.Host != "" && c.Host != whole.Host {
			return nil
		}
		whole.Features = append(whole.Features, c.Features...)
	}
	slices.Sort(whole.Features)
	whole.Features = slices.Compact(whole.Features)
	return whole
}

// pack puts everything on one node.
func (p *pool) pack(r *request) (shares []share) {
	whole := merged(r.chunks)
	if whole == nil {
		return nil
	}
	for node := range p.candidates(r, whole) {
		for i, c := range r.chunks {
			shares = append(shares, share{i, node, c.Count})
		}
		break
	}
	return shares
}

// hardestFirst orders chunks so that the choosy ones pick before the rest.
func hardestFirst(chunks []*api.Chunk) []int {
	order := make([]int, len(chunks))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := chunks[j], chunks[i]
		return cmp.Or(cmp.Compare(len(a.Host), len(b.Host)), cmp.Compare(a.GetGpus(), b.GetGpus()),
			cmp.Compare(len(a.Features), len(b.Features)), cmp.Compare(a.Cpus, b.Cpus), cmp.Compare(a.MemBytes, b.MemBytes))
	})
	return order
}

// fill lets shares sit together, on as few nodes as it readily can.
func (p *pool) fill(r *request) (shares []share) {
	taken := map[int]fsm.Room{}
	for _, i := range hardestFirst(r.chunks) {
		c := r.chunks[i]
		var offers []share
		for node := range p.candidates(r, c) {
			offers = append(offers, share{i, node, min(c.Count, sharesIn(p.free[node].Minus(taken[node]), c))})
			if offers[len(offers)-1].count == c.Count {
				break
			}
		}
		slices.SortStableFunc(offers, func(a, b share) int { return cmp.Compare(b.count, a.count) })
		wanted := c.Count
		for _, s := range offers {
			if s.count = min(s.count, wanted); s.count == 0 {
				break
			}
			taken[s.node] = taken[s.node].Plus(roomFor(c, s.count, p.free[s.node].Minus(taken[s.node])))
			shares, wanted = append(shares, s), wanted-s.count
		}
		if wanted > 0 {
			return nil
		}
	}
	return shares
}

// scatter gives each share a node of its own. It finds a way whenever there is one.
func (p *pool) scatter(r *request) (shares []share) {
	m := matching{pool: p, request: r, chunkOf: map[int]int{}}
	for _, i := range hardestFirst(r.chunks) {
		for missing := m.claim(i, r.chunks[i].Count); missing > 0; missing-- {
			if !m.displace(i, map[int]bool{i: true}) {
				return nil
			}
		}
	}
	for _, node := range m.nodes {
		shares = append(shares, share{m.chunkOf[node], node, 1})
	}
	return shares
}

// matching pairs nodes with chunks.
type matching struct {
	pool    *pool
	request *request
	nodes   []int
	chunkOf map[int]int
}

// claim gives a chunk unclaimed nodes, and says how many it still lacks.
func (m *matching) claim(chunk int, wanted uint32) uint32 {
	for node := range m.pool.candidates(m.request, m.request.chunks[chunk]) {
		if _, claimed := m.chunkOf[node]; !claimed {
			m.chunkOf[node], m.nodes = chunk, append(m.nodes, node)
			if wanted--; wanted == 0 {
				break
			}
		}
	}
	return wanted
}

// displace gives a chunk one node of another chunk that can do with a different one.
func (m *matching) displace(chunk int, tried map[int]bool) bool {
	for node := range m.pool.candidates(m.request, m.request.chunks[chunk]) {
		holder := m.chunkOf[node]
		if tried[holder] {
			continue
		}
		tried[holder] = true
		// The holder's search may hand this very node on, so it is taken first.
		m.chunkOf[node] = chunk
		if m.claim(holder, 1) == 0 || m.displace(holder, tried) {
			return true
		}
		m.chunkOf[node] = holder
	}
	return false
}
