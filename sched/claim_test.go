package sched

import (
	"slices"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

func TestAStraysRoomIsNotClaimed(t *testing.T) {
	w, capacity := newWorld(t), &api.Capacity{Cpus: 1}
	w.setPolicy(`qos.high = { preemptor = true, users = ["+"] }`)
	w.addNode("n", capacity)
	w.m.BeginEpoch(fsm.Restart{Cause: "restored", NowNs: w.now.UnixNano(), Server: &api.Server{Name: "s"}, SkipJobs: 100})
	stray := &api.Tenancy{Placement: 1, Job: api.WholeJob(1).Ref(), Part: &api.Part{Node: "n", Cpus: 1}}
	w.apply(&api.Command{Op: &api.Command_Register{Register: &api.RegisterOp{Node: "n", KeyId: "n", Facts: &api.NodeFacts{Capacity: capacity}, Tenancies: []*api.Tenancy{stray}}}},
		&api.Command{Op: &api.Command_Pause{}})
	must(w.submit(&api.JobSpec{Qos: "high"}))
	if v := w.view(); v.Paused != "" || len(slices.Collect(v.Strays())) != 1 {
		t.Fatalf("the cluster is paused (%s), or has no stray", v.Paused)
	}
	if d := Plan(w.view(), w.health, w.now); len(d.Commands(w.now)) > 0 {
		t.Fatalf("the plan is %v", d)
	}
}
