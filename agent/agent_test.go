package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
)

// site is an agent with its real supervisor, under a fake leader.
type site struct {
	*testing.T
	leader *fakeLeader
	config Config
	// user is an ordinary user if the test runs as root, and work a directory of theirs.
	user *account.User
	work string
	stop func() error
}

func newSite(t *testing.T) *site {
	const nobody = 65534
	uid := uint32(os.Geteuid())
	if uid == 0 {
		uid = nobody
	}
	user, err := account.ByUID(uid)
	must(t, err)
	dir := t.TempDir()
	s := &site{T: t, leader: newFakeLeader(t), user: user, work: filepath.Join(dir, "work"), stop: func() error { return nil }}
	must(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	s.mkdir("")
	s.config = Config{ScratchDir: dir, Config: host.Config{
		Name: "n1", DataDir: filepath.Join(dir, "data"), Socket: filepath.Join(dir, "s"),
		Join: []string{s.leader.daemon.Address}, TokenFile: s.leader.tokenFile, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	t.Cleanup(func() {
		_ = s.stop()
		// Every job that waits for a file ends once its directory is gone.
		must(t, os.RemoveAll(s.work))
		must(t, supervisor.Wait(context.WithoutCancel(t.Context()), s.config.DataDir))
	})
	return s
}

// freePorts finds a port for an agent, with the next one free for gossip.
func freePorts(t *testing.T) string {
	for {
		first, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		next, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first.Addr().(*net.TCPAddr).Port+1))
		must(t, first.Close())
		if err == nil {
			must(t, next.Close())
			return first.Addr().String()
		}
	}
}

func (s *site) start() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.Context()))
	ended := make(chan error, 1)
	s.config.Bind = freePorts(s.T)
	s.leader.with(func() { s.leader.health = nil })
	go func(config Config) { ended <- Run(ctx, config) }(s.config)
	s.stop = sync.OnceValue(func() error { cancel(); return <-ended })
	s.leader.await(s.T, "a session", func() bool { return len(ended) > 0 || s.leader.health != nil && s.leader.health.Busy != unchecked })
	if len(ended) > 0 {
		s.Fatal(s.stop())
	}
}

func (s *site) path(name string) string { return filepath.Join(s.work, name) }

func (s *site) mkdir(name string) {
	must(s.T, errors.Join(os.Mkdir(s.path(name), 0o755), os.Chown(s.path(name), int(s.user.UID), -1)))
}

func (s *site) write(name, text string) string {
	must(s.T, os.WriteFile(s.path(name), []byte(text), 0o755))
	return s.path(name)
}

func (s *site) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s *site) wantFile(name, want string) {
	s.Helper()
	if got := s.read(name); got != want {
		s.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

// gate is a line of script that waits for the file go.
func (s *site) gate() string {
	return fmt.Sprintf("while [ -d %s -a ! -e %s ]; do sleep 0.01; done\n", s.work, s.path("go"))
}

func (s *site) submit(placement uint64, script string, changes ...func(*api.JobSpec)) {
	blob := &api.Blob{Hash: pki.Hash([]byte(script)), Data: []byte(script)}
	a := assignment(placement, runIt)
	a.Part.Cpus = 1
	spec := a.Job.Spec
	spec.User, spec.SystemAccount, spec.Dir, spec.SubmitDir = s.user.Name, account.IsSystem(s.user.UID), s.work, s.work
	spec.Args, spec.ScriptHash = nil, blob.Hash
	for _, change := range changes {
		change(spec)
	}
	s.leader.assign(a, blob)
}

func (s *site) awaitStart(placement uint64) (report *api.Report) {
	s.Helper()
	s.leader.await(s.T, "a start", func() bool {
		report = s.leader.reports[placement]
		return report.GetStartedAtNs() != 0 || report.GetOutcome() != nil
	})
	return report
}

// awaitEnd checks that the final report, as text, holds each of texts.
func (s *site) awaitEnd(placement uint64, ending api.Ending, texts ...string) (report *api.Report) {
	s.Helper()
	s.leader.await(s.T, "an outcome", func() bool { report = s.leader.reports[placement]; return report.GetOutcome() != nil })
	for _, text := range append(texts, ending.String()) {
		if !strings.Contains(report.String(), text) {
			s.Fatalf("%v lacks %q", report, text)
		}
	}
	return report
}

func TestJobOutlivesItsAgentAndGetsItsHooksOnce(t *testing.T) {
	s := newSite(t)
	hook := "#!/bin/sh\nIFS='|'; echo \"$*|$PBS_JOBID\" | sed 's/cput=[^|]*/used/' >>" + s.path("hooks") + "\n"
	s.config.Prologue, s.config.Epilogue = s.write("prologue", hook), s.write("epilogue", hook)
	s.start()
	s.submit(1, "echo $(id -u) $PBS_JOBID $(cat $PBS_NODEFILE)\n"+s.gate()+"exit 7")
	s.awaitStart(1)
	must(t, s.stop())
	s.write("go", "")
	s.start()
	if code := s.awaitEnd(1, api.Ending_ENDING_EXITED).Outcome.GetExitCode(); code != 7 {
		t.Fatalf("exit code %d", code)
	}
	s.wantFile("work.o42", fmt.Sprintf("%d 42.head n1 n1\n", s.user.UID))
	who := fmt.Sprintf("42.head|%s|%s|work", s.user.Name, account.GroupName(s.user.GID))
	s.wantFile("hooks", who+"|nodes=1:ppn=1|batch||\n"+who+"|0|nodes=1:ppn=1|used|batch||7|\n")
}

func TestStartFailures(t *testing.T) {
	s := newSite(t)
	s.config.Prologue = s.write("prologue", "#!/bin/sh\necho says $4\ncase $4 in [12]) exit $4; esac")
	s.start()
	const failed = api.Ending_ENDING_START_FAILED
	for i, c := range []struct {
		change func(*api.JobSpec)
		ending api.Ending
		text   string
	}{
		{func(j *api.JobSpec) { j.Name = "1" }, api.Ending_ENDING_ABORTED, "the prologue exited with status 1: says 1"},
		{func(j *api.JobSpec) { j.Name = "2" }, failed, "says 2"},
		{func(j *api.JobSpec) { j.User = "no-such-user" }, failed, "not known"},
		{func(j *api.JobSpec) { j.User, j.SystemAccount = "root", false }, failed, "system account"},
		{func(j *api.JobSpec) { j.Group = "daemon" }, failed, "not a member"},
		{func(j *api.JobSpec) { j.StageIn = []*api.Staging{{NodePath: "in", HostPath: s.path("absent")}} }, failed, "absent"},
		{func(j *api.JobSpec) { j.StageIn = []*api.Staging{{NodePath: "in", Host: "far", HostPath: "x"}} }, failed, "far"},
	} {
		s.submit(uint64(i+1), "echo ran >ran", c.change)
		s.awaitEnd(uint64(i+1), c.ending, c.text)
	}
	s.wantFile("ran", "")
}

// shareHostUnlessRoot puts the agent on the server's host if the user is the server's own, whose files no other host reaches.
func (s *site) shareHostUnlessRoot() {
	if os.Geteuid() != 0 {
		s.config.Name = "head"
	}
}

func TestSpooledOutputIsDeliveredOrKept(t *testing.T) {
	s := newSite(t)
	s.shareHostUnlessRoot()
	s.start()
	s.submit(1, "echo one; echo oops >&2\n"+s.gate()+"echo two", func(j *api.JobSpec) { j.Output, j.Error = "later/out", "never/err" })
	spool := s.awaitStart(1).Output.Path
	s.mkdir("later")
	s.write("later/out", "earlier\n")
	must(t, os.Chown(s.path("later/out"), int(s.user.UID), -1))
	s.write("go", "")
	report := s.awaitEnd(1, api.Ending_ENDING_EXITED, "the error output is kept on "+s.config.Name, "never/err")
	s.wantFile("later/out", "earlier\none\ntwo\n")
	if report.Output.Host != "server/head" || report.Output.Path != s.path("later/out") || !report.Error.Spooled {
		t.Fatalf("got %v", report)
	}
	eventually(t, "the delivered file to leave the spool", func() bool { _, err := os.Stat(spool); return err != nil })
	if kept, err := os.ReadFile(report.Error.Path); string(kept) != "oops\n" {
		t.Fatalf("kept %q, %v", kept, err)
	}
}

func TestReadOutput(t *testing.T) {
	s := newSite(t)
	s.start()
	self, err := account.ByUID(uint32(os.Geteuid()))
	must(t, err)
	s.submit(1, "echo one two", func(j *api.JobSpec) { j.User, j.SystemAccount, j.Output = self.Name, true, "never/out" })
	kept := s.awaitEnd(1, api.Ending_ENDING_EXITED, "is kept").Output
	c, err := client.Dial(s.config.Socket)
	must(t, err)
	for _, host := range []string{kept.Host, "agent/gone"} {
		var out strings.Builder
		if n, err := c.ReadOutput(t.Context(), &api.Location{Host: host, Path: kept.Path}, 4, &out); out.String() != "two\n" || n != 4 || err != nil {
			t.Errorf("from %s: %q, %d, %v", host, out.String(), n, err)
		}
	}
	if _, err := c.ReadOutput(t.Context(), &api.Location{Host: kept.Host, Path: s.path("absent")}, 0, t.Output()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestStaging(t *testing.T) {
	s := newSite(t)
	s.shareHostUnlessRoot()
	s.start()
	s.mkdir("desk")
	s.write("desk/input", "data\n")
	s.submit(1, "mkdir out; tr a-z A-Z <$TMPDIR/input >out/result", func(j *api.JobSpec) {
		j.StageIn = []*api.Staging{{NodePath: "$TMPDIR", Host: "head.example.org", HostPath: s.path("desk/input")}}
		j.StageOut = []*api.Staging{{NodePath: "absent", HostPath: s.path("desk")}, {NodePath: "out", HostPath: s.path("desk")}}
	})
	s.awaitEnd(1, api.Ending_ENDING_EXITED, "was not staged out")
	s.wantFile("desk/out/result", "DATA\n")
}

func TestBusyNodeRefusesAndReturns(t *testing.T) {
	s := newSite(t)
	s.config.HealthCheck, s.config.HealthInterval = "! cat "+s.write("busy", "too hot\n"), 10*time.Millisecond
	s.start()
	s.submit(1, "true")
	s.awaitEnd(1, api.Ending_ENDING_REFUSED, "too hot")
	must(t, os.Remove(s.path("busy")))
	s.leader.await(t, "the node's return", func() bool { return s.leader.health.Busy == "" })
	s.submit(2, "true")
	s.awaitEnd(2, api.Ending_ENDING_EXITED)
}

func TestSilentLeaderIsLeftAndRemovalEndsTheAgent(t *testing.T) {
	s := newSite(t)
	s.start()
	s.leader.with(func() { s.leader.silent = true })
	s.leader.await(t, "a second session", func() bool { return s.leader.sessions == 2 })
	must(t, s.stop())
	s.leader.with(func() { s.leader.removed = true })
	if err := Run(t.Context(), s.config); err == nil || err.Error() != "the cluster refused this agent: n1 was removed" {
		t.Fatalf("got %v", err)
	}
}

func TestDeadSupervisorIsReplaced(t *testing.T) {
	s := newSite(t)
	s.start()
	s.submit(1, "echo $PPID >parent\n"+s.gate())
	s.awaitStart(1)
	var pid int
	eventually(t, "the supervisor's pid", func() bool { _, err := fmt.Sscanf(s.read("parent"), "%d\n", &pid); return err == nil })
	if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); !strings.HasPrefix(string(args), supervisor.Name+"\x00"+s.config.DataDir) {
		t.Fatalf("the script's parent is %q", args)
	}
	process, err := os.FindProcess(pid)
	must(t, errors.Join(err, process.Kill()))
	s.awaitEnd(1, api.Ending_ENDING_LOST)
	s.leader.await(t, "the node's return", func() bool { return s.leader.health.Busy == "" })
	s.submit(2, "true")
	s.awaitEnd(2, api.Ending_ENDING_EXITED)
}

func TestEphemeralAgentLeavesNothing(t *testing.T) {
	s := newSite(t)
	s.config.Ephemeral, s.config.Private = true, true
	s.start()
	s.submit(1, "echo $$\n"+s.gate())
	eventually(t, "the script's pid", func() bool { return s.read("work.o42") != "" })
	must(t, s.stop())
	if _, err := os.Stat("/proc/" + strings.TrimSpace(s.read("work.o42"))); err == nil {
		t.Fatal("the script is alive")
	}
}

func TestUnusableHookIsRefusedAtTheStart(t *testing.T) {
	s := newSite(t)
	open := s.write("open", "#!/bin/sh\n")
	must(t, os.Chmod(open, 0o777))
	for path, want := range map[string]string{
		s.path("absent"): "no such file", s.work: "not an executable", open: "other users",
		s.write("crlf", "#!/bin/sh\r\n"): "line endings", s.write("bare", "exit 0\n"): "#!/bin/sh",
	} {
		s.config.Epilogue = path
		if err := Run(t.Context(), s.config); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "--epilogue "+path) {
			t.Errorf("%s gave %v, want %q", path, err, want)
		}
	}
}
