package supervisor

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/batchd/batchd/api"
)

// ScriptTask is the task ID of an interactive job's script.
const ScriptTask = "script"

// The names of a task's files in a TaskReply.
const (
	stdinFile     = "stdin"
	stdoutFile    = "stdout"
	stderrFile    = "stderr"
	terminalFile  = "terminal"
	backlogSuffix = "-backlog"
)

// Task is the agent's hold on a process inside a part. The supervisor keeps its
// own copy of each file until Release or Forget, so the process notices nothing
// when the agent restarts, and unread output outlasts the process. The files take deadlines.
type Task struct {
	// Terminal is the master side, if the task has a terminal. Reading it fails with
	// EIO once no process has it open. Resize it through SyscallConn, since Fd ends its deadlines.
	Terminal *os.File
	// The pipes of a task with no terminal. Stdin is nil if it was closed before attaching.
	Stdin, Stdout, Stderr *os.File
	// The backlogs are files in memory, empty at first, for bytes on their way to or
	// from the task. Their contents and positions outlast the agent.
	StdinBacklog, StdoutBacklog, StderrBacklog *os.File

	client    *Client
	placement uint64
	id        string
}

// StartTask runs a program inside a prepared part, as its owner and in a session
// of its own. If the part has had a task with this ID, it attaches to that one.
// A missing command or directory is an exit status, with a message on the task's stderr.
func (c *Client) StartTask(ctx context.Context, placement uint64, id string, program *api.Program) (*Task, error) {
	return c.openTask(ctx, placement, &api.TaskOrder{Id: id, Order: &api.TaskOrder_Start{Start: program}})
}

// AttachTask gets the files of a task that has started. For ScriptTask, call it any time after Start.
func (c *Client) AttachTask(ctx context.Context, placement uint64, id string) (*Task, error) {
	return c.openTask(ctx, placement, &api.TaskOrder{Id: id, Order: &api.TaskOrder_Attach{Attach: true}})
}

// ListTasks gives the IDs of a part's tasks that are not released.
func (c *Client) ListTasks(ctx context.Context, placement uint64) ([]string, error) {
	reply, err := c.call(ctx, placement, &api.TaskOrder{Order: &api.TaskOrder_List{List: true}})
	return reply.GetIds(), err
}

func (c *Client) openTask(ctx context.Context, placement uint64, order *api.TaskOrder) (*Task, error) {
	reply, err := c.call(ctx, placement, order)
	if err != nil {
		return nil, err
	}
	files := map[string]*os.File{}
	for i, file := range reply.files {
		files[reply.Files[i]] = file
	}
	if len(files) < len(reply.Files) {
		closeFiles(reply.files...)
		return nil, errors.New("cannot attach to the task: the agent has too many open files")
	}
	return &Task{
		Terminal: files[terminalFile], Stdin: files[stdinFile], Stdout: files[stdoutFile], Stderr: files[stderrFile],
		StdinBacklog: files[stdinFile+backlogSuffix], StdoutBacklog: files[stdoutFile+backlogSuffix], StderrBacklog: files[stderrFile+backlogSuffix],
		client: c, placement: placement, id: order.Id,
	}, nil
}

// Wait gives the exit code and signal of the task's first process.
func (t *Task) Wait(ctx context.Context) (*api.Outcome, error) {
	reply, err := t.client.call(ctx, t.placement, &api.TaskOrder{Id: t.id, Order: &api.TaskOrder_Wait{Wait: true}})
	return reply.GetOutcome(), err
}

// CloseStdin gives a task on pipes the end of its input.
func (t *Task) CloseStdin() {
	closeFiles(t.Stdin)
	t.client.orderTask(t.placement, &api.TaskOrder{Id: t.id, Order: &api.TaskOrder_CloseStdin{CloseStdin: true}})
}

// Signal signals the task's process group, if its first process is alive. SIGKILL kills the task.
func (t *Task) Signal(signal syscall.Signal) {
	t.client.orderTask(t.placement, &api.TaskOrder{Id: t.id, Order: &api.TaskOrder_Signal{Signal: uint32(signal)}})
}

// Detach closes the agent's files and leaves the task to be attached again.
func (t *Task) Detach() {
	closeFiles(t.Terminal, t.Stdin, t.Stdout, t.Stderr, t.StdinBacklog, t.StdoutBacklog, t.StderrBacklog)
}

// Release closes the supervisor's files too, which hangs up a terminal and breaks
// pipes. Call it when done with a task. Its ID stays used, and Wait still answers.
func (t *Task) Release() {
	t.Detach()
	t.client.orderTask(t.placement, &api.TaskOrder{Id: t.id, Order: &api.TaskOrder_Release{Release: true}})
}

type taskReply struct {
	*api.TaskReply
	files []*os.File
}

func (c *Client) orderTask(placement uint64, order *api.TaskOrder) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Task{Task: order}})
}

func (c *Client) call(ctx context.Context, placement uint64, order *api.TaskOrder) (reply taskReply, err error) {
	replies := make(chan taskReply, 1)
	c.mu.Lock()
	c.lastCall++
	order.Call = c.lastCall
	c.calls[order.Call] = replies
	c.mu.Unlock()
	c.orderTask(placement, order)
	select {
	case reply = <-replies:
		if reply.Error != "" {
			err = errors.New(reply.Error)
		}
		return reply, err
	case <-ctx.Done():
		err = ctx.Err()
	case <-c.gone:
		err = ErrGone
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, order.Call)
	if len(replies) > 0 {
		closeFiles((<-replies).files...)
	}
	return reply, err
}

// answer hands a reply to its caller. c.mu is held.
func (c *Client) answer(reply taskReply) {
	if replies, ok := c.calls[reply.Call]; ok {
		delete(c.calls, reply.Call)
		replies <- reply
	} else {
		closeFiles(reply.files...)
	}
}
