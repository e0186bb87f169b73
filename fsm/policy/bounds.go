package policy

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// measure is one of the things that Bounds bound.
type measure struct {
	key, noun string
	// perNode means that a default is for each node, while a minimum or maximum is for the whole job.
	perNode bool
	format  func(uint64) string
	bound   func(*api.Bounds) (value uint64, set bool)
}

func measures() [5]measure {
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	duration := func(n uint64) string { return units.FormatDuration(time.Duration(n) * time.Second) }
	unlessZero := func(n uint64) (uint64, bool) { return n, n > 0 }
	return [...]measure{
		{"walltime", "of walltime", false, duration, func(b *api.Bounds) (uint64, bool) { return unlessZero(uint64(b.GetWalltimeSeconds())) }},
		{"nodes", "nodes", false, count, func(b *api.Bounds) (uint64, bool) { return unlessZero(uint64(b.GetNodes())) }},
		{"cpus", "CPUs", true, count, func(b *api.Bounds) (uint64, bool) { return unlessZero(uint64(b.GetCpus())) }},
		{"mem", "of memory", true, units.FormatSize, func(b *api.Bounds) (uint64, bool) { return unlessZero(b.GetMemBytes()) }},
		{"gpus", "GPUs", true, count, func(b *api.Bounds) (uint64, bool) { return uint64(b.GetGpus()), b != nil && b.Gpus != nil }},
	}
}

// CheckSize refuses resources outside a queue's minima and maxima.
func CheckSize(q *api.Queue, r *api.Resources) error {
	if q.Min == nil && q.Max == nil {
		return nil
	}
	t := r.Totals()
	// Chunks that may share nodes can be placed on as few as one, and on as many as there are chunks.
	fewest, widest := t.Chunks, t.Chunks
	if r.Arrangement != api.Arrangement_ARRANGEMENT_SCATTER {
		fewest = 1
	}
	if r.Arrangement == api.Arrangement_ARRANGEMENT_PACK {
		widest = 1
	}
	low := [...]uint64{uint64(r.WalltimeSeconds), fewest, t.CPUs, t.MemBytes, t.GPUs}
	high := [...]uint64{cmp.Or(uint64(r.WalltimeSeconds), math.MaxUint64), widest, t.CPUs, t.MemBytes, t.GPUs}
	for i, m := range measures() {
		outside := func(rule string, bound, asked uint64, advice string) error {
			return refusal{connect.CodeOutOfRange, fmt.Sprintf("queue %s %s %s %s, and this one asks for %s: ask for %s, or choose another queue",
				q.Name, rule, m.format(bound), m.noun, m.format(asked), advice)}
		}
		if most, bounded := m.bound(q.Max); bounded && low[i] > most {
			return outside("allows a job at most", most, low[i], "less")
		}
		if least, _ := m.bound(q.Min); high[i] < least {
			return outside("takes only a job with at least", least, high[i], "more")
		}
	}
	return nil
}
