package fsm

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig drives a machine as a leader would, and checks the invariants after each entry.
type rig struct {
	t       failer
	m       *Machine
	now     time.Time
	history map[api.JobID]*api.Job
	// twin, if set, gets every entry too.
	twin *Machine
}

var script = &api.Blob{Hash: []byte("script"), Data: []byte("true")}

func newRig(t failer, nodes ...string) *rig {
	r := &rig{t: t, m: New(), now: time.Unix(1_800_000_000, 0), history: map[api.JobID]*api.Job{}}
	empty, _ := policy.Parse("")
	r.must(&api.Command{Op: &api.Command_Found{Found: &api.FoundOp{Founding: &api.Founding{Name: "c"}, Server: &api.Server{Name: "s"}, Policy: empty}}})
	for _, name := range nodes {
		r.must(&api.Command{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: name, KeyId: name}}})
		r.register(name)
	}
	return r
}

func (r *rig) register(name string) {
	facts := &api.NodeFacts{Capacity: &api.Capacity{Cpus: 4, MemBytes: 4 << 30, Gpus: 2}}
	r.must(&api.Command{Op: &api.Command_Register{Register: &api.RegisterOp{Node: name, KeyId: name, Facts: facts}}})
}

func (r *rig) apply(command *api.Command) Answer {
	r.t.Helper()
	data, _ := proto.Marshal(&api.Entry{Format: api.Format, TimeNs: r.now.UnixNano(), Commands: []*api.Command{command}})
	run := func(m *Machine) ([]Answer, Effects) {
		entry := &api.Entry{}
		_ = proto.Unmarshal(data, entry)
		return m.Apply(m.state.Index+1, entry)
	}
	before := r.m.View()
	frozen := snapshotOf(before)
	answers, effects := run(r.m)
	if len(effects.Faults) > 0 {
		r.t.Fatalf("faults: %v", effects.Faults)
	}
	if !bytes.Equal(frozen, snapshotOf(before)) {
		r.t.Fatalf("%v changed an earlier view", command)
	}
	if r.twin != nil {
		if run(r.twin); !bytes.Equal(snapshotOf(r.twin.View()), snapshotOf(r.m.View())) {
			r.t.Fatalf("after %v the machine that was restored from a snapshot differs", command)
		}
	}
	for job := range r.m.state.finished.values() {
		r.history[job.ID()] = job
	}
	r.checkInvariants()
	return answers[0]
}

func snapshotOf(v *View) []byte {
	var buffer bytes.Buffer
	_ = v.WriteSnapshot(&buffer)
	return buffer.Bytes()
}

func (r *rig) must(command *api.Command) *api.Result {
	r.t.Helper()
	answer := r.apply(command)
	if answer.Err != nil {
		r.t.Fatalf("%v: %v", command, answer.Err)
	}
	return answer.Result
}

func (r *rig) pass(d time.Duration) {
	r.now = r.now.Add(d)
	r.must(&api.Command{})
}

func (r *rig) submitCommand(spec *api.JobSpec) *api.Command {
	spec.Name, spec.ScriptHash = "job", script.Hash
	if spec.User == "" {
		spec.User = "ann"
	}
	spec, err := policy.Resolve(r.m.state.Policy, spec)
	if err != nil {
		r.t.Fatalf("resolve: %v", err)
	}
	recalled := &api.Recalled{Evicted: r.m.state.Evicted}
	for _, d := range spec.Dependencies {
		if job := r.job(d.Job.ID()); job != nil {
			recalled.Jobs = append(recalled.Jobs, job)
		}
	}
	return &api.Command{Actor: spec.User, Op: &api.Command_Submit{Submit: &api.SubmitOp{Spec: spec, Blobs: []*api.Blob{script}, Recalled: recalled}}}
}

func (r *rig) submit(spec *api.JobSpec) api.JobID {
	r.t.Helper()
	return api.WholeJob(r.must(r.submitCommand(spec)).Number)
}

// job looks in the state, then in the history.
func (r *rig) job(id api.JobID) *api.Job {
	if job := r.m.state.Job(id); job != nil {
		return job
	}
	if job := r.history[id]; job != nil || !id.IsMember() {
		return job
	}
	return Member(r.history[api.WholeJob(id.Number)], uint32(id.Index))
}

func (r *rig) expect(id api.JobID, state api.JobState, reason string) {
	r.t.Helper()
	if job := r.job(id); job.State != state || job.Reason != reason {
		r.t.Fatalf("job %s is %s (%s: %s), not %s (%s)", id, job.State.Word(), job.Reason, job.Detail, state.Word(), reason)
	}
}

// place asks for one CPU on each node, and gives the placement's number, or 0 if it was dropped.
func (r *rig) place(id api.JobID, nodes ...string) uint64 {
	p := &api.Placement{Job: id.Ref(), Revision: r.m.state.Job(id).GetRevision()}
	for _, node := range nodes {
		p.Parts = append(p.Parts, &api.Part{Node: node, Cpus: 1})
	}
	return r.placeParts(p)
}

func (r *rig) placeParts(p *api.Placement) uint64 {
	before := r.m.state.lastPlacement
	r.must(&api.Command{Op: &api.Command_Place{Place: &api.PlaceOp{Placements: []*api.Placement{p}}}})
	if r.m.state.lastPlacement == before {
		return 0
	}
	return r.m.state.lastPlacement
}

func (r *rig) report(node string, report *api.Report) {
	r.t.Helper()
	r.must(&api.Command{Op: &api.Command_Report{Report: &api.ReportOp{Node: node, Session: r.m.state.Node(node).Session, Reports: []*api.Report{report}}}})
}

func (r *rig) started(placement uint64) *api.Report {
	return &api.Report{Placement: placement, Ready: true, StartedAtNs: r.now.UnixNano()}
}

func (r *rig) exited(placement uint64, code int32) *api.Report {
	report := r.started(placement)
	report.Outcome = &api.Outcome{Ending: api.Ending_ENDING_EXITED, ExitCode: &code, EndedAtNs: r.now.UnixNano()}
	return report
}

func gone(placement uint64, ending api.Ending) *api.Report {
	return &api.Report{Placement: placement, Outcome: &api.Outcome{Ending: ending, Message: "cause"}}
}

// run places a job on one node and has it exit.
func (r *rig) run(id api.JobID, node string, code int32) {
	r.t.Helper()
	placement := r.place(id, node)
	if placement == 0 {
		r.t.Fatalf("job %s could not be placed", id)
	}
	r.report(node, r.exited(placement, code))
}

func (r *rig) control(action api.JobAction, id string, states ...api.JobState) *api.Result {
	r.t.Helper()
	target, _ := api.ParseTarget(id)
	op := &api.ControlOp{Action: action, Targets: []*api.Target{target}, States: states, Named: true, Signal: 10, Blobs: []*api.Blob{script}}
	op.Recalled = &api.Recalled{Evicted: r.m.state.Evicted}
	for _, id := range slices.SortedFunc(maps.Keys(r.history), api.JobID.Compare) {
		if id.Number == target.Number && action == api.JobAction_JOB_ACTION_REQUEUE {
			op.Recalled.Jobs = append(op.Recalled.Jobs, r.history[id])
		}
	}
	return r.must(&api.Command{Actor: "ann", Op: &api.Command_Control{Control: op}})
}

func (r *rig) evict() {
	r.must(&api.Command{Op: &api.Command_Evict{Evict: &api.EvictOp{HistoryNumber: r.m.state.LastFinished}}})
}

func (r *rig) desire(node string, placement uint64) string {
	if a := r.m.state.Assignment(Notice{node, placement}); a != nil {
		return a.Desire.String()
	}
	return "none"
}

func (r *rig) checkInvariants() {
	r.t.Helper()
	v := r.m.View()
	check := func(ok bool, format string, args ...any) {
		if !ok {
			r.t.Fatalf(format, args...)
		}
	}
	restored, err := ReadSnapshot(bytes.NewReader(snapshotOf(v)))
	check(err == nil, "read the snapshot: %v", err)
	check(indicesText(restored.View()) == indicesText(v), "the indices are\n%s\nbut built afresh they are\n%s", indicesText(v), indicesText(restored.View()))

	parts, lenders := map[api.JobID]uint32{}, map[api.JobID]uint32{}
	for node := range v.Nodes() {
		var used Room
		var lent uint32
		for h := range v.Holdings(node.Name) {
			check(used.GPUs&RoomOf(h.Part).GPUs == 0, "a GPU of %s is given twice", node.Name)
			room, job := RoomOf(h.Part), v.Holder(h)
			if job != nil {
				parts[job.ID()]++
			}
			if h.Lent {
				desire := v.Assignment(holdingKey(h)).Desire
				check(desire == api.Desire_DESIRE_SUSPEND || desire == api.Desire_DESIRE_STOP, "a part that lends its CPUs is told %s", desire)
				room.CPUs, lent = 0, lent+room.CPUs
				lenders[h.Job.ID()]++
			}
			used = used.Plus(room)
		}
		check(lent == node.Lent, "%s lends %d CPUs and counts %d", node.Name, lent, node.Lent)
		check(used == node.Used && used.Minus(node.Total()) == Room{}, "%s holds %v, counts %v and has %v", node.Name, used, node.Used, node.Total())
	}
	for job := range v.jobs.values() {
		check(v.Blob(job.Spec.ScriptHash) != nil, "job %s has no script", job.ID())
		check(job.State.Finished() == (job.HistoryNumber > v.Evicted), "job %s is %s with history number %d", job.ID(), job.State.Word(), job.HistoryNumber)
		if job.Array == nil && job.State.Placed() {
			check(parts[job.ID()] == job.Run.Remaining && job.Run.Remaining > 0, "job %s holds %d parts and counts %d", job.ID(), parts[job.ID()], job.Run.Remaining)
			check(job.Unmet == 0, "job %s was placed with unmet dependencies", job.ID())
			run, lending := job.Run, lenders[job.ID()]
			check(job.State != api.Suspended || lending == run.Remaining, "job %s is suspended with a part that runs", job.ID())
			check((job.State == api.Suspended) == (run.SuspendedAtNs != 0), "job %s is %s, and its clock disagrees", job.ID(), job.State.Word())
			check(!run.Suspend || Stopping(run) || lending+run.Unfrozen == run.Remaining, "job %s miscounts its frozen parts", job.ID())
			check(run.StopAtNs == 0 || run.Stop == api.Stop_STOP_PREEMPT, "job %s has a grace without a preemption", job.ID())
		}
		check(len(job.Claim) == 0 || job.State == api.Pending, "job %s is %s and has a claim", job.ID(), job.State.Word())
		if job.Index == nil && !job.State.Finished() {
			edges := slices.Collect(v.Awaits(job.Number))
			check(job.Unmet == uint32(len(edges))+job.Awaited, "job %s counts %d dependencies and has %d", job.ID(), job.Unmet, len(edges))
			for _, e := range edges {
				target := v.Record(e.Target.ID())
				check(target != nil && !target.State.Finished(), "job %s waits for %s, which is over", job.ID(), Awaited(e))
			}
		}
		if job.Array != nil {
			counted := &api.Array{}
			for index := range api.Indices(job.Spec.Array.Ranges) {
				member := r.job(api.JobID{Number: job.Number, Index: int64(index)})
				check(member != nil, "member %d of %s is nowhere", index, job.ID())
				*counted.Members(member.State)++
				if member.Attempt > 0 {
					counted.Started++
				} else if member.State.Finished() {
					counted.NeverStarted++
				}
			}
			counted.PendingSpans, counted.HeldSpans, counted.CancelledSpans = job.Array.PendingSpans, job.Array.HeldSpans, job.Array.CancelledSpans
			check(proto.Equal(counted, job.Array), "array %s counts %v, but its members are %v", job.ID(), job.Array, counted)
			check(job.State.Finished() == (unfinished(counted) == 0), "array %s is %s with %v", job.ID(), job.State.Word(), counted)
			limit := job.Spec.Array.Limit
			check(limit == 0 || counted.Starting+counted.Running <= limit, "array %s is past its limit", job.ID())
		}
	}
}

func indicesText(v *View) string {
	var text bytes.Buffer
	for key := range v.ready.from(readyKey{rank: -1 << 31}) {
		fmt.Fprintln(&text, "ready", key)
	}
	for key := range v.timers.from(timerKey{}) {
		fmt.Fprintln(&text, "timer", key)
	}
	for hash, b := range v.blobs.from("") {
		fmt.Fprintln(&text, "blob", hash, b.users)
	}
	fmt.Fprintln(&text, v.Tally("batch"), v.Ledger(Party{Kind: User, Name: "ann"}).load, v.heads.len(), v.placed.len(), v.claimants.len(), v.edgesByDependent.len(), v.receiptsByAge.len())
	return text.String()
}
