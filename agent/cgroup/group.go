package cgroup

import (
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Fork starts a process with these attributes.
type Fork func(*syscall.SysProcAttr) (pid int, err error)

// Usage is what a group's processes have used.
type Usage struct {
	CPU          time.Duration
	PeakMemBytes uint64
}

// holder is one kind of group.
type holder interface {
	// spawn runs on a locked thread that is not the main one.
	spawn(Fork) (int, error)
	pids() []int
	// freeze reports whether the processes have halted, for which it waits up to freezeTimeout.
	freeze() bool
	thaw()
	// pin replaces the CPUs of a holder that was made with some.
	pin(cpus []int) error
	// kill reports whether the kernel has sent SIGKILL to all the processes.
	kill() bool
	// usage leaves zero what it cannot measure.
	usage() Usage
	outOfMemory() bool
	// reset reports whether the holder can serve another job, with its accounting at zero.
	reset() bool
	remove()
}

// A process that waits for a hung mount never freezes.
const freezeTimeout = 200 * time.Millisecond

// Group is one job's processes on this node. One goroutine at a time uses it.
type Group struct {
	tree   *Tree
	holder holder
	serial uint64
	limits Limits
	// halted is set once a freeze has taken hold.
	frozen, halted bool
	reaped         Usage
}

// Spawn calls fork so that the process is in the group from its first instruction.
// The process leads a session. The group must not be frozen.
func (g *Group) Spawn(fork Fork) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Gettid() != unix.Getpid() {
		return g.holder.spawn(fork)
	}
	// Cgroup v1 charges a process's memory to wherever its main thread is, so that thread never enters a job.
	done := make(chan struct{})
	go func() {
		defer close(done)
		pid, err = g.Spawn(fork)
	}()
	<-done
	return pid, err
}

// Reaped accounts for a spawned process that has ended.
func (g *Group) Reaped(usage *unix.Rusage) {
	g.reaped.CPU += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	g.reaped.PeakMemBytes = max(g.reaped.PeakMemBytes, uint64(usage.Maxrss)<<10)
}

// Disown says that the group may outlive a spawned process for long enough that its ID is used again.
func (g *Group) Disown(pid int) {
	if m, ok := g.holder.(*marked); ok {
		delete(m.sessions, pid)
	}
}

// PIDs lists the processes that are alive.
func (g *Group) PIDs() []int { return g.holder.pids() }

// SetFrozen halts the processes, or lets them run again. Repeat a freeze until it reports that all have halted.
func (g *Group) SetFrozen(frozen bool) (halted bool) {
	if g.frozen && !frozen {
		g.holder.thaw()
	}
	g.frozen, g.halted = frozen, frozen && (g.halted || g.holder.freeze())
	return g.halted
}

// Pin moves a group that is pinned to other CPUs.
func (g *Group) Pin(cpus []int) error {
	err := g.holder.pin(cpus)
	if err == nil {
		g.limits.CPUs = cpus
	}
	return err
}

// Signal sends signals to every process. They are frozen meanwhile, so that none escapes by forking.
func (g *Group) Signal(signals ...unix.Signal) {
	if g.tree.Kind != ProcessGroup && !g.frozen {
		g.SetFrozen(true)
		defer g.SetFrozen(false)
	}
	pids := g.PIDs()
	for _, signal := range signals {
		signalAll(pids, signal)
	}
}

// Kill sends SIGKILL to every process and thaws the group. Repeat it until PIDs is empty.
func (g *Group) Kill() {
	if !g.holder.kill() {
		g.Signal(unix.SIGKILL)
	}
	g.SetFrozen(false)
}

// Usage is the total so far.
func (g *Group) Usage() Usage {
	usage := g.holder.usage()
	if usage.CPU == 0 {
		usage.CPU = g.reaped.CPU
	}
	// A child's peak starts at its parent's, so one that is no higher says nothing.
	if (usage.PeakMemBytes == 0 || g.tree.Kind == ProcessGroup) && g.reaped.PeakMemBytes > readKey("/proc/self", "status", "VmHWM:")<<10 {
		usage.PeakMemBytes = max(usage.PeakMemBytes, g.reaped.PeakMemBytes)
	}
	return usage
}

// OutOfMemory reports whether the group has needed more than its limit. The kernel
// kills one process at that point, and the rest are the caller's to end.
func (g *Group) OutOfMemory() bool { return g.limits.MemBytes > 0 && g.holder.outOfMemory() }

// waitUntil polls, because cgroup v1 announces neither freezing nor emptiness.
func waitUntil(timeout time.Duration, done func() bool) bool {
	deadline := time.Now().Add(timeout)
	for delay := 50 * time.Microsecond; !done(); delay *= 2 {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(delay)
	}
	return true
}
