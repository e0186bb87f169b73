package server

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// quickPass is a pass short enough for the proposer to wait for.
const quickPass = 2 * time.Millisecond

// planner lets one plan at a time be on its way, since each counts on the limits and reservations that the last one left.
type planner struct {
	// The lock is held from a plan's view until its commands are applied.
	sync.Mutex
	quick bool
	// failing is set while every pass panics.
	failing bool
}

// plan outlives a panic. A pass changes nothing, and every other server would meet the same
// state and die in turn, leaving none through which an operator could remove the cause.
func (t *term) plan(view *fsm.View) (decisions sched.Decisions, now time.Time) {
	began := t.now()
	now = inSiteZone(view, began)
	defer func() {
		cause := recover()
		if cause != nil && !t.planner.failing {
			t.log.Error("the scheduler has a bug, and starts nothing: hold the newest jobs or undo the last change of policy, and report this", "panic", cause, "stack", string(debug.Stack()))
		}
		if t.planner.failing = cause != nil; t.planner.failing {
			decisions.Wake = now.Add(time.Minute)
		}
	}()
	decisions = sched.Plan(view, t.presence.health, now)
	t.planner.quick = t.now().Sub(began) < quickPass
	return decisions, now
}

// schedule plans whenever something changed or a time that matters has come.
func (t *term) schedule(ctx context.Context) {
	for {
		wake, err := t.planAndPropose(ctx)
		if err != nil {
			t.pause(ctx, retryPause)
		}
		patience := forever
		if !wake.IsZero() {
			// The timer does not follow a step of the clock, so a long wait is checked now and then.
			patience = min(wake.Sub(t.now()), time.Minute)
		}
		if !t.waitFor(ctx, t.scheduleDue, patience) {
			return
		}
	}
}

// planAndPropose waits for the last command only, since commands are applied in order.
func (t *term) planAndPropose(ctx context.Context) (wake time.Time, err error) {
	t.lock(&t.planner.Mutex)
	defer t.planner.Unlock()
	decisions, now := t.plan(t.replica.view())
	commands := decisions.Commands(now)
	if len(commands) == 0 {
		return decisions.Wake, nil
	}
	defer t.scheduleDue.raise()
	for _, command := range commands[:len(commands)-1] {
		if err := t.send(ctx, command, func(fsm.Answer) {}); err != nil {
			return decisions.Wake, err
		}
	}
	_, err = t.propose(ctx, commands[len(commands)-1])
	return decisions.Wake, err
}

// planAhead plans on the state as an entry will leave it, so that a submission or an exit
// and the starts that it allows take one round of Raft and not two. done is due once the entry is applied.
func (t *term) planAhead(entry *api.Entry) (next *api.Command, done func()) {
	if t.server.term.Load() != t || slices.ContainsFunc(entry.Commands, mayBeLarge) || !t.planner.TryLock() {
		return nil, nil
	}
	if t.planner.quick {
		base := t.replica.view()
		ahead := base.Fork()
		if _, effects := ahead.Apply(base.Index+1, entry); effects.Schedule {
			d, _ := t.plan(ahead.Peek())
			// Anything but starts is rare, and is left to the next pass.
			if len(d.Starts) > 0 && len(d.Abandons)+len(d.Preemptions)+len(d.Resumes) == 0 {
				return &api.Command{Op: &api.Command_Place{Place: &api.PlaceOp{Placements: d.Starts, AfterIndex: base.Index}}}, t.planner.Unlock
			}
		}
	}
	t.planner.Unlock()
	return nil, nil
}

// mayBeLarge is true of a command that is not worth applying twice.
func mayBeLarge(command *api.Command) bool {
	return command.GetSubmit() == nil && command.GetReport() == nil
}
