package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Admit gives the job that a request becomes under the policy, or the reason that it is refused.
// The request has its user and groups set, and is not changed. fits says whether the cluster could
// take a job. It may add to the job's chunks, and its last call is with the job that is returned.
func Admit(p *api.Policy, request *api.JobSpec, fits func(*api.JobSpec) error) (_ *api.JobSpec, err error) {
	if err := check(request); err != nil {
		return nil, err
	}
	spec := api.Shallow(request)
	if spec.ChargedGroup, err = chargedGroup(p, spec); err != nil {
		return nil, err
	}
	return admit(p, spec, "", fits)
}

// Readmit refuses to let the owner queue a finished job again if they could not submit it now.
func Readmit(p *api.Policy, spec *api.JobSpec, fits func(*api.JobSpec) error) error {
	if spec.Boost > 0 {
		return denyf("an operator boosted it for one run: submit it again")
	}
	// The job keeps its QOS, so it needs the right to that one even if it came as a default.
	again := api.Shallow(spec)
	again.QosIsDefault = false
	_, err := admit(p, again, spec.Queue, fits)
	return err
}

// admit settles a job's account, queue and QOS. present is the queue that it is in already, if any.
func admit(p *api.Policy, spec *api.JobSpec, present string, fits func(*api.JobSpec) error) (*api.JobSpec, error) {
	q, err := queueOf(p, spec)
	if err != nil {
		return nil, err
	}
	if err := chooseAccount(p, spec); err != nil {
		return nil, err
	}
	switch r := (&router{policy: p, request: spec, fits: fits}); {
	case q.Disabled && q.Name != present:
		return nil, notEnabled(q)
	case !q.RouteOnly:
		return r.place(q)
	case q.Name == present && len(q.Route) == 0:
		return r.stay(q)
	}
	return nil, routeOnly(p, q)
}

// Resolve checks a request's form and gives a copy with its queue and that queue's defaults. It applies no other rule.
func Resolve(p *api.Policy, request *api.JobSpec) (*api.JobSpec, error) {
	if err := check(request); err != nil {
		return nil, err
	}
	q, err := queueOf(p, request)
	if err != nil {
		return nil, err
	}
	return inQueue(request, q, nil), nil
}

// Identify gives a resolved job its group, account and QOS, and refuses one whose owner may not have them or its queue.
func Identify(p *api.Policy, spec *api.JobSpec) (err error) {
	if spec.ChargedGroup, err = chargedGroup(p, spec); err != nil {
		return err
	}
	q := Queue(p, spec.Queue)
	return cmp.Or(checkAccess(q.Access, spec, "queue", q.Name), chooseAccount(p, spec), chooseQos(p, q, spec))
}

// UnlimitedQueue is a queue in which a job that asks for no walltime gets none, or nil.
func UnlimitedQueue(p *api.Policy) *api.Queue {
	if i := slices.IndexFunc(p.Queues, func(q *api.Queue) bool { return len(q.Route) == 0 && usualWalltime(q) == 0 }); i >= 0 {
		return p.Queues[i]
	}
	return nil
}

func queueOf(p *api.Policy, spec *api.JobSpec) (*api.Queue, error) {
	name := cmp.Or(spec.Queue, p.DefaultQueue)
	if q := Queue(p, name); q != nil {
		return q, nil
	}
	return nil, caused{unknown("queue", name, p.Queues), api.Cause_CAUSE_UNKNOWN_QUEUE}
}

// inQueue copies a request into a queue that it reaches through the routing queues via.
func inQueue(request *api.JobSpec, q *api.Queue, via []*api.Queue) *api.JobSpec {
	spec := api.Shallow(request)
	spec.Queue, spec.NoRerun = q.Name, spec.NoRerun || spec.Interactive
	spec.Resources = withDefaults(cmp.Or(spec.Resources, &api.Resources{}), q)
	for _, passed := range via {
		if most := passed.Max.GetWalltimeSeconds(); most > 0 && request.Resources.GetWalltimeSeconds() == 0 {
			spec.Resources.WalltimeSeconds = min(cmp.Or(spec.Resources.WalltimeSeconds, most), most)
		}
	}
	return spec
}

func usualWalltime(q *api.Queue) int64 {
	return cmp.Or(q.GetDefaults().GetWalltimeSeconds(), q.GetMax().GetWalltimeSeconds())
}

// withDefaults fills only what the request leaves open.
func withDefaults(asked *api.Resources, queue *api.Queue) *api.Resources {
	r, defaults := api.Shallow(asked), queue.Defaults
	r.WalltimeSeconds = cmp.Or(r.WalltimeSeconds, usualWalltime(queue))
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
