package fsm

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

// backUp gives the function that takes the rig back to the present state, in a new epoch.
func (r *rig) backUp() (restore func()) {
	backup := snapshotOf(r.m.View())
	return func() {
		r.m, _ = ReadSnapshot(bytes.NewReader(backup))
		r.now = r.now.Add(time.Minute)
		stored := r.m.state.Evicted
		r.m.BeginEpoch(Restart{Cause: "restored", NowNs: r.now.UnixNano(), Server: &api.Server{Name: "s", KeyId: "new"}, SkipJobs: 1000, HistoryNumber: stored, Salvaged: stored})
		r.checkInvariants()
	}
}

// comeBack registers a node with what it runs. Unlike apply it bears the overlap of parts that have yet to be reported gone.
func (r *rig) comeBack(node string, tenancies ...*api.Tenancy) {
	op := &api.RegisterOp{Node: node, KeyId: node, Facts: r.m.state.Node(node).Facts, Tenancies: tenancies}
	entry := &api.Entry{TimeNs: r.now.UnixNano(), Commands: []*api.Command{{Op: &api.Command_Register{Register: op}}}}
	if answers, effects := r.m.Apply(r.m.state.Index+1, entry); answers[0].Err != nil || len(effects.Faults) > 0 {
		r.t.Fatalf("%v %v", answers[0].Err, effects.Faults)
	}
}

func tenancy(id api.JobID, placement uint64, node string, rank uint32) *api.Tenancy {
	return &api.Tenancy{Placement: placement, Job: id.Ref(), User: "ann", Part: &api.Part{Node: node, Cpus: 1}, Rank: rank, Attempt: 1}
}

func (r *rig) wantDesire(node string, placement uint64, want string) {
	r.t.Helper()
	if got := r.desire(node, placement); got != want {
		r.t.Fatalf("%s is told %s of placement %d, not %s", node, got, placement, want)
	}
}

var resume = &api.Command{Op: &api.Command_Pause{}}

func TestRestoresOfOneBackupReuseNoPlacement(t *testing.T) {
	r := newRig(t, "a")
	id := r.submit(&api.JobSpec{})
	restore := r.backUp()
	placements := []uint64{r.place(id, "a")}
	for range 2 {
		restore()
		if r.place(id, "a") != 0 || r.apply(resume).Err == nil {
			t.Fatal("scheduling went on before the node had reported")
		}
		r.comeBack("a")
		r.must(resume)
		placements = append(placements, r.place(id, "a"))
	}
	if placements[0] >= placements[1] || placements[1] >= placements[2] {
		t.Fatalf("the placements are %v", placements)
	}
}

func TestPlacementThatMayHaveRunIsNotBegunAgain(t *testing.T) {
	r := newRig(t, "a")
	placement := r.place(r.submit(&api.JobSpec{}), "a")
	r.backUp()()
	if !r.m.state.Assignment(Notice{"a", placement}).Begun {
		t.Fatal("a node with no record of the part would start it")
	}
}

func TestPartsAreAdoptedInAnyOrder(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	array := r.submit(&api.JobSpec{Hold: true, Array: &api.ArraySpec{Ranges: []*api.IndexRange{{First: 1, Last: 3, Step: 1}}}})
	whole, headless := api.JobID{Number: array.Number, Index: 2}, r.submit(&api.JobSpec{})
	r.backUp()()
	r.comeBack("b", tenancy(whole, 1, "b", 1), tenancy(headless, 2, "b", 1))
	r.checkInvariants()
	r.comeBack("a", tenancy(whole, 1, "a", 0))
	r.must(&api.Command{Op: &api.Command_ControlNodes{ControlNodes: &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_DECLARE_DEAD, Names: []string{"c"}}}})
	r.must(resume)
	r.wantDesire("a", 1, "DESIRE_RUN")
	r.wantDesire("b", 2, "DESIRE_STOP")
	r.report("b", gone(2, api.Ending_ENDING_STOPPED))
	r.expect(headless, api.Pending, "")

	// The node was declared dead, so its job may run elsewhere by now.
	r.comeBack("c", tenancy(headless, 2, "c", 0))
	r.wantDesire("c", 2, "none")
	r.report("a", r.exited(1, 0))
	r.report("b", gone(1, api.Ending_ENDING_STOPPED))
	r.expect(whole, api.Completed, "")
}

func TestStrayKeepsTheGPUThatAnEndedPartHad(t *testing.T) {
	r := newRig(t, "a", "b")
	gpu := &api.Part{Node: "a", Cpus: 1, Gpus: []uint32{0}}
	ended := r.placeParts(&api.Placement{Job: r.submit(&api.JobSpec{}).Ref(), Parts: []*api.Part{gpu}})
	r.backUp()()
	stray := tenancy(api.WholeJob(7), ended+1, "a", 0)
	stray.Part = gpu
	r.comeBack("a", stray)
	r.report("a", gone(ended, api.Ending_ENDING_LOST))
	r.comeBack("b", tenancy(api.WholeJob(7), stray.Placement, "b", 1))
	r.must(resume)
	if r.placeParts(&api.Placement{Job: api.WholeJob(1).Ref(), Parts: []*api.Part{gpu}}) != 0 {
		t.Fatal("the stray's GPU was given to another job")
	}
	r.wantDesire("b", stray.Placement, "DESIRE_KEEP")
	r.report("a", r.exited(stray.Placement, 0))
	r.wantDesire("b", stray.Placement, "DESIRE_STOP")
}

func TestJobThatWasSuspendedMeanwhileStaysSo(t *testing.T) {
	r := newRig(t, "a")
	id := r.submit(&api.JobSpec{})
	r.backUp()()
	frozen := tenancy(id, 1, "a", 0)
	frozen.Frozen = 2
	r.comeBack("a", frozen)
	r.wantDesire("a", 1, "DESIRE_SUSPEND")
	r.report("a", &api.Report{Placement: 1, Ready: true, StartedAtNs: 1, Frozen: 2})
	r.expect(id, api.Suspended, api.ReasonPreempted)
}

func TestFullDiskNeverEndsAnOperatorsPause(t *testing.T) {
	r := newRig(t)
	noRoom := func(cause string) { r.must(&api.Command{Op: &api.Command_NoRoom{NoRoom: cause}}) }
	noRoom("full")
	r.must(&api.Command{Op: &api.Command_Pause{Pause: "mine"}})
	if noRoom(""); r.m.state.Paused != "mine" {
		t.Fatalf("the pause is %q", r.m.state.Paused)
	}
}

func TestScriptsOfOneUserAreBounded(t *testing.T) {
	r, large := newRig(t), make([]byte, api.MaxScriptBytes)
	offered := []*api.Blob{{}}
	for i := range api.MaxQueuedBytes / len(large) {
		if err := r.m.state.CheckBlobs("ann", offered); err != nil {
			t.Fatal(err)
		}
		command := r.submitCommand(&api.JobSpec{})
		op := command.GetSubmit()
		op.Spec.ScriptHash = []byte{byte(i), byte(i >> 8)}
		op.Blobs = []*api.Blob{{Hash: op.Spec.ScriptHash, Data: large}}
		r.m.Apply(0, &api.Entry{Commands: []*api.Command{command}})
	}
	v := &r.m.state
	if err := v.CheckBlobs("ann", offered); err == nil || !strings.Contains(err.Error(), "2 GiB") || v.CheckBlobs("bob", offered) != nil {
		t.Fatalf("past the limit: %v", err)
	}
	cancel := &api.ControlOp{Action: api.JobAction_JOB_ACTION_CANCEL, Targets: []*api.Target{{Number: 1}}}
	r.m.Apply(0, &api.Entry{Commands: []*api.Command{{Op: &api.Command_Control{Control: cancel}}, {Op: &api.Command_Evict{Evict: &api.EvictOp{HistoryNumber: 1}}}}})
	if err := v.CheckBlobs("ann", offered); err != nil {
		t.Fatalf("once a job has left: %v", err)
	}
}
