package server

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

const jobPageBytes = 128 << 10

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

// pageWriter sends jobs in pages of bounded size.
type pageWriter struct {
	send  func(*api.JobPage) error
	site  *api.Site
	jobs  []*api.Job
	bytes int
}

func (w *pageWriter) add(job *api.Job) error {
	if w.jobs, w.bytes = append(w.jobs, job), w.bytes+proto.Size(job); w.bytes < jobPageBytes {
		return nil
	}
	return w.flush()
}

func (w *pageWriter) flush() error {
	page := &api.JobPage{Jobs: w.jobs, Site: w.site}
	w.jobs, w.bytes = nil, 0
	return w.send(page)
}

func (b batchService) ListJobs(ctx context.Context, request *api.ListJobsRequest, stream api.BatchListJobsServerStream) error {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return err
	}
	f, err := parseFilter(request.Filter)
	if err != nil {
		return err
	}
	r, show, out := records{view, b.history}, t.presenter(u, view), pageWriter{send: stream.Send, site: siteOf(view)}
	finished := request.All || f.wantsFinished() || len(f.targets) > 0
	row := func(job *api.Job) error {
		if !f.matches(job) {
			return ctx.Err()
		}
		return out.add(show.row(job))
	}
	if err := r.list(f, request.Members, finished, row); err != nil {
		return err
	}
	return out.flush()
}
