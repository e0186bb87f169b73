package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A memory cgroup keeps the page cache of its last job. Up to this much, about
// what the kernel's own batching adds, it is used again: making one is slow.
const maxLeftoverBytes = 1 << 20

// v1Base is the tree's directory in one hierarchy, inside the cgroup where this process lives.
type v1Base struct {
	home, dir string
}

func (t *Tree) openV1(hierarchies []hierarchy) bool {
	bases := map[string]v1Base{}
	for _, h := range hierarchies {
		base := v1Base{home: h.home()}
		base.dir = filepath.Join(base.home, t.name())
		for _, controller := range h.controllers {
			if slices.Contains([]string{"freezer", "cpuacct", "memory", "cpuset", "devices"}, controller) && t.makeBase(base, controller) == nil {
				bases[controller] = base
			}
		}
	}
	if _, ok := bases["freezer"]; !ok {
		for _, dir := range t.Dirs {
			_ = removeCgroup(dir)
		}
		t.Dirs = nil
		return false
	}
	for _, h := range hierarchies {
		if h.home() != h.own {
			_ = write(h.home(), "cgroup.procs", "0")
		}
	}
	_, t.CanLimit = bases["memory"]
	_, t.CanPin = bases["cpuset"]
	_, t.CanHide = bases["devices"]
	t.Kind = V1
	t.make = func(serial uint64, limits Limits) (holder, error) { return makeV1(bases, serial, limits) }
	return true
}

// home is where the supervisor lives in a v1 hierarchy. It leaves what a service manager kills by,
// and a systemd unit's limits. A limit that anyone else put on the agent goes on holding.
func (h hierarchy) home() string {
	if len(h.controllers) == 0 || strings.HasPrefix(h.controllers[0], "name=") || strings.Contains(h.own, ".slice") {
		return h.mount
	}
	return h.own
}

func (t *Tree) makeBase(base v1Base, controller string) error {
	if !slices.Contains(t.Dirs, base.dir) {
		if err := os.MkdirAll(base.dir, 0o755); err != nil {
			return err
		}
		t.Dirs = append(t.Dirs, base.dir)
	}
	if controller != "cpuset" {
		return nil
	}
	// A cpuset starts with no CPUs and no memory, unless its parent clones its own.
	return errors.Join(
		write(base.dir, "cpuset.mems", read(base.home, "cpuset.mems")),
		write(base.dir, "cpuset.cpus", read(base.home, "cpuset.cpus")),
		write(base.dir, "cgroup.clone_children", "1"))
}

// v1Group is one cgroup in each hierarchy that its job needs.
type v1Group struct {
	joined                           []v1Base
	freezer, cpuacct, memory, cpuset string
	// cpuBefore is what earlier jobs used.
	cpuBefore uint64
}

func makeV1(bases map[string]v1Base, serial uint64, limits Limits) (_ holder, err error) {
	g := &v1Group{}
	check := func(failure error) {
		if err == nil {
			err = failure
		}
	}
	join := func(controller string, needed bool) string {
		base, ok := bases[controller]
		if !ok || !needed {
			return ""
		}
		base.dir += "/job-" + strconv.FormatUint(serial, 10)
		if !slices.Contains(g.joined, base) {
			check(os.MkdirAll(base.dir, 0o755))
			g.joined = append(g.joined, base)
		}
		return base.dir
	}
	g.freezer, g.cpuacct, g.memory = join("freezer", true), join("cpuacct", true), join("memory", true)
	if g.memory != "" && limits.MemBytes > 0 {
		limit := strconv.FormatUint(limits.MemBytes, 10)
		check(write(g.memory, "memory.limit_in_bytes", limit))
		if write(g.memory, "memory.memsw.limit_in_bytes", limit) != nil {
			// The kernel does not count swap, so the job gets none.
			check(write(g.memory, "memory.swappiness", "0"))
		}
		// A parent that holds its processes at its limit passes that on.
		_ = write(g.memory, "memory.oom_control", "0")
	}
	if g.cpuset = join("cpuset", len(limits.CPUs) > 0); g.cpuset != "" {
		check(g.pin(limits.CPUs))
	}
	if dir := join("devices", len(limits.Hidden) > 0); dir != "" {
		for _, device := range limits.Hidden {
			check(write(dir, "devices.deny", fmt.Sprintf("c %d:%d rwm", unix.Major(device), unix.Minor(device))))
		}
	}
	if err != nil {
		g.remove()
		return nil, err
	}
	return g, nil
}

// spawn forks from inside the group. A child that moved itself would run the job's
// libraries first, and a thread that moves itself takes no lock on the whole machine.
func (g *v1Group) spawn(fork Fork) (int, error) {
	for _, base := range g.joined {
		if err := write(base.dir, "tasks", "0"); err != nil {
			return 0, err
		}
		defer func() {
			if write(base.home, "tasks", "0") != nil {
				// The thread ends with its goroutine, and runs no other.
				runtime.LockOSThread()
			}
		}()
	}
	return fork(&syscall.SysProcAttr{Setsid: true})
}

func (g *v1Group) pids() []int { return listProcesses(g.freezer) }

func (g *v1Group) freeze() bool {
	return waitUntil(freezeTimeout, func() bool {
		// Each write tries again those that were busy.
		return write(g.freezer, "freezer.state", "FROZEN") == nil && read(g.freezer, "freezer.state") == "FROZEN\n"
	})
}

func (g *v1Group) thaw() { _ = write(g.freezer, "freezer.state", "THAWED") }

func (g *v1Group) pin(cpus []int) error { return write(g.cpuset, "cpuset.cpus", formatList(cpus)) }

func (g *v1Group) kill() bool { return false }

func (g *v1Group) usage() (usage Usage) {
	if g.cpuacct != "" {
		usage.CPU = time.Duration(readNumber(g.cpuacct, "cpuacct.usage") - g.cpuBefore)
	}
	if g.memory != "" {
		usage.PeakMemBytes = readNumber(g.memory, "memory.max_usage_in_bytes")
	}
	return usage
}

func (g *v1Group) outOfMemory() bool {
	return g.memory != "" && readKey(g.memory, "memory.oom_control", "oom_kill ") > 0
}

func (g *v1Group) reset() bool {
	if g.cpuacct != "" {
		g.cpuBefore = readNumber(g.cpuacct, "cpuacct.usage")
	}
	return g.memory == "" || readNumber(g.memory, "memory.usage_in_bytes") <= maxLeftoverBytes &&
		!g.outOfMemory() && write(g.memory, "memory.max_usage_in_bytes", "0") == nil
}

func (g *v1Group) remove() {
	for _, base := range g.joined {
		// What stays goes with the tree.
		_ = removeCgroup(base.dir)
	}
}
