package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
)

// Any commands in any order, stale and repeated ones too, keep the invariants,
// and a machine restored from a snapshot midway stays the same as the first.
func TestInvariantsHoldUnderAnyCommands(t *testing.T) {
	nodes := []string{"a", "b", "c"}
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, nodes...)
		small := func(label string, most int) int { return rapid.IntRange(0, most).Draw(t, label) }
		anyID := func() api.JobID {
			if r.m.state.LastJob == 0 {
				t.Skip()
			}
			job := r.job(api.WholeJob(rapid.Uint64Range(1, r.m.state.LastJob).Draw(t, "job")))
			if job.Array != nil && small("member", 2) > 0 {
				return api.JobID{Number: job.Number, Index: int64(rapid.SampledFrom(slices.Collect(api.Indices(job.Spec.Array.Ranges))).Draw(t, "index"))}
			}
			return job.ID()
		}
		place := func(*rapid.T) {
			id := anyID()
			p := &api.Placement{Job: id.Ref()}
			for _, node := range rapid.Permutation(nodes).Draw(t, "nodes")[:1+small("wide", 3)/3] {
				p.Parts = append(p.Parts, &api.Part{Node: node, Cpus: uint32(1 + small("cpus", 1)), Gpus: []uint32{0, 1}[:small("gpus", 1)]})
			}
			r.placeParts(p)
		}
		report := func(*rapid.T) {
			holdings := slices.Collect(r.m.state.holdings.values())
			if len(holdings) == 0 {
				t.Skip()
			}
			h := rapid.SampledFrom(holdings).Draw(t, "holding")
			r.report(h.Part.Node, rapid.SampledFrom([]*api.Report{
				r.exited(h.Placement, 0), r.exited(h.Placement, 3), r.started(h.Placement), {Placement: h.Placement, Ready: true},
				undisturbed(r.exited(h.Placement, 0)), frozen(h.Placement, uint32(small("suspension", 2))),
				gone(h.Placement, api.Ending(1+small("ending", 7))),
			}).Draw(t, "report"))
		}
		// Chance alone seldom takes a job all the way to suspended.
		preempt := func(*rapid.T) {
			placed := slices.Collect(r.m.state.placed.values())
			if len(placed) == 0 {
				t.Skip()
			}
			job := rapid.SampledFrom(placed).Draw(t, "victim")
			for _, part := range job.Run.Parts {
				r.report(part.Node, &api.Report{Placement: job.Run.Placement, Ready: true})
			}
			r.report(job.Run.Parts[0].Node, r.started(job.Run.Placement))
			r.preempt(r.submit(&api.JobSpec{}), api.Preemption(1+small("mode", 2)), job.ID())
			for _, part := range job.Run.Parts[small("late", 3)/3:] {
				r.report(part.Node, frozen(job.Run.Placement, r.job(job.ID()).Run.GetSuspensions()))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"submit": func(*rapid.T) {
				spec := &api.JobSpec{Hold: small("hold", 5) == 5, Retries: uint32(small("retries", 1)), NoRerun: small("rerun", 1) == 1, Awaited: uint32(small("on", 9) / 9)}
				spec.Array, _ = api.ParseArray(rapid.SampledFrom([]string{"", "", "1-3", "0-8:4,9%1"}).Draw(t, "array"))
				spec.BeginNs = r.now.Add(time.Duration(small("begin", 5)/5) * time.Second).UnixNano()
				for range min(small("dependencies", 2), int(r.m.state.LastJob)) {
					spec.Dependencies = append(spec.Dependencies, &api.Dependency{
						Job: anyID().Ref(), Condition: api.Condition(small("condition", 3)), Before: small("before", 4) == 4,
						Members: rapid.SampledFrom([]uint32{0, 1, 2, api.EveryMember}).Draw(t, "members"),
					})
				}
				r.apply(r.submitCommand(spec))
			},
			"place": place, "place more": place, "report": report, "report more": report,
			"preempt": preempt,
			"resume": func(*rapid.T) {
				for _, job := range slices.Collect(r.m.View().Suspending()) {
					r.resume(job.ID())
				}
				r.resume(anyID())
			},
			"control": func(*rapid.T) {
				id := anyID()
				target := id.String()
				if id.IsMember() && small("range", 1) == 1 {
					target = fmt.Sprintf("%d[%d-9:%d]", id.Number, id.Index, 1+small("step", 1))
				}
				r.control(api.JobAction(1+small("action", 4)), target, []api.JobState{api.JobState(1 + small("state", 7))}[:small("filter", 3)/3]...)
			},
			"lose a node": func(*rapid.T) {
				name := rapid.SampledFrom(nodes).Draw(t, "node")
				if small("dead", 1) == 0 {
					r.must(&api.Command{Op: &api.Command_Abandon{Abandon: &api.AbandonOp{Node: name}}})
					return
				}
				r.must(&api.Command{Op: &api.Command_ControlNodes{ControlNodes: &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_DECLARE_DEAD, Names: []string{name}}}})
				r.register(name)
			},
			"evict": func(*rapid.T) { r.pass(time.Duration(1+30*small("wait", 2)) * time.Second); r.evict() },
			"snapshot": func(*rapid.T) {
				r.twin, _ = ReadSnapshot(bytes.NewReader(snapshotOf(r.m.View())))
			},
		})
	})
}

func TestSpansAgreeWithPlainSets(t *testing.T) {
	ranges := rapid.Custom(func(t *rapid.T) (list []*api.IndexRange) {
		next := rapid.SampledFrom([]uint32{0, 1<<32 - 90}).Draw(t, "base")
		for range rapid.IntRange(1, 3).Draw(t, "ranges") {
			r := &api.IndexRange{First: next + rapid.Uint32Range(0, 5).Draw(t, "gap"), Step: rapid.Uint32Range(1, 4).Draw(t, "step")}
			r.Last = r.First + r.Step*rapid.Uint32Range(0, 6).Draw(t, "count")
			list, next = append(list, r), r.Last+1
		}
		return list
	})
	rapid.Check(t, func(t *rapid.T) {
		x, asked := indices(ranges.Draw(t, "array")), ranges.Draw(t, "asked")
		all, _ := x.selected(nil)
		chosen, _ := x.selected(asked)
		in, out := x.split(all, chosen)
		var wantIn, wantOut []uint32
		for i := range api.Indices(x) {
			if api.HasIndex(asked, i) {
				wantIn = append(wantIn, i)
			} else {
				wantOut = append(wantOut, i)
			}
		}
		if !slices.Equal(slices.Collect(x.each(in)), wantIn) || !slices.Equal(slices.Collect(x.each(out)), wantOut) || int(x.count(in)) != len(wantIn) {
			t.Fatalf("split into %v and %v, want %v and %v", in, out, wantIn, wantOut)
		}
		if joined := x.union(in, out); len(joined) != 1 || uint64(x.count(joined)) != api.CountIndices(x) {
			t.Fatalf("joined into %v", joined)
		}
	})
}
