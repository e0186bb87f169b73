package sched

import (
	"cmp"
	"container/heap"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// line holds the first job of each shape, in the order of their turns: by
// queue priority, then by age. A job's own priority reorders only its owner's
// jobs, so each owner has a line within the line.
type line struct{ owners ordered[*owner] }

type owner struct {
	priority int64
	heads    ordered[*api.Job]
}

func newLine(v *fsm.View) *line {
	type key struct {
		user     string
		priority int64
	}
	l := &line{ordered[*owner]{compare: func(a, b *owner) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), byAge(a.heads.items[0], b.heads.items[0]))
	}}}
	owners := map[key]*owner{}
	for head := range v.Heads() {
		job := head.Job
		k := key{job.Spec.User, policy.Queue(v.Policy, job.Spec.Queue).GetPriority()}
		if owners[k] == nil {
			owners[k] = &owner{k.priority, ordered[*api.Job]{compare: byOwnersOrder}}
			l.owners.items = append(l.owners.items, owners[k])
		}
		heap.Push(&owners[k].heads, job)
	}
	heap.Init(&l.owners)
	return l
}

func byOwnersOrder(a, b *api.Job) int {
	return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), byAge(a, b))
}

// byAge puts an array behind its members with records, which were due before those without.
func byAge(a, b *api.Job) int {
	return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(uint64(a.ID().Index), uint64(b.ID().Index)))
}

func (l *line) first() *api.Job {
	if l.owners.Len() == 0 {
		return nil
	}
	return l.owners.items[0].heads.items[0]
}

// replaceFirst puts the next job of the first job's shape in its stead, or with nil drops the shape.
func (l *line) replaceFirst(next *api.Job) {
	heads := &l.owners.items[0].heads
	switch {
	case next != nil:
		heads.items[0] = next
		heap.Fix(heads, 0)
	case heads.Len() > 1:
		heap.Pop(heads)
	default:
		heap.Pop(&l.owners)
		return
	}
	heap.Fix(&l.owners, 0)
}

// ordered adapts a slice to container/heap.
type ordered[T any] struct {
	items   []T
	compare func(a, b T) int
}

func (h *ordered[T]) Len() int           { return len(h.items) }
func (h *ordered[T]) Less(i, j int) bool { return h.compare(h.items[i], h.items[j]) < 0 }
func (h *ordered[T]) Swap(i, j int)      { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *ordered[T]) Push(item any)      { h.items = append(h.items, item.(T)) }

func (h *ordered[T]) Pop() any {
	last := h.items[len(h.items)-1]
	h.items = h.items[:len(h.items)-1]
	return last
}
