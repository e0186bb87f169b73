package server

import (
	"context"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

func (b batchService) ListLine(ctx context.Context, request *api.ListLineRequest, stream api.BatchListLineServerStream) error {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return err
	}
	now, pace := siteTime(view), b.listings.begin(u.name())
	w := lineWriter{send: untimed(pace, stream.Send), step: func() error { return pace.step(ctx) }, request: request, explainer: sched.NewExplainer(view, t.presence.health, now)}
	defer pace.end()
	if !request.PlacedOnly {
		for turn := range w.explainer.InOrder() {
			w.shape = turn.Shape
			if w.addJob(turn.Job, turn.Priority); w.err != nil {
				return w.err
			}
		}
		w.shape = fsm.Shape{}
	}
	for job := range view.Jobs() {
		if !fsm.Ready(job) {
			w.addJob(job, 0)
		}
		if job.Array == nil {
			continue
		}
		w.addMembers(job, api.Held, &api.LineEntry{Blocked: true})
		for member := range view.Members(job.Number) {
			if !fsm.Ready(member) {
				w.addJob(member, 0)
			}
		}
	}
	w.flush()
	return w.err
}

// linePageSize bounds a page's entries, parts and members together.
const linePageSize = 2000

// lineWriter sends the line in pages, until one fails.
type lineWriter struct {
	send func(*api.LinePage) error
	// step is called for each entry, and waits while listings are over their share.
	step      func() error
	request   *api.ListLineRequest
	explainer *sched.Explainer
	entries   []*api.LineEntry
	size      int
	spare     spareRows
	err       error
	// shape is that of the job being added, if it is in line, and lastShape that of the last entry.
	shape, lastShape fsm.Shape
}

// addJob adds a job, or the pending members that an array has no record of.
func (w *lineWriter) addJob(job *api.Job, priority float64) {
	entry := &api.LineEntry{Priority: priority, Blocked: !fsm.Ready(job) && (job.Array != nil || !job.State.Placed())}
	switch {
	case job.Array != nil:
		w.addMembers(job, api.Pending, entry)
	case !job.State.Finished() && w.wants(job):
		w.describe(entry, job)
		w.add(entry)
	}
}

func (w *lineWriter) wants(job *api.Job) bool {
	placed := job.Array == nil && job.State.Placed()
	return w.err == nil && (placed || !w.request.PlacedOnly) && (w.request.User == "" || w.request.User == job.Spec.User)
}

func (w *lineWriter) addMembers(array *api.Job, state api.JobState, like *api.LineEntry) {
	if !w.wants(array) {
		return
	}
	var entry *api.LineEntry
	room := int64(fsm.Headroom(array))
	for index := range fsm.Unrecorded(array, state) {
		// Members past the array's own limit wait for their fellows and not for room, so they get an entry of their own.
		if entry != nil && (room == 0 || len(entry.Members) == linePageSize) {
			w.add(entry)
			entry = nil
		}
		if entry == nil {
			entry = api.Shallow(like)
			w.describe(entry, fsm.Member(array, index))
			if room <= 0 && !entry.Blocked {
				entry.Blocked, entry.Job.Reason, entry.Job.Detail = true, api.ReasonLimit, "it is past its array's limit on running members"
			}
		}
		entry.Members = append(entry.Members, index)
		room--
	}
	if entry != nil {
		w.add(entry)
	}
}

// describe gives an entry the few fields of its job that a listing shows.
func (w *lineWriter) describe(entry *api.LineEntry, job *api.Job) {
	spec := job.Spec
	shown, shownSpec := w.spare.at(len(w.entries))
	*shownSpec = api.JobSpec{User: spec.User, ChargedGroup: spec.ChargedGroup, Queue: spec.Queue, Qos: spec.Qos, Account: spec.Account, Boost: spec.Boost, Resources: spec.Resources}
	*shown = api.Job{Number: job.Number, Index: job.Index, State: job.State, SubmittedAtNs: job.SubmittedAtNs, OperatorHold: job.OperatorHold, Spec: shownSpec}
	if entry.Job = shown; job.State.Placed() {
		run := job.Run
		shown.StartedAtNs, shown.Run = job.StartedAtNs, &api.Run{Parts: run.Parts, PlacedAtNs: run.PlacedAtNs, SuspendedAtNs: run.SuspendedAtNs, SuspendedNs: run.SuspendedNs}
		return
	}
	why := w.explainer.Explain(job)
	entry.Blocked = entry.Blocked || !slices.Contains([]string{api.ReasonResources, api.ReasonPriority, api.ReasonReservation, api.ReasonPreempted, ""}, why.Reason)
	if entry.Blocked && w.request.Reasons {
		shown.Reason, shown.Detail = why.Reason, why.Detail
	}
	if !entry.Blocked && w.request.Parts {
		entry.Parts = w.explainer.Parts(job)
	}
}

func (w *lineWriter) add(entry *api.LineEntry) {
	if w.shape == w.lastShape && w.shape != (fsm.Shape{}) {
		entry.Job.Spec = nil
	}
	w.lastShape = w.shape
	if w.entries = append(w.entries, entry); w.err == nil {
		w.err = w.step()
	}
	if w.size += 1 + len(entry.Members) + len(entry.Job.Run.GetParts()) + len(entry.Job.Spec.GetResources().GetChunks()); w.size >= linePageSize {
		w.flush()
	}
}

func (w *lineWriter) flush() {
	if w.err == nil {
		w.err = w.send(&api.LinePage{Entries: w.entries})
	}
	w.entries, w.size = nil, 0
}
