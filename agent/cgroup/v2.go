package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func (t *Tree) openV2(hierarchies []hierarchy) bool {
	i := slices.IndexFunc(hierarchies, func(h hierarchy) bool { return len(h.controllers) == 0 })
	if i < 0 {
		return false
	}
	h := hierarchies[i]
	base := filepath.Join(h.mount, t.name())
	// A cgroup that hands controllers down can hold no process itself.
	own := filepath.Join(base, "supervisor")
	if os.MkdirAll(own, 0o755) != nil || !canCloneInto(own) || write(own, "cgroup.procs", "0") != nil {
		_ = removeCgroup(base)
		return false
	}
	enable := func(controller string) bool {
		_ = write(h.mount, "cgroup.subtree_control", "+"+controller)
		return write(base, "cgroup.subtree_control", "+"+controller) == nil
	}
	t.CanLimit, t.CanPin = enable("memory"), enable("cpuset")
	t.CanHide = canFilterDevices()
	t.Dirs = []string{base}
	t.leave = func() {
		if write(h.mount, "cgroup.procs", "0") != nil {
			// The top of a container's hierarchy takes no process.
			_ = write(h.own, "cgroup.procs", "0")
		}
	}
	t.Kind = V2
	t.make = func(serial uint64, limits Limits) (holder, error) {
		g := &v2Group{dir: base + "/job-" + strconv.FormatUint(serial, 10), fd: -1}
		if err := g.create(t, limits); err != nil {
			g.remove()
			return nil, err
		}
		return g, nil
	}
	return true
}

// canCloneInto is false before Linux 5.7, and under a seccomp filter that bars clone3.
func canCloneInto(dir string) bool {
	g := &v2Group{}
	var err error
	if g.fd, err = unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return false
	}
	defer unix.Close(g.fd)
	// Only a child that was made can fail to find its program.
	_, err = g.spawn(func(attributes *syscall.SysProcAttr) (int, error) {
		return syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: attributes})
	})
	return errors.Is(err, unix.ENOENT)
}

type v2Group struct {
	dir string
	fd  int
}

func (g *v2Group) create(t *Tree, limits Limits) (err error) {
	err = os.Mkdir(g.dir, 0o755)
	exists := errors.Is(err, fs.ErrExist)
	if err != nil && !exists {
		return err
	}
	if g.fd, err = unix.Open(g.dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil || exists {
		return err
	}
	// memory.oom.group stays off: a child between fork and exec shares the supervisor's
	// memory, and the kernel's kill of one process takes all who share with it.
	if t.CanLimit && limits.MemBytes > 0 {
		if err := write(g.dir, "memory.max", strconv.FormatUint(limits.MemBytes, 10)); err != nil {
			return err
		}
		if err := write(g.dir, "memory.swap.max", "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if t.CanPin && len(limits.CPUs) > 0 {
		if err := g.pin(limits.CPUs); err != nil {
			return err
		}
	}
	if t.CanHide && len(limits.Hidden) > 0 {
		return filterDevices(g.fd, limits.Hidden)
	}
	return nil
}

func (g *v2Group) spawn(fork Fork) (int, error) {
	return fork(&syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: g.fd})
}

func (g *v2Group) pids() []int { return listProcesses(g.dir) }

func (g *v2Group) freeze() bool {
	return write(g.dir, "cgroup.freeze", "1") == nil &&
		waitUntil(freezeTimeout, func() bool { return readKey(g.dir, "cgroup.events", "frozen ") == 1 })
}

func (g *v2Group) thaw() { _ = write(g.dir, "cgroup.freeze", "0") }

func (g *v2Group) pin(cpus []int) error { return write(g.dir, "cpuset.cpus", formatList(cpus)) }

func (g *v2Group) kill() bool { return write(g.dir, "cgroup.kill", "1") == nil }

func (g *v2Group) usage() Usage {
	return Usage{
		CPU:          time.Duration(readKey(g.dir, "cpu.stat", "usage_usec ")) * time.Microsecond,
		PeakMemBytes: readNumber(g.dir, "memory.peak"),
	}
}

func (g *v2Group) outOfMemory() bool { return readKey(g.dir, "memory.events", "oom_kill ") > 0 }

// reset refuses, because memory.peak cannot be set back.
func (g *v2Group) reset() bool { return false }

func (g *v2Group) remove() {
	unix.Close(g.fd)
	// What stays goes with the tree.
	_ = removeCgroup(g.dir)
}
