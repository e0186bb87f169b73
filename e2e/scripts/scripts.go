// Package scripts runs command tests against the real binary and a batchd local of their own.
package scripts

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// patience bounds each wait for a condition.
const patience = 30 * time.Second

// Run runs testdata/*.txtar, for a package in cmd, with the binary and its links. Beside testscript's own commands there are:
//
//	cluster [FLAG...]         start batchd local, or start it again with the same state
//	stop-cluster              send it SIGTERM and wait
//	exits N COMMAND...        run a command, which must exit with N
//	until PATTERN COMMAND...  repeat a command until its stdout matches
func Run(t *testing.T) {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "batchd")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../batchd")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building batchd: %v\n%s", err, out)
	}
	if out, err := exec.Command(binary, "links", filepath.Dir(binary)).CombinedOutput(); err != nil {
		t.Fatalf("batchd links: %v\n%s", err, out)
	}
	t.Cleanup(func() {
		if !eventually(func() bool { return len(processesOf(binary)) == 0 }) {
			t.Errorf("processes were left behind: %v", processesOf(binary))
		}
	})
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			dir, err := os.MkdirTemp("/tmp", "batchd") //nolint:usetesting // A socket's path must be short.
			local := &scriptCluster{binary: binary, dir: dir, home: env.WorkDir}
			env.Values[localKey{}] = local
			env.Defer(func() {
				if err := local.close(); err != nil {
					t.Error(err)
				}
			})
			env.Setenv("PATH", filepath.Dir(binary)+":"+env.Getenv("PATH"))
			env.Setenv("BATCHD_SOCKET", local.socket())
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("USER", me.Username)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster":      func(ts *testscript.TestScript, _ bool, args []string) { ts.Check(localOf(ts).start(args)) },
			"stop-cluster": func(ts *testscript.TestScript, _ bool, _ []string) { ts.Check(localOf(ts).stop()) },
			"exits":        exitsCommand,
			"until":        untilCommand,
		},
	})
}

func eventually(holds func() bool) bool {
	for began := time.Now(); !holds(); time.Sleep(5*time.Millisecond + time.Since(began)/4) {
		if time.Since(began) > patience {
			return false
		}
	}
	return true
}

func processesOf(binary string) (found []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if path, _ := os.Readlink(link); path == binary {
			found = append(found, filepath.Dir(link))
		}
	}
	return found
}

func exitsCommand(ts *testscript.TestScript, _ bool, args []string) {
	got, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}

func untilCommand(ts *testscript.TestScript, _ bool, args []string) {
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	if !eventually(func() bool { return ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) }) {
		ts.Fatalf("stdout never matched %s", args[0])
	}
}

type localKey struct{}

func localOf(ts *testscript.TestScript) *scriptCluster { return ts.Value(localKey{}).(*scriptCluster) }

// scriptCluster is one script's batchd local.
type scriptCluster struct {
	binary, dir, home string
	daemon            *exec.Cmd
	ended             chan error
	log               bytes.Buffer
}

func (l *scriptCluster) socket() string { return filepath.Join(l.dir, "sock") }

func (l *scriptCluster) start(flags []string) error {
	daemon := exec.Command(l.binary, append([]string{"local", "--data-dir", filepath.Join(l.dir, "data"), "--socket", l.socket(), "--cpus", "4", "--mem", "4G"}, flags...)...)
	daemon.Env = append(os.Environ(), "HOME="+l.home)
	daemon.Stderr, daemon.WaitDelay = &l.log, time.Second
	if err := daemon.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	l.daemon, l.ended = daemon, ended
	go func() { ended <- daemon.Wait() }()
	eventually(func() bool { return l.listens() || len(ended) > 0 })
	if !l.listens() || !eventually(func() bool { return bytes.Contains(l.run("nodes", "--json"), []byte(`"state": "up"`)) }) {
		return errors.Join(errors.New("batchd local did not come up"), l.stop())
	}
	return nil
}

func (l *scriptCluster) listens() bool {
	conn, err := net.Dial("unix", l.socket())
	return err == nil && conn.Close() == nil
}

func (l *scriptCluster) run(args ...string) []byte {
	out, _ := exec.Command(l.binary, append(args, "--socket", l.socket(), "--timeout", "10s")...).Output()
	return out
}

func (l *scriptCluster) stop() error {
	daemon := l.daemon
	l.daemon = nil
	_ = daemon.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(patience, func() { _ = daemon.Process.Kill() }).Stop()
	if err := <-l.ended; err != nil {
		return fmt.Errorf("batchd local: %w\n%s", err, &l.log)
	}
	return nil
}

// close cancels the jobs first, since they would outlive the daemon.
func (l *scriptCluster) close() (err error) {
	if l.daemon != nil {
		l.run("cancel", "--all")
		if !eventually(func() bool { return string(l.run("status", "--json")) == "[]\n" }) {
			err = errors.New("jobs outlived their cancellation")
		}
		err = errors.Join(err, l.stop())
	}
	return errors.Join(err, os.RemoveAll(l.dir))
}
