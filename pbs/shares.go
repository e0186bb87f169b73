package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

// ResourceFlags are batchd's own way to ask for resources. Each that is set
// beats the same thing said in any PBS syntax, and leaves the rest as it was.
type ResourceFlags struct {
	Nodes *uint32
	// CPUs, MemBytes and GPUs are for each node.
	CPUs     *uint32
	MemBytes *uint64
	GPUs     *uint32
	// Features replace all others. An empty name stands for none.
	Features   []string
	Exclusive  *bool
	Walltime   *time.Duration
	SingleUser *bool
	NodeSet    *string
}

// finish turns what was said of the whole job into what each share gets.
func (r *resources) finish(flags ResourceFlags) (*api.Resources, error) {
	if len(r.chunks) == 0 {
		r.chunks = []*api.Chunk{{}}
	}
	if r.place != nil {
		r.arrangement = *r.place
	}
	r.groupCPUs(flags)
	r.resize(flags)
	if err := cmp.Or(r.setHost(), r.setFeatures(flags.Features), r.spreadGPUs(), r.spreadMemory()); err != nil {
		return nil, err
	}
	r.warnOfReplaced(flags)
	result := &api.Resources{
		Chunks: r.chunks, Arrangement: r.arrangement, WalltimeSeconds: r.walltime,
		Exclusive:  r.exclusive || r.exclusivePlace || r.exclusivePolicy,
		SingleUser: *cmp.Or(flags.SingleUser, &r.singleUser), NodeSet: *cmp.Or(flags.NodeSet, &r.nodeSet),
	}
	if flags.Exclusive != nil {
		result.Exclusive = *flags.Exclusive
	}
	if flags.Walltime != nil {
		result.WalltimeSeconds = seconds(*flags.Walltime)
	}
	for key, value := range r.others {
		result.Others = append(result.Others, key+"="+value)
	}
	slices.Sort(result.Others)
	for _, c := range r.chunks {
		if c.GetGpus() > api.MaxNodeGPUs || c.Cpus > MaxCPUs {
			return nil, fmt.Errorf("%d CPUs and %d GPUs on one node is past the limit of %d and %d: ask for more nodes", max(c.Cpus, 1), c.GetGpus(), MaxCPUs, api.MaxNodeGPUs)
		}
	}
	return result, nil
}

// loose reports whether the chunks are single CPUs that may sit anywhere, as procs= makes them.
func (r *resources) loose() bool {
	return r.arrangement == free && !slices.ContainsFunc(r.chunks, func(c *api.Chunk) bool { return c.Cpus != 1 || c.Slots != 0 || c.Host != "" })
}

// groupCPUs puts loose CPUs on nodes, if anything says how many nodes or how many on each.
func (r *resources) groupCPUs(flags ResourceFlags) {
	if !r.loose() {
		for _, c := range r.chunks {
			if r.cpusPerNode > c.Cpus {
				setCPUs(c, r.cpusPerNode)
			}
		}
		return
	}
	if r.cpusPerNode == 0 && flags.Nodes == nil && flags.CPUs == nil {
		return
	}
	total := r.totals()
	r.jobMem = max(r.jobMem, total.MemBytes)
	if r.shareGPUs != nil {
		r.jobGPUs, r.shareGPUs = new(*r.shareGPUs*uint32(total.CPUs)), nil
	} else if r.jobGPUs == nil && hasGPUs(r.chunks[0]) {
		r.jobGPUs = new(uint32(total.GPUs))
	}
	cpus := uint32(total.CPUs)
	each := min(cmp.Or(r.cpusPerNode, cpus), cpus)
	if flags.Nodes != nil && r.cpusPerNode == 0 {
		each = uint32(divideUp(total.CPUs, uint64(*flags.Nodes)))
	}
	first := r.chunks[0]
	first.Count, first.Cpus, first.MemBytes, first.Gpus = cpus/each, each, 0, nil
	r.chunks, r.arrangement = r.chunks[:1], scatter
	if cpus%each > 0 && flags.Nodes == nil {
		last := proto.CloneOf(first)
		last.Count, last.Cpus = 1, cpus%each
		r.chunks = append(r.chunks, last)
	}
}

// setCPUs changes a chunk's CPUs, and with them the threads and slots that matched them.
func setCPUs(c *api.Chunk, cpus uint32) {
	if c.OmpThreads == max(c.Cpus, 1) {
		c.OmpThreads = cpus
	}
	if c.Slots == c.Cpus && c.Slots > 1 {
		c.Slots = cpus
	}
	c.Cpus = cpus
}

func (r *resources) resize(flags ResourceFlags) {
	if flags.Nodes != nil {
		r.setNodes(*flags.Nodes)
	}
	if flags.MemBytes != nil {
		r.forgetMemory(true)
		r.checkMemory("", "--mem", *flags.MemBytes)
	}
	if flags.GPUs != nil {
		r.forgetGPUs(true)
	}
	if cpus := r.totals().CPUs; r.loose() && cpus > 1 && (flags.MemBytes != nil || flags.GPUs != nil) {
		r.warnings.add("", "--mem and --gpus are taken for the whole job, because its %d CPUs may be on any nodes: add --nodes to make them per node", cpus)
		r.jobGPUs = cmp.Or(flags.GPUs, r.jobGPUs)
		r.jobMem = *cmp.Or(flags.MemBytes, &r.jobMem)
		return
	}
	r.shareGPUs = cmp.Or(flags.GPUs, r.shareGPUs)
	for _, c := range r.chunks {
		if flags.CPUs != nil {
			setCPUs(c, *flags.CPUs)
		}
		c.MemBytes = *cmp.Or(flags.MemBytes, &c.MemBytes)
	}
}

func (r *resources) setNodes(nodes uint32) {
	r.arrangement = scatter
	first := r.chunks[0]
	if uint64(nodes) == r.totals().Chunks {
		first.Count = max(first.Count, 1)
		return
	}
	if len(r.chunks) > 1 || first.Host != "" || r.host != nil {
		r.warnings.add("", "--nodes %d gives that many nodes like the request's first, on any hosts, and drops its other parts", nodes)
	}
	first.Count, first.Host = nodes, ""
	r.chunks, r.host = r.chunks[:1], nil
}

func (r *resources) setHost() error {
	if r.host == nil {
		return nil
	}
	if r.arrangement == scatter && r.totals().Chunks > 1 {
		return r.host.fault(errors.New("one host cannot be several nodes: write nodes=HOST+HOST"))
	}
	for _, c := range r.chunks {
		c.Count, c.Host = max(c.Count, 1), cmp.Or(c.Host, r.host.value)
	}
	return nil
}

// maxFeatures bounds what every chunk gets a copy of.
const maxFeatures = 64

func (r *resources) setFeatures(flags []string) error {
	var earlier []string
	if flags != nil {
		earlier = r.features
		r.features = slices.DeleteFunc(slices.Clone(flags), func(name string) bool { return name == "" })
	}
	if len(r.features) > maxFeatures {
		return fmt.Errorf("%d features is more than the limit of %d", len(r.features), maxFeatures)
	}
	for _, c := range r.chunks {
		if flags != nil {
			earlier, c.Features = append(earlier, c.Features...), nil
		}
		if len(r.features) > 0 || len(c.Features) > 1 {
			c.Features = lastOfEach(slices.Concat(c.Features, r.features), func(name string) string { return name })
		}
	}
	if i := slices.IndexFunc(earlier, func(name string) bool { return !slices.Contains(r.features, name) }); i >= 0 {
		r.warnings.add("", "--feature replaces the feature %s: name that too to keep it", show(earlier[i]))
	}
	return checkFeatures(r.features)
}

// spreadGPUs deals the job's GPUs out evenly, splitting a chunk where some of its shares get one more.
func (r *resources) spreadGPUs() error {
	for _, c := range r.chunks {
		if r.shareGPUs != nil {
			c.Gpus = new(max(c.GetGpus(), *r.shareGPUs))
		}
	}
	if r.jobGPUs == nil {
		return nil
	}
	total := r.totals()
	if hasGPUs(r.chunks[0]) {
		if total.GPUs != uint64(*r.jobGPUs) {
			return fmt.Errorf("ngpus=%d is for the whole job, but the job's nodes ask for %d GPUs: keep one of them", *r.jobGPUs, total.GPUs)
		}
		return nil
	}
	each, extra := *r.jobGPUs/uint32(total.Chunks), *r.jobGPUs%uint32(total.Chunks)
	var chunks []*api.Chunk
	for _, c := range r.chunks {
		if *r.jobGPUs > 0 {
			c.Count = max(c.Count, 1)
		}
		c.Gpus = new(each)
		if n := min(extra, c.Count); n > 0 {
			richer := proto.CloneOf(c)
			richer.Count, richer.Gpus = n, new(each+1)
			chunks, extra = append(chunks, richer), extra-n
			if c.Count -= n; c.Count == 0 {
				continue
			}
		}
		chunks = append(chunks, c)
	}
	r.chunks = chunks
	return nil
}

// spreadMemory gives each share the most that its own mem, pmem or its part of the job's mem asks for.
// It fixes the numbers that it divides or multiplies by, so that no default changes the sum.
func (r *resources) spreadMemory() error {
	total := r.totals()
	for _, c := range r.chunks {
		cpus := uint64(max(c.Cpus, 1))
		if r.jobMem > total.MemBytes {
			high, low := bits.Mul64(r.jobMem, cpus)
			share, remainder := bits.Div64(high, low, total.CPUs)
			c.Count, c.MemBytes = max(c.Count, 1), max(c.MemBytes, share+min(remainder, 1))
		}
		if r.memPerCPU > math.MaxUint64/cpus {
			return fmt.Errorf("pmem=%d for each of %d CPUs is more memory than can be counted", r.memPerCPU, cpus)
		}
		if r.memPerCPU > 0 {
			c.Cpus, c.MemBytes = uint32(cpus), max(c.MemBytes, r.memPerCPU*cpus)
		}
	}
	return nil
}

// warnOfReplaced names what went when a layer replaced the chunks and nothing took its place.
func (r *resources) warnOfReplaced(flags ResourceFlags) {
	for _, kind := range []struct {
		name    string
		flagged bool
		in      func(*api.Chunk) bool
	}{
		{"GPUs", hasGPUs(r.chunks[0]), func(c *api.Chunk) bool { return c.GetGpus() > 0 }},
		{"memory", flags.MemBytes != nil, func(c *api.Chunk) bool { return c.MemBytes > 0 }},
		{"features", flags.Features != nil, func(c *api.Chunk) bool { return len(c.Features)+len(c.Attributes) > 0 }},
	} {
		if !kind.flagged && slices.ContainsFunc(r.replaced, kind.in) && !slices.ContainsFunc(r.chunks, kind.in) {
			r.warnings.add("", "-l replaces the earlier nodes, and with them their %s: ask again to keep them", kind.name)
		}
	}
}
