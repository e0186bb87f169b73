package torque

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

const qalterUsage = "[-a date_time] [-A account] [-e path] [-h holds] [-j oe|eo|n] [-k keep] [-l resources] [-m points]\n\t[-M users] [-N name] [-o path] [-p priority] [-P project] [-r y|n] [-t range[%limit]] [-W attributes] job..."

// alterer makes a change to jobs.
func (c *Call) alterer(edit func(*pbs.Request) error) (*steps.Alterer, error) {
	from, err := steps.Submitter(true)
	if err != nil {
		return nil, err
	}
	daemon, err := c.Client()
	return &steps.Alterer{Voice: c.Voice, Client: daemon, From: from, Edit: edit}, err
}

// alterEach changes each job, and each unfinished member of a range.
func (c *Call) alterEach(ctx context.Context, operands []string, indices string, edit func(*pbs.Request) error) error {
	if len(operands) == 0 {
		return Usagef("a job's ID is missing")
	}
	alterer, err := c.alterer(edit)
	if err != nil {
		return err
	}
	return c.eachTarget(ctx, operands, indices, func(operand string, target *api.Target) error {
		if id, single := target.Single(); single {
			return c.aboutJob(operand, alterer.Alter(ctx, id.String()))
		}
		return c.aboutJob(operand, c.EachJob(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Ids: []string{target.Text()}}, Brief: true}, func(member *api.Job) error {
			if member.State.Finished() {
				return nil
			}
			err := c.aboutJob(member.ID().String(), alterer.Alter(ctx, member.ID().String()))
			if IsOutage(err) {
				return err
			}
			c.Fail(err)
			return nil
		}))
	})
}

func qalter(ctx context.Context, c *Call) error {
	list, operands, err := optionList(c.Args, "a:A:c:e:h:j:k:l:m:M:N:o:p:P:qr:S:t:u:v:W:", false)
	if err != nil {
		return err
	}
	options := lastOfEach(list)
	indices, limit, limited := strings.Cut(options['t'], "%")
	list = slices.DeleteFunc(list, func(o pbs.Option) bool { return o.Flag == 'h' || o.Flag == 'q' || o.Flag == 't' })
	var most uint32
	switch {
	case options.Has("v"):
		return fmt.Errorf("%w MSG=a job's variables cannot be altered: submit it again", pbs.ErrUnsupported)
	case len(list) == 0 && !limited && !options.Has("h"):
		return Usagef("an option must say what to change")
	case limited && indices != "":
		return Usagef("-t takes a range of members to change, or %%limit for the whole array")
	case limited:
		most, err = pbs.ParseCount(limit, 0, math.MaxUint32)
	}
	// Options that no job could take are named once, before any job changes.
	if err = cmp.Or(err, pbs.NewRequest(new(api.JobSpec), pbs.Submitter{Now: time.Now()}).Apply(list)); err != nil {
		return usageError{err}
	}
	if options.Has("h") {
		if err := c.checkHolds(options['h'], "uosn"); err != nil {
			return err
		}
	}
	if len(list) > 0 || limited {
		err = c.alterEach(ctx, operands, indices, func(r *pbs.Request) error {
			if limited && r.Spec.Array == nil {
				return errors.New("-t %limit needs an array, unlike")
			} else if limited {
				r.Spec.Array.Limit = most
			}
			return cmp.Or(r.Apply(list), r.Finish())
		})
	}
	// A job whose change was refused must not be let go as it is.
	if err != nil || c.status != 0 || !options.Has("h") {
		return err
	}
	request := &api.ControlJobsRequest{Action: api.JobAction_JOB_ACTION_HOLD}
	if options['h'] == "n" {
		request.Action = api.JobAction_JOB_ACTION_RELEASE
	}
	return c.control(ctx, request, operands, indices)
}

func qmove(ctx context.Context, c *Call) error {
	_, operands, err := c.Options("")
	if err != nil {
		return err
	} else if len(operands) < 2 {
		return Usagef("a queue and a job's ID are needed")
	}
	queue, _, _ := strings.Cut(operands[0], "@")
	if err := api.CheckName("the queue", queue); err != nil {
		return usageError{err}
	}
	return c.alterEach(ctx, operands[1:], "", func(r *pbs.Request) error {
		r.Spec.Queue = queue
		return nil
	})
}

const (
	// placementWait is how long qrun waits for the scheduler to place a job, and startWait for the nodes to start it.
	placementWait, startWait = 2 * time.Second, time.Minute
)

func qrun(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("aH:")
	if err != nil {
		return err
	} else if len(operands) == 0 {
		return Usagef("a job's ID is missing")
	}
	alterer, err := c.alterer(func(r *pbs.Request) error {
		if r.Spec.Boost, r.Spec.BeginNs = max(r.Spec.Boost, 1), 0; options.Has("H") {
			return pbs.PinToHosts(r.Spec.Resources, options['H'])
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.eachTarget(ctx, operands, "", func(operand string, target *api.Target) error {
		job, err := c.client.Job(ctx, target.Text())
		if err == nil && job.State != api.Pending {
			return fmt.Errorf("%w MSG=the job is %s %s", pbs.ErrBadState, job.State.Word(), c.fullID(operand))
		} else if err == nil {
			err = alterer.Alter(ctx, target.Text())
		}
		if err == nil && !options.Has("a") {
			err = c.awaitStart(ctx, job)
		}
		return c.aboutJob(operand, err)
	})
}

// awaitStart fails unless the job's script starts again, which a boost cannot promise: it never takes CPUs that are in use.
func (c *Call) awaitStart(ctx context.Context, before *api.Job) error {
	started := func(job *api.Job) bool {
		return job.Attempt > before.Attempt || job.Array.GetStarted() > before.Array.GetStarted()
	}
	id := before.ID().String()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	timer := time.AfterFunc(placementWait, stop)
	defer timer.Stop()
	_ = c.client.EachChange(watching, []string{id}, func(job *api.Job) {
		if started(job) || len(job.StartFailures) > len(before.StartFailures) {
			stop()
		} else if job.State == api.Starting || job.Array.GetStarting() > 0 {
			timer.Reset(startWait)
		}
	})
	job, err := c.client.Job(ctx, id)
	switch {
	case err != nil || started(job):
		return err
	case job.State.Finished():
		return fmt.Errorf("%w MSG=the job ended without starting (%s)", pbs.ErrBadState, job.Detail)
	}
	return fmt.Errorf("%w MSG=the job is first in line, and has not started (%s)", pbs.ErrNoResources, cmp.Or(job.Detail, job.State.Word()))
}
