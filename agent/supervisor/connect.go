package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

const (
	// Name is the argv[0] for which a program that calls Connect must call Main.
	Name = "batchd-supervisor"
	// Grace is the time between SIGTERM and SIGKILL.
	Grace = 2 * time.Second

	// homeDir, inside the data directory, holds the socket, the log and the journal.
	// A supervisor holds a lock on it for as long as it lives.
	homeDir    = "supervisor"
	socketName = "socket"
	logName    = "log"
	binDir     = "bin"
	tmpName    = "tmp"

	lockPoll = 2 * time.Millisecond
)

// Options describes the node to its supervisor.
type Options struct {
	// DataDir is the agent's. The supervisor uses "supervisor" and "spool" inside it.
	DataDir string
	// Host is the agent's role/name, for the Locations in reports.
	Host string
	// CPUs and GPUs are what the node advertises, which may exceed the hardware.
	CPUs, GPUs uint32
	// ScratchParent is where a new supervisor makes its scratch directory. Empty means os.TempDir().
	// Root uses /tmp instead of one that users cannot reach.
	ScratchParent string
	// NoCgroups makes a new supervisor hold jobs by process group although it could make cgroups.
	NoCgroups bool
	// DeviceRoot holds the dev, proc and sys in which GPUs are looked for. Empty means "/".
	DeviceRoot string
	// Binary is what a supervisor that is running already changes to, under its jobs. Empty means this process's.
	Binary string
}

// SpoolDir is where a supervisor puts output whose path could not be opened. Only the agent's user can enter it.
func SpoolDir(dataDir string) string { return filepath.Join(dataDir, "spool") }

// Connect joins the data directory's supervisor, starting one if there is none.
// It displaces any earlier client. ctx bounds the connecting only.
func Connect(ctx context.Context, o Options) (*Client, error) {
	home, err := filepath.Abs(filepath.Join(o.DataDir, homeDir))
	if err != nil {
		return nil, err
	}
	scratchParent, err := filepath.Abs(cmp.Or(o.ScratchParent, os.TempDir()))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	hello := &api.SupervisorHello{
		Format: api.Format, Host: o.Host, Cpus: o.CPUs, Gpus: o.GPUs,
		DetectedGpus: detectGPUs(cmp.Or(o.DeviceRoot, "/")), ScratchParent: scratchParent, NoCgroups: o.NoCgroups,
	}
	for {
		conn, fresh, err := dialOrStart(home)
		if err != nil {
			return nil, fmt.Errorf("cannot start the supervisor: %w", err)
		}
		if conn != nil {
			client, err := greet(ctx, conn, hello, cmp.Or(o.Binary, "/proc/self/exe"))
			if !errors.Is(err, ErrGone) {
				return client, err
			}
			if fresh && ctx.Err() == nil {
				return nil, fmt.Errorf("the supervisor ended as it started: see %s", filepath.Join(home, logName))
			}
		}
		// The supervisor that holds the lock is on its way out, or is changing its binary.
		if err := pause(ctx); err != nil {
			return nil, fmt.Errorf("the supervisor in %s does not answer: %w", home, err)
		}
	}
}

// Wait returns once the data directory has no supervisor. One exits, leaving only
// its journal and spool, when it has no client and all its parts have ended.
func Wait(ctx context.Context, dataDir string) error {
	home, err := os.Open(filepath.Join(dataDir, homeDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer home.Close()
	for {
		if locked, err := tryLock(home); locked {
			return unix.Flock(int(home.Fd()), unix.LOCK_UN)
		} else if err != nil {
			return err
		}
		if err := pause(ctx); err != nil {
			return fmt.Errorf("the supervisor in %s is still running: %w", home.Name(), err)
		}
	}
}

func pause(ctx context.Context) error {
	time.Sleep(lockPoll)
	return ctx.Err()
}

func tryLock(dir *os.File) (bool, error) {
	err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// dialOrStart gives no connection while a supervisor holds the lock but does not listen.
func dialOrStart(path string) (conn *net.UnixConn, fresh bool, err error) {
	home, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer home.Close()
	// A socket's address holds 108 bytes, which a data directory may exceed.
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", home.Fd(), socketName)}
	if fresh, err = tryLock(home); !fresh {
		conn, _ = net.DialUnix("unix", nil, address)
		return conn, false, err
	}
	_ = os.Remove(address.Name)
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, false, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	// The first connection is made before the supervisor is, which therefore never waits for an agent that has died.
	if conn, err = net.DialUnix("unix", nil, address); err != nil {
		return nil, false, err
	}
	if err := startSupervisor(home, listener); err != nil {
		conn.Close()
		return nil, false, err
	}
	return conn, true, nil
}

func startSupervisor(home *os.File, listener *net.UnixListener) error {
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	log, err := os.OpenFile(filepath.Join(home.Name(), logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{Name, home.Name()}, Env: []string{}, Dir: "/",
		Stderr: log, ExtraFiles: []*os.File{home, socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	// The supervisor is meant to outlive this process, so nobody waits for the goroutine that reaps it.
	go func() { _ = cmd.Wait() }()
	return nil
}

func greet(ctx context.Context, conn *net.UnixConn, hello *api.SupervisorHello, binary string) (*Client, error) {
	l := newLink(conn)
	if fd, err := unix.Open(binary, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		l.send(hello, fd)
	} else {
		l.send(hello)
	}
	greeting := &api.SupervisorGreeting{}
	keep := context.AfterFunc(ctx, l.close)
	err := l.receive(greeting)
	switch {
	case !keep() || err != nil:
		err = ErrGone
	case greeting.Error != "":
		err = errors.New(greeting.Error)
	default:
		err = api.CheckFormat("the running supervisor", greeting.Format)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return newClient(l, greeting), nil
}
