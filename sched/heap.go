package sched

import "container/heap"

// ordered is a heap whose first item can be changed or dropped.
type ordered[T any] struct {
	items   []T
	compare func(a, b T) int
}

func (h *ordered[T]) arrange() { heap.Init(h) }

// settleFirst moves the first item to its new place, or drops it.
func (h *ordered[T]) settleFirst(keep bool) {
	if keep {
		heap.Fix(h, 0)
	} else {
		heap.Pop(h)
	}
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
