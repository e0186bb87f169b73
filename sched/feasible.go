package sched

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// ErrNoNodes means that nothing can be said of a request, because no node offers a CPU yet.
var ErrNoNodes = errors.New("the cluster has no nodes yet")

// Feasible says why a resolved request could not run even if every node were up and idle.
func Feasible(v *fsm.View, spec *api.JobSpec) error {
	if chunks := spec.Resources.Chunks; len(chunks) == 1 && chunks[0].Count == 1 {
		// Most requests are settled by the first node, with no need for a pool.
		features := policy.Queue(v.Policy, spec.Queue).GetFeatures()
		for node := range v.Nodes() {
			if suits(node, chunks[0], features) {
				return nil
			}
		}
	}
	return idlePool(v).feasible(v.Policy, spec)
}

// suits reports whether a node, when idle, could hold one share of a chunk.
func suits(node *fsm.Node, c *api.Chunk, queueFeatures []string) bool {
	return sharesIn(node.Total(), c) > 0 && (c.Host == "" || c.Host == node.Name) && hasFeatures(node, c.Features) && hasFeatures(node, queueFeatures)
}

func (p *pool) feasible(pol *api.Policy, spec *api.JobSpec) error {
	if len(p.nodes) == 0 {
		return ErrNoNodes
	}
	r := p.request(pol, &api.Job{Spec: spec})
	if p.fit(r) != nil {
		return nil
	}
	need, c, found := p.shortage(r)
	switch {
	case c == nil:
		return fmt.Errorf("it needs %s, and the nodes cannot provide that together", need)
	case found == 0:
		return fmt.Errorf("it needs %s, but %s", need, p.lack(r, c))
	}
	return fmt.Errorf("it needs %s, but the cluster has only %d", need, found)
}

// shortage describes the first chunk for which alone the pool has too little, with how
// many of its shares there is room for. If there is none it describes the whole request.
func (p *pool) shortage(r *request) (need string, short *api.Chunk, found uint32) {
	chunks := r.chunks
	if whole := merged(chunks); r.arrangement == api.Arrangement_ARRANGEMENT_PACK && whole != nil {
		chunks = []*api.Chunk{whole}
	}
	for _, c := range chunks {
		found = 0
		for node := range p.candidates(r, c) {
			if r.arrangement == api.Arrangement_ARRANGEMENT_FREE {
				found += min(c.Count, sharesIn(p.free[node], c))
			} else {
				found++
			}
			if found >= c.Count {
				break
			}
		}
		if found < c.Count {
			return describe(r, c), c, found
		}
	}
	const named = 3
	var parts []string
	for _, c := range chunks[:min(len(chunks), named)] {
		parts = append(parts, describe(r, c))
	}
	if need = strings.Join(parts, " plus "); len(chunks) > named {
		need += " and more"
	}
	if r.arrangement == api.Arrangement_ARRANGEMENT_FREE && r.maxNodes > 0 {
		need += " on at most " + count(r.maxNodes, "node")
	}
	return need, nil, 0
}

// lack says what no node has of a chunk's needs.
func (p *pool) lack(r *request, c *api.Chunk) string {
	features := slices.Concat(r.features, c.Features)
	if _, ok := p.position(c.Host); c.Host != "" && !ok {
		return fmt.Sprintf("no node named %.200q runs jobs", c.Host)
	}
	for _, feature := range features {
		if !slices.ContainsFunc(p.withFeature(feature), func(word uint64) bool { return word != 0 }) {
			return fmt.Sprintf("no node has the feature %.200q", feature)
		}
	}
	var cpus, gpus uint32
	var memory uint64
	for i, node := range p.nodes {
		if suits(node, &api.Chunk{Cpus: 1, Host: c.Host}, features) {
			cpus, gpus, memory = max(cpus, p.free[i].CPUs), max(gpus, gpuCount(p.free[i])), max(memory, p.free[i].MemBytes)
		}
	}
	such := "no node"
	if len(features) > 0 || c.Host != "" {
		such = "no such node"
	}
	switch {
	case cpus > 0 && cpus < c.Cpus:
		return fmt.Sprintf("%s has more than %s", such, count(cpus, "CPU"))
	case cpus > 0 && gpus == 0 && c.GetGpus() > 0:
		return such + " has a GPU"
	case cpus > 0 && gpus < c.GetGpus():
		return fmt.Sprintf("%s has more than %s", such, count(gpus, "GPU"))
	case cpus > 0 && memory < c.MemBytes:
		return fmt.Sprintf("%s has more than %s of memory", such, units.FormatSize(memory))
	}
	return "no node has all of that"
}

// describe says what a chunk needs: "2 nodes with 8 CPUs, 4G of memory and ib".
func describe(r *request, c *api.Chunk) string {
	each := []string{count(c.Cpus, "CPU")}
	if c.GetGpus() > 0 {
		each = append(each, count(c.GetGpus(), "GPU"))
	}
	if c.MemBytes > 0 {
		each = append(each, units.FormatSize(c.MemBytes)+" of memory")
	}
	for _, feature := range slices.Concat(c.Features, r.features) {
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
	case r.arrangement == api.Arrangement_ARRANGEMENT_FREE && c.Count > 1:
		what = count(c.Count, "chunk")
	case r.exclusive:
		what = count(c.Count, "whole node")
	}
	if c.Host != "" {
		what += fmt.Sprintf(" (%.200s)", c.Host)
	}
	return what + " with " + needs
}

func count(n uint32, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// MatchAttributes turns the site keys of a resolved request into features where
// some node defines the key, and warns of the others.
func MatchAttributes(v *fsm.View, resources *api.Resources) (warnings []string) {
	var defined map[string]bool
	for _, c := range resources.Chunks {
		for _, attribute := range c.Attributes {
			if defined == nil {
				defined = featureKeys(v)
			}
			key, value, _ := strings.Cut(attribute, "=")
			switch feature := cmp.Or(flagFeature(key, value, defined), attribute); {
			case defined[key+"="] || feature == key:
				if !slices.Contains(c.Features, feature) {
					c.Features = slices.Concat(c.Features, []string{feature})
				}
			case len(warnings) < 10:
				warnings = append(warnings, fmt.Sprintf("no node has a feature %.100s=..., so %.200s does not limit where the job runs", key, attribute))
			}
		}
	}
	return slices.Compact(warnings)
}

// flagFeature reads PBS Pro's ib=true as the plain feature ib, if a node has that.
func flagFeature(key, value string, defined map[string]bool) string {
	if defined[key] && strings.EqualFold(value, "true") {
		return key
	}
	return ""
}

// featureKeys holds each plain feature, and "key=" for each key=value.
func featureKeys(v *fsm.View) map[string]bool {
	keys := map[string]bool{}
	for node := range v.Nodes() {
		for _, feature := range node.Facts.GetCapacity().GetFeatures() {
			if key, _, valued := strings.Cut(feature, "="); valued {
				feature = key + "="
			}
			keys[feature] = true
		}
	}
	return keys
}
