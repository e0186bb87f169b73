package torque

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

func qdel(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("ab:cm:pt:W:x")
	if err != nil {
		return err
	}
	c.ignore(options, "W", "a running job gets SIGTERM, and SIGKILL after a short grace")
	c.ignore(options, "p", "a job on a dead node goes when the node is down, or with batchd node declare-dead")
	c.ignore(options, "bcmx", "batchd does not act on it")
	request := &api.ControlJobsRequest{Action: api.JobAction_JOB_ACTION_CANCEL}
	if len(operands) != 1 || !strings.EqualFold(operands[0], "all") {
		return c.control(ctx, request, operands, options['t'])
	} else if options.Has("t") {
		return Usagef("-t needs an array's ID")
	}
	request.Key = client.NewKey()
	_, err = Ask(ctx, c, api.BatchClient.ControlJobs, request)
	return Refusal(err, pbs.ErrUnknownJob)
}

func qhold(ctx context.Context, c *Call) error {
	return holdOrRelease(ctx, c, api.JobAction_JOB_ACTION_HOLD)
}

func qrls(ctx context.Context, c *Call) error {
	return holdOrRelease(ctx, c, api.JobAction_JOB_ACTION_RELEASE)
}

func holdOrRelease(ctx context.Context, c *Call, action api.JobAction) error {
	options, operands, err := c.Options("h:t:")
	if err != nil {
		return err
	}
	if options.Has("h") {
		if err := c.checkHolds(options['h'], "uos"); err != nil {
			return err
		}
	}
	return c.control(ctx, &api.ControlJobsRequest{Action: action}, operands, options['t'])
}

func (c *Call) checkHolds(holds, letters string) error {
	if holds == "" || strings.Trim(holds, letters) != "" {
		return Usagef("-h takes any of the letters %s", letters)
	}
	if strings.ContainsAny(holds, "os") {
		c.Warn([]string{"a job has one hold, which is an operator's if an operator puts it on another user's job"})
	}
	return nil
}

func qrerun(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("fm:W:")
	if err != nil {
		return err
	}
	c.ignore(options, "fW", "a job runs again only once its attempt is known to be over")
	c.ignore(options, "m", "batchd does not act on it")
	return c.control(ctx, &api.ControlJobsRequest{Action: api.JobAction_JOB_ACTION_REQUEUE}, operands, "")
}

func qsig(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("as:")
	if err != nil {
		return err
	}
	name := cmp.Or(options['s'], "TERM")
	if slices.Contains([]string{"suspend", "resume"}, strings.ToLower(name)) {
		return fmt.Errorf("%w MSG=only preemption suspends a job: STOP and CONT pause one, which keeps its CPUs and uses its walltime", pbs.ErrUnsupported)
	}
	signal, err := units.ParseSignal(name)
	if err != nil {
		return fmt.Errorf("%w MSG=%w", pbs.ErrUnknownSignal, err)
	}
	return c.control(ctx, &api.ControlJobsRequest{Action: api.JobAction_JOB_ACTION_SIGNAL, Signal: signal}, operands, "")
}

func tracejob(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("ac:f:lmn:p:qsvw:z")
	if err != nil {
		return err
	}
	c.ignore(options, "cfpsw", "a job's events are kept with it, and all are shown")
	return c.eachTarget(ctx, operands, "", func(operand string, target *api.Target) error {
		job, err := c.client.Job(ctx, target.Text())
		if err == nil {
			pbs.WriteTrace(c.Out, job, c.site)
		}
		return c.aboutJob(operand, err)
	})
}
