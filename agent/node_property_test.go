package agent

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
)

// In any order of events and restarts a script starts at most once, an outcome
// comes only when nothing is left to do, and in the end the node holds nothing.
func TestAnyOrderOfEventsConverges(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	rapid.Check(t, func(r *rapid.T) {
		for range 20 {
			settings := nodeSettings{prologue: rapid.Bool().Draw(r, "prologue"), epilogue: rapid.Bool().Draw(r, "epilogue")}
			w := &world{bench: newBench(t, settings), r: r, wanted: assignment(1, rapid.SampledFrom([]api.Desire{prepare, runIt}).Draw(r, "desire"))}
			w.assign(w.wanted)
			events := []func(){w.progress, w.progress, w.progress, w.progress, w.hear, w.hear, w.reconnect, w.restart, w.reconnectSupervisor, w.disturb}
			for _, event := range rapid.SliceOfN(rapid.IntRange(0, len(events)-1), 5, 40).Draw(r, "events") {
				events[event]()
				w.check()
			}
			for range 30 {
				w.progress()
				w.check()
				w.hear()
			}
			if w.wanted != nil || len(w.node.parts)+len(w.journal)+len(w.steps) > 0 || len(w.node.squatters) > 0 {
				r.Fatalf("left with %v, %v and %v", w.wanted, w.node.parts, w.journal)
			}
		}
	})
}

// world plays leader and supervisor for placement 1.
type world struct {
	*bench
	r        *rapid.T
	wanted   *api.Assignment
	launches int
	stopped  bool
}

func (w *world) check() {
	for _, action := range w.actions {
		w.stopped = w.stopped || strings.HasPrefix(action, "stop")
		if action != "launch 1" {
			continue
		}
		if w.launches++; w.launches > 1 || w.wanted.GetDesire() != runIt {
			w.r.Fatalf("launch %d, when the leader wants %v", w.launches, w.wanted)
		}
	}
	if state := w.journal[1]; w.last.GetOutcome() != nil && state != nil {
		if rest := adopt(state, false); !rest.dead() || rest.owed().kind != stepNone {
			w.r.Fatalf("reported %v of %v", w.last, state)
		}
	}
	w.actions = nil
}

// progress finishes a step, or else moves the part's processes on.
func (w *world) progress() {
	state := w.journal[1]
	switch _, working := w.steps[1]; {
	case working:
		w.finish(1)
	case state == nil:
	case state.Report.Outcome == nil && (w.stopped || state.Report.StartedAtNs != 0):
		w.update(1, exited)
	case state.Report.Outcome == nil && state.Launched:
		w.update(1, started, spooled)
	default:
		w.update(1)
	}
}

// hear is the leader taking in the last report.
func (w *world) hear() {
	switch {
	case w.last == nil || w.wanted == nil:
	case w.last.Outcome != nil:
		w.wanted = nil
		w.remove(1)
	default:
		w.wanted = assignment(1, w.wanted.Desire, begun)
		if w.wanted.Desire == prepare {
			w.wanted.Desire = runIt
		}
		w.assign(w.wanted)
	}
	w.check()
}

func (w *world) reconnect() {
	w.last = nil
	w.whole(slices.DeleteFunc([]*api.Assignment{w.wanted}, func(a *api.Assignment) bool { return a == nil })...)
}

func (w *world) restart() {
	w.boot(w.node.nodeSettings)
	w.reconnect()
}

func (w *world) disturb() {
	switch choice := rapid.IntRange(0, 3).Draw(w.r, "disturbance"); {
	case choice < 2:
		w.node.probed([]string{"", "too hot"}[choice])
	case w.wanted == nil:
	case choice == 2:
		w.wanted = &api.Assignment{Placement: 1, Begun: w.wanted.Begun}
		w.assign(w.wanted)
	default:
		w.wanted = nil
		w.remove(1)
	}
}
