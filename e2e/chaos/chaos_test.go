package main

import (
	"slices"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

func TestPromisesHoldUnderFaults(t *testing.T) {
	if err := lacking(); err != nil {
		need.Missing(t, err.Error())
	}
	t.Cleanup(rig.RemoveBinary)
	s := run(t, options{duration: time.Minute, jobs: 1000, faults: len(kinds), kinds: kindNames(), seed: 1, report: t.Output()})
	for _, name := range kindNames() {
		if s.faults[name] == 0 {
			t.Errorf("no fault was %s", name)
		}
	}
	if s.results["completed"] == 0 || sum(s.reruns) == 0 || s.calls["cancel"] == 0 {
		t.Errorf("the run tested too little: %+v", s)
	}
}

func TestFaultsFollowTheSeedAndKeepWithinThePromises(t *testing.T) {
	var twins [2]*nemesis
	for i := range twins {
		twins[i] = newNemesis(&world{options: options{seed: 7, kinds: kindNames()}})
	}
	counts := map[string]int{}
	for range 1000 {
		round := twins[0].draw()
		if !slices.EqualFunc(round, twins[1].draw(), func(a, b fault) bool { return a.name == b.name && slices.Equal(a.side, b.side) }) {
			t.Fatal("one seed gave two rounds")
		}
		var stoppedSupervisor, partition bool
		struck := map[int]bool{}
		for _, f := range round {
			counts[f.name]++
			stoppedSupervisor, partition = stoppedSupervisor || f.name == "stop-supervisor", partition || f.layer == network
			if f.layer == process && struck[f.side[0]] || stoppedSupervisor && partition {
				t.Fatalf("the round %v may leave nobody to freeze a node's jobs", round)
			}
			struck[f.side[0]] = struck[f.side[0]] || f.layer == process
		}
	}
	for _, name := range kindNames() {
		if share := sum(counts) / len(kinds); counts[name] < share {
			t.Errorf("%s came %d times, want %d", name, counts[name], share)
		}
	}
}
