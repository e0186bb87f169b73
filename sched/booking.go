package sched

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

// take is all that a job gets of one node.
type take struct {
	// chunk is the first that has a share of the node.
	node, chunk    int
	room           room
	slots, threads uint32
}

// booking is room that a pass gives a job from one time until another.
type booking struct {
	*request
	takes       []take
	from, until int64
}

// takes sums shares by node. The first chunk's node comes first, and so runs the script.
func (s search) takes(shares []share) []take {
	if shares == nil {
		return nil
	}
	slices.SortFunc(shares, func(a, b share) int { return cmp.Or(cmp.Compare(a.chunk, b.chunk), cmp.Compare(a.node, b.node)) })
	chunks, takes := s.spec.Resources.Chunks, make([]take, 0, len(shares))
	var byNode map[int]int
	for _, share := range shares {
		c := chunks[share.chunk]
		i, seen := byNode[share.node]
		if !seen {
			if i, takes = len(takes), append(takes, take{node: share.node, chunk: share.chunk, threads: c.OmpThreads}); len(chunks) > 1 {
				put(&byNode, share.node, i)
			}
		}
		t := &takes[i]
		t.room, t.slots = t.room.plus(share.count, shareRoom(c)), t.slots+uint32(share.count)*cmp.Or(c.Slots, c.Cpus)
		if s.exclusive {
			t.room.cpus = s.pool.total[t.node].cpus
		}
	}
	return takes
}

// inCountingOrder puts each chunk's nodes as users expect them in a node file, with n2 before n10.
func inCountingOrder(takes []take, names []string) []take {
	slices.SortFunc(takes, func(a, b take) int {
		return cmp.Or(cmp.Compare(a.chunk, b.chunk), units.CompareNames(names[a.node], names[b.node]))
	})
	return takes
}

func (s search) find() []take { return s.takes(s.fit()) }

// reach is which room is a job's to take now.
type reach struct {
	// holds has a bit for each hold that the job would still be running at.
	holds [maxHolds / 64]uint64
	// borrower is set for a preemptor, which may use the CPUs of suspended jobs.
	borrower *api.Qos
}

func (r *reach) meets(hold int) bool { return r.holds[hold/64]&(1<<(hold%64)) != 0 }

type reachPool struct {
	reach reach
	*pool
}

// available is a node's room within a reach, given that much more.
func (p *pass) available(node int, within *reach, more room) room {
	free := p.free[node].plus(1, more)
	if within.borrower != nil {
		free.cpus += p.lent(node, func(l loan) bool { return mayPreempt(within.borrower, l.qos) })
	}
	for _, point := range p.checkpoints[node] {
		if within.meets(point.hold) {
			free = free.least(point.spare)
		}
	}
	return free
}

// poolWithin is kept true as the pass goes on. Few reaches occur, since a job meets the holds up to some time.
func (p *pass) poolWithin(within reach) *pool {
	for _, known := range p.pools {
		if known.reach == within {
			return known.pool
		}
	}
	made := p.newPool(p.up, p.packing(), func(node int) room { return p.available(node, &within, room{}) })
	p.pools = append(p.pools, reachPool{within, made})
	return made
}

// changeFree adds to what is free on a node now.
func (p *pass) changeFree(node int, by room) {
	before := p.free[node]
	p.free[node] = before.plus(1, by)
	if p.up.has(node) {
		p.freeCPUs += max(p.free[node].cpus, 0) - max(before.cpus, 0)
		p.refile(node)
	}
}

func (p *pass) refile(node int) {
	for i := range p.pools {
		p.pools[i].setFree(node, p.available(node, &p.pools[i].reach, room{}))
	}
}

// occupy takes room from now on, for a job that starts or that has a claim.
func (p *pass) occupy(e *entry, takes []take) {
	r, within := p.requestOf(e), p.reachOf(e)
	for _, t := range takes {
		p.debit(t, within.meets)
		p.changeFree(t.node, room{}.plus(-1, t.room))
	}
	p.bookings = append(p.bookings, booking{r, takes, p.now, p.now + r.duration})
	p.charge(e.lane, r, takes)
	if id := e.id(); id.IsMember() {
		put(&p.members, id.Number, p.members[id.Number]+1)
	}
}

func (p *pass) start(e *entry, takes []take) {
	p.occupy(e, takes)
	placement := p.placement(e, takes, func(node int) uint64 { return p.nodes[node].Free().GPUs &^ p.gpusTaken[node] })
	for i, part := range placement.Parts {
		if node := takes[i].node; len(part.Gpus) > 0 {
			put(&p.gpusTaken, node, p.gpusTaken[node]|fsm.RoomOf(part).GPUs)
		}
	}
	if owner := e.lane.owner; e.overdue || e.due <= min(p.now, owner.firstDue) {
		placement.Overdue, owner.served = true, p.now
	}
	p.Starts = append(p.Starts, placement)
	p.parts += len(takes)
}

// placement gives each part the lowest of the GPUs that gpus offers on its node.
func (p *pass) placement(e *entry, takes []take, gpus func(node int) uint64) *api.Placement {
	parts := make([]*api.Part, len(takes))
	for i, t := range takes {
		parts[i] = &api.Part{
			Node: p.names[t.node], Cpus: uint32(t.room.cpus), MemBytes: uint64(t.room.mem),
			Slots: t.slots, OmpThreads: t.threads, SingleUser: e.request.singleUser,
		}
		for offered := gpus(t.node); len(parts[i].Gpus) < int(t.room.gpus); offered &= offered - 1 {
			parts[i].Gpus = append(parts[i].Gpus, uint32(bits.TrailingZeros64(offered)))
		}
	}
	return &api.Placement{Job: e.id().Ref(), Revision: e.job.Revision, Parts: parts}
}
