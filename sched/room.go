package sched

import (
	"math"
	"math/bits"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// room is an amount of one node's resources. It is signed, since more can be promised than is free yet.
type room struct{ cpus, gpus, mem int64 }

func signed(n uint64) int64 { return int64(min(n, math.MaxInt64/4)) }

func roomOf(r fsm.Room) room {
	return room{int64(r.CPUs), int64(bits.OnesCount64(r.GPUs)), signed(r.MemBytes)}
}

func partRoom(part *api.Part) room {
	return room{int64(part.Cpus), int64(len(part.Gpus)), signed(part.MemBytes)}
}

func shareRoom(c *api.Chunk) room { return room{int64(c.Cpus), int64(c.GetGpus()), signed(c.MemBytes)} }

func (r room) plus(n int64, o room) room {
	return room{r.cpus + n*o.cpus, r.gpus + n*o.gpus, r.mem + n*o.mem}
}

func (r room) least(o room) room {
	return room{min(r.cpus, o.cpus), min(r.gpus, o.gpus), min(r.mem, o.mem)}
}

// holds is how many of another amount fit in this one. A debt of what that does not need is no obstacle.
func (r room) holds(each room) int64 {
	if !r.covers(each) {
		return 0
	}
	n := r.cpus / each.cpus
	if each.gpus > 0 {
		n = min(n, r.gpus/each.gpus)
	}
	if each.mem > 0 {
		n = min(n, r.mem/each.mem)
	}
	return n
}

func (r room) covers(o room) bool {
	return r.cpus >= o.cpus && max(r.gpus, 0) >= o.gpus && max(r.mem, 0) >= o.mem
}
