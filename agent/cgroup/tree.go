// Package cgroup holds each job's processes together, so that they can be limited,
// measured, frozen and killed as one: by cgroup v2, by cgroup v1, or without rights
// to either by a mark that they inherit. It knows nothing of jobs or users, and
// never signals a process outside the groups that it made.
package cgroup

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is how a tree holds processes, in the words that users see.
type Kind string

// The kinds, best first.
const (
	V2           Kind = "cgroup v2"
	V1           Kind = "cgroup v1"
	ProcessGroup Kind = "process group"
)

// Limits is what a group's processes may use.
type Limits struct {
	// MemBytes counts swap too. Zero is no limit.
	MemBytes uint64
	// CPUs pins the processes. Empty leaves them free.
	CPUs []int
	// Hidden is the character devices that they cannot open.
	Hidden []uint64
}

// Tree is all the groups of one supervisor.
type Tree struct {
	Kind Kind
	// Dirs is the cgroups that the tree made, for Clear.
	Dirs []string
	// Which limits the kernel enforces. Without CanLimit, memory is sampled or not limited at all.
	CanLimit, CanPin, CanHide bool

	id uint64
	// make takes up the cgroups of that number if they exist.
	make  func(serial uint64, limits Limits) (holder, error)
	leave func()

	mu     sync.Mutex
	serial uint64
	idle   []*Group
}

const (
	maxIdleGroups = 256
	// A limit too small for the exec itself would fail inside the caller's fork.
	minMemBytes = 2 << 20
)

// Open makes a tree of the best kind that this process has rights to, and moves
// the process out of its service's cgroups. id is random, and names the tree on this host.
func Open(id uint64, useCgroups bool) *Tree {
	t := &Tree{id: id, leave: func() {}}
	if useCgroups {
		hierarchies := readHierarchies()
		if t.openV1(hierarchies) || t.openV2(hierarchies) {
			return t
		}
	}
	t.Kind, t.make = ProcessGroup, t.makeMarked
	return t
}

func (t *Tree) name() string { return fmt.Sprintf("batchd-%016x", t.id) }

// New gives an empty group.
func (t *Tree) New(limits Limits) (*Group, error) {
	if limits.MemBytes > 0 {
		limits.MemBytes = max(limits.MemBytes, minMemBytes)
	}
	t.mu.Lock()
	for i, g := range slices.Backward(t.idle) {
		if g.limits.MemBytes == limits.MemBytes && slices.Equal(g.limits.CPUs, limits.CPUs) && slices.Equal(g.limits.Hidden, limits.Hidden) {
			t.idle = slices.Delete(t.idle, i, i+1)
			t.mu.Unlock()
			return &Group{tree: t, holder: g.holder, serial: g.serial, limits: limits}, nil
		}
	}
	t.serial++
	serial := t.serial
	t.mu.Unlock()
	h, err := t.make(serial, limits)
	if err != nil {
		return nil, fmt.Errorf("cannot make the job's cgroup: %w", err)
	}
	return &Group{tree: t, holder: h, serial: serial, limits: limits}, nil
}

// Release takes back a group that has no processes.
func (t *Tree) Release(g *Group) {
	// A group that was frozen while empty has had no kill to thaw it, and would halt the thread that next spawns into it.
	g.SetFrozen(false)
	if g.holder.reset() {
		t.mu.Lock()
		t.idle = append(t.idle, g)
		if len(t.idle) <= maxIdleGroups {
			t.mu.Unlock()
			return
		}
		g, t.idle = t.idle[0], t.idle[1:]
		t.mu.Unlock()
	}
	g.holder.remove()
}

// Close kills whatever is left in the tree and removes it.
func (t *Tree) Close(ctx context.Context) error {
	for _, g := range t.idle {
		g.holder.remove()
	}
	t.leave()
	return Clear(ctx, t.id, t.Dirs)
}

// Clear kills every process of a tree made since the machine started, whoever made it, and removes its cgroups.
func Clear(ctx context.Context, id uint64, dirs []string) error {
	for {
		var pids []int
		if len(dirs) == 0 {
			pids = findMarked(func(_ int, mark uint64) bool { return mark>>serialBits == markOf(id, 0)>>serialBits })
		}
		for _, dir := range dirs {
			pids = append(pids, listProcesses(dir)...)
		}
		signalAll(pids, unix.SIGKILL)
		var err error
		for _, dir := range dirs {
			// A process that cgroup v1 has frozen dies only once it is thawed.
			walk(dir, func(dir string) { _ = write(dir, "freezer.state", "THAWED") })
			if failure := removeCgroup(dir); failure != nil {
				err = failure
			}
		}
		if len(pids) > 0 {
			err = Survivors(pids)
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Survivors names the first few of the processes that outlast SIGKILL.
func Survivors(pids []int) error {
	pids = slices.Compact(slices.Sorted(slices.Values(pids)))
	return fmt.Errorf("SIGKILL does not end pid %s (%d in all)", formatList(pids[:min(len(pids), 5)]), len(pids))
}

func signalAll(pids []int, signal unix.Signal) {
	for _, pid := range pids {
		// Zero is how a cgroup lists a process of another PID namespace.
		if pid > 0 && pid != os.Getpid() {
			_ = unix.Kill(pid, signal)
		}
	}
}
