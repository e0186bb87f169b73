package sched

import (
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// shortage describes the first chunk for which alone the pool has too little, with how
// many of its shares there is room for. If there is none it describes the whole request.
func (s search) shortage() (need string, short *api.Chunk, found int64) {
	chunks, arrangement := s.spec.Resources.Chunks, s.spec.Resources.Arrangement
	if whole := merged(chunks); arrangement == api.Arrangement_ARRANGEMENT_PACK && whole != nil {
		chunks = []*api.Chunk{whole}
	}
	for _, c := range chunks {
		found = 0
		for node := range s.candidates(c, 1, 1) {
			if arrangement == api.Arrangement_ARRANGEMENT_FREE {
				found += s.pool.free[node].holds(shareRoom(c))
			} else {
				found++
			}
			if found >= int64(c.Count) {
				break
			}
		}
		if found < int64(c.Count) {
			return s.describe(c), c, found
		}
	}
	const named = 3
	var parts []string
	for _, c := range chunks[:min(len(chunks), named)] {
		parts = append(parts, s.describe(c))
	}
	if need = strings.Join(parts, " plus "); len(chunks) > named {
		need += " and more"
	}
	if arrangement == api.Arrangement_ARRANGEMENT_FREE && uint64(s.most.nodes) < s.totals.Chunks {
		need += " on at most " + count(s.most.nodes, "node")
	}
	if s.confined {
		sets := slices.Concat(s.siteSets(s.pool.policy), strings.Fields(s.spec.Resources.NodeSet))
		need += fmt.Sprintf(", all from one set (%.200s)", strings.Join(sets, ", "))
	}
	return need, nil, 0
}

// describe says what a chunk needs: "2 nodes with 8 CPUs, 4G of memory and ib".
func (r *request) describe(c *api.Chunk) string {
	each := []string{count(c.Cpus, "CPU")}
	if c.GetGpus() > 0 {
		each = append(each, count(c.GetGpus(), "GPU"))
	}
	if c.MemBytes > 0 {
		each = append(each, units.FormatSize(c.MemBytes)+" of memory")
	}
	for _, feature := range slices.Concat(c.Features, r.queue.GetFeatures()) {
		if feature = fmt.Sprintf("%.100s", feature); len(each) < 12 && !slices.Contains(each, feature) {
			each = append(each, feature)
		}
	}
	needs := each[len(each)-1]
	if len(each) > 1 {
		needs = strings.Join(each[:len(each)-1], ", ") + " and " + needs
	}
	what := count(c.Count, "node")
	switch {
	case r.spec.Resources.Arrangement == api.Arrangement_ARRANGEMENT_FREE && c.Count > 1:
		what = count(c.Count, "chunk")
	case r.exclusive:
		what = count(c.Count, "whole node")
	}
	if c.Host != "" {
		what += fmt.Sprintf(" (%.200s)", c.Host)
	}
	return what + " with " + needs
}

func count[N int | int64 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
