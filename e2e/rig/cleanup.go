package rig

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// mark is a variable that the daemons, the clients and through them the jobs inherit.
// It tells the cluster's processes from all others, even once they are orphans.
func (c *Cluster) mark() string { return "RIG_CLUSTER=" + c.Dir }

// shutDown ends the daemons and the jobs. Supervisors get SIGTERM, on which they remove their cgroups.
func (c *Cluster) shutDown() {
	c.t.Helper()
	if c.t.Failed() {
		c.report()
	}
	var faulty []*Daemon
	for _, d := range slices.Backward(c.daemons) {
		if d.crashed() || strings.Contains(d.Log(), "a bug in batchd") || strings.Contains(d.Log(), "\ngoroutine ") {
			faulty = append(faulty, d)
		}
		if d.running() {
			_ = d.cmd.Process.Kill()
			<-d.exited
		}
	}
	if left := c.endProcesses(syscall.SIGTERM); len(left) > 0 {
		c.endProcesses(syscall.SIGKILL)
		c.t.Fatalf("the processes %v did not exit", left)
	}
	if len(faulty) > 0 && !c.t.Failed() {
		c.t.Fatalf("%s exited by itself, panicked or reported a bug:\n%s", faulty[0].Name, faulty[0].Log())
	}
}

// endProcesses kills the jobs and signals the supervisors until all are gone, and gives those that are not.
func (c *Cluster) endProcesses(toSupervisors syscall.Signal) (left []int) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		left = processes(func(pid int) bool { return c.owns(pid) || supervises(pid, c.Dir) })
		if len(left) == 0 || time.Since(began) > Patience {
			return left
		}
		for _, pid := range left {
			if c.owns(pid) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			} else {
				_ = syscall.Kill(pid, toSupervisors)
				_ = syscall.Kill(pid, syscall.SIGCONT)
			}
		}
	}
}

// report shows what a reader of a failed test wants to know.
func (c *Cluster) report() {
	c.t.Helper()
	for _, listing := range []string{"nodes", "status"} {
		result := c.Admin.Try(listing, "--timeout", "2s")
		c.t.Logf("batchd %s:\n%s", listing, tail(result.Stdout+result.Stderr))
	}
	for _, d := range c.daemons {
		c.t.Logf("log of %s:\n%s", d.Name, tail(d.Log()))
	}
}

func tail(text string) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "")
}

func (c *Cluster) owns(pid int) bool { return slices.Contains(words(pid, "environ"), c.mark()) }

// Supervisor gives the pid of an agent's supervisor, or 0.
func (d *Daemon) Supervisor() int {
	if pids := processes(func(pid int) bool { return supervises(pid, d.DataDir) }); len(pids) > 0 {
		return pids[0]
	}
	return 0
}

// supervises reports whether a process is a supervisor that works in or under dir.
func supervises(pid int, dir string) bool {
	args := words(pid, "cmdline")
	return strings.HasSuffix(args[0], "batchd-supervisor") &&
		slices.ContainsFunc(args[1:], func(arg string) bool { return strings.Contains(arg+"/", dir+"/") })
}

func processes(match func(pid int) bool) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && match(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func words(pid int, file string) []string {
	return strings.Split(read(fmt.Sprintf("/proc/%d/%s", pid, file)), "\x00")
}

// Alive reports whether a process exists and has not exited.
func Alive(pid int) bool { return !slices.Contains([]string{"", "Z", "X"}, state(pid)) }

// state is the kernel's letter for a process, or empty if there is no such process.
func state(pid int) string {
	stat := read(fmt.Sprintf("/proc/%d/stat", pid))
	letter, _, _ := strings.Cut(strings.TrimSpace(stat[strings.LastIndex(stat, ")")+1:]), " ")
	return letter
}
