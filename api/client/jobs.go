package client

import (
	"context"
	"slices"

	"github.com/batchd/batchd/api"
)

// Job gives one job with its events.
func (c *Client) Job(ctx context.Context, id string) (*api.Job, error) {
	response, err := Call(ctx, c, c.GetJob, &api.GetJobRequest{Id: id})
	return response.GetJob(), err
}

// EachJob passes on each job of a listing once.
func (c *Client) EachJob(ctx context.Context, request *api.ListJobsRequest, each func(*api.Job) error) error {
	return c.EachPage(ctx, request, func(page *api.JobPage) error {
		for _, job := range page.Jobs {
			if err := each(job); err != nil {
				return err
			}
		}
		return nil
	})
}

// EachPage passes on a listing as it comes. One that broke and began again is skipped up to where it was.
func (c *Client) EachPage(ctx context.Context, request *api.ListJobsRequest, each func(*api.JobPage) error) error {
	var last api.JobID
	repeated := func(job *api.Job) bool {
		if job.ID().Compare(last) <= 0 {
			return true
		}
		last = job.ID()
		return false
	}
	open := func(ctx context.Context) (api.BatchListJobsClientStream, error) { return c.ListJobs(ctx, request) }
	return Follow(ctx, c, open, func(page *api.JobPage) error {
		page.Jobs = slices.DeleteFunc(page.Jobs, repeated)
		return each(page)
	})
}

// EachChange passes on each job as it changes, until all have finished. After a broken stream it repeats them.
func (c *Client) EachChange(ctx context.Context, ids []string, each func(*api.Job)) error {
	return Follow(ctx, c, func(ctx context.Context) (api.BatchWatchJobsClientStream, error) {
		return c.WatchJobs(ctx, &api.WatchJobsRequest{Ids: ids})
	}, func(page *api.JobPage) error {
		for _, job := range page.Jobs {
			each(job)
		}
		return nil
	})
}
