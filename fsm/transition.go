package fsm

import (
	"fmt"
	"slices"

	"github.com/batchd/batchd/api"
)

// transitions is every change of state that a job or member may make.
var transitions = [...][]api.JobState{
	api.JobState_JOB_STATE_UNSPECIFIED: {api.Pending, api.Held},

	api.Pending:   {api.Held, api.Starting, api.Cancelled},
	api.Held:      {api.Pending, api.Cancelled},
	api.Starting:  {api.Running, api.Pending, api.Failed, api.Cancelled},
	api.Running:   {api.Completed, api.Failed, api.Cancelled, api.Pending, api.Suspended},
	api.Suspended: {api.Running, api.Completed, api.Failed, api.Cancelled, api.Pending},
	api.Completed: {api.Pending},
	api.Failed:    {api.Pending},
	api.Cancelled: {api.Pending},
}

// maxEvents bounds a record.
const maxEvents = 32

// change is a move to a state, with its cause.
type change struct {
	to api.JobState
	// reason is the stable code that the job shows in the new state, if any. text is then its detail too.
	reason string
	text   string
	actor  string
}

// move is the one place where a job's state changes. job is the caller's own copy, and is stored.
// An array's state is a summary of its members, so only they are held to the table.
func (m *Machine) move(job *api.Job, c change) {
	from := job.State
	if job.Array == nil && !slices.Contains(transitions[from], c.to) {
		m.effects.Faults = append(m.effects.Faults, fmt.Sprintf("job %s may not go from %s to %s (%s)", job.ID(), from.Word(), c.to.Word(), c.text))
		return
	}
	job.State, job.Reason, job.Detail = c.to, c.reason, ""
	if c.reason != "" {
		job.Detail = c.text
	}
	m.note(job, c.text, c.actor)
	if job.Claim = nil; !c.to.Finished() && (from == api.JobState_JOB_STATE_UNSPECIFIED || from == api.Held || from.Finished()) {
		m.becomeEligible(job)
	}
	if from.Finished() {
		job.EndedAtNs, job.HistoryNumber = 0, 0
	}
	if c.to.Finished() {
		m.finish(job)
	}
	m.put(job)
	m.unsettle(job.ID())
	if job.Index != nil {
		m.memberMoved(job, from)
	}
}

// becomeEligible starts a job's wait afresh: time on hold, or behind a dependency, earns no priority.
func (m *Machine) becomeEligible(job *api.Job) { job.EligibleAtNs = max(m.state.now, job.Spec.BeginNs) }

// note adds an event to the caller's own copy of a job.
func (m *Machine) note(job *api.Job, text, actor string) {
	job.Events = bounded(job.Events, &api.Event{TimeNs: m.state.now, State: job.State, Text: text, Actor: actor})
}

// bounded copies one of a record's lists and adds to it. The first entry and the newest stay.
func bounded[T any](list []T, next T) []T {
	if len(list) >= maxEvents {
		list = slices.Concat(list[:1], list[2:])
	}
	return slices.Concat(list, []T{next})
}

// finish gives a job that has just ended its place in the history.
func (m *Machine) finish(job *api.Job) {
	if job.EndedAtNs == 0 {
		job.EndedAtNs = m.state.now
	}
	job.NotBeforeNs, job.StartFailures, job.StartFailureCount, job.OperatorHold = 0, nil, 0, false
	m.state.LastFinished++
	job.HistoryNumber = m.state.LastFinished
	m.state.finished.put(job.HistoryNumber, job)
	m.effects.Archive = true
	if job.Run.GetStarted() {
		m.noteRunTime(job)
	}
	if job.Index == nil && job.Unmet > 0 {
		m.dropEdgesOf(job.Number)
	}
}

// evict lets go of the jobs that a majority has in its history.
func (m *Machine) evict(upTo uint64) {
	v := &m.state
	for ; v.Evicted < min(upTo, v.LastFinished); v.Evicted++ {
		number := v.Evicted + 1
		// A job that was requeued since has another history number, or none.
		if id := v.finished.get(number).ID(); v.Record(id).GetHistoryNumber() == number {
			m.replace(id, nil)
		}
		v.finished.delete(number)
	}
}

// recall holds the records that the leader read from the history for one command.
type recall map[api.JobID]*api.Job

func (m *Machine) recall(recalled *api.Recalled) (recall, error) {
	if len(recalled.GetJobs()) == 0 {
		return nil, nil
	}
	if recalled.Evicted != m.state.Evicted {
		return nil, ErrStale
	}
	jobs := make(recall, len(recalled.Jobs))
	for _, job := range recalled.Jobs {
		jobs[job.ID()] = job
	}
	return jobs, nil
}

// find prefers the state, which is never older than the history.
func (m *Machine) find(id api.JobID, recalled recall) *api.Job {
	if job := m.state.Job(id); job != nil {
		return job
	}
	return recalled[id]
}
