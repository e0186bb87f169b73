package cgroup

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// core is the hardware threads of one core.
type core struct {
	numa    string
	threads []int
}

// Cores hands out this machine's CPUs for pinning.
type Cores struct {
	cores []core

	mu   sync.Mutex
	busy map[int]bool
}

// ReadCores finds the cores that this process may run on.
func ReadCores() *Cores {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed)
	var cores []core
	bySiblings := map[string]int{}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		dir := "/sys/devices/system/cpu/cpu" + strconv.Itoa(cpu)
		siblings := cmp.Or(read(dir, "topology/thread_siblings_list"), dir)
		i, known := bySiblings[siblings]
		if !known {
			i, bySiblings[siblings] = len(cores), len(cores)
			cores = append(cores, core{})
			for _, name := range readNames(dir) {
				if strings.HasPrefix(name, "node") {
					cores[i].numa = name
				}
			}
		}
		cores[i].threads = append(cores[i].threads, cpu)
	}
	// Agents that share a machine then do not all begin with its first core.
	first := rand.N(len(cores) + 1)
	return &Cores{cores: slices.Concat(cores[first:], cores[:first]), busy: map[int]bool{}}
}

// Take gives the threads for count of the node's advertised CPUs, or none if the
// hardware lacks them. A CPU is a whole core if there are cores enough, else a thread.
func (c *Cores) Take(count, advertised int) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	// free holds, for each NUMA node and each core in it, the threads that nobody has.
	free, room := map[string][][]int{}, map[string]int{}
	whole, threads, available := advertised <= len(c.cores), 0, 0
	size := func(threads []int) int {
		if whole {
			return 1
		}
		return len(threads)
	}
	for _, core := range c.cores {
		threads += len(core.threads)
		idle := slices.DeleteFunc(slices.Clone(core.threads), func(thread int) bool { return c.busy[thread] })
		if len(idle) == len(core.threads) || !whole && len(idle) > 0 {
			free[core.numa] = append(free[core.numa], idle)
			room[core.numa] += size(idle)
			available += size(idle)
		}
	}
	if advertised > threads || count > available {
		return nil
	}
	var taken []int
	for count > 0 {
		nodes := slices.Sorted(maps.Keys(room))
		numa := nodes[bestFit(nodes, count, func(numa string) int { return room[numa] })]
		delete(room, numa)
		for cores := free[numa]; count > 0 && len(cores) > 0; {
			i := bestFit(cores, count, size)
			share := cores[i]
			if !whole {
				share = share[:min(count, len(share))]
			}
			taken = append(taken, share...)
			count -= size(share)
			cores = slices.Delete(cores, i, i+1)
		}
	}
	for _, thread := range taken {
		c.busy[thread] = true
	}
	slices.Sort(taken)
	return taken
}

// bestFit picks the smallest that holds all that is needed, else the largest.
func bestFit[T any](choices []T, need int, size func(T) int) (best int) {
	for i, choice := range choices {
		if have, this := size(choices[best]), size(choice); have < need && this > have || this >= need && this < have {
			best = i
		}
	}
	return best
}

// TakeThese takes all these threads or, if any is not free, none.
func (c *Cores) TakeThese(threads []int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(threads, func(thread int) bool { return c.busy[thread] }) {
		return false
	}
	for _, thread := range threads {
		c.busy[thread] = true
	}
	return true
}

// Give returns what Take gave.
func (c *Cores) Give(threads []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, thread := range threads {
		delete(c.busy, thread)
	}
}
