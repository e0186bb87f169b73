package cgroup

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A mark is a huge limit on file locks, which Linux does not enforce. Unlike a
// session, a variable or a descriptor it stays on a daemon, and unlike a
// process ID it is never used again. It holds the tree's ID and the group's serial number.
const serialBits = 24

func markOf(tree, serial uint64) uint64 {
	return 1<<62 | (tree<<serialBits|serial%(1<<serialBits))%(1<<62)
}

// marking is held while this process carries a mark for its child to inherit.
var marking sync.Mutex

// marked is a group without a cgroup: the processes that carry its mark or are in one of its sessions.
type marked struct {
	mark     uint64
	sessions map[int]bool
	limit    uint64
	peak     uint64
}

func (t *Tree) makeMarked(serial uint64, limits Limits) (holder, error) {
	return &marked{mark: markOf(t.id, serial), sessions: map[int]bool{}, limit: limits.MemBytes}, nil
}

func (m *marked) spawn(fork Fork) (int, error) {
	marking.Lock()
	defer marking.Unlock()
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &own) == nil && unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: m.mark, Max: own.Max}) == nil {
		defer func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own) }()
	}
	pid, err := fork(&syscall.SysProcAttr{Setsid: true})
	if err == nil {
		m.sessions[pid] = true
	}
	return pid, err
}

func (m *marked) pids() []int {
	// A session that has emptied is dropped, since its ID may be used again.
	inUse := map[int]bool{}
	pids := findMarked(func(pid int, mark uint64) bool {
		if session, err := unix.Getsid(pid); err == nil && m.sessions[session] {
			inUse[session] = true
			return true
		}
		return mark == m.mark
	})
	m.sessions = inUse
	return pids
}

// findMarked lists the live processes that match. One that ends during the
// search may have left a child, so the search then looks at the newcomers too.
func findMarked(match func(pid int, mark uint64) bool) (pids []int) {
	seen := map[int]bool{os.Getpid(): true}
	root := os.Geteuid() == 0
	for again := true; again; {
		again = false
		for _, name := range readNames("/proc") {
			pid, err := strconv.Atoi(name)
			if err != nil || seen[pid] {
				continue
			}
			seen[pid] = true
			var limit unix.Rlimit
			err = unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
			if root && errors.Is(err, unix.EPERM) {
				// Root in a container lacks CAP_SYS_RESOURCE.
				limit.Cur = readKey("/proc/"+name, "limits", "Max file locks")
			}
			switch {
			case !match(pid, limit.Cur):
				again = again || limit.Cur == 0 && errors.Is(unix.Kill(pid, 0), unix.ESRCH)
			case alive(name):
				pids = append(pids, pid)
			default:
				again = true
			}
		}
	}
	return pids
}

func readNames(path string) []string {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return names
}

// statOf gives the fields that follow the name of a process or thread, the state first.
func statOf(pid string) []string {
	stat := read("/proc/"+pid, "stat")
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

// alive is false for a zombie, unless only its main thread has ended.
func alive(pid string) bool {
	const state, threads = 0, 17
	fields := statOf(pid)
	return len(fields) > threads && (fields[state] != "Z" && fields[state] != "X" || fields[threads] > "1")
}

// freeze is done when a search finds only processes that had halted before it, so none can have forked unseen.
func (m *marked) freeze() bool {
	halted := map[int]bool{}
	return waitUntil(freezeTimeout, func() bool {
		pids := slices.DeleteFunc(m.pids(), func(pid int) bool { return halted[pid] })
		signalAll(pids, unix.SIGSTOP)
		for _, pid := range pids {
			halted[pid] = hasHalted(pid)
		}
		return len(pids) == 0
	})
}

// hasHalted is for a process that has been sent SIGSTOP. One that cannot be interrupted, such as
// the parent of a stopped vfork, counts: it takes the signal before it runs any code of its own.
func hasHalted(pid int) bool {
	threads := strconv.Itoa(pid) + "/task/"
	return !slices.ContainsFunc(readNames("/proc/"+threads), func(thread string) bool {
		fields := statOf(threads + thread)
		return len(fields) > 0 && (fields[0] == "R" || fields[0] == "S")
	})
}

func (m *marked) thaw() { signalAll(m.pids(), unix.SIGCONT) }

func (m *marked) pin([]int) error { return errors.ErrUnsupported }

func (m *marked) kill() bool { return false }

func (m *marked) usage() Usage { return Usage{PeakMemBytes: m.peak} }

func (m *marked) outOfMemory() bool {
	pids := m.pids()
	sum := func(file string, keys ...string) (bytes uint64) {
		for _, pid := range pids {
			for _, key := range keys {
				bytes += readKey("/proc/"+strconv.Itoa(pid), file, key) << 10
			}
		}
		return bytes
	}
	used := sum("status", "VmRSS:", "VmSwap:")
	if used > m.limit {
		// This is slow, but counts a shared page once.
		used = sum("smaps_rollup", "Pss:", "SwapPss:")
	}
	m.peak = max(m.peak, used)
	return m.peak > m.limit
}

func (m *marked) reset() bool { return false }

func (m *marked) remove() {}
