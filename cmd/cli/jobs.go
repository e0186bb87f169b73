package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

func jobCommands(a *app) []*cobra.Command {
	return append([]*cobra.Command{statusCommand(a), logsCommand(a), waitCommand(a)}, controlCommands(a)...)
}

func getJob(ctx context.Context, c *client.Client, id string) (*api.Job, error) {
	response, err := client.Call(ctx, c, c.GetJob, &api.GetJobRequest{Id: id})
	return response.GetJob(), err
}

// listJobs passes on each job once. A listing that broke and began again is
// skipped up to where it was.
func listJobs(ctx context.Context, c *client.Client, request *api.ListJobsRequest, each func(*api.Job) error) error {
	var last api.JobID
	isNew := func(id api.JobID) bool { return id.Compare(last) > 0 }
	if len(request.Filter.GetIds()) > 1 {
		// Several ranges of one array may interleave or overlap. All else comes in ID order.
		seen := map[api.JobID]bool{}
		isNew = func(id api.JobID) bool {
			seen[last] = true
			return !seen[id]
		}
	}
	open := func(ctx context.Context) (api.BatchListJobsClientStream, error) { return c.ListJobs(ctx, request) }
	for {
		from := last
		err := client.Follow(ctx, c, open, func(page *api.JobPage) error {
			for _, job := range page.Jobs {
				if isNew(job.ID()) {
					last = job.ID()
					if err := each(job); err != nil {
						return err
					}
				}
			}
			return nil
		})
		// A pager that sits on the output uses up the client's patience, through no fault of the cluster.
		if !isNoAnswer(err) || last == from {
			return err
		}
	}
}

func isNoAnswer(err error) bool { return errors.Is(err, client.ErrNoAnswer) }
