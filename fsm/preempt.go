package fsm

import (
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
)

// Preemptible reports whether a job runs and is not yet being stopped or suspended.
func Preemptible(job *api.Job) bool {
	return job.GetState() == api.Running && job.Array == nil && !Stopping(job.Run) && !job.Run.Suspend
}

// preempt evicts all the victims or, if anything has changed since they were chosen, none.
func (m *Machine) preempt(op *api.PreemptOp) {
	m.effects.Schedule = true
	job := m.state.Job(op.Claim.Job.ID())
	if len(op.Claim.Parts) == 0 && len(job.GetClaim()) > 0 {
		// A job that is no longer ready must be able to give up its claim.
		job = m.own(job)
		job.Claim = nil
		m.put(job)
		return
	}
	if m.state.Paused != "" || !Ready(job) || job.Array != nil || job.Revision != op.Claim.Revision || slices.ContainsFunc(op.Victims, func(v *api.Victim) bool {
		victim := m.state.Record(v.Job.ID())
		return !Preemptible(victim) || victim.Run.Placement != v.Placement
	}) {
		return
	}
	job = m.own(job)
	if job.Claim = op.Claim.Parts; len(op.Victims) > 0 {
		m.note(job, fmt.Sprintf("preempts %d on %s", len(op.Victims), nodeList(job.Claim)), "")
	}
	m.put(job)
	for _, v := range op.Victims {
		m.evictVictim(m.own(m.state.Record(v.Job.ID())), v, "job "+job.ID().String())
	}
}

// evictVictim only gives the order. The victim's room stays held until its nodes report, so a preemptor never overlaps it.
func (m *Machine) evictVictim(job *api.Job, v *api.Victim, by string) {
	run := job.Run
	run.StoppedBy = by
	switch v.Mode {
	case api.Preemption_PREEMPTION_SUSPEND:
		run.Suspend, run.Suspensions, run.Unfrozen = true, run.Suspensions+1, run.Remaining
	case api.Preemption_PREEMPTION_CHECKPOINT:
		grace := time.Duration(v.GraceSeconds) * time.Second
		run.Stop, run.StopAtNs = api.Stop_STOP_PREEMPT, m.future(m.state.now+int64(grace))
		m.signal(job, v.Signal)
		m.note(job, fmt.Sprintf("sent signal %d, with %v to checkpoint and make way for %s", v.Signal, grace, by), "")
	default:
		run.Stop = api.Stop_STOP_PREEMPT
		m.note(job, "told to make way for "+by, "")
	}
	m.tellNodes(run, run.Parts)
	m.put(job)
}

func (m *Machine) lend(h *api.Holding, lent bool) {
	m.release(h)
	h = api.Shallow(h)
	h.Lent = lent
	m.hold(h)
}

func (m *Machine) partFrozen(job *api.Job, h *api.Holding) {
	m.lend(h, true)
	if job.Run.Unfrozen--; job.Run.Unfrozen > 0 {
		m.put(job)
		return
	}
	job.Run.SuspendedAtNs = m.state.now
	m.move(job, change{to: api.Suspended, reason: api.ReasonPreempted, text: "suspended for " + job.Run.StoppedBy})
}

// resume gives a suspended job its CPUs back, if they are all free.
func (m *Machine) resume(id api.JobID) {
	job := m.state.Record(id)
	if job.GetState() != api.Suspended || job.Array != nil || Stopping(job.Run) || slices.ContainsFunc(job.Run.Parts, func(part *api.Part) bool {
		return m.state.Node(part.Node).Free().CPUs < part.Cpus
	}) {
		return
	}
	job = m.own(job)
	run := job.Run
	for _, part := range run.Parts {
		m.lend(m.state.Holding(part.Node, run.Placement), false)
	}
	run.Suspend, run.StoppedBy, run.SuspendedNs, run.SuspendedAtNs = false, "", run.SuspendedNs+m.state.now-run.SuspendedAtNs, 0
	m.move(job, change{to: api.Running, text: "resumed"})
}
