package server

import (
	"context"
	"fmt"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
	"github.com/batchd/batchd/server/history"
)

const (
	maxSignal = 64
	// maxRecalledBytes bounds the finished jobs that one requeue carries through the log.
	maxRecalledBytes = 32 << 20
	// Members past this many are requeued without their earlier events, which stay in the history.
	maxRecalledWithEvents = 1000
)

func (b batchService) ControlJobs(ctx context.Context, request *api.ControlJobsRequest) (*api.ControlJobsResponse, error) {
	t, u, err := b.user(ctx)
	if err != nil {
		return nil, err
	}
	return t.controlJobs(ctx, u, request)
}

func (t *term) controlJobs(ctx context.Context, u user, request *api.ControlJobsRequest) (*api.ControlJobsResponse, error) {
	f, err := parseFilter(request.Filter)
	switch {
	case err != nil:
		return nil, err
	case request.Action == api.JobAction_JOB_ACTION_UNSPECIFIED || api.JobAction_name[int32(request.Action)] == "":
		return nil, connect.NewError(connect.CodeInvalidArgument, "the call names no known action")
	case request.Action == api.JobAction_JOB_ACTION_SIGNAL && (request.Signal == 0 || request.Signal > maxSignal):
		return nil, connect.Errorf(connect.CodeInvalidArgument, "%d is not a signal: use 1 to %d", request.Signal, maxSignal)
	case request.Action == api.JobAction_JOB_ACTION_REQUEUE:
		t.eviction.RLock()
		defer t.eviction.RUnlock()
	}
	if len(f.targets) == 0 && len(f.Users) == 0 {
		f.Users = []string{u.name()}
	}
	if len(f.targets) == 0 && !u.operator && slices.ContainsFunc(f.Users, func(name string) bool { return name != u.name() }) {
		return nil, connect.NewError(connect.CodePermissionDenied, "permission denied: only an operator can act on other users' jobs")
	}
	result, err := t.change(ctx, u, request.Key, func(r records, command *api.Command) error {
		choice := newChoice(r, u, request)
		command.Op = &api.Command_Control{Control: choice.op}
		return choice.fill(f)
	})
	if err != nil {
		return nil, err
	}
	return &api.ControlJobsResponse{Count: result.Number, Problems: result.Problems}, nil
}

// choice gathers the jobs that one call acts on.
type choice struct {
	records
	user user
	op   *api.ControlOp
	// recalled gathers the finished jobs to requeue.
	recalled history.Pager
}

func newChoice(r records, u user, request *api.ControlJobsRequest) *choice {
	op := &api.ControlOp{Action: request.Action, States: request.Filter.GetStates(), Signal: request.Signal, Operator: u.operator}
	return &choice{records: r, user: u, op: op}
}

func (c *choice) requeues() bool { return c.op.Action == api.JobAction_JOB_ACTION_REQUEUE }

func (c *choice) refuse(target *api.Target, cause api.Cause, text string) {
	c.op.Problems = append(c.op.Problems, &api.Problem{Cause: cause, Text: text, Target: target})
}

func (c *choice) fill(f filter) error {
	c.op.Named = len(f.targets) > 0
	for _, target := range f.targets {
		stray := c.cancelsStrays(target)
		job, err := c.whole(target)
		if stray && (err != nil || job.State.Finished()) {
			continue
		}
		if err == nil && !c.user.mayTouch(job) {
			err = notYours(job)
		}
		switch code := connect.CodeOf(err); {
		case code == connect.CodeNotFound:
			c.refuse(target, api.Cause_CAUSE_UNKNOWN_JOB, client.Message(err))
		case code == connect.CodePermissionDenied:
			c.refuse(target, api.Cause_CAUSE_DENIED, client.Message(err))
		case err != nil:
			return err
		case f.matches(job):
			if err := c.add(job, target); err != nil {
				return err
			}
		}
	}
	if !c.op.Named {
		err := c.each(c.requeues() && f.wantsFinished(), func(job *api.Job) error {
			if !f.matches(job) || !c.user.mayTouch(job) {
				return nil
			}
			return c.add(job, &api.Target{Number: job.Number})
		})
		if err != nil {
			return err
		}
	}
	c.op.Recalled, c.op.Blobs = &api.Recalled{Evicted: c.view.Evicted, Jobs: c.recalled.Page.Jobs}, c.recalled.Page.Blobs
	return nil
}

func (c *choice) add(job *api.Job, target *api.Target) (err error) {
	if c.requeues() && job.State.Finished() && !c.user.operator {
		if err := policy.Readmit(c.view.Policy, job.Spec, unlessEnded(c.view, sched.Reserving(c.view))); err != nil {
			c.refuse(target, api.Cause_CAUSE_UNSPECIFIED, fmt.Sprintf("job %s cannot wait again: %s", job.ID(), client.Message(err)))
			return nil
		}
	}
	c.op.Targets = append(c.op.Targets, target)
	if !c.requeues() {
		return nil
	}
	if c.view.Record(job.ID()) == nil {
		c.recalled.Add(job, func(hash []byte) *api.Blob {
			blob, _ := c.blob(hash)
			return blob
		})
	}
	if job.Array != nil {
		if err := c.recallMembers(target); err != nil {
			return err
		}
	}
	if c.recalled.Bytes > maxRecalledBytes {
		return connect.Errorf(connect.CodeResourceExhausted, "the finished jobs to requeue come to over %d MiB: requeue fewer at a time", maxRecalledBytes>>20)
	}
	return nil
}

func (c *choice) recallMembers(target *api.Target) error {
	if err := c.complete(); err != nil {
		return err
	}
	states := c.op.States
	if len(states) == 0 && len(target.Ranges) == 0 {
		states = fsm.RequeueStates
	}
	return storeError(c.history.Members(target, states, func(member *api.Job) {
		if c.view.Job(member.ID()) != nil || c.recalled.Bytes > maxRecalledBytes {
			return
		}
		if member.Spec = nil; len(c.recalled.Page.Jobs) >= maxRecalledWithEvents {
			member = &api.Job{Number: member.Number, Index: member.Index, State: member.State, Attempt: member.Attempt, SubmittedAtNs: member.SubmittedAtNs}
		}
		c.recalled.Add(member, nil)
	}))
}
