package fsm

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/batchd/batchd/api"
)

// report takes in what a node says of its parts. Reports repeat, so each step here happens at most once.
func (m *Machine) report(op *api.ReportOp) {
	// A node that reconnects gets its assignments afresh, so what it said before must not count afterwards.
	if node := m.state.Node(op.Node); node == nil || node.Session != op.Session {
		return
	}
	for _, r := range op.Reports {
		if h := m.state.holdings.get(Notice{op.Node, r.Placement}); h != nil {
			m.reportPart(h, r)
			m.settle()
		}
	}
}

func (m *Machine) reportPart(h *api.Holding, r *api.Report) {
	if r.Outcome != nil {
		if m.release(h); h.Stray != nil {
			m.strayEnded(h.Stray)
		}
	}
	job := m.state.Holder(h)
	if job == nil {
		return
	}
	job = m.own(job)
	run := job.Run
	if !h.Begun && r.Outcome == nil && (r.Ready || r.StartedAtNs != 0) {
		m.partReady(job, h)
	}
	if h.Rank == 0 {
		run.Output, run.Error = cmp.Or(r.Output, run.Output), cmp.Or(r.Error, run.Error)
		if r.StartedAtNs != 0 && run.Permitted && !run.Started {
			m.started(job, r.StartedAtNs)
			job = m.own(job)
		}
	}
	switch {
	case r.Outcome != nil:
		m.partEnded(job, h, r.Outcome)
	case run.Suspend && r.Frozen == run.Suspensions && !h.Lent:
		m.partFrozen(job, m.state.Holding(h.Part.Node, h.Placement))
	default:
		m.put(job)
	}
}

func (m *Machine) partReady(job *api.Job, h *api.Holding) {
	h = api.Shallow(h)
	h.Begun = true
	m.state.holdings.put(holdingKey(h), h)
	if job.Run.Unready--; job.Run.Unready == 0 && !job.Run.Permitted {
		job.Run.Permitted = true
		m.tellNodes(job.Run, job.Run.Parts[:1])
	}
}

func (m *Machine) started(job *api.Job, at int64) {
	job.Run.Started, job.StartedAtNs, job.ExitCode = true, at, nil
	m.countAttempt(job)
	m.creditStart(job)
	// Only a running job can be preempted.
	m.effects.Schedule = m.effects.Schedule || job.Spec.Qos != ""
	m.move(job, change{to: api.Running, text: fmt.Sprintf("attempt %d started on %s", job.Attempt, job.Run.Parts[0].Node)})
}

func (m *Machine) countAttempt(job *api.Job) {
	if job.Index != nil && job.Attempt == 0 {
		m.changeArray(job.Number, func(array *api.Job) { array.Array.Started++ })
	}
	job.Attempt = job.Run.Attempt
}

func (m *Machine) partEnded(job *api.Job, h *api.Holding, outcome *api.Outcome) {
	run := job.Run
	run.Remaining--
	run.CpuTimeNs += outcome.CpuTimeNs
	run.PeakMemBytes += outcome.PeakMemBytes
	// A script on several nodes may have failed because another of its parts was stopped first.
	run.Disturbed = run.Disturbed || !outcome.Undisturbed || len(run.Parts) > 1 && outcome.GetExitCode() != 0
	for _, text := range outcome.Notes {
		m.note(job, text, "")
	}
	if h.Rank == 0 {
		if run.Started {
			job.ExitCode = outcome.ExitCode
		} else if outcome.Ending == api.Ending_ENDING_LOST && run.Permitted {
			// The script may have started unseen, so the attempt is spent.
			m.countAttempt(job)
		}
	}
	if run.Outcome == nil {
		m.tellNodes(run, run.Parts)
	}
	// A script, as with mpirun, fails as soon as another of its nodes dies, which is long before that node is given up.
	explains := outcome.Ending == api.Ending_ENDING_LOST && run.Outcome.GetEnding() == api.Ending_ENDING_EXITED && run.Outcome.GetExitCode() != 0
	if run.Outcome == nil || run.Outcome.Ending == api.Ending_ENDING_STOPPED && h.Rank == 0 || explains {
		run.Outcome, run.OutcomeNode = outcome, h.Part.Node
	}
	// Without permission no script can have started, so the job need not wait for its other parts.
	if run.Remaining == 0 || !run.Permitted {
		m.conclude(job)
	} else {
		m.put(job)
	}
}

// conclude decides what becomes of a job whose placement is over.
func (m *Machine) conclude(job *api.Job) {
	run := job.Run
	outcome, node := run.Outcome, run.OutcomeNode
	end := func(state api.JobState, reason, text, actor string) {
		if run.Started {
			job.EndedAtNs = outcome.GetEndedAtNs()
		}
		m.move(job, change{state, reason, text, actor})
	}
	switch ending := outcome.GetEnding(); {
	case run.Stop == api.Stop_STOP_CANCEL:
		end(api.Cancelled, api.ReasonCancelled, "cancelled by "+run.StoppedBy, run.StoppedBy)
	case run.Stop == api.Stop_STOP_REQUEUE:
		m.requeue(job, "requeued by "+run.StoppedBy, run.StoppedBy)
	case run.Stop == api.Stop_STOP_PREEMPT && run.Disturbed:
		m.requeue(job, "preempted by "+run.StoppedBy, "")
	case ending == api.Ending_ENDING_WALLTIME:
		end(api.Failed, api.ReasonWalltime, outcome.Message, "")
	case ending == api.Ending_ENDING_MEMORY:
		end(api.Failed, api.ReasonMemory, outcome.Message, "")
	case ending == api.Ending_ENDING_ABORTED:
		end(api.Failed, api.ReasonPrologue, node+" aborted it: "+outcome.Message, "")
	case ending == api.Ending_ENDING_START_FAILED && !run.Started:
		m.startFailed(job, node, outcome.Message)
	case ending == api.Ending_ENDING_REFUSED && !run.Started:
		m.requeue(job, node+" was busy: "+outcome.Message, "")
	case ending != api.Ending_ENDING_EXITED || !run.Started:
		text := strings.TrimSuffix(node+" lost it: "+outcome.GetMessage(), ": ")
		if job.Spec.NoRerun && job.Attempt == run.Attempt {
			end(api.Failed, api.ReasonNodeLost, text, "")
		} else {
			m.requeue(job, text, "")
		}
	case outcome.GetExitCode() == 0:
		end(api.Completed, "", "exited with status 0", "")
	case job.RetriesUsed < job.Spec.Retries:
		job.RetriesUsed++
		m.requeue(job, fmt.Sprintf("%s; retry %d of %d", exitText(outcome), job.RetriesUsed, job.Spec.Retries), "")
	default:
		end(api.Failed, api.ReasonExit, exitText(outcome), "")
	}
}

func exitText(outcome *api.Outcome) string {
	if outcome.Signal != 0 {
		return fmt.Sprintf("killed by signal %d", outcome.Signal)
	}
	return fmt.Sprintf("exited with status %d", outcome.GetExitCode())
}

// requeue puts the caller's own copy of a job back in the queue, where its number keeps its place.
func (m *Machine) requeue(job *api.Job, why, actor string) {
	job.StartedAtNs, job.ExitCode = 0, nil
	if run := job.Run; run != nil {
		// The last attempt's output stays readable.
		job.Run = &api.Run{Output: run.Output, Error: run.Error}
	}
	m.move(job, change{to: api.Pending, text: why, actor: actor})
}
