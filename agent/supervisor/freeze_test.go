package supervisor

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/need"
)

const ticking = "trap 'echo >term' TERM; while :; do echo >>ticks; sleep 0.01; done"

func (r *rig) suspend(placement uint64, suspension uint32) {
	r.t.Helper()
	r.Suspend(placement, suspension)
	r.await(placement, "frozen", func(s *api.PartState) bool { return s.Report.Frozen == suspension })
}

func TestSuspendedPartStandsStill(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Start(1, r.spec(), r.launch("trap 'echo >usr1' USR1; "+ticking))
		r.line("ticks")
		r.suspend(1, 1)
		ticks := r.read("ticks")
		r.Signal(1, &api.SignalOrder{Signals: []uint32{uint32(unix.SIGCONT), uint32(unix.SIGUSR1)}, Count: 2})
		r.Prepare(2, r.spec())
		r.suspend(2, 1)
		r.Start(2, nil, r.launch("echo >late"))
		r.SetWalltime(2, 50*time.Millisecond)
		r.connect()
		r.suspend(1, 2)
		r.Start(3, r.spec(), r.launch("sleep 0.1"))
		r.exited(3, 0)
		r.expect("ticks", ticks)
		r.expect("late", "")
		r.SetWalltime(2, 0)
		r.Suspend(2, 0)
		r.exited(2, 0)
		r.Suspend(1, 0)
		r.line("usr1")
		r.until("the job runs again", func() bool { return r.read("ticks") != ticks })
		r.suspend(1, 3)
		r.Stop(1)
		r.exited(1, 137)
		r.expect("term", "")
	})
}

func TestPartThatEndsFrozenAndEmptyHoldsUpNoOther(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Prepare(1, r.spec())
		r.suspend(1, 1)
		r.Stop(1)
		r.ended(1, api.Ending_ENDING_STOPPED, -1)
		r.Start(2, r.spec(), r.launch("true"))
		r.exited(2, 0)
	})
}

func TestTaskWaitsForASuspensionToEnd(t *testing.T) {
	r := newRig(t)
	for placement, then := range []func(uint64){func(p uint64) { r.Suspend(p, 0) }, r.Stop} {
		placement := uint64(placement)
		r.Prepare(placement, r.spec())
		r.suspend(placement, 1)
		r.orderTask(placement, &api.TaskOrder{Id: "t", Order: &api.TaskOrder_Start{Start: r.program("sh", "-c", "echo >>ran")}})
		if ids, err := r.ListTasks(r.context(), placement); err != nil || len(ids) > 0 {
			t.Fatalf("a suspended part has the tasks %v (%v)", ids, err)
		}
		then(placement)
	}
	r.line("ran")
	r.ended(1, api.Ending_ENDING_STOPPED, -1)
	r.expect("ran", "\n")
}

func TestSuspendedPartLendsItsCores(t *testing.T) {
	if runtime.NumCPU() < 2 {
		need.Missing(t, "needs two CPUs")
	}
	r := cgroupRig(t, func(o *Options) { o.CPUs = uint32(runtime.NumCPU()) })
	start := func(placement uint64, name string, cpus int) func() string {
		spec := r.spec()
		spec.Cpus = uint32(cpus)
		r.Start(placement, spec, r.launch("echo $$ >"+name+"; "+gate))
		pid := r.pid(name)
		return func() string {
			var set unix.CPUSet
			r.must(unix.SchedGetaffinity(pid, &set))
			return fmt.Sprint(set.Count(), set)
		}
	}
	victim, _ := start(1, "victim", 1), start(2, "bystander", runtime.NumCPU()-1)
	own := victim()
	r.suspend(1, 1)
	if preemptor := start(3, "preemptor", 1); preemptor() != own || !strings.HasPrefix(own, "1 ") {
		t.Fatalf("the preemptor has the CPUs %s, and the victim had %s", preemptor(), own)
	}
	r.Stop(2)
	r.exited(2, 143)
	r.Suspend(1, 0)
	r.await(1, "thawed", func(s *api.PartState) bool { return !s.Frozen })
	if moved := victim(); moved == own || !strings.HasPrefix(moved, "1 ") {
		t.Fatalf("the victim resumed on %s, beside the preemptor on %s", moved, own)
	}
	// A part that ends while suspended gives back nothing that others have taken.
	r.suspend(1, 2)
	start(4, "second", runtime.NumCPU()-1)
	r.Stop(1)
	r.exited(1, 137)
	if late := start(5, "late", 1); strings.HasPrefix(late(), "1 ") {
		t.Fatalf("a job was pinned to %s when all cores were taken", late())
	}
}

func TestOutcomeSaysWhetherThePartWasDisturbed(t *testing.T) {
	r := newRig(t)
	usr1 := func(checkpoint bool) func(uint64) {
		return func(placement uint64) {
			r.Signal(placement, &api.SignalOrder{Signals: []uint32{uint32(unix.SIGUSR1)}, Count: 1, Checkpoint: checkpoint})
		}
	}
	for i, disturb := range []func(uint64){usr1(false), usr1(true), r.Stop} {
		placement, name := uint64(i), fmt.Sprint("set", i)
		r.Start(placement, r.spec(), r.launch("trap 'exit 0' USR1 TERM; echo >"+name+"; "+gate))
		r.line(name)
		disturb(placement)
		if o := r.exited(placement, 0).Outcome; o.Undisturbed != (i == 0) {
			t.Errorf("case %d ended as %v", i, o)
		}
	}
}

func TestLapsedLeaseFreezesUntilALeaderRenews(t *testing.T) {
	eachContainment(t, func(r *rig) {
		terms := &api.LeaseTerms{Version: 7, LostAfterNs: int64(time.Hour), Witnesses: []*api.Witness{{Name: "n2"}}}
		frozen := func(s *api.PartState) bool { return s.Frozen }
		r.Start(1, r.spec(), r.launch(ticking))
		r.Start(2, r.spec(), r.launch("echo >two; "+gate+"echo >stale"))
		r.Start(3, r.spec(), r.launch("echo >three; "+gate+"echo >suspended"))
		r.line("ticks")
		r.line("two")
		r.line("three")
		r.Renew(&api.Renewal{Terms: terms, StampNs: 1, FromNs: int64(Now() - time.Hour/2 + 50*time.Millisecond)})
		for placement := range uint64(3) {
			r.await(placement+1, "frozen", frozen)
		}
		ticks := r.read("ticks")
		r.touch("go")
		if r.connect(); r.Terms().GetVersion() != 7 {
			r.t.Errorf("the next agent is told the terms %v", r.Terms())
		}
		r.Renew(&api.Renewal{Terms: terms, FromNs: int64(Now())})
		r.Start(4, r.spec(), r.launch("echo >late"))
		r.await(4, "launched and frozen", func(s *api.PartState) bool { return s.Launched && s.Frozen })
		r.suspend(3, 1)
		r.expect("ticks", ticks)
		r.expect("late", "")

		r.Stop(2)
		r.Renew(&api.Renewal{Terms: terms, StampNs: 2, FromNs: int64(Now())})
		r.exited(2, 137)
		r.exited(4, 0)
		r.until("the job runs again", func() bool { return r.read("ticks") != ticks })
		r.expect("stale", "")
		r.expect("suspended", "")
		r.Suspend(1, 1)
	})
}
