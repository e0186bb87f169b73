package fsm

import (
	"cmp"
	"slices"

	"github.com/batchd/batchd/api"
)

type timerKey struct {
	time int64
	job  api.JobID
}

func (k timerKey) compare(o timerKey) int {
	return cmp.Or(cmp.Compare(k.time, o.time), k.job.Compare(o.job))
}

// wakeTime is when the passing of time next changes a job, or 0.
func wakeTime(job *api.Job) int64 {
	if job == nil || job.State.Finished() {
		return 0
	}
	earliest := cmp.Or(job.Run.GetStopAtNs(), job.NotBeforeNs)
	for _, failure := range job.StartFailures {
		if failure.UntilNs != 0 && (earliest == 0 || failure.UntilNs < earliest) {
			earliest = failure.UntilNs
		}
	}
	return earliest
}

// NextTimer is when an entry, even an empty one, would next change a job, or 0.
func (v *View) NextTimer() int64 {
	key, _, _ := v.timers.first()
	return key.time
}

func (m *Machine) fireTimers() {
	for {
		key, _, ok := m.state.timers.first()
		if !ok || key.time > m.state.now {
			return
		}
		job := m.own(m.state.Record(key.job))
		if at := job.Run.GetStopAtNs(); at != 0 && at <= m.state.now {
			job.Run.StopAtNs = 0
			m.tellNodes(job.Run, job.Run.Parts)
		}
		if job.NotBeforeNs <= m.state.now {
			job.NotBeforeNs = 0
		}
		job.StartFailures = slices.Clone(job.StartFailures)
		for i, failure := range job.StartFailures {
			if failure.UntilNs <= m.state.now {
				job.StartFailures[i] = api.Shallow(failure)
				job.StartFailures[i].UntilNs = 0
			}
		}
		m.put(job)
	}
}

// future is a time if it is still to come, else 0.
func (m *Machine) future(time int64) int64 {
	if time <= m.state.now {
		return 0
	}
	return time
}
