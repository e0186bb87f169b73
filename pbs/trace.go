package pbs

import (
	"fmt"
	"io"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// WriteTrace writes a job's events as tracejob shows the server's log.
func WriteTrace(out io.Writer, job *api.Job, site *api.Site) {
	line := func(ns int64, format string, args ...any) {
		fmt.Fprintf(out, "%-20s %-5c%s\n", time.Unix(0, ns).Format("01/02/2006 15:04:05"), 'S', units.Escape(fmt.Sprintf(format, args...), ""))
	}
	fmt.Fprintf(out, "\nJob: %s\n\n", JobID(job, site.Name))
	spec, last := job.Spec, job.SubmittedAtNs
	line(last, "Job Queued at request of %s@%s, owner = %[1]s@%[2]s, job name = %s, queue = %s", spec.User, api.HostName(spec.SubmitHost), jobName(job), spec.Queue)
	for _, event := range job.Events {
		last = event.TimeNs
		line(last, "%s: %s", event.State.Word(), event.Text)
	}
	switch status := ExitStatus(job, site.PbsPro); {
	case job.State.Finished() && hasRun(job):
		line(last, "Exit_status=%d resources_used.cput=%s resources_used.mem=%dkb resources_used.walltime=%s",
			status, appendClock(nil, job.Run.CpuTimeNs), job.Run.PeakMemBytes>>10, units.AppendClock(nil, elapsedSeconds(job, last)))
	case job.State.Finished():
		line(last, "Exit_status=%d", status)
	}
}
