package sched

import (
	"math/bits"
	"slices"
)

// bitmap is a set of nodes, by their position in the cluster. Once shared it is not changed.
type bitmap []uint64

func newBitmap(size int) bitmap { return make(bitmap, (size+63)/64) }

func (b bitmap) set(i int)      { b[i/64] |= 1 << (i % 64) }
func (b bitmap) clear(i int)    { b[i/64] &^= 1 << (i % 64) }
func (b bitmap) has(i int) bool { return b[i/64]&(1<<(i%64)) != 0 }

func (b bitmap) and(other bitmap) bitmap {
	b = slices.Clone(b)
	for w := range b {
		b[w] &= other[w]
	}
	return b
}

func (b bitmap) andNot(other bitmap) bitmap {
	b = slices.Clone(b)
	for w := range b {
		b[w] &^= other[w]
	}
	return b
}

func (b bitmap) countShared(other bitmap) (n int) {
	for w := range b {
		n += bits.OnesCount64(b[w] & other[w])
	}
	return n
}

func (b bitmap) meets(other bitmap) bool {
	return !b.eachShared(other, func(int) bool { return false })
}

// eachShared calls yield for the positions in both sets, and reports whether it got to the end.
func (b bitmap) eachShared(other bitmap, yield func(int) bool) bool {
	for w := range b {
		for word := b[w] & other[w]; word != 0; word &= word - 1 {
			if !yield(w*64 + bits.TrailingZeros64(word)) {
				return false
			}
		}
	}
	return true
}

func (b bitmap) each(yield func(int) bool) { b.eachShared(b, yield) }
