package fsm

import (
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

func (r *rig) changeLease(change *api.LeaseChange) *Node {
	r.t.Helper()
	r.must(&api.Command{Op: &api.Command_Lease{Lease: &api.LeaseOp{Changes: []*api.LeaseChange{{Node: "gone"}, change}}}})
	return r.m.state.Node(change.Node)
}

func TestTermsCountOnceAcknowledged(t *testing.T) {
	r := newRig(t, "a")
	offer := func(d time.Duration) *Node {
		return r.changeLease(&api.LeaseChange{Node: "a", Change: &api.LeaseChange_Offer{Offer: &api.LeaseTerms{LostAfterNs: int64(d)}}})
	}
	accept := func(version int64) *Node {
		return r.changeLease(&api.LeaseChange{Node: "a", Change: &api.LeaseChange_Accept{Accept: version}})
	}
	first := offer(time.Minute).OfferedTerms
	if offer(time.Hour).NewestTerms() != first || accept(first.Version+1).Terms != nil {
		t.Fatal("an open offer was replaced, or accepted under another version")
	}
	accept(first.Version)
	r.now = r.now.Add(-time.Hour)
	if node := offer(time.Hour); node.Terms != first || node.OfferedTerms.Version <= first.Version {
		t.Fatalf("%v follows %v", node.OfferedTerms, node.Terms)
	}
}

func TestScriptThatFailsBeforeAnotherOfItsNodesIsLostRunsAgain(t *testing.T) {
	for _, c := range []struct {
		code    int32
		noRerun bool
		state   api.JobState
		reason  string
	}{{1, false, api.Pending, ""}, {1, true, api.Failed, api.ReasonNodeLost}, {0, false, api.Completed, ""}} {
		r := newRig(t, "a", "b")
		job := r.submit(&api.JobSpec{NoRerun: c.noRerun})
		placement := r.place(job, "a", "b")
		r.report("a", &api.Report{Placement: placement, Ready: true})
		r.report("b", &api.Report{Placement: placement, Ready: true})
		r.report("a", r.exited(placement, c.code))
		r.changeLease(&api.LeaseChange{Node: "b", Change: &api.LeaseChange_LostIn{LostIn: r.m.state.Node("b").Session}})
		r.expect(job, c.state, c.reason)
	}
}

func TestNodeIsLostOnlyIfItHasNotReconnected(t *testing.T) {
	r := newRig(t, "a")
	again, once := r.submit(&api.JobSpec{}), r.submit(&api.JobSpec{NoRerun: true})
	r.report("a", r.started(r.place(again, "a")))
	r.report("a", r.started(r.place(once, "a")))
	lose := func(session uint64) *Node {
		return r.changeLease(&api.LeaseChange{Node: "a", Change: &api.LeaseChange_LostIn{LostIn: session}})
	}
	session := r.m.state.Node("a").Session
	if r.register("a"); lose(session).Down || !lose(session+1).Down {
		t.Fatal("the verdict was not bound to its session")
	}
	r.expect(again, api.Pending, "")
	r.expect(once, api.Failed, api.ReasonNodeLost)
	if r.register("a"); r.place(again, "a") == 0 {
		t.Fatal("a node that has returned takes no job")
	}
}
