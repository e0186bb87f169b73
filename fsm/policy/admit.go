package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Queue is the policy's queue of that name, or nil.
func Queue(p *api.Policy, name string) *api.Queue {
	i, ok := slices.BinarySearchFunc(p.Queues, name, func(q *api.Queue, name string) int { return cmp.Compare(q.Name, name) })
	if !ok {
		return nil
	}
	return p.Queues[i]
}

// Resolve checks a request and gives a copy with its queue and that queue's defaults filled in.
func Resolve(p *api.Policy, request *api.JobSpec) (*api.JobSpec, error) {
	if err := check(request); err != nil {
		return nil, err
	}
	spec := api.Shallow(request)
	spec.Queue = cmp.Or(spec.Queue, p.DefaultQueue)
	queue := Queue(p, spec.Queue)
	if queue == nil {
		return nil, unknownQueue(p, spec.Queue)
	}
	spec.NoRerun = spec.NoRerun || spec.Interactive
	spec.Resources = withDefaults(cmp.Or(spec.Resources, &api.Resources{}), queue)
	return spec, nil
}

func unknownQueue(p *api.Policy, name string) error {
	const named = 10
	var names []string
	for _, queue := range p.Queues[:min(len(p.Queues), named)] {
		names = append(names, queue.Name)
	}
	if len(p.Queues) > named {
		names = append(names, "and more")
	}
	return fmt.Errorf("there is no queue %.100q: the queues are %s", name, strings.Join(names, ", "))
}

// withDefaults fills only what the request leaves open.
func withDefaults(asked *api.Resources, queue *api.Queue) *api.Resources {
	r, defaults := api.Shallow(asked), queue.Defaults
	r.WalltimeSeconds = cmp.Or(r.WalltimeSeconds, defaults.GetWalltimeSeconds(), queue.Max.GetWalltimeSeconds())
	if r.Chunks = slices.Clone(r.Chunks); len(r.Chunks) == 0 {
		r.Chunks = []*api.Chunk{{}}
	}
	for i, chunk := range r.Chunks {
		c := api.Shallow(chunk)
		if c.Host == "" {
			c.Count = cmp.Or(c.Count, defaults.GetNodes())
		}
		c.Count, c.Cpus = max(c.Count, 1), cmp.Or(c.Cpus, defaults.GetCpus(), 1)
		c.MemBytes = cmp.Or(c.MemBytes, defaults.GetMemBytes())
		if c.Gpus == nil && defaults != nil {
			c.Gpus = defaults.Gpus
		}
		r.Chunks[i] = c
	}
	return r
}

// CheckMaxima refuses a resolved request that is more than its queue allows one job.
func CheckMaxima(p *api.Policy, spec *api.JobSpec) error {
	most, r := Queue(p, spec.Queue).GetMax(), spec.Resources
	if most == nil {
		return nil
	}
	t := r.Totals()
	over := func(what, asked, limit string) error {
		return fmt.Errorf("queue %s allows a job at most %s %s, and this one asks for %s: ask for less, or choose another queue", spec.Queue, limit, what, asked)
	}
	duration := func(seconds int64) string { return units.FormatDuration(time.Duration(seconds) * time.Second) }
	switch {
	case most.WalltimeSeconds > 0 && r.WalltimeSeconds > most.WalltimeSeconds:
		return over("of walltime", duration(r.WalltimeSeconds), duration(most.WalltimeSeconds))
	case most.Nodes > 0 && r.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER && t.Chunks > uint64(most.Nodes):
		return over("nodes", fmt.Sprint(t.Chunks), fmt.Sprint(most.Nodes))
	case most.Cpus > 0 && t.CPUs > uint64(most.Cpus):
		return over("CPUs", fmt.Sprint(t.CPUs), fmt.Sprint(most.Cpus))
	case most.MemBytes > 0 && t.MemBytes > most.MemBytes:
		return over("of memory", units.FormatSize(t.MemBytes), units.FormatSize(most.MemBytes))
	case most.Gpus != nil && t.GPUs > uint64(*most.Gpus):
		return over("GPUs", fmt.Sprint(t.GPUs), fmt.Sprint(*most.Gpus))
	}
	return nil
}

// CheckContents refuses a script or environment that is too large or that no process could be given.
func CheckContents(script []byte, args, env []string) error {
	size := func(fields []string) (n int) {
		for _, field := range fields {
			n += len(field) + 1
		}
		return n
	}
	switch {
	case len(script) == 0 && len(args) == 0:
		return errors.New("the job has neither a script nor a command")
	case len(script) > api.MaxScriptBytes || size(args) > api.MaxScriptBytes:
		return fmt.Errorf("the script or its arguments are over the limit of %s: keep data in a file of its own", units.FormatSize(api.MaxScriptBytes))
	case size(env) > api.MaxEnvBytes:
		return fmt.Errorf("the environment is over the limit of %s: unset its largest variables", units.FormatSize(api.MaxEnvBytes))
	case slices.ContainsFunc(args, hasNUL) || slices.ContainsFunc(env, hasNUL):
		return errors.New("an argument or a variable holds a NUL byte")
	}
	return nil
}

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }
