package sched

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/batchd/batchd/api"
)

// search looks for room for one request in one pool, and takes nothing.
type search struct {
	*request
	pool *pool
	// nodes is those that it may use, and admits, if set, has the last word on each.
	nodes  bitmap
	admits func(node int) bool
	most   allowance
}

// share is some of a chunk's count on one node.
type share struct {
	chunk, node int
	count       int64
}

func (r *request) in(pool *pool) search {
	return search{request: r, pool: pool, nodes: r.allowed, most: allowance{int(cmp.Or(r.queue.GetMax().GetNodes(), unbounded)), math.MaxInt64}}
}

// fit gives nil if there is no room.
func (s search) fit() []share {
	if s.totals.CPUs > uint64(s.pool.cpus) {
		return nil
	}
	shares := s.arrange()
	if shares == nil || !s.confined || nodeCount(shares) == 1 {
		return shares
	}
	for _, set := range s.sets {
		within := s
		if within.nodes = s.nodes.and(set); within.nodes.countShared(set) >= s.fewestNodes() {
			if shares := within.arrange(); shares != nil {
				return shares
			}
		}
	}
	return nil
}

func (s search) arrange() []share {
	switch arrangement := s.spec.Resources.Arrangement; {
	case s.totals.Chunks == 1 || arrangement == api.Arrangement_ARRANGEMENT_PACK:
		return s.pack()
	case arrangement == api.Arrangement_ARRANGEMENT_SCATTER:
		return s.allowing(s.scatter())
	}
	if shares := s.pack(); shares != nil {
		return shares
	}
	if shares := s.allowing(s.fill()); shares != nil && nodeCount(shares) <= s.most.nodes {
		return shares
	}
	if s.totals.Chunks > uint64(s.most.nodes) {
		return nil
	}
	return s.allowing(s.scatter())
}

// allowing gives nil for whole nodes that have more CPUs than the limits allow.
func (s search) allowing(shares []share) []share {
	if s.narrowsCPUs() && s.heldBy(s.takes(shares)).CPUs > s.most.cpus {
		return nil
	}
	return shares
}

func (s search) narrowsCPUs() bool { return s.exclusive && s.most.cpus <= math.MaxUint32 }

func nodeCount(shares []share) int {
	if shares[0].chunk == shares[len(shares)-1].chunk {
		return len(shares)
	}
	nodes := map[int]bool{}
	for _, s := range shares {
		nodes[s.node] = true
	}
	return len(nodes)
}

// candidates yields the nodes that could hold one share of a chunk, the preferred first.
// It may yield none if they surely cannot hold count shares, with at most perNode on each.
func (s search) candidates(c *api.Chunk, count, perNode int64) iter.Seq[int] {
	return func(yield func(int) bool) {
		p, each := s.pool, shareRoom(c)
		offer := func(i int) bool {
			// Every chunk needs a CPU, so a node with all of them free has no job.
			return !p.free[i].covers(each) || s.exclusive && min(p.free[i].cpus, s.most.cpus) < p.total[i].cpus || s.admits != nil && !s.admits(i) || yield(i)
		}
		if c.Host != "" {
			if i, ok := p.position(c.Host); ok && s.nodes.has(i) && hasFeatures(p.nodes[i], c.Features) {
				offer(i)
			}
			return
		}
		eligible := p.having(s.nodes, c.Features)
		if count > 1 && !p.mayHold(eligible, each, count, perNode) {
			return
		}
		for _, l := range p.levels {
			if l.count > 0 && l.most.covers(each) && !l.nodes.eachShared(eligible, offer) {
				return
			}
		}
	}
}

// merged is all the chunks as one, or nil if they name different hosts.
func merged(chunks []*api.Chunk) *api.Chunk {
	if len(chunks) == 1 && chunks[0].Count == 1 {
		return chunks[0]
	}
	t := (&api.Resources{Chunks: chunks}).Totals()
	whole := &api.Chunk{Count: 1, Cpus: uint32(min(t.CPUs, unbounded)), MemBytes: t.MemBytes, Gpus: new(uint32(min(t.GPUs, unbounded)))}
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
func (s search) pack() (shares []share) {
	chunks := s.spec.Resources.Chunks
	whole := merged(chunks)
	if whole == nil {
		return nil
	}
	for node := range s.candidates(whole, 1, 1) {
		for i, c := range chunks {
			shares = append(shares, share{i, node, int64(c.Count)})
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
func (s search) fill() (shares []share) {
	chunks, taken := s.spec.Resources.Chunks, map[int]room{}
	for _, i := range hardestFirst(chunks) {
		each, wanted := shareRoom(chunks[i]), int64(chunks[i].Count)
		var offers []share
		for node := range s.candidates(chunks[i], wanted, unbounded) {
			offers = append(offers, share{i, node, min(wanted, s.pool.free[node].plus(-1, taken[node]).holds(each))})
			if offers[len(offers)-1].count == wanted {
				break
			}
		}
		slices.SortStableFunc(offers, func(a, b share) int { return cmp.Compare(b.count, a.count) })
		for _, offer := range offers {
			if offer.count = min(offer.count, wanted); offer.count == 0 {
				break
			}
			taken[offer.node] = taken[offer.node].plus(offer.count, each)
			shares, wanted = append(shares, offer), wanted-offer.count
		}
		if wanted > 0 {
			return nil
		}
	}
	return shares
}

// scatter gives each share a node of its own. It finds a way whenever there is one.
func (s search) scatter() (shares []share) {
	chunks := s.spec.Resources.Chunks
	if len(chunks) == 1 {
		for node := range s.candidates(chunks[0], int64(chunks[0].Count), 1) {
			if shares = append(shares, share{0, node, 1}); len(shares) == int(chunks[0].Count) {
				return shares
			}
		}
		return nil
	}
	m := matching{search: s, chunkOf: map[int]int{}}
	for _, i := range hardestFirst(chunks) {
		for missing := m.claim(i, chunks[i].Count); missing > 0; missing-- {
			if !m.displace(i, map[int]bool{i: true}) {
				return nil
			}
		}
	}
	for _, node := range m.claimed {
		shares = append(shares, share{m.chunkOf[node], node, 1})
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(a.chunk, b.chunk) })
	return shares
}

// matching pairs nodes with chunks.
type matching struct {
	search
	claimed []int
	chunkOf map[int]int
}

func (m *matching) suiting(chunk int) iter.Seq[int] {
	c := m.spec.Resources.Chunks[chunk]
	return m.candidates(c, int64(c.Count), 1)
}

// claim gives a chunk unclaimed nodes, and says how many it still lacks.
func (m *matching) claim(chunk int, wanted uint32) uint32 {
	for node := range m.suiting(chunk) {
		if _, claimed := m.chunkOf[node]; !claimed {
			m.chunkOf[node], m.claimed = chunk, append(m.claimed, node)
			if wanted--; wanted == 0 {
				break
			}
		}
	}
	return wanted
}

// displace gives a chunk one node of another chunk that can do with a different one.
func (m *matching) displace(chunk int, tried map[int]bool) bool {
	for node := range m.suiting(chunk) {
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
