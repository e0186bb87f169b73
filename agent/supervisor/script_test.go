package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/need"
)

func TestScriptRunsInItsSetting(t *testing.T) {
	r := newRig(t)
	spec := r.spec()
	spec.Files = []*api.PartFile{{Name: "nodes", Data: []byte("n1\n")}}
	launch := r.launch(`id -u; pwd; umask; echo "$1|$A|$CUDA_VISIBLE_DEVICES."; cat $NODES; stat -c %a $TMPDIR
mkdir $TMPDIR/d; ln -s "$PWD" $TMPDIR/d/link; chmod 500 $TMPDIR/d; rm -rf $TMPDIR/* 2>/dev/null; test -s $0 && echo kept
ls /proc/self/fd | wc -l; echo oops >&2; exit 3`)
	launch.Program.Args = []string{"two words"}
	launch.Program.Env = append(launch.Program.Env, "A=1", "A=2", "CUDA_VISIBLE_DEVICES=5", "TMPDIR=/x", "OPTIND=x", "NODES="+r.File(1, "nodes"))
	r.Start(1, spec, launch)
	report := r.exited(1, 3)
	r.expect("out", fmt.Sprintf("%d\n%s\n0022\ntwo words|2|.\nn1\n700\nkept\n4\noops\n", r.owner.Uid, r.dir))
	if report.StartedAtNs == 0 || report.Output.Path != r.path("out") || report.Output.Host != "agent/n1" || report.Error != nil {
		t.Errorf("report: %v", report)
	}
	r.until("the part's files are gone", func() bool { return len(glob(filepath.Dir(r.TmpDir(1)), "1.*")) == 0 })
	if r.read("out") == "" {
		t.Error("removing TMPDIR followed a link")
	}
}

func TestJobHasItsOwnersGroupsAndCanRunBatchd(t *testing.T) {
	need.Root(t)
	r := newRig(t)
	r.Start(1, r.spec(), r.launch("id -G; "+r.BinDir()+"/batchd-rsh -test.list '^TestInterpreter$'"))
	r.exited(1, 0)
	r.expect("out", "65534 4242\nTestInterpreter\n")
}

func TestJobInheritsNoIgnoredSignal(t *testing.T) {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGTTOU, unix.SIGPIPE)
	r := newRig(t)
	// Reset alone would leave them ignored.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTTOU, unix.SIGPIPE)
	signal.Reset()
	launch := r.launch("")
	launch.Program.Args = []string{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"}
	r.Start(1, r.spec(), launch)
	r.exited(1, 0)
	r.expect("out", "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
}

func TestOddVariablesArriveUnchanged(t *testing.T) {
	need.Program(t, "bash")
	r := newRig(t)
	odd := []string{"BASH_FUNC_module%%=() {  eval  $(x)\n}", "BASH_FUNC_cd%%=() { exit 9; }", "my.setting=\xff 1", "BASH_ENV=/dev/stdin"}
	launch := r.launch("")
	launch.Program.Args, launch.Program.Env = []string{"cat", "/proc/self/environ"}, append(launch.Program.Env, odd...)
	r.Start(1, r.spec(), launch)
	r.exited(1, 0)
	for _, variable := range odd {
		if !slices.Contains(strings.Split(r.read("out"), "\x00"), variable) {
			t.Errorf("%q is not in %q", variable, r.read("out"))
		}
	}
}

func TestInterpreter(t *testing.T) {
	for script, want := range map[string][]string{
		"#!/bin/bash\necho":                   {"/bin/bash"},
		"\ufeff#! /bin/bash \t-l\r\n":         {"/bin/bash", "-l"},
		"#!/usr/bin/env -S python3 -u\nprint": {"/usr/bin/env", "-S python3 -u"},
		"#PBS -l nodes=1\n#!/bin/csh":         {"/bin/zsh"},
		"#!\n":                                {"/bin/zsh"},
	} {
		if got := interpreter([]byte(script), "/bin/zsh"); !slices.Equal(got, want) {
			t.Errorf("%q runs under %q, want %q", script, got, want)
		}
	}
}

func TestMissingProgramIsAnExit(t *testing.T) {
	r := newRig(t)
	r.Start(1, r.spec(), r.launch("#!/no/such/python\n"))
	r.exited(1, 127)
	launch := r.launch("")
	launch.Program.Args = []string{"no-such-command"}
	r.Start(2, r.spec(), launch)
	r.exited(2, 127)
	if out := r.read("out"); !strings.Contains(out, "/no/such/python") || !strings.Contains(out, "no-such-command") {
		t.Errorf("output: %q", out)
	}
}

func TestMissingDirectoryFailsTheStart(t *testing.T) {
	r := newRig(t)
	launch := r.launch("true")
	launch.Program.Dir = r.path("gone")
	r.Start(1, r.spec(), launch)
	report := r.ended(1, api.Ending_ENDING_START_FAILED, -1)
	if want := "cannot enter the directory " + r.path("gone") + ": No such file or directory"; report.Outcome.Message != want || report.StartedAtNs != 0 {
		t.Errorf("report: %v", report)
	}
}

func TestOutputIntoDirectory(t *testing.T) {
	r := newRig(t)
	launch := r.launch("echo o; echo e >&2")
	launch.Program.Umask = new(uint32(0o077))
	launch.Output.Path, launch.Error = r.dir, &api.OutputPath{Path: r.dir, DefaultName: "job.e"}
	r.Start(1, r.spec(), launch)
	report := r.exited(1, 0)
	r.expect("job.o", "o\n")
	r.expect("job.e", "e\n")
	if info, _ := os.Stat(report.Error.Path); info.Name() != "job.e" || info.Mode() != 0o600 || report.Output.Path != r.path("job.o") {
		t.Errorf("mode %v, report %v", info.Mode(), report)
	}
}

func TestOutputThatCannotBeOpenedIsSpooled(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.path("precious"), []byte("mine"), 0o400))
	r.must(os.Symlink("precious", r.path("link")))
	// A stream's text is in the spool if it begins with a star.
	for i, c := range []struct{ output, errors, wantOutput, wantErrors string }{
		{"no/o", "e", "*o\n", "e\n"},
		{"o", "link", "o\n", "*e\n"},
		{"no/o", "no/e", "*o\n", "*e\n"},
		{"link", "link", "*o\ne\n", ""},
		{"both", "both", "o\ne\n", ""},
	} {
		launch := r.launch("echo o >>/dev/stdout; echo e >&2; echo >>runs")
		launch.Output.Path, launch.Error = r.path(c.output), &api.OutputPath{Path: r.path(c.errors)}
		r.Start(uint64(i), r.spec(), launch)
		report := r.exited(uint64(i), 0)
		text := func(where *api.Location, wanted string) string {
			data, _ := os.ReadFile(where.GetPath())
			if where.GetSpooled() && where.Wanted == r.path(wanted) && filepath.Dir(where.Path) == SpoolDir(r.options.DataDir) {
				return "*" + string(data)
			}
			return string(data)
		}
		if output, errors := text(report.Output, c.output), text(report.Error, c.errors); output != c.wantOutput || errors != c.wantErrors {
			t.Errorf("%q: got %q and %q", c, output, errors)
		}
	}
	r.expect("precious", "mine")
	r.expect("runs", "\n\n\n\n\n")
}

func TestStalledStartHoldsUpOnlyItsJob(t *testing.T) {
	r := newRig(t)
	r.must(unix.Mkfifo(r.path("fifo"), 0o666))
	r.must(os.Chmod(r.path("fifo"), 0o666))
	stalled := r.launch("echo >ran")
	stalled.Output.Path = r.path("fifo")
	for placement := range uint64(2 * maxForks) {
		r.Start(placement, r.spec(), stalled)
	}
	r.Start(100, r.spec(), r.launch("true"))
	r.exited(100, 0)
	r.Stop(0)
	r.ended(0, api.Ending_ENDING_STOPPED, -1)
	r.SetWalltime(1, time.Millisecond)
	r.ended(1, api.Ending_ENDING_START_FAILED, -1)
	r.expect("ran", "")
}

func TestBurstRunsEachScriptOnce(t *testing.T) {
	eachContainment(t, func(r *rig) {
		const jobs = 100
		for placement := range uint64(2 * jobs) {
			r.Start(placement%jobs, r.spec(), r.launch(fmt.Sprint("echo; exit ", placement%jobs)))
		}
		for placement := range uint64(jobs) {
			r.exited(placement, int32(placement))
		}
		r.expect("out", strings.Repeat("\n", jobs))
	})
}

// BenchmarkJob runs `true` as a script, eight at a time, from the order to the report of its end.
func BenchmarkJob(b *testing.B) {
	run := func(r *rig, b *testing.B) {
		spec, launch := r.spec(), r.launch("true")
		spec.Files = []*api.PartFile{{Name: "nodes", Data: []byte("n1\n")}}
		const width = 8
		started, ended := 0, 0
		b.ResetTimer()
		for ended < b.N {
			for ; started < min(ended+width, b.N); started++ {
				r.Start(uint64(started), spec, launch)
			}
			for _, state := range <-r.Updates() {
				if outcome := state.Report.Outcome; outcome != nil {
					if outcome.Ending != api.Ending_ENDING_EXITED {
						b.Fatal(outcome)
					}
					r.Forget(state.Report.Placement)
					ended++
				}
			}
		}
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
		var spent unix.Timespec
		// This is the kernel's ID for the CPU clock of a process.
		r.must(unix.ClockGettime(^int32(r.PID())<<3|2, &spent))
		b.ReportMetric(float64(spent.Nano())/1e3/float64(b.N), "supervisor-µs/job")
	}
	b.Run("process group", func(b *testing.B) { run(newRig(b), b) })
	b.Run("cgroup", func(b *testing.B) { run(cgroupRig(b), b) })
}

// BenchmarkStartUp starts a supervisor and waits for it to exit.
func BenchmarkStartUp(b *testing.B) {
	r := newRig(b, withCgroups)
	for b.Loop() {
		r.Close()
		r.must(Wait(b.Context(), r.options.DataDir))
		r.connect()
	}
}
