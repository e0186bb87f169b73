package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
)

// The descriptors that Connect hands over.
const (
	homeFD     = 3
	listenerFD = 4
)

// clearTimeout is how long the processes of an earlier supervisor get to die.
const clearTimeout = 10 * time.Second

// Main is the supervisor process. It does not return.
func Main() {
	if len(os.Args) != 2 && len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "batchd: the supervisor is started by batchd agent, not by hand")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		slog.Error("the supervisor gives up", "error", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(homePath string, rest []string) (err error) {
	var handover *api.Handover
	socketFD := listenerFD
	if len(rest) > 0 {
		if handover, err = readHandover(rest[0]); err != nil {
			return err
		}
		socketFD = int(handover.Listener)
	}
	terminated, err := settleProcess()
	if err != nil {
		return err
	}
	// The lock on home lasts until this process is gone.
	home := os.NewFile(homeFD, homePath)
	defer runtime.KeepAlive(home)
	socket := os.NewFile(uintptr(socketFD), socketName)
	listener, err := net.FileListener(socket)
	socket.Close()
	if err != nil {
		return err
	}
	var s *supervisor
	var first arrival
	if handover != nil {
		s, err = resumeSupervisor(home, handover)
	} else if first, err = acceptAgent(listener); err == nil {
		if s, err = openSupervisor(home, first.hello); err != nil {
			first.link.send(&api.SupervisorGreeting{Format: api.Format, Error: err.Error()})
			first.link.close()
		}
	}
	if err != nil {
		return err
	}
	go s.children.reap()
	s.serve(listener.(*net.UnixListener), first, terminated)
	_ = unix.Unlinkat(homeFD, socketName, 0)
	ctx, cancel := context.WithTimeout(context.Background(), clearTimeout)
	defer cancel()
	return errors.Join(s.tree.Close(ctx), s.scratch.close())
}

// settleProcess sheds what the agent's way of starting would otherwise pass on to every job.
func settleProcess() (terminated <-chan os.Signal, err error) {
	inherited, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range inherited {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > listenerFD && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	unix.CloseOnExec(homeFD)
	unix.Umask(0o022)
	// An ignored signal stays ignored across exec, while a caught one returns to its default.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	term := make(chan os.Signal, 1)
	signal.Notify(term, unix.SIGTERM)
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	// A job that the kernel may not kill would hang at its memory limit.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	// MPI over RDMA locks its buffers. Go itself gives children the first limit on open files.
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})
	// Each fork holds a processor until its exec.
	runtime.GOMAXPROCS(maxForks + 2)
	return term, os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

func newSupervisor(home *os.File, j *journal, scratch *scratch, tree *cgroup.Tree, cores *cgroup.Cores) *supervisor {
	s := &supervisor{
		home: home, journal: j, scratch: scratch, tree: tree, cores: cores, children: newChildren(),
		parts: map[uint64]*part{}, changed: make(chan struct{}, 1),
	}
	s.leaseTimer = time.AfterFunc(math.MaxInt64, s.checkLease)
	return s
}

// openSupervisor takes over from the last supervisor, however that one ended.
func openSupervisor(home *os.File, hello *api.SupervisorHello) (*supervisor, error) {
	j, err := openJournal(home)
	if err != nil {
		return nil, fmt.Errorf("cannot open the supervisor's journal: %w", err)
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	footprint := &api.Footprint{BootId: strings.TrimSpace(string(bootID)), Tree: rand.Uint64()}
	cause := "the node restarted"
	if last := j.footprint; last != nil && last.BootId == footprint.BootId {
		cause = "the node's supervisor died"
		ctx, cancel := context.WithTimeout(context.Background(), clearTimeout)
		defer cancel()
		if err := cgroup.Clear(ctx, last.Tree, last.Cgroups); err != nil {
			return nil, fmt.Errorf("cannot end the jobs of the last supervisor: %w; free what they wait for, or restart the node", err)
		}
	}
	if j.damage != nil {
		return nil, fmt.Errorf("%w, so this node cannot tell which jobs it has started: with its agent stopped, restart the node, "+
			"run batchd node declare-dead %s, delete %s/journal.*, and start the agent", j.damage, api.HostName(hello.Host), home.Name())
	}
	states := j.bereave(cause, time.Now())
	scratch, err := openScratch(hello.ScratchParent, j.footprint.GetScratch())
	if err != nil {
		return nil, fmt.Errorf("cannot make a scratch directory for jobs: %w; set --scratch-dir or TMPDIR to a directory that every user can reach", err)
	}
	cores := cgroup.ReadCores()
	tree := cgroup.Open(footprint.Tree, !hello.NoCgroups)
	footprint.Scratch, footprint.Cgroups = scratch.path, tree.Dirs
	if err := j.begin(footprint, states); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write the supervisor's journal: %w", err), tree.Close(context.Background()), scratch.close())
	}
	s := newSupervisor(home, j, scratch, tree, cores)
	for _, state := range states {
		s.addPart(state.Report.Placement, state)
	}
	return s, nil
}
