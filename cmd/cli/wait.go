package cli

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

func waitCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "wait ID...",
		Short: "Wait for jobs to end",
		Long:  "Wait until the jobs have ended. Exit 0 if all completed, and 1 if any failed\nor was cancelled. Interrupting the wait leaves the jobs alone.",
		Example: `  batchd wait 42 43 && ./collect-results
  batchd wait '42[1-10]'`,
		Args: needs("job IDs", 1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := new(jobFilter).build(args)
			if err != nil {
				return err
			}
			c, err := a.dial()
			if err != nil {
				return err
			}
			jobs, err := waitForJobs(cmd.Context(), c, filter.Ids)
			if err == nil && slices.ContainsFunc(jobs, func(job *api.Job) bool { return job.State != api.Completed }) {
				return exitStatus(exitFailure)
			}
			return err
		},
	}
}

// waitForJobs gives the jobs, in ID order, once all have finished. It tells
// stderr of each start failure, and of each job that does not complete.
func waitForJobs(ctx context.Context, c *client.Client, ids []string) ([]*api.Job, error) {
	latest := map[api.JobID]*api.Job{}
	err := watchJobs(ctx, c, ids, func(job *api.Job) {
		before := latest[job.ID()]
		latest[job.ID()] = job
		noteStartFailures(os.Stderr, before, job)
		if !before.GetState().Finished() {
			noteBadEnd(os.Stderr, job)
		}
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b *api.Job) int { return a.ID().Compare(b.ID()) }), nil
}

// watchJobs passes on each job as it changes, until all have finished. After a broken stream it repeats them.
func watchJobs(ctx context.Context, c *client.Client, ids []string, each func(*api.Job)) error {
	return client.Follow(ctx, c, func(ctx context.Context) (api.BatchWatchJobsClientStream, error) {
		return c.WatchJobs(ctx, &api.WatchJobsRequest{Ids: ids})
	}, func(page *api.JobPage) error {
		for _, job := range page.Jobs {
			each(job)
		}
		return nil
	})
}

// noteStartFailures tells of the failures that are new since before, which may be nil.
// A node that repeats its message at each retry is told of once.
func noteStartFailures(stderr io.Writer, before, job *api.Job) {
	if job.State.Finished() {
		return
	}
	for _, failure := range job.StartFailures {
		same := func(old *api.StartFailure) bool { return old.Node == failure.Node && old.Message == failure.Message }
		if !slices.ContainsFunc(before.GetStartFailures(), same) {
			notef(stderr, "job %s could not start on %s, and will be tried again: %s", job.ID(), failure.Node, failure.Message)
		}
	}
}

// noteBadEnd says why a job failed or was cancelled, if it did or was.
func noteBadEnd(stderr io.Writer, job *api.Job) {
	why := cmp.Or(memberCounts(job.Array), job.Detail, job.Reason)
	switch job.State {
	case api.Failed:
		notef(stderr, "job %s failed: %s", job.ID(), why)
	case api.Cancelled:
		notef(stderr, "job %s did not complete: %s", job.ID(), cmp.Or(why, "cancelled"))
	}
}

// jobExitStatus is the script's exit code where there is one, and never 0 unless the job completed.
func jobExitStatus(job *api.Job) int {
	switch code := int(job.GetExitCode()); {
	case job.GetState() == api.Completed:
		return 0
	case code > 0 && code < 256:
		return code
	}
	return exitFailure
}
