package fsm

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/batchd/batchd/api"
)

// put stores a job's record and keeps every index true. It is the only writer of the job table.
func (m *Machine) put(job *api.Job) { m.replace(job.ID(), job) }

func (m *Machine) replace(id api.JobID, job *api.Job) {
	v := &m.state
	old := v.jobs.get(id)
	if job == nil {
		v.jobs.delete(id)
	} else {
		v.jobs.put(id, job)
		if n := len(m.effects.Changed); n == 0 || m.effects.Changed[n-1] != id.Number {
			m.effects.Changed = append(m.effects.Changed, id.Number)
		}
	}
	m.indexReady(old, job)
	m.indexPlaced(id, old, job)
	m.book(old, job)
	if before, after := wakeTime(old), wakeTime(job); before != after {
		v.timers.delete(timerKey{before, id})
		if after != 0 {
			v.timers.add(timerKey{after, id})
			m.effects.Schedule = true
		}
	}
	// An array counts its members, and outlives their records.
	if !id.IsMember() {
		m.tally(old, -1)
		m.tally(job, +1)
		if old == nil || job == nil {
			m.countBlobs(old, -1)
			m.countBlobs(job, +1)
		}
	}
}

// Forever is the end of a job without a walltime.
const Forever = math.MaxInt64 / 2

// suspendedEnd sorts suspended jobs behind all others.
const suspendedEnd = Forever + 1

// End is when a placed job's room is sure to be free: 0 if it is stopping now, Forever if nobody knows.
func End(job *api.Job) int64 {
	run, walltime := job.Run, job.Spec.Resources.WalltimeSeconds
	switch {
	case Stopping(run):
		return run.StopAtNs
	case walltime == 0 || run.Suspend:
		return Forever
	}
	return min(Forever, cmp.Or(job.StartedAtNs, run.PlacedAtNs)+run.SuspendedNs+walltime*int64(time.Second))
}

func placedKey(job *api.Job) (key timerKey, placed bool) {
	switch {
	case job == nil || job.Array != nil || !job.State.Placed():
		return key, false
	case job.Run.Suspend && !Stopping(job.Run):
		return timerKey{suspendedEnd, job.ID()}, true
	}
	return timerKey{End(job), job.ID()}, true
}

func (m *Machine) indexPlaced(id api.JobID, old, job *api.Job) {
	if key, ok := placedKey(old); ok {
		m.state.placed.delete(key)
	}
	if key, ok := placedKey(job); ok {
		m.state.placed.put(key, job)
	}
	if len(job.GetClaim()) > 0 {
		m.state.claimants.put(id, job)
	} else if len(old.GetClaim()) > 0 {
		m.state.claimants.delete(id)
		m.effects.Schedule = true
	}
}

// Placed yields the jobs and members that hold room, the soonest to end first, each after its End or a time past Forever.
func (v *View) Placed() iter.Seq2[int64, *api.Job] {
	return func(yield func(int64, *api.Job) bool) {
		v.placed.tree.Scan(func(r row[timerKey, *api.Job]) bool { return yield(r.key.time, r.value) })
	}
}

// Suspending yields the jobs that are suspended or about to be, the oldest first.
func (v *View) Suspending() iter.Seq[*api.Job] {
	return v.placed.while(timerKey{time: suspendedEnd}, func(timerKey) bool { return true })
}

// Claimants yields the jobs for which others were preempted.
func (v *View) Claimants() iter.Seq[*api.Job] { return v.claimants.values() }

// Tally counts unfinished jobs.
type Tally struct{ Pending, Held, Placed int64 }

func (t *Tally) count(job *api.Job, sign int64) {
	switch a := job.Array; {
	case a != nil:
		t.Pending += sign * int64(a.Pending)
		t.Held += sign * int64(a.Held)
		t.Placed += sign * int64(placedMembers(a))
	case job.State == api.Pending:
		t.Pending += sign
	case job.State == api.Held:
		t.Held += sign
	case job.State.Placed():
		t.Placed += sign
	}
}

func (m *Machine) tally(job *api.Job, sign int64) {
	if job != nil && !job.State.Finished() {
		tally := m.state.queueTallies.get(job.Spec.Queue)
		tally.count(job, sign)
		m.state.queueTallies.put(job.Spec.Queue, tally)
	}
}
