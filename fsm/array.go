package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"github.com/batchd/batchd/api"
)

// spanStates is the states that a member can be in without a record.
var spanStates = [...]api.JobState{api.Pending, api.Held, api.Cancelled}

func spansIn(a *api.Array, state api.JobState) *[]*api.Span {
	switch state {
	case api.Pending:
		return &a.PendingSpans
	case api.Held:
		return &a.HeldSpans
	default:
		return &a.CancelledSpans
	}
}

func newArray(spec *api.ArraySpec, state api.JobState) *api.Array {
	a := &api.Array{}
	*spansIn(a, state), _ = indices(spec.Ranges).selected(nil)
	*a.Members(state) = spec.Size()
	return a
}

func arraySize(a *api.Array) uint32 { return unfinished(a) + a.Completed + a.Failed + a.Cancelled }

func unfinished(a *api.Array) uint32 { return a.Pending + a.Held + placedMembers(a) }

func placedMembers(a *api.Array) uint32 { return a.Starting + a.Running + a.Suspended }

// Headroom is how many more members of an array may be placed.
func Headroom(array *api.Job) uint32 {
	limit := cmp.Or(array.Spec.Array.Limit, math.MaxUint32)
	return limit - min(limit, placedMembers(array.Array))
}

// Unrecorded yields the indices of the members in a state that have no record.
func Unrecorded(array *api.Job, state api.JobState) iter.Seq[uint32] {
	return indicesOf(array).each(*spansIn(array.Array, state))
}

// Member is what an array says of a member without a record. It is nil for any other index, and for a job that is no array.
func Member(array *api.Job, index uint32) *api.Job {
	if array.GetArray() == nil || !api.HasIndex(indicesOf(array), index) {
		return nil
	}
	for _, state := range spanStates {
		if _, ok := findSpan(*spansIn(array.Array, state), index); !ok {
			continue
		}
		member := &api.Job{
			Number: array.Number, Index: &index, Spec: memberSpec(array.Spec), State: state,
			SubmittedAtNs: array.SubmittedAtNs, Events: array.Events[:min(1, len(array.Events))], Revision: array.Revision,
			NotBeforeNs: array.NotBeforeNs, EligibleAtNs: array.EligibleAtNs, Unmet: min(array.Unmet, 1),
		}
		switch state {
		case api.Held:
			member.Reason, member.Detail, member.OperatorHold = api.ReasonHeld, "held", array.OperatorHold
		case api.Cancelled:
			member.Reason, member.Detail, member.EndedAtNs = api.ReasonCancelled, "cancelled before it started", array.EndedAtNs
		}
		return member
	}
	return nil
}

// memberSpec leaves out what only the array needs, which may be large.
func memberSpec(array *api.JobSpec) *api.JobSpec {
	spec := api.Shallow(array)
	spec.Array, spec.Dependencies = nil, nil
	return spec
}

// own gives the caller a copy of a job to change and store. A member without a record leaves its array's spans.
func (m *Machine) own(job *api.Job) *api.Job {
	if job.Index != nil && m.state.Record(job.ID()) == nil {
		m.changeArray(job.Number, func(array *api.Job) {
			spans := spansIn(array.Array, job.State)
			if _, ok := findSpan(*spans, *job.Index); ok {
				*spans = indicesOf(array).without(*spans, *job.Index)
			}
		})
	}
	job = api.Shallow(job)
	if job.Run != nil {
		job.Run = api.Shallow(job.Run)
	}
	return job
}

func (m *Machine) changeArray(number uint64, edit func(array *api.Job)) {
	array := api.Shallow(m.state.Record(api.WholeJob(number)))
	array.Array = api.Shallow(array.Array)
	edit(array)
	m.put(array)
	m.unsettle(array.ID())
}

func (m *Machine) memberMoved(member *api.Job, from api.JobState) {
	m.changeArray(member.Number, func(array *api.Job) {
		countMoves(array.Array, from, member.State, 1, member.Attempt == 0)
		switch member.State {
		case api.Running:
			array.StartedAtNs = cmp.Or(array.StartedAtNs, member.StartedAtNs)
			array.StartFailureCount = 0
		case api.Failed:
			if array.GetExitCode() == 0 {
				array.ExitCode = member.ExitCode
			}
		}
	})
}

func countMoves(a *api.Array, from, to api.JobState, n uint32, neverStarted bool) {
	*a.Members(from) -= n
	*a.Members(to) += n
	switch {
	case neverStarted && to.Finished():
		a.NeverStarted += n
	case neverStarted && from.Finished():
		a.NeverStarted -= n
	}
}

// moveSpans moves the chosen members without records from one state to another, and counts them.
func (m *Machine) moveSpans(number uint64, chosen []*api.Span, from, to api.JobState) (moved uint32) {
	current := m.state.Record(api.WholeJob(number))
	x := indicesOf(current)
	in, out := x.split(*spansIn(current.Array, from), chosen)
	if moved = x.count(in); moved > 0 {
		m.changeArray(number, func(array *api.Job) {
			*spansIn(array.Array, from), *spansIn(array.Array, to) = out, x.union(*spansIn(array.Array, to), in)
			countMoves(array.Array, from, to, moved, true)
		})
	}
	return moved
}

// settleArray brings an array's state into line with its members'.
func (m *Machine) settleArray(array *api.Job) {
	if c := summarise(array); c.to != array.State {
		array = api.Shallow(array)
		if c.to == api.Completed {
			array.ExitCode = new(int32(0))
		}
		m.move(array, c)
		m.judgeDependents(array)
	} else if array.State.Finished() && array.HistoryNumber <= m.state.Evicted {
		// It was recalled from the history, and none of its members was requeued after all.
		m.replace(array.ID(), nil)
	}
	m.judgeMemberCounts(array)
}

// summarise derives an array's state. One that has begun stays running between one member and the next.
func summarise(array *api.Job) change {
	a := array.Array
	switch {
	case a.Running > 0, array.State == api.Running && a.Pending+a.Starting > 0:
		return change{to: api.Running, text: "members are running"}
	case a.Suspended > 0:
		return change{to: api.Suspended, reason: api.ReasonPreempted, text: "members are suspended"}
	case a.Pending+a.Starting > 0:
		return change{to: api.Pending, text: "members are waiting"}
	case a.Held > 0:
		return change{to: api.Held, reason: api.ReasonHeld, text: "the remaining members are held"}
	case a.Failed > 0:
		return change{to: api.Failed, reason: api.ReasonExit, text: fmt.Sprintf("%d of %d members failed", a.Failed, arraySize(a))}
	case a.Cancelled > 0 && array.Reason == api.ReasonDependency:
		return change{to: api.Cancelled, reason: array.Reason, text: array.Detail}
	case a.Cancelled > 0:
		return change{to: api.Cancelled, reason: api.ReasonCancelled, text: fmt.Sprintf("%d of %d members were cancelled", a.Cancelled, arraySize(a))}
	}
	return change{to: api.Completed, text: "all members completed"}
}
