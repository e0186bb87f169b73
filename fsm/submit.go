package fsm

import (
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

func (m *Machine) submit(op *api.SubmitOp, result *api.Result) error {
	v, spec := &m.state, op.Spec
	if policy.Queue(v.Policy, spec.Queue) == nil {
		return ErrStale
	}
	if err := v.CheckQueued(spec, nil); err != nil {
		return err
	}
	recalled, err := m.recall(op.Recalled)
	if err != nil {
		return err
	}
	if err := m.checkDependencies(spec, recalled); err != nil {
		return err
	}
	if !m.storeBlobs(spec, op.Blobs) {
		return ErrStale
	}

	v.LastJob++
	result.Number = v.LastJob
	job := &api.Job{Number: v.LastJob, Spec: spec, SubmittedAtNs: v.now, NotBeforeNs: m.future(spec.BeginNs), Awaited: spec.Awaited, Unmet: spec.Awaited}
	submitted := change{to: api.Pending, text: "submitted", actor: spec.User}
	if spec.Hold {
		submitted = change{to: api.Held, reason: api.ReasonHeld, text: "submitted on hold", actor: spec.User}
	}
	if spec.Array != nil {
		job.Array = newArray(spec.Array, submitted.to)
	}
	broken := m.addDependencies(job, recalled)
	m.move(job, submitted)
	if broken != "" {
		m.cancelDependent(job.Number, broken)
	}
	return nil
}

// numberFrom moves job numbers on, and never back.
func (m *Machine) numberFrom(next uint64) {
	if v := &m.state; next > v.LastJob+1 {
		v.gaps = append(slices.Clip(v.gaps), &api.NumberGap{After: v.LastJob, Before: next})
		v.LastJob = next - 1
	}
}

// Unissued reports whether a number is known to be no job's.
func (v *View) Unissued(number uint64) bool {
	return number == 0 || number > v.LastJob ||
		slices.ContainsFunc(v.gaps, func(gap *api.NumberGap) bool { return gap.After < number && number < gap.Before })
}
