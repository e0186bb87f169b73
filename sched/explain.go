package sched

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

// Explainer says why jobs wait, by asking the code that places them. It works once for each shape.
type Explainer struct {
	view       *fsm.View
	health     Health
	now        time.Time
	live, idle *pool
	shapes     map[fsm.Shape]Why
}

// Why is a stable reason code and the same in words.
type Why struct{ Reason, Detail string }

// NewExplainer explains the jobs of one view.
func NewExplainer(v *fsm.View, health Health, now time.Time) *Explainer {
	return &Explainer{view: v, health: health, now: now, shapes: map[fsm.Shape]Why{}}
}

// Explain gives what a job, or an array's pending members, wait for. For any other it repeats the record.
func (e *Explainer) Explain(job *api.Job) Why {
	if job.Array == nil && job.State.Placed() {
		return e.placed(job)
	}
	if job.State != api.Pending && job.Array.GetPending() == 0 {
		return Why{job.Reason, job.Detail}
	}
	array := e.view.Record(api.WholeJob(job.Number))
	switch {
	case job.Unmet > 0:
		return Why{api.ReasonDependency, e.dependencies(array)}
	case job.NotBeforeNs != 0 && job.NotBeforeNs == job.Spec.BeginNs:
		return Why{api.ReasonBegin, fmt.Sprintf("may begin in %s", e.until(job.NotBeforeNs))}
	case array.GetArray() != nil && fsm.Headroom(array) == 0:
		return Why{api.ReasonLimit, fmt.Sprintf("the array runs at most %s at once", count(array.Spec.Array.Limit, "member"))}
	case len(job.StartFailures) > 0:
		last := job.StartFailures[len(job.StartFailures)-1]
		return Why{api.ReasonStartFailed, fmt.Sprintf("%s could not start it: %s; it will be tried again", last.Node, last.Message)}
	}
	shape := fsm.ShapeOf(job)
	why, ok := e.shapes[shape]
	if !ok {
		why = e.room(job)
		e.shapes[shape] = why
	}
	return why
}

func (e *Explainer) until(ns int64) string {
	return units.FormatDuration(max(time.Unix(0, ns).Sub(e.now).Round(time.Second), time.Second))
}

// placed names a node that has gone silent under a job, since the job can do nothing until it is heard again.
func (e *Explainer) placed(job *api.Job) Why {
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

func (e *Explainer) room(job *api.Job) Why {
	if e.live == nil {
		e.live, e.idle = livePool(e.view, e.health, e.now), idlePool(e.view)
	}
	r := e.live.request(e.view.Policy, job)
	if e.live.fit(r) != nil {
		return Why{api.ReasonPriority, "there is room, and jobs are being started in priority order"}
	}
	if err := e.idle.feasible(e.view.Policy, job.Spec); errors.Is(err, ErrNoNodes) {
		return Why{api.ReasonResources, err.Error()}
	} else if err != nil {
		return Why{api.ReasonResources, "the present nodes can never run it: " + err.Error()}
	}
	need, short, found := e.live.shortage(r)
	if short == nil {
		return Why{api.ReasonResources, "needs " + need + "; that is not free all at once"}
	}
	free := fmt.Sprintf("%d are free", found)
	switch found {
	case 0:
		free = "none is free"
	case 1:
		free = "1 is free"
	}
	return Why{api.ReasonResources, "needs " + need + "; " + free + e.unavailable(job, r, short)}
}

// unavailable names the first nodes that would suit a chunk but take none of the user's work.
func (e *Explainer) unavailable(job *api.Job, r *request, c *api.Chunk) string {
	const named = 2
	var text strings.Builder
	n := 0
	for _, node := range e.idle.nodes {
		if !suits(node, c, r.features) {
			continue
		}
		state, reason := StateOf(node, e.health, e.now)
		if standing := node.Standing(job.Spec.User); state == Up && standing.GetUntilNs() > e.now.UnixNano() {
			state, reason = "avoided for "+NodeState(e.until(standing.UntilNs)), standing.Message
		}
		if state == Up {
			continue
		}
		if n++; n <= named {
			fmt.Fprintf(&text, "; %s is %s: %s", node.Name, state, reason)
		}
	}
	if n > named {
		fmt.Fprintf(&text, "; %d more are out of service", n-named)
	}
	return text.String()
}
