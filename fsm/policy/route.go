package policy

import (
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// router finds the queue in which a request ends up.
type router struct {
	policy  *api.Policy
	request *api.JobSpec
	fits    func(*api.JobSpec) error
	// only, if set, is the one destination that will do.
	only string
	// tried keeps the work linear where routes meet again.
	tried map[string]bool
	// refusals has each destination's reason, and first the first of them.
	refusals []string
	first    error
}

// place gives the job that the request becomes in a queue, or in the first of its destinations that admits it.
func (r *router) place(q *api.Queue) (*api.JobSpec, error) {
	if err := checkAccess(q.Access, r.request, "queue", q.Name); err != nil {
		return nil, err
	}
	if len(q.Route) == 0 {
		return r.settle(q, nil)
	}
	r.tried = map[string]bool{}
	if spec := r.follow([]*api.Queue{q}); spec != nil {
		return spec, nil
	}
	return nil, refusal{CallError(r.first).Code(), fmt.Sprintf("no destination of queue %s takes this job: %s", q.Name, strings.Join(r.refusals, "; "))}
}

// follow tries the destinations of the last of some routing queues.
func (r *router) follow(via []*api.Queue) (spec *api.JobSpec) {
	for _, name := range via[len(via)-1].Route {
		q := Queue(r.policy, name)
		if r.tried[name] || r.only != "" && r.only != name && len(q.Route) == 0 {
			continue
		}
		r.tried[name] = true
		err := checkAccess(q.Access, r.request, "queue", name)
		if q.Disabled && r.only == "" {
			err = notEnabled(q)
		}
		if err == nil && len(q.Route) > 0 {
			spec = r.follow(append(via, q))
		} else if err == nil {
			spec, err = r.settle(q, via)
		}
		if spec != nil {
			return spec
		} else if err != nil {
			r.note(name, err)
		}
	}
	return nil
}

func (r *router) note(queue string, err error) {
	const most = 10
	if r.first == nil {
		r.first = err
	}
	if len(r.refusals) < most {
		r.refusals = append(r.refusals, "["+queue+"] "+CallError(err).Message())
	} else if len(r.refusals) == most {
		r.refusals = append(r.refusals, "and more")
	}
}

// settle puts the request in a queue that holds jobs. The bounds of the routing queues before it apply too.
func (r *router) settle(q *api.Queue, via []*api.Queue) (*api.JobSpec, error) {
	spec := inQueue(r.request, q, via)
	for _, passed := range append(slices.Clip(via), q) {
		if err := CheckSize(passed, spec.Resources); err != nil {
			return nil, err
		}
	}
	if err := chooseQos(r.policy, q, spec); err != nil {
		return nil, err
	}
	if err := r.fits(spec); err != nil {
		return nil, err
	}
	return spec, nil
}

// stay keeps a job in a queue that only a route reaches, if some route could still have brought it there.
func (r *router) stay(q *api.Queue) (*api.JobSpec, error) {
	r.only, r.tried = q.Name, map[string]bool{}
	for _, entrance := range r.policy.Queues {
		if len(entrance.Route) == 0 || entrance.RouteOnly || checkAccess(entrance.Access, r.request, "queue", entrance.Name) != nil {
			continue
		}
		// The queue may refuse the job by one route and take it by another.
		delete(r.tried, q.Name)
		if spec := r.follow([]*api.Queue{entrance}); spec != nil {
			return spec, nil
		}
	}
	if r.first != nil {
		return nil, r.first
	}
	return nil, routeOnly(r.policy, q)
}

func notEnabled(q *api.Queue) error {
	err := refusal{connect.CodeFailedPrecondition, fmt.Sprintf("queue %s is not enabled, so it takes no jobs: choose another, or ask an operator", q.Name)}
	return caused{err, api.Cause_CAUSE_QUEUE_DISABLED}
}

func routeOnly(p *api.Policy, q *api.Queue) error {
	if i := slices.IndexFunc(p.Queues, func(from *api.Queue) bool { return slices.Contains(from.Route, q.Name) }); i >= 0 {
		return denyf("queue %s takes jobs only through a routing queue, such as %s", q.Name, p.Queues[i].Name)
	}
	return denyf("queue %s takes jobs only through a routing queue, and none leads to it", q.Name)
}
