package server

import (
	"context"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// presenter shows jobs to one user.
type presenter struct {
	user      user
	explainer *sched.Explainer
}

func (t *term) presenter(u user, view *fsm.View) presenter {
	return presenter{u, sched.NewExplainer(view, t.presence.health, siteTime(view))}
}

// whole is a job with the reason that it waits, less what its owner alone may see.
func (p presenter) whole(job *api.Job) *api.Job {
	shown, why := api.Shallow(job), p.explainer.Explain(job)
	shown.Reason, shown.Detail, shown.Array = why.Reason, why.Detail, countsOf(job.Array)
	if !p.user.mayTouch(job) {
		shown.Spec = api.Shallow(job.Spec)
		shown.Spec.Args, shown.Spec.ScriptHash, shown.Spec.EnvHash = nil, nil, nil
	}
	return shown
}

func (p presenter) row(job *api.Job) *api.Job {
	shown := p.whole(job)
	shown.Events = nil
	return shown
}

// countsOf leaves out an array's spans.
func countsOf(array *api.Array) *api.Array {
	if array == nil {
		return nil
	}
	counts := api.Shallow(array)
	counts.PendingSpans, counts.HeldSpans, counts.CancelledSpans = nil, nil, nil
	return counts
}

func (b batchService) GetJob(ctx context.Context, request *api.GetJobRequest) (*api.GetJobResponse, error) {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	id, err := api.ParseJobID(request.Id)
	if err != nil {
		return nil, invalid(err)
	}
	r := records{view, b.history}
	job, err := r.job(id)
	if err != nil {
		return nil, err
	}
	response := &api.GetJobResponse{Job: t.presenter(u, view).whole(job)}
	if !request.Contents {
		return response, nil
	}
	if !u.mayTouch(job) {
		return nil, notYours(job)
	}
	script, err := r.blob(job.Spec.ScriptHash)
	if err != nil {
		return nil, err
	}
	env, err := r.blob(job.Spec.EnvHash)
	response.Script, response.Env = script.GetData(), api.SplitEnv(env.GetData())
	return response, err
}

func siteOf(view *fsm.View) *api.Site {
	keep := time.Duration(view.Policy.KeepCompletedSeconds) * time.Second
	return &api.Site{Name: view.Founding.Name, PbsPro: view.Policy.Dialect == api.Dialect_DIALECT_PBSPRO, RecentNs: time.Now().Add(-keep).UnixNano()}
}

func (b batchService) GetSite(ctx context.Context, _ *api.GetSiteRequest) (*api.Site, error) {
	_, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	return siteOf(view), nil
}
