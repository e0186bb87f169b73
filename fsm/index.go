package fsm

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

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
	if before, after := wakeTime(old), wakeTime(job); before != after {
		v.timers.delete(timerKey{before, id})
		if after != 0 {
			v.timers.add(timerKey{after, id})
			m.effects.Schedule = true
		}
	}
	// An array counts its members, and outlives their records.
	if !id.IsMember() {
		m.tally(old, job)
		if old == nil || job == nil {
			m.countBlobs(old, -1)
			m.countBlobs(job, +1)
		}
	}
}

// Shape is what waiting jobs share when one's misfit means that none fits.
type Shape [2]uint64

// ShapeOf covers all that decides where a job may run.
func ShapeOf(job *api.Job) Shape {
	var scratch [256]byte
	text := scratch[:0]
	for _, field := range append([]string{job.Spec.Queue, job.Spec.User, job.Spec.Account}, Avoided(job)...) {
		text = append(append(text, field...), 0)
	}
	text, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(text, 0), job.Spec.Resources)
	sum := sha256.Sum256(text)
	return Shape{binary.BigEndian.Uint64(sum[:]), binary.BigEndian.Uint64(sum[8:])}
}

// readyKey orders a shape's jobs by their owner's priority, then by age. A
// member with a record was due before the members without one, so an array follows its members.
type readyKey struct {
	shape  Shape
	number uint64
	index  int64
	rank   int32
}

func readyKeyOf(job *api.Job) readyKey {
	key := readyKey{ShapeOf(job), job.Number, math.MaxInt64, -job.Spec.Priority}
	if job.Index != nil {
		key.index = int64(*job.Index)
	}
	return key
}

func (k readyKey) id() api.JobID {
	if k.index == math.MaxInt64 {
		return api.WholeJob(k.number)
	}
	return api.JobID{Number: k.number, Index: k.index}
}

func (k readyKey) compare(o readyKey) int {
	if k.shape != o.shape {
		return slices.Compare(k.shape[:], o.shape[:])
	}
	return cmp.Or(cmp.Compare(k.rank, o.rank), cmp.Compare(k.number, o.number), cmp.Compare(k.index, o.index))
}

// Ready reports whether nothing but room keeps a job, or an array's next member, from starting.
func Ready(job *api.Job) bool {
	if job == nil || job.Unmet > 0 || job.NotBeforeNs != 0 {
		return false
	}
	if job.Array != nil {
		return len(job.Array.PendingSpans) > 0 && Headroom(job) > 0
	}
	return job.State == api.Pending
}

func (m *Machine) indexReady(old, job *api.Job) {
	was, is := Ready(old), Ready(job)
	if was && is && old.Spec == job.Spec && slices.Equal(old.StartFailures, job.StartFailures) {
		return
	}
	if was {
		m.state.ready.delete(readyKeyOf(old))
	}
	if is {
		m.state.ready.add(readyKeyOf(job))
		m.effects.Schedule = true
	}
}

// ShapeHeads yields the first ready job of each shape, at a cost that follows shapes and not jobs.
func (v *View) ShapeHeads() iter.Seq[*api.Job] {
	return func(yield func(*api.Job) bool) {
		for key, ok := v.readyFrom(readyKey{rank: math.MinInt32}); ok; key, ok = v.readyFrom(readyKey{shape: key.shape, rank: math.MaxInt32}) {
			if !yield(v.jobs.get(key.id())) {
				return
			}
		}
	}
}

// NextOfShape is the ready job behind a ready job in its shape, or nil.
func (v *View) NextOfShape(job *api.Job) *api.Job {
	own := readyKeyOf(job)
	for key := range v.ready.from(own) {
		if key.shape != own.shape {
			break
		}
		if key != own {
			return v.jobs.get(key.id())
		}
	}
	return nil
}

func (v *View) readyFrom(from readyKey) (readyKey, bool) {
	for key := range v.ready.from(from) {
		return key, true
	}
	return readyKey{}, false
}

// Tally counts unfinished jobs.
type Tally struct{ Pending, Held, Placed int64 }

func (t *Tally) count(job *api.Job, sign int64) {
	switch a := job.Array; {
	case a != nil:
		t.Pending += sign * int64(a.Pending)
		t.Held += sign * int64(a.Held)
		t.Placed += sign * int64(a.Starting+a.Running)
	case job.State == api.Pending:
		t.Pending += sign
	case job.State == api.Held:
		t.Held += sign
	case job.State.Placed():
		t.Placed += sign
	}
}

func (m *Machine) tally(old, job *api.Job) {
	v := &m.state
	count := func(job *api.Job, sign int64) (live int64) {
		if job == nil {
			return 0
		}
		tally := v.queueTallies.get(job.Spec.Queue)
		tally.count(job, sign)
		v.queueTallies.put(job.Spec.Queue, tally)
		if job.State.Finished() {
			return 0
		}
		return sign
	}
	if change := count(old, -1) + count(job, +1); change != 0 {
		user := cmp.Or(old, job).Spec.User
		v.userJobs.put(user, v.userJobs.get(user)+change)
	}
}
