package fsm

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

// Shape is what waiting jobs share when one's misfit means that none fits, and the older never ranks behind the younger.
type Shape [2]uint64

func (s Shape) compare(o Shape) int {
	if s[0] != o[0] {
		return cmp.Compare(s[0], o[0])
	}
	return cmp.Compare(s[1], o[1])
}

// ShapeOf covers all that decides where a job may run, and every identity that bears a limit or a priority.
func ShapeOf(job *api.Job) Shape {
	var scratch [256]byte
	spec := job.Spec
	text := binary.AppendVarint(scratch[:0], int64(spec.Boost))
	for _, field := range [...]string{spec.Queue, spec.User, spec.Account, spec.Qos, spec.ChargedGroup, spec.Groups, spec.Reservation} {
		text = append(append(text, field...), 0)
	}
	for _, node := range Avoided(job) {
		text = append(append(text, node...), 0)
	}
	text, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(text, 0), spec.Resources)
	sum := sha256.Sum256(text)
	return Shape{binary.BigEndian.Uint64(sum[:]), binary.BigEndian.Uint64(sum[8:])}
}

// readyKey orders a shape's jobs by their owner's priority, then by age. A
// member with a record was due before the members without one, so an array follows its members.
type readyKey struct {
	shape         Shape
	eligible      int64
	number, index uint64
	rank          int32
}

func readyKeyOf(shape Shape, job *api.Job) readyKey {
	return readyKey{shape, job.EligibleAtNs, job.Number, uint64(job.ID().Index), -job.Spec.Priority}
}

func (k readyKey) compare(o readyKey) int {
	if k.shape != o.shape {
		return k.shape.compare(o.shape)
	}
	return cmp.Or(cmp.Compare(k.rank, o.rank), cmp.Compare(k.eligible, o.eligible), cmp.Compare(k.number, o.number), cmp.Compare(k.index, o.index))
}

// Ready reports whether only the scheduler keeps a job, or an array's next member, from starting.
func Ready(job *api.Job) bool {
	if job == nil || job.Unmet > 0 || job.NotBeforeNs != 0 {
		return false
	}
	if job.Array != nil {
		return len(job.Array.PendingSpans) > 0 && Headroom(job) > 0
	}
	return job.State == api.Pending
}

// Head is the first ready job of a shape.
type Head struct {
	Shape  Shape
	Job    *api.Job
	Totals api.Totals
}

func (m *Machine) indexReady(old, job *api.Job) {
	v, was, is := &m.state, Ready(old), Ready(job)
	var before, after readyKey
	if was {
		before = readyKeyOf(ShapeOf(old), old)
	}
	if is {
		after = readyKeyOf(ShapeOf(job), job)
		m.effects.Schedule = v.ready.put(after, job) || m.effects.Schedule
	}
	if was && before != after {
		v.ready.delete(before)
		// The job may have held a reservation, or stood in others' way.
		m.effects.Schedule = true
	}
	if was && before.shape != after.shape {
		m.findHead(before.shape)
	}
	if is {
		m.findHead(after.shape)
	}
}

func (m *Machine) findHead(shape Shape) {
	for job := range m.state.readyFrom(readyKey{shape: shape, rank: math.MinInt32}) {
		if head := m.state.heads.get(shape); head == nil || head.Job != job {
			m.state.heads.put(shape, &Head{shape, job, job.Spec.Resources.Totals()})
		}
		return
	}
	m.state.heads.delete(shape)
}

// Heads yields each shape's first job.
func (v *View) Heads() iter.Seq[*Head] { return v.heads.values() }

// ShapeCount is the number of heads.
func (v *View) ShapeCount() int { return v.heads.len() }

// Behind yields the ready jobs that follow one in its shape.
func (v *View) Behind(shape Shape, job *api.Job) iter.Seq[*api.Job] {
	after := readyKeyOf(shape, job)
	if after.index++; after.index == 0 {
		after.number++
	}
	return v.readyFrom(after)
}

func (v *View) readyFrom(from readyKey) iter.Seq[*api.Job] {
	return v.ready.while(from, func(key readyKey) bool { return key.shape == from.shape })
}
