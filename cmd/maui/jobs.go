package maui

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/torque"
)

func showq(ctx context.Context, c call) error {
	mode, err := c.mode("rib")
	if err != nil {
		return err
	}
	nodes, err := c.nodes(ctx)
	if err != nil {
		return err
	}
	line, err := c.line(ctx, &api.ListLineRequest{User: c.options['u'], Reasons: mode == 'b', PlacedOnly: mode == 'r'})
	switch page := c.page(); {
	case err != nil:
	case mode == 'r':
		page.ShowActive(line, nodes)
	case mode == 'i':
		page.ShowIdle(line, nodes)
	case mode == 'b':
		page.ShowBlocked(line)
	default:
		page.ShowQ(line, nodes)
	}
	return err
}

// target is Target in Maui's words.
func (c call) target(ctx context.Context, operand string) (*api.Target, error) {
	target, err := c.Target(ctx, operand)
	if err != nil && !torque.IsOutage(err) {
		return nil, fmt.Errorf("cannot locate job '%s'", operand)
	}
	return target, err
}

// explain fails for a finished job, since Maui forgets one and scripts wait for that.
func (c call) explain(ctx context.Context, operand string) (*api.Explanation, error) {
	target, err := c.target(ctx, operand)
	if err != nil {
		return nil, err
	}
	e, err := torque.Ask(ctx, c.Call, api.BatchClient.ExplainJob, &api.ExplainJobRequest{Id: target.Text()})
	switch code := connect.CodeOf(err); {
	case err == nil && e.Job.State.Finished():
		return nil, fmt.Errorf("cannot locate job '%s' (it has ended: see batchd status %s)", operand, e.Job.ID())
	case code == connect.CodeNotFound || code == connect.CodeInvalidArgument:
		return nil, fmt.Errorf("cannot locate job '%s'", operand)
	}
	return e, err
}

func checkjob(ctx context.Context, c call) error {
	return c.each(func(operand string) error {
		e, err := c.explain(ctx, operand)
		if err == nil {
			c.page().CheckJob(e, c.options.Has("v"))
		}
		return err
	})
}

func showstart(ctx context.Context, c call) error {
	return c.each(func(operand string) error {
		e, err := c.explain(ctx, operand)
		if err != nil {
			return err
		}
		return c.page().ShowStart(e)
	})
}

func (c call) control(ctx context.Context, action api.JobAction, ids ...string) (problems []*api.Problem, err error) {
	response, err := torque.Ask(ctx, c.Call, api.BatchClient.ControlJobs, &api.ControlJobsRequest{Key: client.NewKey(), Action: action, Filter: &api.JobFilter{Ids: ids}})
	return response.GetProblems(), err
}

func canceljob(ctx context.Context, c call) error {
	return c.each(func(operand string) error {
		target, err := c.target(ctx, operand)
		if err != nil {
			return err
		}
		problems, err := c.control(ctx, api.JobAction_JOB_ACTION_CANCEL, target.Text())
		if err != nil {
			return err
		}
		if len(problems) == 0 {
			_, err = fmt.Fprintf(c.Out, "job '%s' cancelled\n", target.Text())
			return err
		}
		if _, err := c.explain(ctx, operand); err != nil {
			return err
		}
		return fmt.Errorf("cannot cancel job '%s' (%s)", operand, problems[0].Text)
	})
}

// releasehold takes an operator's hold for both Maui's batch hold and its system hold.
func releasehold(ctx context.Context, c call) error {
	kind, err := c.mode("absu")
	if err != nil {
		return err
	}
	return c.each(func(operand string) error {
		var ids []string
		if err := c.eachNamed(ctx, operand, func(job *api.Job) error {
			if kind == 0 || kind == 'a' || job.OperatorHold == (kind != 'u') {
				ids = append(ids, job.ID().String())
			}
			return nil
		}); err != nil {
			return err
		}
		if len(ids) == 0 {
			return fmt.Errorf("no job that matches '%s' has such a hold", operand)
		}
		problems, err := c.control(ctx, api.JobAction_JOB_ACTION_RELEASE, ids...)
		for _, problem := range problems {
			_ = c.report(errors.New(problem.Text))
		}
		if err == nil && len(problems) < len(ids) {
			_, err = fmt.Fprintln(c.Out, "job holds adjusted")
		}
		return err
	})
}

// eachNamed passes on the job that an ID names, or the held jobs whose whole number a regular expression matches.
func (c call) eachNamed(ctx context.Context, operand string, each func(*api.Job) error) error {
	if regexp.MustCompile(`^\d+(\[\d*\]|_\d+)?([.@]\w[\w.@-]*)?$`).MatchString(operand) {
		e, err := c.explain(ctx, operand)
		if err != nil {
			return err
		}
		return each(e.Job)
	}
	if operand == "ALL" {
		operand = ".*"
	}
	pattern, err := regexp.Compile("^(?:" + operand + ")$")
	if err != nil {
		return torque.Usagef("%q is neither a job ID nor a regular expression", operand)
	}
	return c.EachJob(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{States: []api.JobState{api.Held}}}, func(job *api.Job) error {
		if !pattern.MatchString(job.ID().String()) {
			return nil
		}
		return each(job)
	})
}
