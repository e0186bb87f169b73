package sched

import (
	"fmt"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// Explainer says why jobs wait, by asking the code that places them. It works once for each shape.
type Explainer struct {
	view   *fsm.View
	health Health
	now    time.Time

	// pass is made when first needed, and run only if the answer depends on other waiting jobs.
	pass   *pass
	ran    bool
	shapes map[fsm.Shape]obstacle
	// unrun is a pass in which nothing has started, so that its priorities are those of the present.
	unrun *pass
	// turn is the last that InOrder gave, whose shape need not be worked out again.
	turn Turn
	// outcomes has what the pass did for a job or member, and under an array's ID, for its first.
	outcomes map[api.JobID]outcome
	// idle is all nodes without their jobs, and unheld those that take work, without the holds.
	idle, unheld *pool
}

// Why is a stable reason code and the same in words.
type Why struct{ Reason, Detail string }

// NewExplainer explains the jobs of one view.
func NewExplainer(v *fsm.View, health Health, now time.Time) *Explainer {
	return &Explainer{view: v, health: health, now: now}
}

// Explain gives what a job, or an array's pending members, wait for. For any other it repeats the record.
func (e *Explainer) Explain(job *api.Job) Why {
	if job.Array == nil && job.State.Placed() {
		return e.placed(job)
	}
	if job.State == api.Pending && !waits(job) {
		return Why{api.ReasonPriority, "its members are starting"}
	}
	if !waits(job) {
		return Why{job.Reason, job.Detail}
	}
	array := e.view.Record(api.WholeJob(job.Number))
	switch {
	case job.Unmet > 0:
		return Why{api.ReasonDependency, e.dependencies(array)}
	case job.NotBeforeNs != 0 && job.NotBeforeNs == job.Spec.BeginNs:
		return Why{api.ReasonBegin, fmt.Sprintf("may begin in %s", e.until(job.NotBeforeNs))}
	case e.atOwnLimit(job):
		return Why{api.ReasonLimit, fmt.Sprintf("the array runs at most %s at once", count(array.Spec.Array.Limit, "member"))}
	case e.view.Paused != "":
		return Why{api.ReasonPaused, "scheduling is paused: " + e.view.Paused}
	case policy.Queue(e.view.Policy, job.Spec.Queue).GetStopped():
		return Why{api.ReasonPaused, "queue " + job.Spec.Queue + " is stopped"}
	case len(job.Claim) > 0:
		return Why{api.ReasonResources, "room is being cleared for it on " + nodeNames(job.Claim)}
	case len(job.StartFailures) > 0:
		last := job.StartFailures[len(job.StartFailures)-1]
		return Why{api.ReasonStartFailed, fmt.Sprintf("%s could not start it: %s; it will be tried again", last.Node, last.Message)}
	}
	return e.inLine(job)
}

func nodeNames(parts []*api.Part) string {
	var names []string
	for _, part := range parts {
		names = append(names, part.Node)
	}
	return fmt.Sprintf("%.200s", units.FoldNames(names))
}

// waits reports whether a job, or a member of an array, is pending.
func waits(job *api.Job) bool {
	return job.Array == nil && job.State == api.Pending || job.Array.GetPending() > 0
}

func (e *Explainer) atOwnLimit(job *api.Job) bool {
	array := e.view.Record(api.WholeJob(job.Number))
	return array.GetArray() != nil && fsm.Headroom(array) == 0
}

func (e *Explainer) until(ns int64) string {
	return units.FormatDuration(max(time.Unix(0, ns).Sub(e.now).Round(time.Second), time.Second))
}

// placed names a node that has gone silent under a job, since the job can do nothing until it is heard again.
func (e *Explainer) placed(job *api.Job) Why {
	if job.State == api.Suspended && !fsm.Stopping(job.Run) {
		return Why{job.Reason, job.Detail}
	}
	var words []string
	if job.Run.Stop != api.Stop_STOP_UNSPECIFIED {
		words = append(words, "told to stop by "+job.Run.StoppedBy)
	}
	for _, part := range job.Run.Parts {
		if state, reason := e.health(part.Node); state == Suspect {
			words = append(words, fmt.Sprintf("%s is suspect: %s", part.Node, reason))
			break
		}
	}
	return Why{Detail: strings.Join(words, "; ")}
}

func (e *Explainer) dependencies(job *api.Job) string {
	for edge := range e.view.Awaits(job.Number) {
		if job.Unmet > 1 {
			return fmt.Sprintf("waiting for %s, and for %d more", fsm.Awaited(edge), job.Unmet-1)
		}
		return "waiting for " + fsm.Awaited(edge)
	}
	return fmt.Sprintf("waiting for %s to be submitted before it", count(job.Awaited, "job"))
}
