package steps

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

// Wait gives the jobs, in ID order, once all have finished. It tells
// stderr of each start failure, and of each job that does not complete.
func (v Voice) Wait(ctx context.Context, c *client.Client, ids []string) ([]*api.Job, error) {
	latest := map[api.JobID]*api.Job{}
	err := c.EachChange(ctx, ids, func(job *api.Job) {
		before := latest[job.ID()]
		latest[job.ID()] = job
		v.NoteStartFailures(os.Stderr, before, job)
		if !before.GetState().Finished() {
			v.NoteBadEnd(os.Stderr, job)
		}
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b *api.Job) int { return a.ID().Compare(b.ID()) }), nil
}

// NoteStartFailures tells of the failures that are new since before, which may be nil.
// A node that repeats its message at each retry is told of once.
func (v Voice) NoteStartFailures(stderr io.Writer, before, job *api.Job) {
	if job.State.Finished() {
		return
	}
	for _, failure := range job.StartFailures {
		same := func(old *api.StartFailure) bool { return old.Node == failure.Node && old.Message == failure.Message }
		if !slices.ContainsFunc(before.GetStartFailures(), same) {
			v.Fprintf(stderr, "job %s could not start on %s, and will be tried again: %s", job.ID(), failure.Node, failure.Message)
		}
	}
}

// NoteBadEnd says why a job failed or was cancelled, if it did or was.
func (v Voice) NoteBadEnd(stderr io.Writer, job *api.Job) {
	why := cmp.Or(job.Array.Summary(), job.Detail, job.Reason)
	switch job.State {
	case api.Failed:
		v.Fprintf(stderr, "job %s failed: %s", job.ID(), why)
	case api.Cancelled:
		v.Fprintf(stderr, "job %s did not complete: %s", job.ID(), cmp.Or(why, "cancelled"))
	}
}

// StatusOf is the script's exit code where there is one, and never 0 unless the job completed.
func StatusOf(job *api.Job) int {
	switch code := int(job.GetExitCode()); {
	case job.GetState() == api.Completed:
		return 0
	case code > 0 && code < 256:
		return code
	}
	return 1
}

// ExitWithJob waits for a job's end and takes on its status.
func (v Voice) ExitWithJob(ctx context.Context, c *client.Client, id string) error {
	jobs, err := v.Wait(ctx, c, []string{id})
	if err != nil {
		return err
	}
	if len(jobs) == 0 {
		return fmt.Errorf("the cluster no longer knows job %s", id)
	}
	return ExitStatus(StatusOf(jobs[0]))
}
