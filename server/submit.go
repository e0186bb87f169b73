package server

import (
	"cmp"
	"context"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

func (b batchService) Submit(ctx context.Context, request *api.SubmitRequest) (*api.SubmitResponse, error) {
	t, u, err := b.user(ctx)
	if err != nil {
		return nil, err
	}
	return t.submit(ctx, u, request)
}

func (t *term) submit(ctx context.Context, u user, request *api.SubmitRequest) (*api.SubmitResponse, error) {
	if err := policy.CheckContents(request.Script, request.Spec.GetArgs(), request.Env); err != nil {
		return nil, invalid(err)
	}
	for _, d := range request.Spec.GetDependencies() {
		if err := api.CheckFrom(d.Written, t.replica.view().Founding.Name); err != nil {
			return nil, err
		}
		d.Written = ""
	}
	if len(request.Spec.GetDependencies()) > 0 {
		t.eviction.RLock()
		defer t.eviction.RUnlock()
	}
	script, env := newBlob(request.Script), newBlob(api.JoinEnv(request.Env))
	owned := api.Shallow(cmp.Or(request.Spec, &api.JobSpec{}))
	owned.User, owned.Groups, owned.SubmitHost, owned.SystemAccount = u.name(), u.User.Groups, u.Peer.Host(), u.User.System
	owned.ScriptHash, owned.EnvHash = script.GetHash(), env.GetHash()
	if owned.Interactive {
		// A job that is made after its client has gone must be tethered all the same, or nothing would end it.
		ctx = context.WithoutCancel(ctx)
	}
	response := &api.SubmitResponse{}
	result, err := t.change(ctx, u, request.Key, func(r records, command *api.Command) (err error) {
		if err := cmp.Or(u.mayRunJobs(r.view.Policy, t.config.Private), t.checkRoom()); err != nil {
			return err
		}
		if err := policy.CheckBoost(0, request.Spec.GetBoost(), u.operator); err != nil {
			return policy.CallError(err)
		}
		spec, err := policy.Admit(r.view.Policy, owned, unlessEnded(r.view, sched.Fitting(r.view, nil, &response.Warnings)))
		if err != nil {
			return policy.CallError(err)
		}
		op := &api.SubmitOp{Spec: spec}
		for _, blob := range []*api.Blob{script, env} {
			if blob != nil && r.view.Blob(blob.Hash) == nil {
				op.Blobs = append(op.Blobs, blob)
			}
		}
		if err := r.view.CheckBlobs(u.name(), op.Blobs); err != nil {
			return err
		}
		op.Recalled, err = recallDependencies(r, spec)
		command.Op = &api.Command_Submit{Submit: op}
		return err
	})
	if err != nil {
		return nil, err
	}
	response.Site = siteOf(t.replica.view())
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
	// An array's change is checked against its members, and theirs against it, so each must see the one before applied.
	t.alterations.Lock()
	defer t.alterations.Unlock()
	_, err = t.change(context.WithoutCancel(ctx), u, request.Key, func(r records, command *api.Command) error {
		job, err := r.job(id)
		switch {
		case err != nil:
			return err
		case !u.mayTouch(job):
			return notYours(job)
		case job.Revision != request.Revision:
			return connect.Errorf(connect.CodeAborted, "job %s was altered meanwhile", id)
		}
		alterer := policy.Alterer{Policy: r.view.Policy, Operator: u.operator, Fits: unlessEnded(r.view, sched.Fitting(r.view, job.Spec, &response.Warnings))}
		spec, change, err := alterer.Alter(job, r.view.Members(job.Number), request.Spec)
		if err != nil {
			return policy.CallError(err)
		}
		if change.Summary != "" || job.State.Finished() {
			op := &api.AlterOp{Job: id.Ref(), Revision: job.Revision, Spec: spec, Summary: change.Summary, WhileRunning: change.WhileRunning}
			command.Op = &api.Command_Alter{Alter: op}
		}
		return nil
	})
	return response, err
}
