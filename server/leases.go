package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

// leases is a term's watch on the nodes' leases, with its clock.
type leases struct {
	// now is the time since the election.
	now   func() lease.Instant
	mu    sync.Mutex
	watch *lease.Watch
}

// with reads the clock under the lock, so that the watch sees time run forward.
func (l *leases) with(use func(watch *lease.Watch, now lease.Instant)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use(l.watch, l.now())
}

// prove runs a check that succeeds only while this server leads.
func (l *leases) prove(check func() error) error {
	began := l.now()
	err := check()
	if err == nil {
		l.with(func(watch *lease.Watch, _ lease.Instant) { watch.Verified(began) })
	}
	return err
}

// pulse answers an agent's pulse, or ends its session.
func (l *leases) pulse(s *session, pulse *api.Pulse) {
	l.with(func(watch *lease.Watch, now lease.Instant) {
		if renewal, ok := watch.Pulse(s.node, s.keyID, s.number, pulse, now); !ok {
			s.end()
		} else if renewal != nil {
			s.renewal.Store(renewal)
			s.due.raise()
		}
	})
}

// outlook says what will become of a silent node's jobs.
func (l *leases) outlook(node *fsm.Node) (text string) {
	l.with(func(watch *lease.Watch, now lease.Instant) {
		if wait, obstacle := watch.Outlook(node.Node, now); obstacle == "" {
			text = "its jobs are given up in " + units.FormatDuration(max(wait.Round(time.Second), time.Second))
		} else {
			text = fmt.Sprintf("its jobs are not given up, since %s: if it is powered off, run batchd node declare-dead %s", obstacle, node.Name)
		}
	})
	return text
}

func lostAfter(view *fsm.View) time.Duration {
	return time.Duration(view.Policy.LostAfterSeconds) * time.Second
}

func (t *term) beat() time.Duration { return lease.Beat(lostAfter(t.replica.view())) }

// proveLeadership serves all renewals with one round among the servers for each beat, which writes nothing.
func (t *term) proveLeadership(ctx context.Context) {
	for t.pause(ctx, t.beat()) {
		_ = t.leases.prove(func() error { _, err := t.read(ctx); return err })
	}
}

// reviewLeases gives nodes their witnesses, and gives up the lost ones.
func (t *term) reviewLeases(ctx context.Context) {
	for ok := true; ok; ok = t.pause(ctx, t.beat()) {
		op := &api.LeaseOp{}
		t.leases.with(func(watch *lease.Watch, now lease.Instant) {
			// The view is taken under the lock, so it has every node that the watch has heard.
			if view := t.replica.view(); watch.Due(lostAfter(view), now) {
				var nodes []*api.Node
				for node := range view.Nodes() {
					nodes = append(nodes, node.Node)
				}
				op.Changes = watch.Review(nodes, lostAfter(view), now)
			}
		})
		for _, change := range op.Changes {
			if change.GetLostIn() != 0 {
				t.log.Warn("node is lost", "node", change.Node)
			}
		}
		if len(op.Changes) > 0 {
			if _, err := t.propose(ctx, &api.Command{Op: &api.Command_Lease{Lease: op}}); err != nil {
				// The command may yet be applied, and the next review must see it.
				for !t.barrier(ctx) && t.pause(ctx, retryPause) {
					continue
				}
			}
		}
	}
}
