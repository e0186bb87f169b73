package agent

import (
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

func suspended(placement uint64, suspension uint32, changes ...func(*api.Assignment)) *api.Assignment {
	a := assignment(placement, api.Desire_DESIRE_SUSPEND, append(changes, begun)...)
	a.Job.Run.Suspensions = suspension
	return a
}

func halted(s *api.PartState) { s.Frozen, s.Report.Frozen = true, s.Suspension }

func TestSuspensionIsFollowedAcrossRestarts(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.assign(assignment(1, prepare, second))
	b.finish(1)
	b.update(1)
	b.assign(suspended(1, 1, second))
	b.assign(suspended(1, 1, second))
	b.expect("identify 1", "prepare 1", "report 1 ready=true", "suspend 1 1")
	b.boot(b.node.nodeSettings)
	b.whole(suspended(1, 1, second))
	b.expect()
	if b.update(1, halted); b.last.Frozen != 1 {
		t.Fatalf("a frozen part is reported as %v", b.last)
	}
	// The node misses the resumption between two suspensions.
	b.whole(suspended(1, 2, second))
	if b.update(1, halted); b.last.Frozen != 2 {
		t.Fatalf("a frozen part is reported as %v", b.last)
	}
	b.boot(b.node.nodeSettings)
	b.actions = nil
	b.whole(assignment(1, runIt, second, begun))
	b.expect("suspend 1 0", "report 1 ready=false")
}

func TestSignalToCheckpointIsMarked(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.assign(assignment(1, runIt, begun, func(a *api.Assignment) {
		a.Job.Run.Stop, a.Job.Run.Signals, a.Job.Run.SignalCount = api.Stop_STOP_PREEMPT, []uint32{10}, 1
	}))
	b.expect("signal 1 [10] checkpoint")
}

func renewal(from time.Duration) *api.Renewal {
	terms := &api.LeaseTerms{Version: 1, LostAfterNs: int64(time.Minute), Witnesses: make([]*api.Witness, 3)}
	return &api.Renewal{FromNs: int64(from), StampNs: 1, Terms: terms}
}

func TestStalePartsAreStoppedBeforeTheRenewalThaws(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.update(1, halted)
	b.node.connected()
	b.node.orders(&api.Orders{Renewal: renewal(time.Second)})
	b.expect("health its jobs are frozen until a leader renews its lease")
	b.node.orders(&api.Orders{Whole: true, Renewal: renewal(2 * time.Second)})
	b.expect("health it is ending what is left of job 42", "stop 1", "renew from 2s")
}

func TestNewSupervisorGetsTheLeaseBeforeAnyLaunch(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.node.orders(&api.Orders{Assignments: []*api.Assignment{assignment(1, runIt)}, Renewal: renewal(time.Second)})
	b.finish(1)
	b.expect("identify 1", "renew from 1s", "launch 1")
	clear(b.journal)
	b.terms = nil
	b.reconnectSupervisor()
	b.expect("renew from 1s", "launch 1")
}

func TestRestartedAgentAsksTheWitnessesThatItsSupervisorKept(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.node.orders(&api.Orders{Renewal: renewal(0)})
	b.clock = 5 * time.Second
	if b.node.beat(); b.polled != nil {
		t.Fatal("a node that hears the leader asked its witnesses")
	}
	b.boot(b.node.nodeSettings)
	b.node.beat()
	b.clock += time.Second
	b.node.vouched(b.polled)
	b.expect("renew from 0s")
	b.node.vouched(b.polled)
	b.expect("renew from 5s")
}
