package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	scatter = api.Arrangement_ARRANGEMENT_SCATTER
	free    = api.Arrangement_ARRANGEMENT_FREE
	pack    = api.Arrangement_ARRANGEMENT_PACK
)

// item is one key=value of a list. The value of a bare key is empty.
type item struct{ origin, key, value string }

func newItem(origin, field string) item {
	key, value, _ := strings.Cut(field, "=")
	return item{origin, strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)}
}

func (it item) String() string { return show(strings.TrimSuffix(it.key+"="+it.value, "=")) }

func (it item) fault(err error) error {
	if err == nil {
		return nil
	}
	return errorAt(it.origin, fmt.Errorf("%v: %w", it, err))
}

func (it item) conflict(other item) error {
	where := ""
	if other.origin != it.origin {
		where = " (" + other.origin + ")"
	}
	return it.fault(fmt.Errorf("it cannot be combined with %v%s: keep one of them", other, where))
}

// resources merges layers of -l items. What is said of the whole job stays apart
// from the chunks until finish, so that a later layer may change the one and keep the other.
type resources struct {
	chunks []*api.Chunk
	// arrangement is what the chunks' syntax implies, and place what place= said.
	arrangement api.Arrangement
	place       *api.Arrangement
	// Any of these makes the job exclusive. Each is replaced only by its own kind.
	exclusive, exclusivePlace, exclusivePolicy bool
	singleUser                                 bool
	nodeSet                                    string

	walltime           int64
	jobMem, memPerCPU  uint64
	jobGPUs, shareGPUs *uint32
	cpusPerNode        uint32
	features           []string
	host               *item
	others             map[string]string
	// replaced holds chunks that a later layer threw out.
	replaced []*api.Chunk
	warnings *Warnings
}

func newResources(base *api.Resources, warnings *Warnings) resources {
	r := resources{
		chunks: base.GetChunks(), arrangement: base.GetArrangement(), exclusivePlace: base.GetExclusive(),
		singleUser: base.GetSingleUser(), nodeSet: base.GetNodeSet(),
		walltime: base.GetWalltimeSeconds(), others: map[string]string{}, warnings: warnings,
	}
	if len(r.chunks) > 0 && r.chunks[0].Slots > 0 {
		r.place = new(r.arrangement)
	}
	for _, other := range base.GetOthers() {
		key, value, _ := strings.Cut(other, "=")
		r.others[key] = value
	}
	return r
}

// apply adds a layer. The last item of each key counts, and keys are taken in a fixed order.
func (r *resources) apply(list []item) error {
	items := make(map[string]item, len(list))
	for _, it := range list {
		if it.value == "" && slices.Contains(commonKeys(), it.key) {
			return errorAt(it.origin, missingValue(it.key))
		}
		items[it.key] = it
	}
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return items[key].key != "" })
	}
	reshaped, err := r.reshape(items)
	if err != nil {
		return err
	}
	if has("mem", "pmem", "mppmem") || reshaped && r.totals().MemBytes > 0 {
		r.forgetMemory(!reshaped)
	}
	if has("gpus", "ngpus") || reshaped && slices.ContainsFunc(r.chunks, hasGPUs) {
		r.forgetGPUs(!reshaped)
	}
	for _, key := range slices.Sorted(maps.Keys(items)) {
		if err := r.set(items[key]); err != nil {
			return items[key].fault(err)
		}
	}
	return nil
}

func (r *resources) totals() api.Totals { return (&api.Resources{Chunks: r.chunks}).Totals() }

func (r *resources) forgetMemory(inChunks bool) {
	r.jobMem, r.memPerCPU = 0, 0
	for _, c := range r.chunks {
		if inChunks {
			c.MemBytes = 0
		}
	}
}

func (r *resources) forgetGPUs(inChunks bool) {
	r.jobGPUs, r.shareGPUs = nil, nil
	for _, c := range r.chunks {
		if inChunks {
			c.Gpus = nil
		}
	}
}

// reshape replaces the chunks if the layer has an item that describes them, and reports whether it did.
func (r *resources) reshape(items map[string]item) (bool, error) {
	var shapes []item
	for _, key := range []string{"nodes", "select", "procs", "mppwidth", "ncpus"} {
		if it, found := items[key]; found {
			shapes = append(shapes, it)
		}
	}
	switch {
	case len(shapes) == 0:
		return false, nil
	case len(shapes) > 1 && (shapes[0].key != "nodes" || shapes[1].key != "ncpus"):
		return false, shapes[1].conflict(shapes[0])
	}
	it := shapes[0]
	chunks, err := r.parseShape(it)
	if err != nil {
		return false, it.fault(err)
	}
	if it.key == "ncpus" && len(r.chunks) == 1 && r.chunks[0].Count <= 1 {
		r.chunks[0].Count, r.cpusPerNode = 1, 0
		setCPUs(r.chunks[0], chunks[0].Cpus)
		return false, nil
	}
	if it.key != "select" {
		r.jobMem, r.place = max(r.jobMem, r.totals().MemBytes), nil
	}
	r.replaced, r.chunks, r.arrangement = append(r.replaced, r.chunks...), chunks, free
	if it.key != "procs" && it.key != "mppwidth" {
		r.cpusPerNode = 0
	}
	if it.key == "nodes" || it.key == "ncpus" {
		r.arrangement = scatter
	}
	if len(shapes) > 1 {
		return true, r.spreadCPUs(it, shapes[1])
	}
	for _, c := range chunks {
		if it.key == "nodes" {
			c.Cpus = max(c.Cpus, 1)
		}
	}
	return true, nil
}

func (r *resources) parseShape(it item) ([]*api.Chunk, error) {
	switch it.key {
	case "nodes", "select":
		return r.parseChunks(it)
	case "ncpus":
		n, err := ParseCount(it.value, 1, MaxCPUs)
		return []*api.Chunk{{Count: 1, Cpus: n}}, err
	}
	n, err := ParseCount(it.value, 1, api.MaxChunks)
	return []*api.Chunk{{Count: n, Cpus: 1}}, err
}

// spreadCPUs reads ncpus= beside nodes= as PBS Pro does: as the CPUs of the whole job.
func (r *resources) spreadCPUs(nodes, ncpus item) error {
	n, err := ParseCount(ncpus.value, 1, MaxCPUs)
	if err != nil {
		return ncpus.fault(err)
	}
	total, each := r.totals(), uint32(1)
	if !slices.ContainsFunc(r.chunks, func(c *api.Chunk) bool { return c.Cpus > 0 }) {
		if each = uint32(divideUp(uint64(n), total.Chunks)); total.Chunks > 1 {
			r.warnings.add(ncpus.origin, "%v is read as the whole job's, %d on each node: write ppn= for the CPUs of a node", ncpus, each)
		}
	} else if uint64(n) != total.CPUs && n != r.chunks[0].Cpus {
		return ncpus.conflict(nodes)
	}
	for _, c := range r.chunks {
		c.Cpus = cmp.Or(c.Cpus, each)
	}
	return nil
}

func (r *resources) set(it item) (err error) {
	switch it.key {
	case "nodes", "select", "procs", "mppwidth", "ncpus":
	case "walltime":
		var d time.Duration
		if d, err = units.ParseDuration(it.value); err == nil && d == 0 {
			r.warnings.add(it.origin, "%v is no limit of the job's own, so the queue's applies", it)
		}
		r.walltime = seconds(d)
	case "mem":
		r.jobMem, err = r.parseMemory(it)
	case "pmem", "mppmem":
		r.memPerCPU, err = r.parseMemory(it)
	case "ngpus":
		r.jobGPUs = new(uint32)
		*r.jobGPUs, err = ParseCount(it.value, 0, api.MaxNodeGPUs*api.MaxChunks)
	case "gpus":
		r.shareGPUs = new(uint32)
		*r.shareGPUs, err = ParseCount(it.value, 0, api.MaxNodeGPUs)
	case "tpn", "ppn", "mppnppn":
		r.cpusPerNode, err = ParseCount(it.value, 1, MaxCPUs)
	case "feature":
		r.features = strings.FieldsFunc(it.value, func(r rune) bool { return r == ':' || r == '&' })
		return checkFeatures(r.features)
	case "host":
		r.host = &it
		return api.CheckName("host", it.value)
	case "place":
		return r.setPlace(it)
	case "naccesspolicy":
		policy := strings.ToLower(it.value)
		r.exclusivePolicy, r.singleUser = policy == "singlejob" || policy == "singletask", policy == "singleuser"
		if !r.exclusivePolicy && !r.singleUser && policy != "shared" {
			r.keep(it)
		}
	case "size", "mppdepth", "mppnodes":
		if it.key != "mppdepth" || it.value != "1" {
			return errors.New("this Cray resource is not supported: write nodes=N:ppn=M")
		}
	case "":
		return errors.New("a resource's name is missing: put no spaces around =")
	default:
		r.keep(it)
	}
	return err
}

func checkFeatures(features []string) error {
	for _, feature := range features {
		if err := checkFeature(feature); err != nil {
			return err
		}
	}
	return nil
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64(divideUp(uint64(d), uint64(time.Second))) }

func divideUp(a, b uint64) uint64 { return a/b + min(a%b, 1) }

func (r *resources) setPlace(it item) error {
	r.place, r.exclusivePlace, r.nodeSet = nil, false, ""
	for field := range strings.SplitSeq(it.value, ":") {
		switch strings.ToLower(field) {
		case "free":
			r.place = new(free)
		case "pack":
			r.place = new(pack)
		case "scatter", "vscatter":
			r.place = new(scatter)
		case "excl", "exclhost":
			r.exclusivePlace = true
		case "shared":
		default:
			group := newItem(it.origin, field)
			if group.key != "group" {
				return fmt.Errorf("%s is not free, pack, scatter, excl, shared or group=KEY", show(field))
			}
			if err := CheckNodeSet(group.value); err != nil {
				return err
			}
			r.nodeSet = group.value
		}
	}
	return nil
}

// CheckNodeSet verifies the key of the feature that all of a job's nodes are to agree on.
func CheckNodeSet(key string) error {
	if name, _, valued := strings.Cut(key, "="); valued {
		return fmt.Errorf("a node set is a feature's key alone, such as %s: for one set, ask for the feature %s", show(name), show(key))
	}
	return checkFeature(key)
}

// keep records a resource that batchd does not act on, and says so.
func (r *resources) keep(it item) {
	r.others[it.key] = cmp.Or(it.value, "true")
	r.warnings.add(it.origin, "%v is ignored: %s", it, adviceOn(it.key))
}

func commonKeys() []string {
	return []string{"nodes", "ncpus", "ngpus", "procs", "select", "walltime", "mem", "feature"}
}

func missingValue(key string) error {
	return fmt.Errorf("%s needs a value, with no spaces around its =", key)
}

func adviceOn(key string) string {
	switch key {
	case "vmem", "pvmem":
		return "virtual memory is not limited; mem= reserves real memory"
	case "cput", "pcput":
		return "CPU time is not limited; walltime= limits elapsed time"
	}
	for _, known := range commonKeys() {
		if len(key) < 2*len(known) && levenshtein.ComputeDistance(key, known) <= len(known)/4 || key == "memory" && known == "mem" {
			return "did you mean " + known + "?"
		}
	}
	return "batchd does not act on it"
}
