package fsm

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/batchd/batchd/api"
)

const (
	cancel  = api.JobAction_JOB_ACTION_CANCEL
	requeue = api.JobAction_JOB_ACTION_REQUEUE
)

func array(text string) *api.JobSpec {
	spec, _ := api.ParseArray(text)
	return &api.JobSpec{Array: spec}
}

func member(array api.JobID, index int64) api.JobID {
	return api.JobID{Number: array.Number, Index: index}
}

func after(condition api.Condition, id api.JobID) *api.JobSpec {
	return &api.JobSpec{Dependencies: []*api.Dependency{{Condition: condition, Job: id.Ref()}}}
}

func TestARetriedSubmissionMakesOneJob(t *testing.T) {
	r := newRig(t)
	command := r.submitCommand(&api.JobSpec{})
	command.Key = "k"
	first := r.must(command).Number
	r.pass(api.MaxRetry)
	if again := r.must(command).Number; again != first || r.m.state.LastJob != 1 {
		t.Fatalf("the retry gave job %d, the first try job %d", again, first)
	}
	if command.Actor = "bob"; r.must(command).Number == first {
		t.Fatal("another user's key answered")
	}
	if r.pass(time.Hour); r.m.state.receipts.len() != 0 {
		t.Fatal("receipts are kept for ever")
	}
}

func TestAStalePlacementIsDropped(t *testing.T) {
	r := newRig(t, "a")
	job, other := r.submit(&api.JobSpec{}), r.submit(&api.JobSpec{})
	if r.place(job, "a") == 0 || r.place(job, "a") != 0 {
		t.Fatal("the job was not placed exactly once")
	}
	if r.placeParts(&api.Placement{Job: other.Ref(), Parts: []*api.Part{{Node: "a", Cpus: 4}}}) != 0 {
		t.Fatal("5 of 4 CPUs were given out")
	}
}

func TestAReportOfAnEarlierSessionIsDropped(t *testing.T) {
	r := newRig(t, "a")
	job := r.submit(&api.JobSpec{})
	placement, session := r.place(job, "a"), r.m.state.Node("a").Session
	r.register("a")
	r.must(&api.Command{Op: &api.Command_Report{Report: &api.ReportOp{Node: "a", Session: session, Reports: []*api.Report{gone(placement, api.Ending_ENDING_REFUSED)}}}})
	r.expect(job, api.Starting, "")
}

func TestAWideJobStartsOnlyWhenAllAreReadyAndEndsOnlyWhenAllAreGone(t *testing.T) {
	r := newRig(t, "a", "b")
	job := r.submit(&api.JobSpec{})
	p := r.place(job, "a", "b")
	if r.report("a", &api.Report{Placement: p, Ready: true}); r.desire("a", p) != "DESIRE_PREPARE" {
		t.Fatal("the script may start before b is ready")
	}
	if r.report("b", &api.Report{Placement: p, Ready: true}); r.desire("a", p) != "DESIRE_RUN" {
		t.Fatal("the script may not start")
	}
	r.report("a", r.started(p))
	r.report("b", gone(p, api.Ending_ENDING_LOST))
	if r.expect(job, api.Running, ""); r.desire("a", p) != "DESIRE_STOP" {
		t.Fatal("a is not told to stop")
	}
	r.report("a", r.exited(p, 143))
	if r.expect(job, api.Pending, ""); r.job(job).Attempt != 1 {
		t.Fatal("the attempt was not counted")
	}
}

func TestAnAbandonedPlacementHoldsItsRoomUntilItIsReportedGone(t *testing.T) {
	r := newRig(t, "a", "b")
	job := r.submit(&api.JobSpec{})
	p := r.place(job, "a", "b")
	r.must(&api.Command{Op: &api.Command_Abandon{Abandon: &api.AbandonOp{Node: "b", Reason: "silent"}}})
	r.expect(job, api.Pending, "")
	if r.report("b", &api.Report{Placement: p, Ready: true}); r.desire("b", p) != "DESIRE_STOP" || r.m.state.Node("b").Used.CPUs != 1 {
		t.Fatal("b's part was revived or let go")
	}
}

func TestALostJobRunsAgainUnlessItMayNot(t *testing.T) {
	r := newRig(t, "a")
	job := r.submit(&api.JobSpec{NoRerun: true})
	r.report("a", gone(r.place(job, "a"), api.Ending_ENDING_LOST))
	r.expect(job, api.Failed, api.ReasonNodeLost)
}

func TestAStartFailureFailsTheJobOnlyOnceTheNodeIsCleared(t *testing.T) {
	r := newRig(t, "a")
	job := r.submit(&api.JobSpec{})
	for range 5 {
		r.report("a", gone(r.place(job, "a"), api.Ending_ENDING_START_FAILED))
		if r.expect(job, api.Pending, ""); len(Avoided(r.job(job))) != 1 {
			t.Fatal("the job does not stay off the node")
		}
		if r.pass(time.Minute); len(Avoided(r.job(job))) != 0 {
			t.Fatal("the job is not tried again")
		}
	}
	r.run(r.submit(&api.JobSpec{}), "a", 0)
	r.report("a", gone(r.place(job, "a"), api.Ending_ENDING_START_FAILED))
	r.expect(job, api.Failed, api.ReasonStartFailed)
}

func TestTwoUsersQuarantineANodeAndOneDoesNot(t *testing.T) {
	r := newRig(t, "bad", "good")
	for i, user := range []string{"ann", "ann", "bob"} {
		job := r.submit(&api.JobSpec{User: user})
		r.report("bad", gone(r.place(job, "bad"), api.Ending_ENDING_START_FAILED))
		r.run(job, "good", 0)
		node := r.m.state.Node("bad")
		if node.Standing(user).UntilNs == 0 || (node.QuarantinedUntilNs != 0) != (i == 2) {
			t.Fatalf("after %d jobs the node is %v", i+1, node)
		}
	}
}

func TestAMillionMembersAreOneRecord(t *testing.T) {
	m := newRig(t).m
	command := (&rig{t: t, m: m}).submitCommand(array("1-1000000"))
	m.Apply(9, &api.Entry{Commands: []*api.Command{command}})
	if size := len(snapshotOf(m.View())); m.state.jobs.len() != 1 || size > 1000 || m.state.Tally("batch").Pending != 1_000_000 {
		t.Fatalf("%d records in %d bytes", m.state.jobs.len(), size)
	}
}

func TestRequeueRerunsOnlyTheFailedMembersOfAnArrayLongFinished(t *testing.T) {
	r := newRig(t, "a")
	job := r.submit(array("1-3"))
	for index, code := range []int32{0, 7, 0} {
		r.run(member(job, int64(index+1)), "a", code)
	}
	r.expect(job, api.Failed, api.ReasonExit)
	r.evict()
	if result := r.control(requeue, "1"); result.Number != 1 {
		t.Fatalf("requeue gave %v", result)
	}
	r.run(member(job, 2), "a", 0)
	if r.expect(job, api.Completed, ""); r.job(member(job, 2)).Attempt != 2 {
		t.Fatal("the member's attempts were not carried on")
	}
	if r.evict(); r.m.state.jobs.len()+r.m.state.blobs.len() != 0 {
		t.Fatal("something is left in the state")
	}
}

func TestAnImpossibleDependencyCancelsAllThatFollow(t *testing.T) {
	r := newRig(t, "a")
	first := r.submit(&api.JobSpec{})
	second := r.submit(after(api.Condition_CONDITION_COMPLETED, first))
	third := r.submit(after(api.Condition_CONDITION_COMPLETED, second))
	cleanUp := r.submit(after(api.Condition_CONDITION_FAILED, first))
	if r.place(cleanUp, "a") != 0 {
		t.Fatal("a dependent was placed early")
	}
	r.run(first, "a", 1)
	r.expect(third, api.Cancelled, api.ReasonDependency)
	if detail := r.job(second).Detail; detail != "needed job 1 to complete, but it failed" {
		t.Fatal(detail)
	}
	r.run(cleanUp, "a", 0)
	r.evict()
	r.expect(r.submit(after(api.Condition_CONDITION_COMPLETED, first)), api.Cancelled, api.ReasonDependency)
}

func TestADependencyThatLeftAfterAdmissionIsResolvedAgain(t *testing.T) {
	r := newRig(t, "a")
	first := r.submit(&api.JobSpec{})
	command := r.submitCommand(after(api.Condition_CONDITION_ENDED, first))
	r.control(cancel, "1")
	if r.evict(); !errors.Is(r.apply(command).Err, ErrStale) {
		t.Fatal("the submission went ahead")
	}
}

func TestACircleOfDependenciesIsRefused(t *testing.T) {
	r := newRig(t)
	first := r.submit(&api.JobSpec{Awaited: 1})
	spec := after(api.Condition_CONDITION_ENDED, r.submit(after(api.Condition_CONDITION_ENDED, first)))
	spec.Dependencies = append(spec.Dependencies, &api.Dependency{Job: first.Ref(), Before: true})
	if err := r.apply(r.submitCommand(spec)).Err; err == nil || !strings.Contains(err.Error(), "circle") {
		t.Fatal(err)
	}
}

func TestANewerSnapshotIsRefusedByName(t *testing.T) {
	var snapshot bytes.Buffer
	_, _ = protodelim.MarshalTo(&snapshot, &api.SnapshotHeader{Format: api.Format + 1})
	if _, err := ReadSnapshot(&snapshot); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Fatal(err)
	}
}

func TestAStartFailureOfARemovedNodeRequeues(t *testing.T) {
	r := newRig(t, "n2", "n10")
	job := r.submit(&api.JobSpec{})
	p := r.place(job, "n10", "n2")
	if text := r.job(job).Events[1].Text; text != "placed on n[2,10]" {
		t.Fatalf("the event is %q", text)
	}
	r.report("n10", &api.Report{Placement: p, Ready: true})
	r.report("n2", &api.Report{Placement: p, Ready: true})
	r.report("n10", gone(p, api.Ending_ENDING_START_FAILED))
	r.must(&api.Command{Op: &api.Command_ControlNodes{ControlNodes: &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_REMOVE, Names: []string{"n10"}}}})
	r.report("n2", gone(p, api.Ending_ENDING_STOPPED))
	r.expect(job, api.Pending, "")
}

func TestPlacementsMadeAheadNeedTheirOwnPlaceInTheLog(t *testing.T) {
	r := newRig(t, "n1")
	planned := r.m.View().Index
	id := r.submit(&api.JobSpec{})
	place := func(after uint64) {
		r.must(&api.Command{Op: &api.Command_Place{Place: &api.PlaceOp{
			AfterIndex: after, Placements: []*api.Placement{{Job: id.Ref(), Parts: []*api.Part{{Node: "n1", Cpus: 1}}}},
		}}})
	}
	place(planned)
	r.expect(id, api.Pending, "")
	place(r.m.View().Index)
	r.expect(id, api.Starting, "")
}
