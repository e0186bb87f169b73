package supervisor

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

// upgrade connects as an agent with another binary.
func (r *rig) upgrade() {
	r.t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(r.dir), "release")
	r.must(err)
	r.must(os.Chmod(dir, 0o755))
	r.options.Binary = filepath.Join(dir, "batchd")
	r.must(copyBinary(r.options.Binary))
	pid := r.PID()
	r.connect()
	running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	if linked, _ := os.Readlink(r.BinDir() + "/batchd"); running != r.options.Binary || r.PID() != pid || linked != running {
		r.t.Fatalf("supervisor %d runs %s, its jobs get %s, and %d answers with %q", pid, running, linked, r.PID(), r.Warnings())
	}
}

func TestSupervisorChangesItsBinaryUnderRunningJobs(t *testing.T) {
	eachContainment(t, func(r *rig) {
		usr1 := &api.SignalOrder{Signals: []uint32{uint32(unix.SIGUSR1)}, Count: 1}
		limited := r.spec()
		limited.MemBytes = 16 << 20
		r.Renew(&api.Renewal{FromNs: int64(Now()), StampNs: 1, Terms: &api.LeaseTerms{Version: 7, LostAfterNs: int64(time.Hour), Witnesses: []*api.Witness{{}}}})
		r.Start(1, r.spec(), r.launch("trap 'echo >>usr1' USR1; echo >set; until [ -e usr1 ]; do sleep 0.01; done; "+daemon("daemon")+gate+"exit 7"))
		r.Start(2, r.spec(), r.launch(ticking))
		r.Start(3, limited, r.launch(gate+"dd if=/dev/zero of=/dev/null bs=64M count=100000 2>/dev/null & sleep 300"))
		r.Start(4, r.spec(), r.launch("exit 4"))
		r.Prepare(5, r.spec())
		task, err := r.StartTask(r.context(), 5, "t", r.program("sh", "-c", "echo before; read word; echo $word; exit 3"))
		r.must(err)
		task.Detach()
		r.line("set")
		r.Signal(1, usr1)
		orphan := r.pid("daemon")
		r.line("ticks")
		r.suspend(2, 1)
		ticks := r.read("ticks")
		r.exited(4, 4)

		r.upgrade()
		r.upgrade()
		r.Signal(1, usr1)
		r.Start(1, r.spec(), r.launch("echo >twice"))
		task, err = r.AttachTask(r.context(), 5, "t")
		r.must(err)
		defer task.Detach()
		_, err = io.WriteString(task.Stdin, "after\n")
		r.must(err)
		said, _ := io.ReadAll(task.Stdout)
		if o, err := task.Wait(r.context()); string(said) != "before\nafter\n" || o.GetExitCode() != 3 || r.Terms().GetVersion() != 7 {
			r.t.Errorf("the task said %q and ended as %v (%v), under the terms %v", said, o, err, r.Terms())
		}
		r.Start(5, nil, r.launch("ls /proc/self/fd >fds"))
		r.exited(5, 0)
		r.expect("fds", "0\n1\n2\n3\n")
		r.touch("go")
		if r.exited(1, 7); processState(orphan) != "" {
			r.t.Error("a daemon outlived its job")
		}
		r.ended(3, api.Ending_ENDING_MEMORY, 143)
		r.exited(4, 4)
		r.expect("usr1", "\n")
		r.expect("twice", "")
		r.expect("ticks", ticks)
		r.Suspend(2, 0)
		r.until("the job runs again", func() bool { return r.read("ticks") != ticks })
		r.suspend(2, 2)
	})
}

func TestNoExitIsLostInAnUpgrade(t *testing.T) {
	r := newRig(t)
	const jobs = 40
	for i := range uint64(jobs) {
		r.Start(i, r.spec(), r.launch(fmt.Sprintf("sleep 0.%02d; echo >>ran; exit %d", 2*i, i)))
	}
	r.upgrade()
	r.upgrade()
	for i := range uint64(jobs) {
		r.exited(i, int32(i))
	}
	r.expect("ran", strings.Repeat("\n", jobs))
}

func TestSupervisorGoesOnWhenTheOtherBinaryCannotRun(t *testing.T) {
	r := newRig(t)
	r.Start(1, r.spec(), r.launch("echo >began; "+gate+"exit 7"))
	r.line("began")
	r.options.Binary = r.path("began")
	if r.connect(); !strings.Contains(fmt.Sprint(r.Warnings()), "keeps its binary") {
		t.Errorf("warnings: %q", r.Warnings())
	}
	r.touch("go")
	r.exited(1, 7)
}
