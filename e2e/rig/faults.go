package rig

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// PauseSupervisor stops an agent's supervisor with SIGSTOP, until resume is called.
func (d *Daemon) PauseSupervisor() (resume func()) {
	c := d.cluster
	c.t.Helper()
	pid := d.AwaitSupervisor()
	c.check(syscall.Kill(pid, syscall.SIGSTOP))
	return func() { c.check(syscall.Kill(pid, syscall.SIGCONT)) }
}

// AwaitSupervisor waits until an agent has a supervisor, and gives its pid.
func (d *Daemon) AwaitSupervisor() (pid int) {
	d.cluster.t.Helper()
	d.cluster.Await("a supervisor on "+d.Name, func() bool {
		pid = d.Supervisor()
		return pid != 0
	})
	return pid
}

// Hang covers a directory, for a server or for an agent's jobs, with a mount that never answers. Whoever
// looks into it waits until release is called, and then gets an error. It needs Isolated and /dev/fuse.
func (d *Daemon) Hang(dir string) (release func()) {
	c := d.cluster
	c.t.Helper()
	open := func(path string, flag int) *os.File {
		file, err := os.OpenFile(path, flag, 0)
		c.check(err)
		c.t.Cleanup(func() { _ = file.Close() })
		return file
	}
	// The kernel gives up on the mount when the device is closed, so it cannot outlast this process.
	device := open("/dev/fuse", os.O_RDWR)
	namespace := open(fmt.Sprintf("/proc/%d/ns/mnt", cmp.Or(d.Supervisor(), d.Pid())), os.O_RDONLY)
	run := func(program string, args ...string) {
		cmd := exec.Command("nsenter", slices.Concat([]string{"--mount=/proc/self/fd/4", program, "--internal-only", "--no-canonicalize"}, args, []string{dir})...)
		cmd.ExtraFiles = []*os.File{device, namespace}
		if out, err := cmd.CombinedOutput(); err != nil {
			c.t.Fatalf("%s %s on %s: %v\n%s", program, dir, d.Name, err, out)
		}
	}
	run("mount", "-t", "fuse", "-o", "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other", "hung")
	return func() {
		run("umount", "--lazy")
		_, _ = device.Close(), namespace.Close()
	}
}

// JobProcesses gives the processes that the cluster's jobs have started.
func (c *Cluster) JobProcesses() []int {
	return processes(func(pid int) bool {
		env := words(pid, "environ")
		return slices.Contains(env, c.mark()) && slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, "BATCHD_JOB_ID=") })
	})
}
