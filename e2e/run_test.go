package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/e2e/rig"
)

// screen is a client on a terminal of its own. What the terminal shows goes to a file.
type screen struct {
	t            *testing.T
	c            *rig.Cluster
	client       *exec.Cmd
	master, tty  *os.File
	modes        unix.Termios
	log          string
	seen, marked int
}

func openScreen(t *testing.T, c *rig.Cluster, user rig.Client, args ...string) *screen {
	t.Helper()
	return openScreenOf(t, c, user, "batchd", args...)
}

func openScreenOf(t *testing.T, c *rig.Cluster, user rig.Client, program string, args ...string) *screen {
	t.Helper()
	blocking, tty, err := pty.Open()
	want(t, "error", err, nil)
	defer blocking.Close()
	// Only a master that does not block is really closed while it is being read.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	want(t, "error", err, nil)
	want(t, "error", unix.SetNonblock(fd, true), nil)
	log, err := os.CreateTemp(c.Work, "screen")
	want(t, "error", err, nil)
	s := &screen{t: t, c: c, master: os.NewFile(uintptr(fd), "master"), tty: tty, log: log.Name()}
	s.modes = s.mode()
	s.resize(30, 100)
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(log, s.master)
	}()
	t.Cleanup(func() {
		_, _ = s.master.Close(), tty.Close()
		<-copied
		if log.Close(); t.Failed() {
			t.Logf("the screen shows:\n%s", s.text())
		}
	})
	s.client = user.Env("TERM=vt220", "SHELL=/bin/sh").Command(t.Context(), program, args...)
	s.client.Stdin, s.client.Stdout, s.client.Stderr = tty, tty, tty
	s.client.SysProcAttr.Setsid, s.client.SysProcAttr.Setctty = true, true
	begin(t, s.client)
	return s
}

func (s *screen) mode() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	want(s.t, "error", err, nil)
	return *modes
}

func (s *screen) resize(rows, columns uint16) {
	want(s.t, "error", pty.Setsize(s.tty, &pty.Winsize{Rows: rows, Cols: columns}), nil)
}

func (s *screen) text() string {
	data, _ := os.ReadFile(s.log)
	return string(data)
}

func (s *screen) press(keys string) {
	_, err := s.master.WriteString(keys)
	want(s.t, "error", err, nil)
}

// await waits for text to appear after what was last awaited.
func (s *screen) await(text string) {
	s.t.Helper()
	s.c.Await(fmt.Sprintf("%q on the screen", text), func() bool {
		at := strings.Index(s.text()[s.seen:], text)
		if at >= 0 {
			s.seen += at + len(text)
		}
		return at >= 0
	})
}

// ask has the shell echo words, and gives what they come to.
func (s *screen) ask(words string) string {
	s.t.Helper()
	s.marked++
	s.press(fmt.Sprintf("echo %d'<'%s'>'\n", s.marked, words))
	s.await(fmt.Sprintf("%d<", s.marked))
	from := s.seen
	s.await(">")
	return s.text()[from : s.seen-1]
}

// wantExit checks the client's status, and that it left the terminal as it was.
func (s *screen) wantExit(status int) {
	s.t.Helper()
	want(s.t, "status", exitOf(s.c, s.client), status)
	want(s.t, "terminal modes", s.mode(), s.modes)
}

func TestRunGivesAShellATerminal(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	s := openScreen(t, c, c.User, "run", "-l", "nodes=n2+n1")
	want(t, "setting", s.ask("$TERM $BATCHD_NODE $PBS_ENVIRONMENT $(stty size)"), "vt220 n2 PBS_INTERACTIVE 30 100")
	s.resize(40, 120)
	c.Await("the new size", func() bool { return s.ask("$(stty size)") == "40 120" })

	s.press(`sh -c 'echo sleep""ing; exec sleep 600'` + "\n")
	s.await("sleeping")
	s.press("\x1a")
	s.await("Stopped")
	s.press(`kill -9 %1; sh -c 'echo sleep""ing; exec sleep 600'` + "\n")
	s.await("sleeping")
	s.press("\x03")
	s.await("^C")
	want(t, "status after Ctrl-C", s.ask("$?"), "130")

	s.press(`batchd exec --node n1 -- sh -c 'echo $BATCHD_NODE $(stty size)'; echo ba""ck` + "\n")
	s.await("n1 40 120")
	// Until exec has ended, what is typed goes to its command.
	s.await("back")
	// A process that keeps the terminal does not keep the client.
	s.press("nohup sleep 600 &\nexit 9\n")
	s.wantExit(9)
	want(t, "exit code", c.User.AwaitJob("1", "failed").ExitCode, 9)
}

func TestRunOnPipes(t *testing.T) {
	c, _ := oneNode(t, 1)
	got := c.User.Stdin("b\na\n").Try("run", "--", "sh", "-c", "sort; [ -t 0 ] || echo pipe >&2; exit 3")
	want(t, "result", fmt.Sprint(got.Exit, got.Stdout, got.Stderr), "3a\nb\npipe\n")
	want(t, "bytes of a quick command's output", len(c.User.Run("run", "--", "head", "-c", "3000000", "/dev/zero")), 3000000)
	wantRefusal(t, c.User.Try("run", "--cpus", "9", "--", "true"), "9")
}

func TestRunSaysWhyItWaitsAndCtrlCCancels(t *testing.T) {
	c, _ := oneNode(t, 1)
	holdNodes(c, "nodes=1")
	s := openScreen(t, c, c.User, "run")
	s.await("job 2 waits")
	s.await("CPU")
	s.press("\x03")
	s.wantExit(130)
	want(t, "state", c.User.Job("2").State, "cancelled")
}

func TestRunMovesOnFromANodeThatCannotStartIt(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgent("n1", "--cpus", "1")
	dir := c.Path("later")
	client := c.User.Stdin("kept\n").Command(t.Context(), "batchd", "run", "--dir", dir, "--", "sh", "-c", "cat >../runs")
	log, err := os.Create(c.Path("log"))
	want(t, "error", err, nil)
	defer log.Close()
	client.Stderr = log
	begin(t, client)
	c.Await("word of the failure", func() bool { return strings.Contains(c.Read("log"), "could not start on n1") })
	c.Mkdir("later")
	c.AddAgent("n2", "--cpus", "1")
	want(t, "status", exitOf(c, client), 0)
	wantLines(t, c.Lines("runs"), "kept")
}

func TestRunEndsWithItsClient(t *testing.T) {
	for name, vanish := range map[string]func(*screen){
		"killed":          func(s *screen) { _ = s.client.Process.Kill() },
		"terminal closed": func(s *screen) { _ = s.master.Close() },
		"terminated": func(s *screen) {
			_ = s.client.Process.Signal(syscall.SIGTERM)
			s.wantExit(129)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := oneNode(t, 1)
			s := openScreen(t, c, c.User, "run", "--", "sh", "-c", "trap 'echo hup >>runs' HUP; echo ready; while :; do sleep 1 & wait; done")
			s.await("ready")
			vanish(s)
			c.User.AwaitJob("1", "failed")
			want(t, "the job got SIGHUP", c.Lines("runs")[0], "hup")
			settle(c)
		})
	}
}

func TestRunTellsWhyItsJobWasKilled(t *testing.T) {
	c, _ := oneNode(t, 1)
	s := openScreen(t, c, c.User, "run", "--walltime", "1s", "--", "sleep", "600")
	s.await("its walltime is 1s")
	s.wantExit(143)

	s = openScreen(t, c, c.User, "run")
	c.Admin.Run("cancel", s.ask("$BATCHD_JOB_ID"))
	s.await("cancelled by")
	s.wantExit(137)
}

func TestRunTellsOfAMemoryKill(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 1)
	s := openScreen(t, c, c.User, "run", "--mem", "64M")
	s.press("head -c 300M /dev/zero | tail -n 1 >/dev/null\n")
	s.await("needed more than its 64M")
	s.wantExit(137)
}

func TestRunOutlastsAnElectionAndARestart(t *testing.T) {
	c := cluster(t, 3)
	agent, leader := c.AddAgent("n1", "--cpus", "1"), c.Leader()
	gate := c.Gate()
	c.User.AwaitJob(c.User.Submit(gate.Wait()), "running")
	s := openScreen(t, c, c.User.Via(leader), "run")
	s.await("waits")
	leader.Kill()
	leader.Start()
	gate.Open()
	s.await("starts on n1")
	pid := s.ask("$$")

	leader = c.Leader()
	leader.Kill()
	leader.Start()
	want(t, "shell after a restart of a server", s.ask("$$"), pid)
	agent.Kill()
	s.await("out of reach")
	agent.Start()
	want(t, "shell after a restart of the agent", s.ask("$$"), pid)
	s.press("exit\n")
	s.wantExit(0)
}
