package agent

import (
	"context"
	"os"
	"time"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
)

const (
	inputBacklog       = 64
	firstCheckPatience = 200 * time.Millisecond
)

// loop feeds the node its inputs, one at a time.
func (a *agent) loop(ctx context.Context) {
	defer a.steps.Wait()
	for {
		select {
		case input := <-a.inputs:
			// A step that the agent's own stopping cut short has no result.
			if ctx.Err() == nil {
				input()
			}
		case <-ctx.Done():
			return
		}
	}
}

// post has the loop run input.
func (a *agent) post(ctx context.Context, input func()) { send(ctx, a.inputs, input) }

// ask is post that waits for input to have run. After an error the caller must not read what input writes.
func (a *agent) ask(ctx context.Context, input func()) error {
	done := make(chan struct{})
	a.post(ctx, func() { input(); close(done) })
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *agent) connected(s *session) {
	a.session = s
	s.outbox.putHealth(a.node.health)
	a.node.connected()
}

// What follows is the node's effects, and so runs in the loop.

func (a *agent) now() time.Time { return time.Now() }

func (a *agent) uptime() lease.Instant { return supervisor.Now() }

func (a *agent) pulse(pulse *api.Pulse) {
	if a.session != nil {
		a.session.outbox.putPulse(pulse)
	}
}

func (a *agent) begin(s step) {
	ctx, interrupt := context.WithCancel(a.running)
	a.interrupts[s.placement] = interrupt
	a.steps.Go(func() {
		defer interrupt()
		result := a.perform(ctx, s)
		if result.failure != nil && ctx.Err() == nil {
			a.config.Log.Warn("cannot start a job", "job", s.job.ID(), "cause", result.failure.Message)
		}
		a.post(a.running, func() {
			delete(a.interrupts, s.placement)
			a.node.stepDone(s.placement, result)
		})
	})
}

func (a *agent) interrupt(placement uint64) { a.interrupts[placement]() }

func (a *agent) report(report *api.Report) { a.session.outbox.putReport(report) }

func (a *agent) announce(health *api.Health) {
	switch before := a.health.Swap(health).GetBusy(); {
	case health.Busy == unchecked:
	case health.Busy != "":
		a.config.Log.Warn("the node is busy", "cause", health.Busy)
	case before != unchecked:
		a.config.Log.Info("the node is no longer busy")
	}
	if a.session != nil {
		a.session.outbox.putHealth(health)
	}
	if a.gossip != nil {
		a.gossip.SetHealth(health)
	}
}

// discard may free gigabytes, which the loop does not wait for.
func (a *agent) discard(path string) { a.steps.Go(func() { _ = os.Remove(path) }) }

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
