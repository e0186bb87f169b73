package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

// fit drops what a policy says about nodes if the machine is a pool, where one exclusive job would take all of it.
func (w *Workload) fit(p *api.Policy) *api.Policy {
	if !w.pool {
		return p
	}
	p = proto.CloneOf(p)
	p.Sharing, p.NodeSets, p.Nodes, p.TimeZone = api.Sharing_SHARING_SHARED, nil, nil, cmp.Or(p.TimeZone, w.zoneName, "UTC")
	for _, queue := range p.Queues {
		queue.Sharing, queue.NodeSets, queue.Features = api.Sharing_SHARING_SHARED, nil, nil
	}
	for _, qos := range p.Qos {
		qos.Sharing = api.Sharing_SHARING_SHARED
	}
	return p
}

// arrive submits the next job, or the next members of one array.
func (r *replay) arrive() error {
	first := r.next
	job := r.Jobs[first]
	for r.next++; job.Spec.Array != nil && r.next < len(r.Jobs) && r.Jobs[r.next].Spec == job.Spec && r.Jobs[r.next].ArrivalNs == job.ArrivalNs; {
		r.next++
	}
	jobs, view := r.Jobs[first:r.next], r.machine.Peek()
	request, change := r.carryOver(job.Spec)
	if request.Array != nil {
		request.Array = &api.ArraySpec{Ranges: []*api.IndexRange{{Last: uint32(len(jobs) - 1)}}, Limit: request.Array.Limit}
	}
	spec, refusal := policy.Admit(view.Policy, request, sched.Fitting(view, nil, new([]string)))
	if refusal == nil {
		answer, err := r.apply(&api.Command{Op: &api.Command_Submit{Submit: &api.SubmitOp{Spec: spec}}})
		if err != nil {
			return err
		}
		refusal = answer.Err
	}
	r.agents.lastActiveNs = r.now
	if refusal != nil {
		r.done += len(jobs)
		r.refused.addMeasured(jobs, policy.CallError(refusal).Message())
		return nil
	}
	r.first = append(r.first, first)
	if change != "" {
		r.changed.addMeasured(jobs, change)
	}
	walltime := time.Duration(spec.Resources.WalltimeSeconds) * time.Second
	for i, job := range jobs {
		if r.fates[first+i].run = job.Run; walltime > 0 && job.Run > walltime {
			r.fates[first+i].run = walltime
			r.changed.addMeasured(jobs[i:i+1], fmt.Sprintf("it is killed at the walltime of %s that queue %s gives it", units.FormatDuration(walltime), spec.Queue))
		}
	}
	return nil
}

func (c *Causes) addMeasured(jobs []Job, reason string) {
	for _, job := range jobs {
		if !job.Background {
			c.add(job.ID, reason)
		}
	}
}

// carryOver copies a request without the names that the policy does not know, and says what it changed.
func (r *replay) carryOver(was *api.JobSpec) (spec *api.JobSpec, change string) {
	view := r.machine.Peek()
	p, spec := view.Policy, api.Shallow(was)
	if spec.Qos != "" && policy.Named(p.Qos, spec.Qos) == nil {
		spec.Qos, change = "", fmt.Sprintf("the policy has no QOS %s, so it gets the default", spec.Qos)
	}
	if spec.Reservation != "" && view.Reservation(spec.Reservation) == nil {
		spec.Reservation, change = "", fmt.Sprintf("the policy has no reservation %s, so it runs outside it", spec.Reservation)
	}
	queue := cmp.Or(policy.Queue(p, spec.Queue), policy.Queue(p, r.queueNames[spec.Queue]))
	// With one queue there is no doubt where a job goes.
	if queue == nil && spec.Queue != "" && len(p.Queues) > 1 {
		change = fmt.Sprintf("the policy has no queue %s, so it goes to %s", cmp.Or(r.queueNames[spec.Queue], spec.Queue), p.DefaultQueue)
	}
	spec.Queue = entrance(p, queue).GetName()
	return spec, change
}

// entrance is the queue to submit to, for a job that ended up in one that only a route reaches. Nil is the default queue.
func entrance(p *api.Policy, queue *api.Queue) *api.Queue {
	// The policy has no routes that go round.
	for queue.GetRouteOnly() {
		to := queue.Name
		queue = nil
		for _, from := range p.Queues {
			if slices.Contains(from.Route, to) && (queue == nil || from.Name == p.DefaultQueue) {
				queue = from
			}
		}
	}
	return queue
}
