package supervisor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/need"
)

func TestJobOutlivesItsAgentAndStartsOnce(t *testing.T) {
	r := newRig(t)
	launch := r.launch("echo ran; " + gate + "exit 7")
	r.Start(1, r.spec(), launch)
	r.line("out")
	first := r.PID()
	if r.connect(); r.PID() != first || !r.states[1].Launched {
		t.Fatalf("supervisor %d follows %d, with %v", r.PID(), first, r.states[1])
	}
	r.Start(1, r.spec(), launch)
	r.Forget(1)
	r.Close()
	r.touch("go")
	r.must(Wait(r.context(), r.options.DataDir))
	r.connect()
	r.Start(1, r.spec(), launch)
	r.SetNote(1, []byte("done"))
	r.await(1, "noted", func(s *api.PartState) bool { return string(s.Note) == "done" })
	r.exited(1, 7)
	r.expect("out", "ran\n")
	r.Forget(1)
	r.Close()
	r.must(Wait(r.context(), r.options.DataDir))
	if r.connect(); len(r.Parts()) > 0 {
		t.Errorf("not forgotten: %v", r.Parts())
	}
}

func TestSuccessorKillsWhatWasLeft(t *testing.T) {
	eachContainment(t, func(r *rig) {
		other := newRig(r.t)
		other.Start(2, other.spec(), other.launch(daemon("daemon")+gate))
		spec := r.spec()
		spec.Note = []byte("identity")
		r.Start(1, r.spec(), r.launch("exit 5"))
		r.Start(2, spec, r.launch(daemon("daemon")+gate))
		r.Prepare(3, r.spec())
		r.exited(1, 5)
		r.ready(3)
		ours, theirs, before := r.pid("daemon"), other.pid("daemon"), r.footprint()
		r.Suspend(2, 1)
		r.await(2, "frozen", func(s *api.PartState) bool { return s.Frozen && s.Report.StartedAtNs != 0 })
		r.must(unix.Kill(r.PID(), unix.SIGKILL))
		for range r.Updates() {
		}
		r.connect()
		r.exited(1, 5)
		r.ended(3, api.Ending_ENDING_LOST, -1)
		if report := r.ended(2, api.Ending_ENDING_LOST, -1); report.StartedAtNs == 0 || string(r.states[2].Note) != "identity" {
			r.t.Errorf("state: %v", r.states[2])
		}
		if processState(ours) != "" || processState(theirs) == "" {
			r.t.Error("the wrong daemon is alive")
		}
		for _, dir := range before.Cgroups {
			if len(glob(dir, "")) > 0 {
				r.t.Errorf("%s is left", dir)
			}
		}
	})
}

func TestSupervisorThatCannotGoOnEndsItsJobs(t *testing.T) {
	for name, upset := range map[string]func(*rig) error{
		"SIGTERM":           func(r *rig) error { return unix.Kill(r.PID(), unix.SIGTERM) },
		"no data directory": func(r *rig) error { r.Close(); return os.RemoveAll(r.options.DataDir) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Start(1, r.spec(), r.launch(daemon("daemon")+gate))
			pid := r.pid("daemon")
			r.must(upset(r))
			r.until("the supervisor exits", func() bool { return processState(r.PID()) == "" })
			if processState(pid) != "" {
				t.Error("the job lives on")
			}
		})
	}
}

func TestStopComesBeforeStart(t *testing.T) {
	r := newRig(t)
	r.Stop(1)
	r.Start(1, r.spec(), r.launch("echo ran"))
	r.ended(1, api.Ending_ENDING_STOPPED, -1)
	r.Prepare(2, r.spec())
	r.Abort(2, &api.Outcome{Ending: api.Ending_ENDING_ABORTED, Message: "the prologue says no"})
	r.Start(2, nil, r.launch("echo ran"))
	if o := r.ended(2, api.Ending_ENDING_ABORTED, -1).Outcome; o.Message != "the prologue says no" {
		t.Errorf("outcome: %v", o)
	}
	r.expect("out", "")
}

func TestFullDiskRefusesJobsAndRecordsExits(t *testing.T) {
	need.Root(t)
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"); err != nil {
		need.Missing(t, "needs to mount a tmpfs: "+err.Error())
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	r := newRig(t, func(o *Options) { o.DataDir = disk })
	launch := r.launch("head -c 2000000 /dev/zero; echo >full; " + gate + "exit 4")
	launch.Output.Path = r.path("no/out")
	r.Start(1, r.spec(), launch)
	r.line("full")
	large := r.spec()
	large.Note = make([]byte, minJournalBytes)
	r.Prepare(2, large)
	if o := r.ended(2, api.Ending_ENDING_REFUSED, -1).Outcome; !strings.Contains(o.Message, "no space left") {
		t.Errorf("outcome: %v", o)
	}
	// These notes fill the journal several times over.
	for range 500 {
		r.SetNote(1, make([]byte, 1000))
	}
	r.touch("go")
	r.exited(1, 4)
	r.Close()
	r.must(Wait(r.context(), disk))
	r.connect()
	r.exited(1, 4)
}

func TestJobsRunAfterTmpIsEmptied(t *testing.T) {
	r := newRig(t)
	r.must(os.RemoveAll(filepath.Dir(r.BinDir())))
	r.Start(1, r.spec(), r.launch("test -x "+r.BinDir()+"/batchd"))
	r.exited(1, 0)
}

func TestJobsRunWhenRootsTmpdirIsPrivate(t *testing.T) {
	need.Root(t)
	r := newRig(t, func(o *Options) {
		if err := os.Chmod(o.ScratchParent, 0o700); err != nil {
			t.Fatal(err)
		}
	})
	r.Start(1, r.spec(), r.launch("echo >$TMPDIR/a"))
	r.exited(1, 0)
}

func TestConnectSaysWhyItCannot(t *testing.T) {
	dir := t.TempDir()
	_, err := Connect(t.Context(), Options{DataDir: dir, ScratchParent: filepath.Join(dir, "absent")})
	if err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("error: %v", err)
	}
	if err := Wait(t.Context(), dir); err != nil {
		t.Error(err)
	}
}

func TestRebootKeepsExitsAndLosesTheRest(t *testing.T) {
	r := newRig(t)
	r.Start(1, r.spec(), r.launch("exit 5"))
	r.exited(1, 5)
	r.Close()
	r.must(Wait(r.context(), r.options.DataDir))
	j := openTestJournal(t, filepath.Join(r.options.DataDir, homeDir))
	r.must(j.begin(&api.Footprint{BootId: "an earlier boot"}, []*api.PartState{{Report: &api.Report{Placement: 2, StartedAtNs: 1}, Launched: true}}))
	r.connect()
	r.exited(1, 5)
	if o := r.ended(2, api.Ending_ENDING_LOST, -1).Outcome; o.Message != "the node restarted" {
		t.Errorf("outcome: %v", o)
	}
}
