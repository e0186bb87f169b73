package server

import (
	"log/slog"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/sched"
)

func TestTheNewestWordOnANodeCounts(t *testing.T) {
	p := newPresence(newSignal(), slog.New(slog.DiscardHandler))
	expect := func(want sched.NodeState) {
		t.Helper()
		if got, reason := p.health("n1"); got != want {
			t.Fatalf("the node is %s (%s), not %s", got, reason, want)
		}
	}
	old, current := &session{node: "n1", number: 1, end: func() {}}, &session{node: "n1", number: 2, end: func() {}}
	expect(sched.Suspect)
	if !p.attach(current, &api.Health{Sequence: 1}) || p.attach(old, nil) {
		t.Fatal("an earlier session replaces a later one")
	}
	p.detach(old, "broke")
	expect(sched.Up)
	p.gossiped("n1", true, &api.Health{Sequence: 3, Busy: "load"})
	p.spoke(current, &api.Health{Sequence: 2})
	expect(sched.Busy)
	p.gossiped("n1", false, nil)
	expect(sched.Suspect)
	p.spoke(current, &api.Health{Sequence: 4, Busy: "pid 7", Quarantined: true})
	expect(sched.Quarantined)
	p.detach(current, "broke")
	p.gossiped("n1", true, &api.Health{Sequence: 5})
	expect(sched.Suspect)
}

func TestANewLeaderTakesNoNodeForGone(t *testing.T) {
	p := newPresence(newSignal(), slog.New(slog.DiscardHandler))
	if _, err := p.connected("n1", p.since.Add(time.Second)); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("after a second: %v", err)
	}
	if connected, err := p.connected("n1", p.since.Add(time.Minute)); connected || err != nil {
		t.Errorf("after a minute: %t, %v", connected, err)
	}
}
