package supervisor

import (
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/cgroup"
)

// maxForks is how many processes start at once.
const maxForks = 4

// exit is how a process ended.
type exit struct {
	status unix.WaitStatus
	usage  unix.Rusage
}

// children starts processes and reaps them all, orphans too, on one thread.
type children struct {
	forks chan struct{}
	born  chan struct{}
	// starting is read-locked from a fork until its child is in waiting.
	starting sync.RWMutex
	// reaping is held from when an exit is taken from the kernel until it is passed on.
	reaping sync.Mutex

	mu      sync.Mutex
	waiting map[int]func(exit)
}

func newChildren() *children {
	return &children{forks: make(chan struct{}, maxForks), born: make(chan struct{}, 1), waiting: map[int]func(exit){}}
}

// start runs a command in a group. ended is called from the reaper, and must not block.
func (c *children) start(group *cgroup.Group, cmd command, ended func(exit)) (int, error) {
	c.forks <- struct{}{}
	defer func() { <-c.forks }()
	return group.Spawn(func(attributes *syscall.SysProcAttr) (int, error) {
		attributes.Credential, attributes.Setctty = cmd.credential, cmd.terminal
		// The child inherits this thread's blocked signals.
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
		c.starting.RLock()
		defer c.starting.RUnlock()
		pid, err := syscall.ForkExec(cmd.args[0], cmd.args, &syscall.ProcAttr{Env: cmd.env, Files: cmd.files, Sys: attributes})
		if err == nil {
			c.adopt(pid, ended)
		}
		return pid, err
	})
}

func (c *children) adopt(pid int, ended func(exit)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting[pid] = ended
	nudge(c.born)
}

// reap ends with the process.
func (c *children) reap() {
	for {
		if err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WALL, nil); err == nil {
			c.reapOne()
		} else if errors.Is(err, unix.ECHILD) {
			<-c.born
		}
	}
}

func (c *children) reapOne() {
	c.reaping.Lock()
	defer c.reaping.Unlock()
	var how exit
	pid, _ := unix.Wait4(-1, &how.status, unix.WNOHANG|unix.WALL, &how.usage)
	if pid <= 0 {
		return
	}
	ended := c.claim(pid)
	if ended == nil {
		// It is an orphan, or was quicker than its start.
		c.starting.Lock()
		ended = c.claim(pid)
		c.starting.Unlock()
	}
	if ended != nil {
		ended(how)
	}
}

func (c *children) claim(pid int) func(exit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := c.waiting[pid]
	delete(c.waiting, pid)
	return ended
}
