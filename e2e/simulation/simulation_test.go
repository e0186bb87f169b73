package simulation

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many seeds to run")
	first = flag.Uint64("first", 1, "the first seed")
	seed  = flag.Uint64("seed", 0, "run only this seed, and tell its story")
)

const maxFailures = 10

// play turns a panic into the seed's failure.
func play(seed uint64, trace io.Writer) (result Result) {
	defer func() {
		if cause := recover(); cause != nil {
			result.Failure = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return Run(seed, trace)
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	if *seed != 0 {
		if err := play(*seed, os.Stdout).Failure; err != nil {
			t.Fatal(err)
		}
		return
	}
	// The live heap is tiny, so the default would collect many times for each seed.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	seen, steps, failures := map[string]int{}, 0, 0
	for seed := *first; seed < *first+*seeds && failures < maxFailures; seed++ {
		result := play(seed, nil)
		if result.Failure != nil {
			failures++
			t.Errorf("%v\n\treplay it: go test ./e2e/simulation -run Promises -seed %d", result.Failure, seed)
		}
		steps += result.Steps
		for what, count := range result.Seen {
			seen[what] += count
		}
	}
	t.Logf("%9d steps", steps)
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d %s", seen[what], what)
	}
	for _, what := range []string{
		"entry committed unknown to its leader", "deposed leader proposed", "caught up by snapshot", "job read from the history",
		"power cut during a sync", "unsynced sector lost", "jobs frozen", "witness vouched", "job suspended",
		"placement ended: lost it", "placement ended: lost it: the node was silent", "placement ended: preempted by", "placement ended: was left out",
	} {
		if seen[what] == 0 && *seeds >= 300 && failures == 0 {
			t.Errorf("no seed brought this about: %s", what)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(30) {
		if a, b := play(seed, nil), play(seed, io.Discard); a.Digest != b.Digest || a.Steps == 0 {
			t.Errorf("seed %d took %d steps, and then %d other ones", seed, a.Steps, b.Steps)
		}
	}
}
