package server

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

func TestALeaderOutlivesAPassThatPanics(t *testing.T) {
	m := fsm.New()
	m.Apply(1, &api.Entry{Commands: []*api.Command{
		{Op: &api.Command_Found{Found: &api.FoundOp{Founding: &api.Founding{}, Server: &api.Server{}, Policy: &api.Policy{}}}},
		{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: "n", KeyId: "n"}}},
		{Op: &api.Command_Register{Register: &api.RegisterOp{Node: "n", KeyId: "n", Facts: &api.NodeFacts{Capacity: &api.Capacity{Cpus: 1}}}}},
	}})
	var log strings.Builder
	// Without a presence, asking for the node's health panics.
	leader := &term{surroundings: live{}, server: &server{log: slog.New(slog.NewTextHandler(&log, nil))}}
	for range 2 {
		if decisions, now := leader.plan(m.View()); !decisions.Wake.After(now) {
			t.Fatalf("the next try is at %v", decisions.Wake)
		}
	}
	if n := strings.Count(log.String(), "the scheduler has a bug"); n != 1 {
		t.Fatalf("the panic is logged %d times:\n%s", n, &log)
	}
}
