package agent

import (
	"context"
	"errors"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
)

// clientGrace is how long a task outlives a client that has gone. It is longer than a daemon takes to exit.
const clientGrace = 2 * time.Second

// visit is one stream of a task's client.
type visit struct {
	// ctx ends when the stream breaks.
	ctx   context.Context
	first *api.TaskInput
	// program is nil unless the visit may start the task.
	program *api.Program
	// in is closed when the client lets go of the task.
	in  chan *api.TaskInput
	out chan *api.TaskOutput
	// ended takes the stream's last word.
	ended chan error
}

// claim is the right to work a task's files, and the duty to end the task
// unless a newer claim takes over. Each task that is not released has one.
type claim struct {
	part  *part
	id    string
	tasks *supervisor.Client
	yield context.CancelFunc
	done  chan struct{}
}

// adoptTasks gives the clients of an earlier agent's tasks time to come back. It runs before the loop.
func (a *agent) adoptTasks() {
	for placement, p := range a.node.parts {
		// An error means that the supervisor is gone, and its tasks with it.
		ids, _ := a.supervisor.ListTasks(a.running, placement)
		for _, id := range ids {
			a.claimTask(p, id, nil)
		}
	}
}

// claimTask runs in the loop. With no visit, the claim only waits for one.
func (a *agent) claimTask(p *part, id string, v *visit) {
	ctx, yield := context.WithCancel(a.running)
	c, previous := &claim{p, id, a.supervisor, yield, make(chan struct{})}, p.claims[id]
	if p.claims == nil {
		p.claims = map[string]*claim{}
	}
	p.claims[id] = c
	a.steps.Go(func() {
		defer close(c.done)
		defer yield()
		if previous != nil {
			previous.yield()
			<-previous.done
		}
		if v == nil {
			a.awaitClient(ctx, p)
		} else if !a.host(ctx, c, v) {
			if pause(ctx, clientGrace); host.RelayGone(v.ctx) {
				a.awaitClient(ctx, p)
			}
		}
		if ctx.Err() != nil {
			return
		}
		c.hangUp(a.running)
		a.post(a.running, func() {
			if p.claims[id] == c {
				delete(p.claims, id)
				a.node.converge(p)
			}
		})
	})
}

// awaitClient gives a task's client time to come back. That time starts afresh
// while the part is frozen, since the client may be one of the job's own processes.
func (a *agent) awaitClient(ctx context.Context, p *part) {
	const step = 5 * time.Second
	for left := api.TaskPatience; left > 0; left -= step {
		var frozen bool
		if pause(ctx, step); a.ask(ctx, func() { frozen = p.state.GetFrozen() }) != nil {
			return
		} else if frozen {
			left = api.TaskPatience
		}
	}
}

// host serves a visit, and reports whether the client let go of the task.
func (a *agent) host(ctx context.Context, c *claim, v *visit) bool {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(v.ctx, stop)()
	task, err := a.openTask(ctx, c, v.program)
	if err == nil {
		err = relayTask(ctx, task, c.part.placement, v)
		task.Detach()
	}
	switch {
	case err == nil:
		v.ended <- nil
	case ctx.Err() != nil:
		v.ended <- connect.NewError(connect.CodeUnavailable, "the stream was interrupted")
	case errors.Is(err, supervisor.ErrGone):
		v.ended <- connect.Errorf(connect.CodeFailedPrecondition, "%s lost the command, since its supervisor ended", a.config.Name)
	default:
		v.ended <- connect.Errorf(connect.CodeFailedPrecondition, "%s: %v", a.config.Name, err)
	}
	return err == nil
}

func (a *agent) openTask(ctx context.Context, c *claim, program *api.Program) (*supervisor.Task, error) {
	if program != nil {
		return c.tasks.StartTask(ctx, c.part.placement, c.id, program)
	}
	if c.id == supervisor.ScriptTask {
		if err := a.awaitScript(ctx, c.part); err != nil {
			return nil, err
		}
	}
	return c.tasks.AttachTask(ctx, c.part.placement, c.id)
}

// hangUp ends a task as a closed terminal does, and kills one that stays.
func (c *claim) hangUp(ctx context.Context) {
	task, err := c.tasks.AttachTask(ctx, c.part.placement, c.id)
	if err != nil {
		return
	}
	task.Signal(syscall.SIGHUP)
	task.Signal(syscall.SIGCONT)
	task.Release()
	ctx, cancel := context.WithTimeout(ctx, supervisor.Grace)
	defer cancel()
	if _, err := task.Wait(ctx); err != nil {
		task.Signal(syscall.SIGKILL)
	}
}
