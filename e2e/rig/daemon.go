package rig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Every daemon has an address of its own, so they share a port. It is below the
// ephemeral range, and clear of a real batchd that listens on all addresses.
const port = 17430

// Daemon is a server, an agent or a batchd local. Each Start uses the same command line.
type Daemon struct {
	Name, Address, Socket, DataDir string
	// Args is the command line after the binary. Of a flag given twice, the last counts.
	Args []string
	// Program, if set, is run in place of batchd.
	Program string
	// Mounts maps a path to the file or directory that the daemon and its jobs find there instead. It needs Isolated.
	Mounts map[string]string

	cluster *Cluster
	account Account
	// binary is set by Upgrade.
	binary string
	// host is the process that holds the daemon's network namespace and host name.
	host int
	// disk is the process that holds the mount of its SmallDisk.
	disk int
	cmd  *exec.Cmd
	// exited is closed when cmd has been reaped.
	exited chan struct{}
	// wanted says that the daemon should be running.
	wanted, paused bool
}

func (c *Cluster) newDaemon(role, name string, flags []string) *Daemon {
	c.t.Helper()
	number := len(c.daemons) + 1
	ip, base := fmt.Sprintf("%s.%d", c.subnet, number), filepath.Join(c.Dir, fmt.Sprintf("%d-%s", number, name))
	d := &Daemon{Name: name, Address: fmt.Sprintf("%s:%d", ip, port), Socket: base + ".sock", DataDir: base, cluster: c, account: c.Admin.Account}
	d.Args = []string{role, "--name", name, "--bind", d.Address, "--socket", d.Socket, "--data-dir", d.DataDir}
	if len(c.Servers) > 0 {
		d.Args = append(d.Args, "--join", c.Servers[0].Address, "--token-file", c.Token(role))
	}
	d.Args = append(d.Args, flags...)
	if c.options.Hosts {
		d.host = c.makeHost(name, ip, number)
	}
	c.daemons = append(c.daemons, d)
	return d
}

// Local prepares the ordinary user's persistent batchd local, in its default directory.
func (c *Cluster) Local(flags ...string) *Daemon {
	d := &Daemon{Name: "local", Socket: filepath.Join(c.Work, "local.sock"), cluster: c, account: c.User.Account}
	d.DataDir = filepath.Join(c.Home(d.account), ".local", "state", "batchd")
	d.Args = append([]string{"local", "--socket", d.Socket}, flags...)
	c.daemons = append(c.daemons, d)
	return d
}

// Start runs the daemon and waits until its socket takes connections.
func (d *Daemon) Start() {
	d.cluster.t.Helper()
	d.launch()
	d.wanted = true
	d.cluster.Await("the socket of "+d.Name, func() bool {
		conn, err := net.Dial("unix", d.Socket)
		return err == nil && conn.Close() == nil
	})
}

// Fail runs a daemon that is expected to exit by itself. Stderr holds all that it printed.
func (d *Daemon) Fail() Result {
	d.cluster.t.Helper()
	before := len(d.Log())
	d.launch()
	return Result{Args: d.Args, Exit: d.AwaitExit(), Stderr: d.Log()[before:]}
}

func (d *Daemon) launch() {
	c := d.cluster
	c.t.Helper()
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	c.check(err)
	defer log.Close()
	args := slices.Concat(d.namespaces(), []string{cmp.Or(d.Program, d.binary, c.binary)}, d.Args)
	cmd, exited := exec.Command(args[0], args[1:]...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = c.Dir, c.environment(d.account), d.account.attributes(), log, log
	c.check(cmd.Start())
	d.cmd, d.exited, d.paused = cmd, exited, false
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
}

// namespaces is the words that put the daemon on a host of its own. Each program execs the next, so the pid stays.
func (d *Daemon) namespaces() []string {
	if !Isolated() || d.account.UID != 0 {
		return nil
	}
	const script = `while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@"`
	words := []string{"unshare", "--mount", "sh", "-c", script, "sh"}
	files, _ := filepath.Glob(filepath.Join(d.cluster.Dir, "etc", "*"))
	for _, file := range files {
		words = append(words, file, "/etc/"+filepath.Base(file))
	}
	for path, instead := range d.Mounts {
		words = append(words, instead, path)
	}
	words = append(words, "--")
	if d.disk != 0 {
		words = append([]string{"nsenter", "--target", strconv.Itoa(d.disk), "--mount"}, words...)
	}
	if d.host != 0 {
		return append(enter(d.host), words...)
	}
	return words
}

func (d *Daemon) signal(signal syscall.Signal) {
	d.cluster.t.Helper()
	if err := d.cmd.Process.Signal(signal); err != nil {
		d.cluster.t.Fatalf("send %q to %s: %v", signal, d.Name, err)
	}
}

// Kill ends the daemon with SIGKILL. An agent's supervisor and jobs go on.
func (d *Daemon) Kill() {
	d.cluster.t.Helper()
	d.signal(syscall.SIGKILL)
	d.AwaitExit()
}

// Terminate ends the daemon with SIGTERM and gives its exit status.
func (d *Daemon) Terminate() int {
	d.cluster.t.Helper()
	d.signal(syscall.SIGTERM)
	return d.AwaitExit()
}

// Upgrade restarts the daemon from another copy of the binary, and waits until its supervisor, if it has one, runs that too.
func (d *Daemon) Upgrade() {
	c := d.cluster
	c.t.Helper()
	d.binary = c.Write(fmt.Sprintf("../%s-%d/batchd", d.Name, d.cmd.Process.Pid), read(c.binary))
	d.Terminate()
	d.Start()
	c.Await("the supervisor of "+d.Name+" to change its binary", func() bool {
		pid := d.Supervisor()
		running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return d.Args[0] != "agent" || running == d.binary
	})
}

// MayExit says that the daemon is free to exit by itself from now on.
func (d *Daemon) MayExit() { d.wanted = false }

// AwaitExit waits until the daemon has exited and gives its status.
func (d *Daemon) AwaitExit() int {
	d.cluster.t.Helper()
	d.MayExit()
	d.cluster.Await(d.Name+" to exit", func() bool { return !d.running() })
	return d.cmd.ProcessState.ExitCode()
}

// Pause silences the daemon with SIGSTOP, leaving its connections open.
func (d *Daemon) Pause() {
	d.cluster.t.Helper()
	d.signal(syscall.SIGSTOP)
	d.paused = true
	d.cluster.Await(d.Name+" to stop", func() bool { return state(d.cmd.Process.Pid) == "T" })
}

// Continue undoes Pause.
func (d *Daemon) Continue() {
	d.cluster.t.Helper()
	d.signal(syscall.SIGCONT)
	d.paused = false
}

// Wipe removes the data directory of a daemon that is not running, as a new disk would.
func (d *Daemon) Wipe() {
	c := d.cluster
	c.t.Helper()
	d.AwaitNoSupervisor()
	c.check(os.RemoveAll(d.DataDir))
}

// AwaitNoSupervisor waits until the supervisor of an agent that is not running has seen its last job end.
func (d *Daemon) AwaitNoSupervisor() {
	d.cluster.t.Helper()
	d.cluster.Await("the supervisor of "+d.Name+" to exit", func() bool { return d.Supervisor() == 0 })
}

// KillSupervisor ends an agent's supervisor with SIGKILL, leaving the agent and the jobs.
func (d *Daemon) KillSupervisor() {
	c := d.cluster
	c.t.Helper()
	pid := d.Supervisor()
	if pid == 0 {
		c.t.Fatalf("%s has no supervisor", d.Name)
	}
	c.check(syscall.Kill(pid, syscall.SIGKILL))
	c.Await("the supervisor of "+d.Name+" to die", func() bool { return !Alive(pid) })
}

// Log is all that the daemon has printed, over all its starts.
func (d *Daemon) Log() string { return read(d.logPath()) }

func (d *Daemon) logPath() string { return strings.TrimSuffix(d.Socket, ".sock") + ".log" }

func (d *Daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.cmd != nil
	}
}

func (d *Daemon) crashed() bool { return d.wanted && !d.running() }
