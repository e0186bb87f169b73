package torque

import (
	"context"
	"errors"
	"fmt"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/pbs"
)

func illegalID(operand string) error {
	return fmt.Errorf("illegally formed job identifier: %s", operand)
}

// fullID gives an operand the server's name, if it has none and the site is known.
func (c *Call) fullID(operand string) string {
	if api.ServerOf(operand) != "" || c.site == nil {
		return operand
	}
	return operand + "." + c.site.Name
}

// Target reads a job's ID. One that names another server is unknown, whatever job has that number here.
func (c *Call) Target(ctx context.Context, operand string) (*api.Target, error) {
	target, err := pbs.ParseTarget(operand)
	if err != nil {
		return nil, illegalID(operand)
	}
	site, err := c.Site(ctx)
	if err != nil {
		return nil, err
	}
	if !api.IsFrom(operand, site.Name) {
		return nil, c.unknownJob(operand)
	}
	return target, nil
}

// worded has an error number's exit status, and words of its own.
type worded struct {
	errno pbs.Errno
	text  string
}

func (w worded) Error() string { return w.text }
func (w worded) Unwrap() error { return w.errno }

func (c *Call) unknownJob(operand string) error {
	if c.Voice == "qdel" && !c.site.PbsPro {
		return worded{pbs.ErrUnknownJob, "nonexistent job id: " + operand}
	}
	return fmt.Errorf("%w %s", pbs.ErrUnknownJob, c.fullID(operand))
}

// aboutJob words the cluster's refusal of a call about one job.
func (c *Call) aboutJob(operand string, err error) error {
	switch refusal := Refusal(err, pbs.ErrUnknownJob); {
	case errors.Is(refusal, pbs.ErrUnknownJob):
		return c.unknownJob(operand)
	case err == nil || IsOutage(err):
		return err
	default:
		return fmt.Errorf("%w %s", refusal, c.fullID(operand))
	}
}

// eachTarget acts on every operand, whatever becomes of those before it, until an outage. indices is the value of -t, if any.
func (c *Call) eachTarget(ctx context.Context, operands []string, indices string, act func(operand string, target *api.Target) error) error {
	if len(operands) == 0 {
		return Usagef("a job's ID is missing")
	}
	var ranges []*api.IndexRange
	if indices != "" {
		var err error
		if ranges, err = api.ParseIndexRanges(indices); err != nil {
			return Usagef("-t: %w", err)
		}
	}
	for _, operand := range operands {
		target, err := c.Target(ctx, operand)
		switch {
		case err != nil:
		case ranges != nil && target.Ranges != nil:
			err = fmt.Errorf("%s names members already, so -t cannot", operand)
		default:
			target.Ranges = append(target.Ranges, ranges...)
			err = act(operand, target)
		}
		if IsOutage(err) {
			return err
		}
		c.Fail(err)
	}
	return nil
}

// control does one thing to all the operands in one call.
func (c *Call) control(ctx context.Context, request *api.ControlJobsRequest, operands []string, indices string) error {
	filter, spelt := &api.JobFilter{}, map[string]string{}
	err := c.eachTarget(ctx, operands, indices, func(operand string, target *api.Target) error {
		filter.Ids, spelt[target.Text()] = append(filter.Ids, target.Text()), operand
		return nil
	})
	// A filter with no IDs would mean all of the caller's jobs.
	if err != nil || len(filter.Ids) == 0 {
		return err
	}
	request.Key, request.Filter = client.NewKey(), filter
	response, err := Ask(ctx, c, api.BatchClient.ControlJobs, request)
	for _, problem := range response.GetProblems() {
		switch operand := spelt[problem.Target.Text()]; {
		case problem.Cause == api.Cause_CAUSE_UNKNOWN_JOB:
			c.Fail(c.unknownJob(operand))
		case problem.Cause == api.Cause_CAUSE_DENIED:
			c.Fail(fmt.Errorf("%w MSG=%s %s", pbs.ErrUnauthorized, problem.Text, c.fullID(operand)))
		case problem.Cause == api.Cause_CAUSE_FINISHED && c.site.PbsPro:
			c.Fail(worded{pbs.ErrFinished, "Job has finished " + c.fullID(operand)})
		default:
			c.Fail(fmt.Errorf("%w MSG=%s %s", pbs.ErrBadState, problem.Text, c.fullID(operand)))
		}
	}
	return Refusal(err, pbs.ErrUnknownJob)
}
