package maui

import (
	"cmp"
	"fmt"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

func holdsOf(job *api.Job) string {
	if job.OperatorHold {
		return "System"
	}
	return "User"
}

// CheckJob is checkjob. verbose adds the priority's parts.
func (p Page) CheckJob(e *api.Explanation, verbose bool) {
	job, spec := e.Job, e.Job.Spec
	placed := job.State.Placed() && job.Array == nil
	p.printf("\n\nchecking job %s\n\nAName: %s\nState: %s\nCreds:  user:%s  group:%s", pbs.JobID(job, ""), word(spec.Name), stateOf(job), word(spec.User), groupOf(job))
	if spec.Account != "" {
		p.printf("  account:%s", word(spec.Account))
	}
	p.printf("  class:%s  qos:%s\nWallTime: %s of %s\n", spec.Queue, qosOf(job), Duration(job.RunTime(p.Now)), Duration(walltime(job)))
	waitedTo, eligible := p.Now, time.Duration(0)
	if placed {
		waitedTo = startOf(job)
	}
	if job.State != api.Held && job.Unmet == 0 {
		eligible = max(waitedTo.Sub(at(job.EligibleAtNs)), 0)
	}
	p.printf("SubmitTime: %s\n  (Time Queued  Total: %s  Eligible: %s)\n\n", p.date(at(job.SubmittedAtNs)), Duration(waitedTo.Sub(at(job.SubmittedAtNs))), Duration(eligible))
	if placed {
		p.printf("StartTime: %s\n", p.date(startOf(job)))
	}
	if spec.BeginNs != 0 {
		p.printf("StartDate: %s  %s\n", p.until(at(spec.BeginNs)), p.date(at(spec.BeginNs)))
	}
	p.requirements(spec.Resources)
	if placed {
		p.printf("Allocated Nodes:\n")
		for _, part := range job.Run.Parts {
			p.printf("[%s:%d]", part.Node, part.Cpus)
		}
		p.printf("\n")
	}
	p.printf("\n\nIWD: %s  Executable:  %s\nBypass: 0  StartCount: %d\nPartitionMask: [ALL]\n", units.Escape(cmp.Or(spec.Dir, none), ""), none, job.Attempt)
	if !spec.NoRerun {
		p.printf("Flags:       RESTARTABLE\n")
	}
	p.printf("\n")
	if b, ok := p.JobBooking(e); ok {
		p.printf("Reservation '%s' (%s -> %s  Duration: %s)\n", b.name, p.until(b.start), p.until(b.end), b.duration())
	}
	if job.State == api.Held {
		p.printf("Holds:    %s\n", holdsOf(job))
	}
	p.printf("PE:  %d.00  StartPriority:  %d\n", procs(job), int64(e.Priority))
	for _, part := range e.Parts {
		if verbose {
			p.printf("  %-18s %12.2f  (%.3f x %g)\n", part.Name, part.Value*part.Weight, part.Value, part.Weight)
		}
	}
	switch {
	case job.State == api.Held:
		p.printf("job cannot run  (job has hold in place)\n")
	case job.Reason != "":
		p.printf("job cannot run in partition %s (%s)\n", partition, cause(job))
	}
	p.printf("\n")
}

// requirements writes each chunk as Maui's tasks, which have one CPU each.
func (p Page) requirements(r *api.Resources) {
	p.printf("Total Tasks: %d\n", r.Totals().CPUs)
	for i, c := range r.Chunks {
		cpus := uint64(max(c.Cpus, 1))
		p.printf("\nReq[%d]  TaskCount: %d  Partition: ALL\n", i, uint64(c.Count)*cpus)
		p.printf("Network: %s  Memory >= 0  Disk >= 0  Swap >= 0\nOpsys: %[1]s  Arch: %[1]s  Features: %s\n", none, bracketed(c.Features))
		p.printf("Dedicated Resources Per Task: %s\n", resources(1, c.MemBytes/cpus, 0))
		if r.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER {
			p.printf("TasksPerNode: %d  NodeCount: %d\n", cpus, c.Count)
		}
	}
}

// expectedStart is when a job started, or should.
func expectedStart(e *api.Explanation) (time.Time, bool) {
	if e.Job.State.Placed() && e.Job.Array == nil {
		return startOf(e.Job), true
	}
	return at(e.ExpectedStartNs), e.ExpectedStartNs != 0
}

// ShowStart is showstart.
func (p Page) ShowStart(e *api.Explanation) error {
	job := e.Job
	start, known := expectedStart(e)
	if !known {
		return fmt.Errorf("cannot determine earliest start time for job '%s' (%s)", pbs.JobID(job, ""), cmp.Or(e.StartNote, job.Detail, job.Reason))
	}
	end := start.Add(walltime(job))
	p.printf("job %s requires %d proc%s for %s\n", pbs.JobID(job, ""), procs(job), plural(int(procs(job)), "", "s"), Duration(walltime(job)))
	p.printf("Earliest start in      %11s on %s\n", p.until(start), p.date(start))
	p.printf("Earliest completion in %11s on %s\n", p.until(end), p.date(end))
	p.printf("Best Partition: %s\n\n", partition)
	return nil
}
