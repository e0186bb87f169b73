package cgroup

import (
	"slices"
	"testing"
)

// twoSockets has cores 0 to 3 and 4 to 7, and core n has threads n and n+8.
func twoSockets() *Cores {
	c := &Cores{busy: map[int]bool{}}
	for n := range 8 {
		c.cores = append(c.cores, core{numa: []string{"node0", "node1"}[n/4], threads: []int{n, n + 8}})
	}
	return c
}

func TestTake(t *testing.T) {
	type step struct {
		count int
		want  []int
	}
	for advertised, steps := range map[int][]step{
		8:  {{2, []int{0, 1, 8, 9}}, {3, []int{4, 5, 6, 12, 13, 14}}, {1, []int{7, 15}}, {3, nil}, {2, []int{2, 3, 10, 11}}},
		16: {{1, []int{0}}, {2, []int{1, 9}}, {1, []int{8}}, {10, []int{2, 4, 5, 6, 7, 10, 12, 13, 14, 15}}},
		17: {{1, nil}},
	} {
		c := twoSockets()
		// The second round finds all that the first gave back.
		for range 2 {
			var held []int
			for _, s := range steps {
				got := c.Take(s.count, advertised)
				if !slices.Equal(got, s.want) {
					t.Errorf("%d of %d CPUs: got %v, want %v", s.count, advertised, got, s.want)
				}
				held = append(held, got...)
			}
			c.Give(held)
		}
	}
}
