package sched

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func randomLimits(t *rapid.T) string {
	return oneOf(t, "{}", "{}", "{}", "{ jobs = 2 }", "{ cpus = 6 }", "{ cpus = { soft = 2, hard = 8 } }", "{ cpus = { soft = 3 } }",
		"{ gpus = 1 }", "{ nodes = { soft = 1, hard = 3 } }", `{ mem = "6G" }`, "{ queued = { soft = 2 } }")
}

func randomPolicy(t *rapid.T, preempts bool) string {
	return fmt.Sprintf(`time_zone = "UTC"
default_queue = "low"
priority = %s
backfill = { order = %q, depth = %d, predict = %v, overdue = %q }
placement = { order = %q, sharing = %q, node_sets = %s }
queue.low = { qos = "low", limit = %s, user_limit = %s }
queue.high = { priority = %d, features = %s }
queue.urgent = { qos = "urgent" }
qos.low = { preemptee = %q }
qos.urgent = { priority = %d, preemptor = %v, limit = %s }
user."*" = { limit = %s }
%s`,
		oneOf(t, "{}", "{ wait = 1, slowdown = 0, fairshare = 0 }", "{ size = 5, expansion = 3 }"),
		oneOf(t, "first-fit", "first-fit", "best-fit", "shortest-first", "none"), oneOf(t, 1, 2, 5, 0), oneOf(t, true, false), oneOf(t, "20m", "48h", "never"),
		oneOf(t, "pack", "smallest", "spread"), oneOf(t, "shared", "shared", "shared", "single-user", "exclusive"), oneOf(t, "[]", "[]", `["switch"]`),
		randomLimits(t), randomLimits(t), oneOf(t, 1, 0), oneOf(t, "[]", `["ib"]`),
		oneOf(t, "requeue", "suspend", "checkpoint"), oneOf(t, 1, 0), preempts, randomLimits(t), randomLimits(t),
		oneOf(t, "", "",
			`reservation.r = { start = "2027-03-22 14:00", end = "2027-03-22 15:00" }`,
			`reservation.r = { nodes = "n0,n1", from = "13:00", to = "14:30", end = "2027-03-25 00:00", users = ["bob"] }`))
}

func randomJob(t *rapid.T) *api.JobSpec {
	spec := &api.JobSpec{
		User: oneOf(t, "ann", "bob", "eve"), Queue: oneOf(t, "low", "low", "high", "urgent"), Priority: oneOf[int32](t, 0, 0, 0, 5), Boost: oneOf[int32](t, 0, 0, 0, 0, 0, 0, 1, -1),
		NoRerun: oneOf(t, false, false, false, true),
		Resources: &api.Resources{
			Arrangement: api.Arrangement(oneOf[int32](t, 0, 0, 1, 2)), WalltimeSeconds: oneOf[int64](t, 600, 1800, 3600, 4*3600, 0),
			Exclusive: oneOf(t, false, false, false, false, true), SingleUser: oneOf(t, false, false, false, false, true),
		},
	}
	for range oneOf(t, 1, 1, 1, 1, 2) {
		spec.Resources.Chunks = append(spec.Resources.Chunks, &api.Chunk{
			Count: oneOf[uint32](t, 1, 1, 2, 3), Cpus: oneOf[uint32](t, 1, 1, 2, 4), Gpus: new(oneOf[uint32](t, 0, 0, 0, 1)),
			MemBytes: oneOf[uint64](t, 0, 0, 1<<30, 3<<30), Features: oneOf(t, nil, nil, nil, []string{"ib"}),
		})
	}
	if oneOf(t, false, false, false, true) {
		spec.Array = &api.ArraySpec{Ranges: []*api.IndexRange{{First: 1, Last: 6}}, Limit: oneOf[uint32](t, 0, 2)}
	}
	return spec
}

func randomNode(t *rapid.T) *api.Capacity {
	return &api.Capacity{
		Cpus: oneOf[uint32](t, 4, 2, 8), Gpus: oneOf[uint32](t, 0, 2), MemBytes: oneOf[uint64](t, 4<<30, 16<<30),
		Features: append(oneOf(t, nil, []string{"ib"}), oneOf(t, "switch=a", "switch=b")),
	}
}

// audit checks every plan of a world against the rules, by sums of its own.
type audit struct {
	*world
	// first is the job at the head of the line, and by the time that it was promised.
	first api.JobID
	by    int64
	// owed is when each job for which others were evicted must have started.
	owed map[api.JobID]time.Time
}

func TestRandomWorlds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, preempts := &audit{world: newWorld(t)}, oneOf(t, false, true)
		a.setPolicy(randomPolicy(t, preempts))
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(a)
			}
		})
		for i := range rapid.IntRange(1, 5).Draw(t, "nodes") {
			a.addNode(fmt.Sprint("n", i), randomNode(t))
		}
		planned := func(d Decisions) {
			a.checkNodes()
			a.checkLimits()
			a.checkStarts(d)
			a.checkReasons(d)
			a.checkEvictions(d)
			if !preempts {
				a.checkPromise(d)
			}
		}
		for range rapid.IntRange(5, 25).Draw(t, "jobs") {
			if number, err := a.submit(randomJob(t)); err == nil {
				a.runs[number] = oneOf(t, 40*time.Minute, time.Minute, 2*time.Hour)
			}
			if oneOf(t, false, false, false, false, false, false, false, true) {
				a.busy, a.by, a.owed = oneOf(t, map[string]string{}, map[string]string{"n1": "load"}), 0, nil
			}
			a.runUntil(a.now.Add(oneOf(t, 0, time.Minute, 20*time.Minute)), planned)
		}
		a.checkAlternatives()
		a.busy, a.by = nil, 0
		a.runUntil(a.now.Add(30*24*time.Hour), planned)
		for job := range a.view().Jobs() {
			if !job.State.Finished() {
				t.Fatalf("job %s never ran: %v", job.ID(), a.explainer().Explain(job))
			}
		}
	})
}

func (a *audit) String() string {
	text := fmt.Sprintf("at %v, with busy nodes %v, under\n%s\n", a.now, a.busy, a.view().Policy.Text)
	for node := range a.view().Nodes() {
		text += fmt.Sprintln(node.Name, node.Facts.Capacity)
	}
	for job := range a.view().Jobs() {
		if spec := job.Spec; !job.State.Finished() {
			text += fmt.Sprintln(job.ID(), job.State.Word(), spec.User, spec.Queue, spec.Boost, spec.Resources, job.Run.GetParts(), a.explainer().Explain(job))
		}
	}
	return text
}

func (a *audit) checkNodes() {
	v := a.view()
	for node := range v.Nodes() {
		var cpus, memory, gpus uint64
		users, single := map[string]bool{}, false
		for h := range v.Holdings(node.Name) {
			spec := v.Holder(h).Spec
			if !h.Lent {
				cpus += uint64(h.Part.Cpus)
			}
			if gpus&fsm.RoomOf(h.Part).GPUs != 0 {
				a.t.Fatalf("a GPU of %s is given twice", node.Name)
			}
			memory, gpus, users[spec.User] = memory+h.Part.MemBytes, gpus|fsm.RoomOf(h.Part).GPUs, true
			single = single || spec.Resources.SingleUser || v.Policy.Sharing == api.Sharing_SHARING_SINGLE_USER
			if (spec.Resources.Exclusive || v.Policy.Sharing == api.Sharing_SHARING_EXCLUSIVE) && h.Part.Cpus != node.Total().CPUs {
				a.t.Fatalf("an exclusive job has only part of %s", node.Name)
			}
		}
		if total := node.Total(); cpus > uint64(total.CPUs) || memory > total.MemBytes || gpus&^total.GPUs != 0 || single && len(users) > 1 {
			a.t.Fatalf("%s has %v, and gives %d CPUs, %d bytes and GPUs %b to %v", node.Name, total, cpus, memory, gpus, users)
		}
	}
}

func (a *audit) checkLimits() {
	sums := map[fsm.Party]fsm.Amount{}
	for _, job := range a.view().Placed() {
		for _, party := range fsm.Parties(job.Spec) {
			sums[party] = sums[party].Plus(1, fsm.Amount{Jobs: 1})
			for _, part := range job.Run.Parts {
				sums[party] = sums[party].Plus(1, fsm.Amount{CPUs: int64(part.Cpus), GPUs: int64(len(part.Gpus)), Nodes: 1, MemBytes: int64(part.MemBytes)})
			}
		}
	}
	for party, sum := range sums {
		l := party.Limits(a.view().Policy)
		past := func(n int64, limit *api.Limit) bool {
			return limit != nil && limit.Hard != nil && uint64(n) > *limit.Hard
		}
		if past(sum.Jobs, l.GetJobs()) || past(sum.CPUs, l.GetCpus()) || past(sum.GPUs, l.GetGpus()) || past(sum.Nodes, l.GetNodes()) || past(sum.MemBytes, l.GetMemBytes()) {
			a.t.Fatalf("%s has %+v, past its limits %v", party, sum, l)
		}
	}
}

func (a *audit) checkStarts(d Decisions) {
	v := a.view()
	for _, start := range d.Starts {
		spec := v.Job(start.Job.ID()).Spec
		var got api.Totals
		switches := map[string]bool{}
		for _, part := range start.Parts {
			node := v.Node(part.Node)
			got.CPUs, got.GPUs, got.MemBytes = got.CPUs+uint64(part.Cpus), got.GPUs+uint64(len(part.Gpus)), got.MemBytes+part.MemBytes
			features := node.Facts.Capacity.Features
			switches[features[len(features)-1]] = true
			if _, busy := a.busy[part.Node]; busy || !hasFeatures(node, policy.Queue(v.Policy, spec.Queue).Features) {
				a.t.Fatalf("%v is on a busy or unfit node", start)
			}
			if node.Lent > 0 && spec.Qos != "urgent" && part.Cpus+node.Lent > node.Free().CPUs && len(d.Resumes) == 0 {
				a.t.Fatalf("%v takes lent CPUs", start)
			}
			for _, r := range v.Reservations() {
				status := StatusOf(v, r, a.now)
				if status.EndNs != 0 && status.StartNs < a.now.UnixNano()+durationOf(spec.Resources) && slices.Contains(status.Nodes, part.Node) && !policy.InReservation(r, spec) {
					a.t.Fatalf("%v may run into %v", start, status)
				}
			}
		}
		asked := spec.Resources.Totals()
		if got.CPUs < asked.CPUs || got.GPUs != asked.GPUs || got.MemBytes != asked.MemBytes || len(v.Policy.NodeSets) > 0 && len(switches) > 1 ||
			spec.Resources.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER && uint64(len(start.Parts)) != asked.Chunks {
			a.t.Fatalf("%v does not meet %v", start, spec.Resources)
		}
	}
}

// checkReasons holds the explanations to the plan: a job is said to start if and only if it does, and one that waits has a cause.
func (a *audit) checkReasons(d Decisions) {
	e, resting := a.explainer(), len(d.Commands(a.now)) == 0
	for job := range a.view().Jobs() {
		if job.State != api.Pending && job.Array.GetPending() == 0 {
			continue
		}
		why := e.Explain(job)
		starts := slices.ContainsFunc(d.Starts, func(start *api.Placement) bool { return start.Job.ID() == job.ID() })
		if starts != (why.Detail == "it is about to start") && len(job.Claim) == 0 || why.Reason == "" || resting && strings.Contains(why.Detail, "there is room") {
			a.t.Fatalf("job %s is explained by %v, but the plan is %v", job.ID(), why, d)
		}
	}
}

// checkPromise sees that a firm hold never moves later while its job stays first in line.
func (a *audit) checkPromise(d Decisions) {
	p := newPass(a.view(), a.health, a.now)
	var first *entry
	p.watcher = func(e *entry) bool {
		if first == nil {
			first = new(*e)
		}
		return true
	}
	if p.run(); first == nil {
		return
	}
	at, id := int64(fsm.Forever), first.id()
	firm := first.overdue || first.job.Spec.Boost > 0
	switch {
	case len(d.Starts) > 0 && d.Starts[0].Job.ID() == id:
		at = a.now.UnixNano()
	case len(p.holds) > 0 && p.holds[0].id == id:
		at = p.holds[0].from
	}
	if id == a.first && a.by != 0 && at > a.by {
		a.t.Fatalf("job %s was promised %v, and now has %v", id, time.Unix(0, a.by).UTC(), time.Unix(0, at).UTC())
	}
	// Past a soft limit a job has no promise, and one that is not firm lapses once its limits are reached.
	if a.first, a.by = id, 0; at < fsm.Forever && (firm || !p.policy.Backfill.Predict && len(first.lane.tallies) == 0) && !a.overSoft(first.job) {
		a.by = at
	}
}

// checkEvictions sees that a job for which others are evicted keeps its claim, and starts once a checkpoint's grace is over.
func (a *audit) checkEvictions(d Decisions) {
	for id, by := range a.owed {
		if a.now.After(by) {
			a.t.Fatalf("others were evicted for job %s, which has not started by %v", id, by)
		}
	}
	for _, op := range d.Preemptions {
		id := op.Claim.Job.ID()
		if _, owed := a.owed[id]; owed {
			a.t.Fatalf("others were evicted for job %s, which changes its claim to %v", id, op)
		}
		if len(op.Victims) > 0 {
			put(&a.owed, id, a.now.Add(time.Minute))
		}
	}
	for _, start := range d.Starts {
		delete(a.owed, start.Job.ID())
	}
}

func (a *audit) overSoft(job *api.Job) bool {
	p := newPass(a.view(), a.health, a.now)
	over, most := p.checkLimits(p.aside(job), &reach{}, soft)
	return over != nil || uint64(most.nodes) < job.Spec.Resources.Totals().Chunks
}

// checkAlternatives alters each waiting job as its explanation suggests, in a copy of the state, and expects it to start.
func (a *audit) checkAlternatives() {
	var snapshot bytes.Buffer
	if err := a.view().WriteSnapshot(&snapshot); err != nil {
		a.t.Fatalf("%v", err)
	}
	for job := range a.view().Jobs() {
		for _, other := range a.explainer().InFull(job).Alternatives {
			twin := *a.world
			twin.m = must(fsm.ReadSnapshot(bytes.NewReader(snapshot.Bytes())))
			spec, started := api.Shallow(job.Spec), false
			spec.Resources = other
			twin.apply(&api.Command{Op: &api.Command_Alter{Alter: &api.AlterOp{Job: job.ID().Ref(), Revision: job.Revision, Spec: spec}}})
			twin.settle(func(d Decisions) {
				started = started || slices.ContainsFunc(d.Starts, func(start *api.Placement) bool { return start.Job.Number == job.Number })
			})
			if !started {
				a.t.Fatalf("job %s does not start as %v: %v", job.ID(), other, twin.explainer().Explain(twin.view().Job(job.ID())))
			}
		}
	}
}
