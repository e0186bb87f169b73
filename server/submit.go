package server

import (
	"context"
	"errors"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

func (b batchService) Submit(ctx context.Context, request *api.SubmitRequest) (*api.SubmitResponse, error) {
	t, u, err := b.user(ctx)
	if err != nil {
		return nil, err
	}
	if err := policy.CheckContents(request.Script, request.Spec.GetArgs(), request.Env); err != nil {
		return nil, invalid(err)
	}
	if len(request.Spec.GetDependencies()) > 0 {
		t.eviction.RLock()
		defer t.eviction.RUnlock()
	}
	script, env := newBlob(request.Script), newBlob(api.JoinEnv(request.Env))
	response := &api.SubmitResponse{}
	result, err := t.change(ctx, u, request.Key, func(r records, command *api.Command) (err error) {
		if err := u.mayRunJobs(r.view.Policy, b.config.Private); err != nil {
			return err
		}
		op := &api.SubmitOp{}
		if op.Spec, err = policy.Resolve(r.view.Policy, request.Spec); err != nil {
			return invalid(err)
		}
		spec := op.Spec
		spec.User, spec.SubmitHost, spec.SystemAccount = u.name(), u.Peer.Host(), u.User.System
		spec.ScriptHash, spec.EnvHash = script.GetHash(), env.GetHash()
		if response.Warnings, err = admitResources(r.view, spec); err != nil {
			return err
		}
		for _, blob := range []*api.Blob{script, env} {
			if blob != nil && r.view.Blob(blob.Hash) == nil {
				op.Blobs = append(op.Blobs, blob)
			}
		}
		op.Recalled, err = recallDependencies(r, spec)
		command.Op = &api.Command_Submit{Submit: op}
		return err
	})
	if err != nil {
		return nil, err
	}
	if response.Number = result.Number; request.Spec.GetInteractive() {
		t.interactive.add(result.Number)
	}
	return response, nil
}

func newBlob(data []byte) *api.Blob {
	if len(data) == 0 {
		return nil
	}
	return &api.Blob{Hash: pki.Hash(data), Data: data}
}

// admitResources refuses a resolved request that its queue forbids or that no node could ever meet.
func admitResources(view *fsm.View, spec *api.JobSpec) (warnings []string, err error) {
	if err := policy.CheckMaxima(view.Policy, spec); err != nil {
		return nil, connect.NewError(connect.CodeOutOfRange, err.Error())
	}
	warnings = sched.MatchAttributes(view, spec.Resources)
	if err := sched.Feasible(view, spec); errors.Is(err, sched.ErrNoNodes) {
		warnings = append(warnings, err.Error()+": the job waits for an agent to join")
	} else if err != nil {
		return nil, connect.Errorf(connect.CodeOutOfRange, "no node can run this job: %v", err)
	}
	return warnings, nil
}

// recallDependencies checks that each job named exists, and fetches those that have left the state.
func recallDependencies(r records, spec *api.JobSpec) (*api.Recalled, error) {
	recalled := &api.Recalled{Evicted: r.view.Evicted}
	for _, d := range spec.Dependencies {
		job, err := r.job(d.Job.ID())
		if err != nil {
			return nil, err
		}
		size := job.Spec.Array.Size()
		if d.Before {
			size = spec.Array.Size()
		}
		if d.Members != api.EveryMember && d.Members > max(size, 1) {
			return nil, connect.Errorf(connect.CodeInvalidArgument, "the dependency on job %s counts %d members, but there are only %d", job.ID(), d.Members, max(size, 1))
		}
		if r.view.Job(job.ID()) == nil {
			recalled.Jobs = append(recalled.Jobs, &api.Job{
				Number: job.Number, Index: job.Index, Spec: &api.JobSpec{User: job.Spec.User},
				State: job.State, Attempt: job.Attempt, Array: countsOf(job.Array),
			})
		}
	}
	if len(recalled.Jobs) == 0 {
		return nil, nil
	}
	return recalled, nil
}

func (b batchService) AlterJob(ctx context.Context, request *api.AlterJobRequest) (*api.AlterJobResponse, error) {
	t, u, err := b.user(ctx)
	if err != nil {
		return nil, err
	}
	id, err := api.ParseJobID(request.Id)
	if err != nil {
		return nil, invalid(err)
	}
	response := &api.AlterJobResponse{}
	_, err = t.change(ctx, u, request.Key, func(r records, command *api.Command) error {
		job, err := r.job(id)
		switch {
		case err != nil:
			return err
		case !u.mayTouch(job):
			return notYours(job)
		case job.Revision != request.Revision:
			return connect.Errorf(connect.CodeAborted, "job %s was altered meanwhile", id)
		}
		op := &api.AlterOp{Job: id.Ref(), Revision: job.Revision}
		response.Warnings, err = admitAlteration(r.view, u, job, request.Spec, op)
		if op.Summary != "" || job.State.Finished() {
			command.Op = &api.Command_Alter{Alter: op}
		}
		return err
	})
	return response, err
}

func admitAlteration(view *fsm.View, u user, job *api.Job, asked *api.JobSpec, op *api.AlterOp) (warnings []string, err error) {
	if op.Spec, err = policy.Resolve(view.Policy, asked); err != nil {
		return nil, invalid(err)
	}
	alteration, err := policy.Compare(job.Spec, op.Spec)
	if err != nil {
		return nil, invalid(err)
	}
	op.Summary, op.WhileRunning = alteration.Summary, alteration.Harmless && (u.operator || !alteration.Longer)
	if job.Array == nil && job.State.Placed() && alteration.Harmless && !op.WhileRunning {
		return nil, connect.Errorf(connect.CodePermissionDenied, "job %s is %s, so only an operator can extend its walltime", job.ID(), job.State.Word())
	}
	// An operator may extend a walltime past the queue's maximum.
	if op.WhileRunning {
		return nil, nil
	}
	return admitResources(view, op.Spec)
}
