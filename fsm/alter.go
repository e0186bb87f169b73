package fsm

import (
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

// alter gives a job a new spec. Of an array it changes every unfinished member that can take the change.
func (m *Machine) alter(op *api.AlterOp, actor string) error {
	id := op.Job.ID()
	job := m.state.Job(id)
	takes := func(job *api.Job) bool { return job.State.Waiting() || job.State.Placed() && op.WhileRunning }
	switch {
	case job == nil || job.State.Finished():
		return refuse("job %s has already finished", id)
	case job.Revision != op.Revision:
		return connect.Errorf(connect.CodeAborted, "job %s was altered meanwhile", id)
	case policy.Queue(m.state.Policy, op.Spec.Queue) == nil:
		return ErrStale
	case job.Array == nil && !takes(job), job.Array != nil && job.Array.Pending+job.Array.Held == 0 && !op.WhileRunning:
		return refuse("job %s is %s: only its name, retries and walltime can still change", id, job.State.Word())
	}
	if err := m.state.CheckQueued(op.Spec, job.Spec); err != nil && job.Index == nil {
		return err
	}
	m.respecify(job, op.Spec, op.Summary, actor)
	if job.Array != nil {
		for _, member := range slices.Collect(m.state.Members(job.Number)) {
			if takes(member) {
				m.respecify(member, policy.Rebase(member.Spec, job.Spec, op.Spec), op.Summary, actor)
			}
		}
	}
	return nil
}

func (m *Machine) respecify(job *api.Job, spec *api.JobSpec, summary, actor string) {
	job = m.own(job)
	if spec.BeginNs != job.Spec.BeginNs {
		job.NotBeforeNs, job.EligibleAtNs = m.future(spec.BeginNs), max(m.state.now, spec.BeginNs)
	}
	job.Spec, job.Claim = spec, nil
	job.Revision++
	m.note(job, actor+" altered its "+summary, actor)
	m.put(job)
	m.effects.Schedule = true
	if job.Array == nil && job.State.Placed() {
		m.tellNodes(job.Run, job.Run.Parts)
	}
}
