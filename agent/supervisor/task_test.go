package supervisor

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

// readAll also ends at a terminal's EIO.
func (r *rig) readAll(file *os.File) string {
	r.must(file.SetReadDeadline(time.Now().Add(patience)))
	data, _ := io.ReadAll(file)
	return string(data)
}

func (r *rig) send(file *os.File, text string) {
	_, err := file.WriteString(text)
	r.must(err)
}

func (r *rig) taskExits(task *Task, code int32) {
	r.t.Helper()
	outcome, err := task.Wait(r.context())
	if r.must(err); outcome.GetExitCode() != code {
		r.t.Errorf("the task ended as %v, want code %d", outcome, code)
	}
	task.Release()
}

func TestTaskOutlivesItsAgent(t *testing.T) {
	r := newRig(t)
	r.Prepare(1, r.spec())
	program := r.program("sh", "-c", "echo >>runs; cat; echo $TMPDIR >/dev/stderr; exit 6")
	task, err := r.StartTask(r.context(), 1, "a", program)
	r.must(err)
	r.send(task.Stdin, "one ")
	task.Detach()
	r.connect()
	task, err = r.StartTask(r.context(), 1, "a", program)
	r.must(err)
	r.send(task.Stdin, "two")
	task.CloseStdin()
	if out, errors := r.readAll(task.Stdout), r.readAll(task.Stderr); out != "one two" || errors != r.TmpDir(1)+"\n" {
		t.Errorf("output %q, errors %q", out, errors)
	}
	r.taskExits(task, 6)
	r.expect("runs", "\n")
}

func TestTasksDieWithTheirPart(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Prepare(1, r.spec())
		killed, err := r.StartTask(r.context(), 1, "a", r.program("sh", "-c", daemon("daemon")+gate))
		r.must(err)
		left, err := r.StartTask(r.context(), 1, "b", r.program("sleep", "300"))
		r.must(err)
		pid := r.pid("daemon")
		killed.Signal(unix.SIGKILL)
		r.taskExits(killed, 137)
		r.Stop(1)
		if r.ended(1, api.Ending_ENDING_STOPPED, -1); processState(pid) != "" {
			r.t.Error("a task's daemon outlived the part")
		}
		r.taskExits(left, 143)
		for _, placement := range []uint64{1, 2} {
			if _, err := r.StartTask(r.context(), placement, "c", r.program("true")); err == nil {
				r.t.Errorf("a task started in part %d, which is not alive", placement)
			}
		}
	})
}

func TestInteractiveScriptHasATerminal(t *testing.T) {
	r := newRig(t)
	launch := r.launch(`trap 'echo caught; exit 9' INT; echo >set; while :; do sleep 0.01; done`)
	launch.Interactive, launch.Program.Terminal = true, &api.TerminalSize{Rows: 30, Columns: 100}
	r.Start(1, r.spec(), launch)
	task, err := r.AttachTask(r.context(), 1, ScriptTask)
	r.must(err)
	r.line("set")
	r.send(task.Terminal, "\x03")
	if report := r.exited(1, 9); report.Output != nil {
		t.Errorf("report: %v", report)
	}
	if out := r.readAll(task.Terminal); !strings.HasSuffix(out, "caught\r\n") {
		t.Errorf("the terminal shows %q", out)
	}
	r.taskExits(task, 9)
}

func TestReleaseHangsUpTheTerminal(t *testing.T) {
	r := newRig(t)
	r.Prepare(1, r.spec())
	program := r.program("sh", "-c", "echo mine >$(tty) && stty size >size; exec sleep 300")
	program.Terminal = &api.TerminalSize{Rows: 30, Columns: 100}
	task, err := r.StartTask(r.context(), 1, "a", program)
	r.must(err)
	if size := r.line("size"); size != "30 100" {
		t.Errorf("the terminal's size is %s", size)
	}
	task.Release()
	r.taskExits(task, 128+int32(unix.SIGHUP))
}
