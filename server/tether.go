package server

import (
	"context"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
)

// tetherSlack is how long an interactive job waits unwatched: long enough for its client to find a new leader.
const tetherSlack = 5 * time.Second

// tethers holds the interactive jobs that have not started, with when their client was last seen.
// Once such a job runs, its node notices the client's going.
type tethers struct {
	added signal
	mu    sync.Mutex
	seen  map[uint64]time.Time
}

func (ts *tethers) add(number uint64) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.seen == nil {
		ts.seen = map[uint64]time.Time{}
	}
	ts.seen[number] = time.Now()
	ts.added.raise()
}

// cancelUntethered cancels the interactive jobs whose client has vanished.
func (t *term) cancelUntethered(ctx context.Context) {
	for job := range t.replica.view().Jobs() {
		if job.Spec.Interactive {
			t.interactive.add(job.Number)
		}
	}
	for t.interactive.added.wait(ctx) {
		for left := true; left && pause(ctx, api.HeartbeatInterval); {
			op := &api.ControlOp{Action: api.JobAction_JOB_ACTION_CANCEL, States: []api.JobState{api.Pending, api.Held, api.Starting}}
			if op.Targets, left = t.untethered(); len(op.Targets) > 0 {
				_, _ = t.propose(ctx, &api.Command{Actor: "batchd (its client is gone)", Op: &api.Command_Control{Control: op}})
			}
		}
	}
}

func (t *term) untethered() (targets []*api.Target, left bool) {
	t.interactive.mu.Lock()
	defer t.interactive.mu.Unlock()
	view := t.replica.view()
	for number, seen := range t.interactive.seen {
		switch job := view.Record(api.WholeJob(number)); {
		case job == nil || job.State.Finished() || job.Attempt > 0:
			delete(t.interactive.seen, number)
		case t.watchers.watchedBy(job.Spec.User, number):
			t.interactive.seen[number] = time.Now()
		case time.Since(seen) > tetherSlack && job.Run.GetStop() != api.Stop_STOP_CANCEL:
			targets = append(targets, &api.Target{Number: number})
		}
	}
	return targets, len(t.interactive.seen) > 0
}
