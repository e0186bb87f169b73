package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	// MaxCPUs bounds the CPUs of one chunk, far above any node's, so that sums cannot overflow.
	MaxCPUs = 1 << 20
	// leastUsefulMemory is more than any number of bytes that was meant as gigabytes or megabytes.
	leastUsefulMemory = 1 << 20
)

// ParseCount reads a whole number within limits.
func ParseCount(text string, least, most uint32) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n < uint64(least) || n > uint64(most) {
		return 0, fmt.Errorf("%s is not a whole number from %d to the limit of %d", show(text), least, most)
	}
	return uint32(n), nil
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func (r *resources) parseMemory(it item) (uint64, error) {
	size, err := units.ParseSize(it.value)
	r.checkMemory(it.origin, it.String(), size)
	return size, err
}

func (r *resources) checkMemory(origin, what string, size uint64) {
	if size > 0 && size < leastUsefulMemory {
		r.warnings.add(origin, "%s is only %d bytes, in which no job can run: give a unit such as mb or gb", what, size)
	}
}

// parseChunks reads the value of nodes= or select=: parts joined by +, each a count or a host and then fields.
func (r *resources) parseChunks(it item) ([]*api.Chunk, error) {
	text, sharing, _ := strings.Cut(it.value, "#")
	switch sharing {
	case "", "shared":
	case "excl":
		r.exclusive = true
	default:
		return nil, fmt.Errorf("%s is not #excl or #shared: put a space before a comment", show("#"+sharing))
	}
	var chunks []*api.Chunk
	hosts := map[string]*api.Chunk{}
	shares := uint32(0)
	for part := range strings.SplitSeq(text, "+") {
		c, err := r.parseChunk(it, part)
		if err != nil {
			return nil, err
		}
		if shares += c.Count; shares > api.MaxChunks {
			return nil, fmt.Errorf("it asks for more than the limit of %d nodes", api.MaxChunks)
		}
		// Parts of nodes= sit on different hosts, so those that name the same one are one part.
		if same := hosts[c.Host]; same != nil && c.Host != "" && it.key == "nodes" {
			mergeChunk(same, c)
			continue
		}
		chunks, hosts[c.Host] = append(chunks, c), c
	}
	// A request that places its GPUs wants none elsewhere, whatever the queue's default.
	if slices.ContainsFunc(chunks, hasGPUs) {
		for _, c := range chunks {
			c.Gpus = new(c.GetGpus())
		}
	}
	return chunks, nil
}

func hasGPUs(c *api.Chunk) bool { return c.Gpus != nil }

func mergeChunk(into, c *api.Chunk) {
	into.Cpus = min(max(into.Cpus, 1)+max(c.Cpus, 1), MaxCPUs+1)
	into.MemBytes = (&api.Resources{Chunks: []*api.Chunk{into, c}}).Totals().MemBytes
	into.Features = append(into.Features, c.Features...)
	into.Attributes = append(into.Attributes, c.Attributes...)
	if hasGPUs(c) {
		into.Gpus = new(into.GetGpus() + c.GetGpus())
	}
}

func (r *resources) parseChunk(it item, part string) (c *api.Chunk, err error) {
	c = &api.Chunk{Count: 1}
	first, rest, more := strings.Cut(part, ":")
	switch {
	case isDigits(first):
		c.Count, err = ParseCount(first, 1, api.MaxChunks)
	case strings.Contains(first, "="):
		rest, more = part, true
	case it.key == "nodes" && api.CheckName("host", first) == nil && strings.Trim(first, "0123456789.-") != "":
		c.Host = first
	default:
		err = fmt.Errorf("%s is not a count: write nodes=2:ppn=8, nodes=HOST:ppn=8 or select=2:ncpus=8", show(first))
	}
	for more && err == nil {
		var field string
		field, rest, more = strings.Cut(rest, ":")
		err = r.setChunkField(c, it.origin, field)
	}
	if it.key == "select" {
		c.Slots, c.OmpThreads = cmp.Or(c.Slots, 1), cmp.Or(c.OmpThreads, c.Cpus, 1)
	}
	return c, err
}

func (r *resources) setChunkField(c *api.Chunk, origin, field string) (err error) {
	it := newItem(origin, field)
	if !strings.Contains(field, "=") {
		switch it.key {
		case "shared", "default":
		case "exclusive", "exclusive_process", "exclusive_thread", "reseterr":
			r.warnings.add(origin, "the GPU mode %s is not set: a job has its GPUs to itself, in the mode that they are in", it.key)
		case "ppn", "ncpus", "gpus", "ngpus", "mem":
			return missingValue(it.key)
		default:
			c.Features = append(c.Features, field)
			return checkFeature(field)
		}
		return nil
	}
	switch it.key {
	case "ppn", "ncpus":
		c.Cpus, err = ParseCount(it.value, 1, MaxCPUs)
	case "gpus", "ngpus":
		c.Gpus = new(uint32)
		*c.Gpus, err = ParseCount(it.value, 0, api.MaxNodeGPUs)
	case "mem":
		c.MemBytes, err = r.parseMemory(it)
	case "mpiprocs":
		c.Slots, err = ParseCount(it.value, 0, MaxCPUs)
	case "ompthreads":
		c.OmpThreads, err = ParseCount(it.value, 1, MaxCPUs)
	case "host", "vnode":
		c.Host, err = it.value, api.CheckName("host", it.value)
	case "feature":
		c.Features, err = append(c.Features, it.value), checkFeature(it.value)
	case "vmem", "pvmem":
		r.keep(it)
	case "walltime", "cput", "pmem", "place", "nodes", "select", "procs":
		return fmt.Errorf("%s is for the whole job: put a comma before it, not a colon", it.key)
	default:
		c.Attributes, err = append(c.Attributes, field), checkFeature(field)
	}
	return err
}

func checkFeature(name string) error {
	switch {
	case name == "":
		return errors.New("a feature's name is missing: look for a stray colon or space")
	case strings.ContainsAny(name, "|!"):
		return fmt.Errorf("%s is not supported: a job needs every feature that it names", show(name))
	case strings.ContainsAny(name, " ,;$") || strings.ContainsFunc(name, unprintable) || name[0] == '=' || isDigits(name):
		return fmt.Errorf("%s is not a feature's name", show(name))
	}
	return nil
}
