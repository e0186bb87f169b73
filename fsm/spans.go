package fsm

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/batchd/batchd/api"
)

// maxSpans bounds how finely one request may split an array, since each start copies the list.
const maxSpans = 10_000

// indices is an array's members, as ascending ranges. Its methods work on lists of spans over them.
type indices []*api.IndexRange

func indicesOf(array *api.Job) indices { return array.Spec.Array.Ranges }

// overlapping is the ranges that reach into first..last.
func (x indices) overlapping(first, last int64) indices {
	from, _ := slices.BinarySearchFunc(x, first, func(r *api.IndexRange, i int64) int { return cmp.Compare(int64(r.Last), i) })
	to, _ := slices.BinarySearchFunc(x, last+1, func(r *api.IndexRange, i int64) int { return cmp.Compare(int64(r.First), i) })
	return x[from:max(from, to)]
}

// clip narrows a range to its indices within first..last. The result runs backwards if there are none.
func clip(r *api.IndexRange, first, last int64) (from, to, step int64) {
	base, step := int64(r.First), int64(r.Stride())
	from = base + (max(first, base)-base+step-1)/step*step
	to = base + (min(last, int64(r.Last))-base)/step*step
	return from, to, step
}

// span covers the members within first..last, or is nil if there are none.
func (x indices) span(first, last int64) *api.Span {
	x = x.overlapping(first, last)
	if first > last || len(x) == 0 {
		return nil
	}
	from, _, _ := clip(x[0], first, last)
	_, to, _ := clip(x[len(x)-1], first, last)
	if from > to {
		return nil
	}
	return &api.Span{First: uint32(from), Last: uint32(to)}
}

func (x indices) count(spans []*api.Span) (n uint32) {
	for _, s := range spans {
		for _, r := range x.overlapping(int64(s.First), int64(s.Last)) {
			from, to, step := clip(r, int64(s.First), int64(s.Last))
			n += uint32((to-from)/step + 1)
		}
	}
	return n
}

func (x indices) each(spans []*api.Span) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for _, s := range spans {
			for _, r := range x.overlapping(int64(s.First), int64(s.Last)) {
				for i, to, step := clip(r, int64(s.First), int64(s.Last)); i <= to; i += step {
					if !yield(uint32(i)) {
						return
					}
				}
			}
		}
	}
}

// extend adds the members within first..last to the end of a list that the caller owns, joining spans that touch.
func (x indices) extend(spans []*api.Span, first, last int64) []*api.Span {
	next := x.span(first, last)
	if next == nil {
		return spans
	}
	if n := len(spans); n > 0 && x.span(int64(spans[n-1].Last)+1, int64(next.First)-1) == nil {
		spans[n-1].Last = next.Last
		return spans
	}
	return append(spans, next)
}

// selected is the members that ranges name, or all for no ranges. It reports false if they are too scattered.
func (x indices) selected(ranges []*api.IndexRange) ([]*api.Span, bool) {
	if len(ranges) == 0 {
		return x.extend(nil, 0, math.MaxUint32), true
	}
	var spans []*api.Span
	for _, r := range ranges {
		if r.Stride() == 1 {
			spans = x.extend(spans, int64(r.First), int64(r.Last))
			continue
		}
		for i := range api.Indices([]*api.IndexRange{r}) {
			if spans = x.extend(spans, int64(i), int64(i)); len(spans) > maxSpans {
				return nil, false
			}
		}
	}
	return spans, len(spans) <= maxSpans
}

// split parts spans into the members that are in chosen and the rest.
func (x indices) split(spans, chosen []*api.Span) (in, out []*api.Span) {
	for _, s := range spans {
		for len(chosen) > 0 && chosen[0].Last < s.First {
			chosen = chosen[1:]
		}
		next, last := int64(s.First), int64(s.Last)
		for _, c := range chosen {
			if c.First > s.Last {
				break
			}
			out = x.extend(out, next, int64(c.First)-1)
			in = x.extend(in, max(next, int64(c.First)), min(last, int64(c.Last)))
			next = int64(c.Last) + 1
		}
		out = x.extend(out, next, last)
	}
	return in, out
}

// union joins two lists that share no member.
func (x indices) union(a, b []*api.Span) (joined []*api.Span) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b *api.Span) int { return cmp.Compare(a.First, b.First) })
	for _, s := range all {
		joined = x.extend(joined, int64(s.First), int64(s.Last))
	}
	return joined
}

// without takes one member out of a list that holds it.
func (x indices) without(spans []*api.Span, index uint32) []*api.Span {
	i, _ := findSpan(spans, index)
	_, rest := x.split(spans[i:i+1], []*api.Span{{First: index, Last: index}})
	return slices.Concat(spans[:i], rest, spans[i+1:])
}

func findSpan(spans []*api.Span, index uint32) (int, bool) {
	i, _ := slices.BinarySearchFunc(spans, index, func(s *api.Span, index uint32) int { return cmp.Compare(s.Last, index) })
	return i, i < len(spans) && spans[i].First <= index
}
