package sched

import "math/bits"

// bitmap is a set of positions in a pool.
type bitmap []uint64

func newBitmap(size int) bitmap { return make(bitmap, (size+63)/64) }

func (b bitmap) set(i int)      { b[i/64] |= 1 << (i % 64) }
func (b bitmap) clear(i int)    { b[i/64] &^= 1 << (i % 64) }
func (b bitmap) has(i int) bool { return b[i/64]&(1<<(i%64)) != 0 }

func (b bitmap) intersect(other bitmap) {
	for w := range b {
		b[w] &= other[w]
	}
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
