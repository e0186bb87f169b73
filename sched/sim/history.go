package sim

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// History gathers a cluster's own jobs of one period.
type History struct {
	workload              Workload
	sinceNs, untilNs, now int64
	// limits has, for each array that overlaps the period, how many members could run at once.
	limits map[uint64]uint32
	// recorded has each job's real fate.
	recorded map[api.JobID]fate
}

// NewHistory measures the jobs that could first start from since to until. The nodes are taken to be up throughout.
func NewHistory(nodes []*api.NodeStatus, since, until, now time.Time) *History {
	// Sub stops at what nanoseconds can count.
	ns := func(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }
	h := &History{sinceNs: ns(since), untilNs: ns(until), now: now.UnixNano(), limits: map[uint64]uint32{}, recorded: map[api.JobID]fate{}}
	for _, node := range nodes {
		if capacity := node.Facts.GetCapacity(); capacity.GetCpus() > 0 {
			capacity = api.Shallow(capacity)
			capacity.MemBytes = cmp.Or(capacity.MemBytes, ampleMemBytes)
			h.workload.Nodes = append(h.workload.Nodes, Node{node.Name, capacity})
		}
	}
	return h
}

// Add takes a job, an array, or after its array a member. It reports whether it wants an array's members.
func (h *History) Add(job *api.Job) (members bool, err error) {
	// Time on hold, or behind a dependency or a start time, is not the scheduler's doing.
	arrival, end := cmp.Or(job.EligibleAtNs, job.SubmittedAtNs), cmp.Or(job.EndedAtNs, h.now)
	started := job.Run.GetStarted()
	if started {
		arrival = min(arrival, job.StartedAtNs)
	}
	switch {
	case job.SubmittedAtNs >= h.untilNs || end < h.sinceNs:
	case job.Array != nil:
		h.limits[job.Number] = job.Spec.Array.GetLimit()
		return true, nil
	case arrival >= h.untilNs:
	case len(h.workload.Jobs) == MaxJobs:
		return false, fmt.Errorf("the period has more jobs than the limit of %d: choose a shorter one", MaxJobs)
	case started:
		h.add(job, arrival, end)
	case arrival < h.sinceNs:
	case job.State.Finished():
		h.workload.Skipped.add(job.ID(), "it ended without starting")
	default:
		h.workload.Skipped.add(job.ID(), "it has not started yet")
	}
	return false, nil
}

func (h *History) add(job *api.Job, arrival, end int64) {
	run := time.Duration(fsm.RunTime(job, end))
	actual := fate{ran: true, endNs: end, run: run, wait: max(0, time.Duration(end-arrival)-run)}
	if walltime := job.Spec.Resources.GetWalltimeSeconds(); walltime > 0 {
		run = min(run, time.Duration(walltime)*time.Second)
	}
	replayed := Job{ID: job.ID(), Spec: h.request(job), ArrivalNs: arrival, Run: run}
	switch {
	case arrival < h.sinceNs:
		// The period opens with what was running and waiting then.
		replayed.Background, replayed.ArrivalNs = true, min(job.StartedAtNs, h.sinceNs)
	case !job.State.Finished():
		replayed.Background = true
		h.workload.Skipped.add(job.ID(), "it has not ended yet, and so only takes room")
	}
	h.workload.Jobs, h.recorded[job.ID()] = append(h.workload.Jobs, replayed), actual
}

// request keeps what bears on scheduling.
func (h *History) request(job *api.Job) *api.JobSpec {
	was := job.Spec
	spec := &api.JobSpec{
		Name: "job", User: was.User, Group: was.Group, Groups: was.Groups, Queue: was.Queue, Account: was.Account, Reservation: was.Reservation,
		Resources: was.Resources, Priority: was.Priority, Boost: was.Boost, NoRerun: was.NoRerun,
	}
	if !was.QosIsDefault {
		spec.Qos = was.Qos
	}
	if job.Index == nil {
		return spec
	}
	spec.Array = &api.ArraySpec{Limit: h.limits[job.Number]}
	if jobs := h.workload.Jobs; len(jobs) > 0 {
		if last := jobs[len(jobs)-1]; last.ID.Number == job.Number && proto.Equal(last.Spec, spec) {
			return last.Spec
		}
	}
	return spec
}

// Finish gives the jobs to replay, and the figures of what really happened to them.
func (h *History) Finish() (*Workload, *Result) {
	w := new(h.workload)
	w.sort()
	fates := make([]fate, len(w.Jobs))
	for i, job := range w.Jobs {
		fates[i] = h.recorded[job.ID]
	}
	return w, measure(w, fates, w.CPUs())
}
