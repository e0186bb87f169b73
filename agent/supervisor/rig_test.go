package supervisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/need"
)

const (
	patience = time.Minute
	// nobody owns the jobs when the tests run as root.
	nobody = 65534
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == Name {
		Main()
	}
	os.Exit(m.Run())
}

// rig plays the agent for a real supervisor.
type rig struct {
	*Client
	t       testing.TB
	options Options
	// dir is where jobs start, and they can write to it.
	dir    string
	owner  *api.Owner
	states map[uint64]*api.PartState
}

// newRig connects without cgroups, unless change says otherwise. At the end it checks that nothing is left behind.
func newRig(t testing.TB, change ...func(*Options)) *rig {
	t.Helper()
	top := t.TempDir()
	r := &rig{t: t, dir: filepath.Join(top, "work"), owner: &api.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}}
	r.options = Options{
		DataDir: filepath.Join(top, strings.Repeat("long", 30)), ScratchParent: filepath.Join(top, "scratch"),
		Host: "agent/n1", CPUs: 10000, NoCgroups: true, DeviceRoot: top,
	}
	for _, dir := range []string{filepath.Dir(top), top, r.dir, r.options.ScratchParent} {
		r.must(os.MkdirAll(dir, 0o755))
		r.must(os.Chmod(dir, 0o755))
	}
	if os.Getuid() == 0 {
		r.owner = &api.Owner{Uid: nobody, Gid: nobody, Groups: []uint32{nobody, 4242}}
		r.must(os.Chown(r.dir, nobody, nobody))
	}
	for _, change := range change {
		change(&r.options)
	}
	r.connect()
	t.Cleanup(r.shutDown)
	return r
}

func withCgroups(o *Options) { o.NoCgroups = false }

// cgroupRig needs the machine's own kind of cgroup.
func cgroupRig(t testing.TB, change ...func(*Options)) *rig {
	t.Helper()
	need.Root(t)
	r := newRig(t, append(change, withCgroups)...)
	if r.Containment() == string(cgroup.ProcessGroup) {
		need.Missing(t, "needs writable cgroups")
	}
	if want := os.Getenv("BATCHD_TEST_CONTAINMENT"); want != "" && r.Containment() != want {
		t.Fatalf("containment is %s, want %s", r.Containment(), want)
	}
	return r
}

func eachContainment(t *testing.T, test func(*rig)) {
	t.Run("process group", func(t *testing.T) { test(newRig(t)) })
	t.Run("cgroup", func(t *testing.T) { test(cgroupRig(t)) })
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) context() context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.t.Context()), patience)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) connect() {
	r.t.Helper()
	if r.Client != nil {
		r.Close()
	}
	client, err := Connect(r.context(), r.options)
	r.must(err)
	r.Client, r.states = client, map[uint64]*api.PartState{}
	r.take(r.Parts())
}

func (r *rig) take(states []*api.PartState) {
	for _, state := range states {
		r.states[state.Report.Placement] = state
	}
}

func (r *rig) shutDown() {
	r.connect()
	for placement := range r.states {
		r.Stop(placement)
	}
	r.Close()
	r.must(Wait(r.context(), r.options.DataDir))
	left := glob(r.options.ScratchParent, "*")
	for _, dir := range r.footprint().Cgroups {
		left = append(left, glob(dir, "")...)
	}
	if log, _ := os.ReadFile(filepath.Join(r.options.DataDir, homeDir, logName)); len(left) > 0 || len(log) > 0 {
		r.t.Errorf("the supervisor left %q and logged %q", left, log)
	}
}

func (r *rig) footprint() *api.Footprint {
	return openTestJournal(r.t, filepath.Join(r.options.DataDir, homeDir)).footprint
}

func (r *rig) spec() *api.PartSpec { return &api.PartSpec{Owner: r.owner, Cpus: 1} }

func (r *rig) program(args ...string) *api.Program {
	return &api.Program{Args: args, Dir: r.dir, Env: []string{"PATH=/usr/bin:/bin"}}
}

// launch runs a script with its output in the file "out".
func (r *rig) launch(script string) *api.Launch {
	return &api.Launch{Program: r.program(), Script: []byte(script), Output: &api.OutputPath{Path: r.path("out"), DefaultName: "job.o"}}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) await(placement uint64, what string, reached func(*api.PartState) bool) *api.PartState {
	r.t.Helper()
	timeout := time.After(patience)
	for r.states[placement] == nil || !reached(r.states[placement]) {
		select {
		case states, open := <-r.Updates():
			if !open {
				r.t.Fatalf("the supervisor went before part %d was %s", placement, what)
			}
			r.take(states)
		case <-timeout:
			r.t.Fatalf("part %d was never %s: %v", placement, what, r.states[placement])
		}
	}
	return r.states[placement]
}

func (r *rig) ready(placement uint64) {
	r.t.Helper()
	r.await(placement, "ready", func(s *api.PartState) bool { return s.Report.Ready })
}

// ended waits for a part to end, and checks how. A negative code stands for none.
func (r *rig) ended(placement uint64, ending api.Ending, code int32) *api.Report {
	r.t.Helper()
	report := r.await(placement, "ended", func(s *api.PartState) bool { return s.Report.Outcome != nil }).Report
	if o := report.Outcome; o.Ending != ending || (o.ExitCode == nil) != (code < 0) || code >= 0 && *o.ExitCode != code {
		r.t.Fatalf("part %d ended as %v, want %v with code %d; output: %q", placement, o, ending, code, r.read("out"))
	}
	return report
}

func (r *rig) exited(placement uint64, code int32) *api.Report {
	r.t.Helper()
	return r.ended(placement, api.Ending_ENDING_EXITED, code)
}

func (r *rig) read(name string) string {
	data, _ := os.ReadFile(r.path(name))
	return string(data)
}

func (r *rig) touch(name string) { r.must(os.WriteFile(r.path(name), nil, 0o644)) }

func (r *rig) expect(name, want string) {
	r.t.Helper()
	if got := r.read(name); got != want {
		r.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (r *rig) until(what string, reached func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// line waits for a job to write a line to a file.
func (r *rig) line(name string) string {
	r.t.Helper()
	r.until(name+" is written", func() bool { return strings.HasSuffix(r.read(name), "\n") })
	return strings.TrimSpace(r.read(name))
}

func (r *rig) pid(name string) int {
	r.t.Helper()
	pid, err := strconv.Atoi(r.line(name))
	r.must(err)
	return pid
}

// processState is the letter that ps shows, or empty for a process that is dead.
func processState(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	return strings.Trim(rest[:min(len(rest), 1)], "ZX")
}

// daemon is shell text that leaves a process with no parent, session, environment or descriptor of the job's.
func daemon(pidFile string) string {
	return fmt.Sprintf("(env -i setsid /bin/sh -c 'echo $$ >%[1]s; exec sleep 300' >/dev/null 2>&1 </dev/null &); until [ -s %[1]s ]; do sleep 0.01; done; ", pidFile)
}

// gate is shell text that waits for the test to touch the file "go".
const gate = "until [ -e go ]; do sleep 0.01; done; "
