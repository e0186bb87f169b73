package server

import (
	"context"
	"slices"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const jobPageBytes = 128 << 10

// pageWriter sends jobs in pages of bounded size.
type pageWriter struct {
	send         func(*api.JobPage) error
	site         *api.Site
	jobs         []*api.Job
	environments []*api.Blob
	bytes        int
	spare        spareRows
}

func (w *pageWriter) add(job *api.Job) error {
	if w.jobs, w.bytes = append(w.jobs, job), w.bytes+proto.Size(job); w.bytes < jobPageBytes {
		return nil
	}
	return w.flush()
}

// addEnvironment gives the page the environment of the job that is added next.
func (w *pageWriter) addEnvironment(r records, hash []byte) error {
	if slices.ContainsFunc(w.environments, func(blob *api.Blob) bool { return string(blob.Hash) == string(hash) }) {
		return nil
	}
	blob, err := r.blob(hash)
	if blob != nil {
		w.environments, w.bytes = append(w.environments, blob), w.bytes+len(blob.Data)
	}
	return err
}

func (w *pageWriter) flush() error {
	page := &api.JobPage{Jobs: w.jobs, Site: w.site, Environments: w.environments}
	w.jobs, w.environments, w.bytes = nil, nil, 0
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
	pace := b.listings.begin(u.name())
	defer pace.end()
	r, show, out := records{view, b.history}, t.presenter(u, view), pageWriter{send: untimed(pace, stream.Send), site: siteOf(view)}
	finished := request.All || f.wantsFinished() || len(f.targets) > 0
	if request.Recent && !finished && !out.site.PbsPro {
		if f.recent, err = b.history.Recent(out.site.RecentNs); err != nil {
			return storeError(err)
		}
		finished = true
	}
	if request.SkipUnknown && len(f.targets) > 0 {
		if f.targets, err = r.known(f.targets); err != nil {
			return err
		} else if len(f.targets) == 0 {
			return out.flush()
		}
	}
	err = r.list(f, request.Members, finished, func(job *api.Job) error {
		if err := pace.step(ctx); err != nil || !f.matches(job) || f.recent != nil && job.EndedBy(out.site.RecentNs) {
			return err
		}
		if request.Brief {
			return out.addBrief(job)
		}
		shown := show.row(job)
		if request.Environments {
			if err := out.addEnvironment(r, shown.Spec.EnvHash); err != nil {
				return err
			}
		}
		return out.add(shown)
	})
	if err != nil {
		return err
	}
	return out.flush()
}

// known keeps the targets that name a job of which there is a record.
func (r records) known(targets []*api.Target) (known []*api.Target, err error) {
	for _, target := range targets {
		switch _, err := r.whole(target); {
		case err == nil:
			known = append(known, target)
		case connect.CodeOf(err) != connect.CodeNotFound && connect.CodeOf(err) != connect.CodeDataLoss:
			return nil, err
		}
	}
	return known, nil
}

// spareRows lends each page the rows of the one before it, which has been encoded by then.
// Garbage costs a server with a long queue more than the listing itself does.
type spareRows []*spareRow

type spareRow struct {
	job  api.Job
	spec api.JobSpec
}

// at gives the row at a position in the page, to be overwritten whole.
func (s *spareRows) at(position int) (*api.Job, *api.JobSpec) {
	if position == len(*s) {
		*s = append(*s, new(spareRow))
	}
	return &(*s)[position].job, &(*s)[position].spec
}

// briefPageJobs is few enough for the client to print one page while the next is made.
const briefPageJobs = 512

func (w *pageWriter) addBrief(job *api.Job) error {
	shown, spec := w.spare.at(len(w.jobs))
	*spec = api.JobSpec{Name: job.Spec.Name, User: job.Spec.User, Queue: job.Spec.Queue, BeginNs: job.Spec.BeginNs, DottedIndex: job.Spec.DottedIndex}
	*shown = api.Job{
		Number: job.Number, Index: job.Index, Spec: spec, State: job.State, EndedAtNs: job.EndedAtNs,
		Array: countsOf(job.Array), Unmet: job.Unmet, NotBeforeNs: job.NotBeforeNs,
	}
	if job.Run != nil {
		shown.Run = &api.Run{CpuTimeNs: job.Run.CpuTimeNs}
	}
	if w.jobs = append(w.jobs, shown); len(w.jobs) < briefPageJobs {
		return nil
	}
	return w.flush()
}
