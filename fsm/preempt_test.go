package fsm

import (
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	byRequeue    = api.Preemption_PREEMPTION_REQUEUE
	bySuspending = api.Preemption_PREEMPTION_SUSPEND
	byCheckpoint = api.Preemption_PREEMPTION_CHECKPOINT
)

// fill starts a job on all the CPUs of the nodes, and on one GPU of each.
func (r *rig) fill(id api.JobID, nodes ...string) uint64 {
	r.t.Helper()
	p := &api.Placement{Job: id.Ref()}
	for _, node := range nodes {
		p.Parts = append(p.Parts, &api.Part{Node: node, Cpus: 4, MemBytes: 1 << 30, Gpus: []uint32{0}})
	}
	placement := r.placeParts(p)
	for _, node := range nodes {
		r.report(node, &api.Report{Placement: placement, Ready: true})
	}
	r.report(nodes[0], r.started(placement))
	r.expect(id, api.Running, "")
	return placement
}

func (r *rig) preempt(by api.JobID, mode api.Preemption, victims ...api.JobID) {
	r.t.Helper()
	op := &api.PreemptOp{Claim: &api.Placement{Job: by.Ref(), Parts: []*api.Part{{Node: "a", Cpus: 1}}}}
	for _, id := range victims {
		op.Victims = append(op.Victims, &api.Victim{Job: id.Ref(), Placement: r.job(id).GetRun().GetPlacement(), Mode: mode, Signal: 10, GraceSeconds: 60})
	}
	r.must(&api.Command{Op: &api.Command_Preempt{Preempt: op}})
}

func (r *rig) resume(id api.JobID) {
	r.t.Helper()
	r.must(&api.Command{Op: &api.Command_Resume{Resume: &api.ResumeOp{Job: id.Ref()}}})
}

func (r *rig) expectDesire(node string, placement uint64, want api.Desire) {
	r.t.Helper()
	if got := r.desire(node, placement); got != want.String() {
		r.t.Fatalf("%s is told %s, not %s", node, got, want)
	}
}

func frozen(placement uint64, suspension uint32) *api.Report {
	return &api.Report{Placement: placement, Frozen: suspension}
}

func undisturbed(report *api.Report) *api.Report {
	report.Outcome.Undisturbed = true
	return report
}

func TestSuspendedJobLendsOnlyItsCPUsAndOnlyOnceFrozen(t *testing.T) {
	r := newRig(t, "a", "b")
	victim, urgent := r.submit(&api.JobSpec{Resources: &api.Resources{WalltimeSeconds: 100}}), r.submit(&api.JobSpec{})
	placement, began := r.fill(victim, "a", "b"), r.now
	for suspension := uint32(1); suspension <= 2; suspension++ {
		r.pass(10 * time.Second)
		r.preempt(urgent, bySuspending, victim)
		r.expectDesire("b", placement, api.Desire_DESIRE_SUSPEND)
		if r.report("a", frozen(placement, suspension-1)); r.place(urgent, "a") != 0 {
			t.Fatal("the preemptor was placed beside a victim that runs")
		}
		r.report("a", frozen(placement, suspension))
		r.report("a", frozen(placement, suspension))
		r.expect(victim, api.Running, "")
		r.report("b", frozen(placement, suspension))
		r.expect(victim, api.Suspended, api.ReasonPreempted)
		if free := r.m.state.Node("a").Free(); free != (Room{4, 3 << 30, 0b10}) {
			t.Fatalf("%+v is free", free)
		}
		borrowed := r.place(urgent, "a")
		r.pass(time.Hour)
		r.resume(victim)
		r.expect(victim, api.Suspended, api.ReasonPreempted)
		r.report("a", r.exited(borrowed, 0))
		r.resume(victim)
		r.expect(victim, api.Running, "")
		r.expectDesire("b", placement, api.Desire_DESIRE_RUN)
		urgent = r.submit(&api.JobSpec{})
	}
	job := r.job(victim)
	if ran, end := RunTime(job, r.now.UnixNano()), End(job); ran != int64(20*time.Second) || end != began.Add(2*time.Hour+100*time.Second).UnixNano() || job.Attempt != 1 {
		t.Fatalf("attempt %d has run for %v, and ends after %v", job.Attempt, time.Duration(ran), time.Unix(0, end).Sub(began))
	}
}

func TestSuspendedJobCanBeCancelledOrLost(t *testing.T) {
	for _, lost := range []bool{false, true} {
		r := newRig(t, "a", "b")
		victim := r.submit(&api.JobSpec{})
		placement := r.fill(victim, "a", "b")
		r.preempt(r.submit(&api.JobSpec{}), bySuspending, victim)
		r.report("a", frozen(placement, 1))
		r.report("b", frozen(placement, 1))
		if len(r.control(api.JobAction_JOB_ACTION_SIGNAL, victim.String()).Problems) != 1 {
			t.Fatal("a suspended job took a signal")
		}
		if !lost {
			r.control(cancel, victim.String())
		}
		r.report("b", gone(placement, api.Ending_ENDING_LOST))
		r.resume(victim)
		r.expectDesire("a", placement, api.Desire_DESIRE_STOP)
		if r.report("a", r.exited(placement, 137)); lost {
			r.expect(victim, api.Pending, "")
		} else {
			r.expect(victim, api.Cancelled, api.ReasonCancelled)
		}
	}
}

func TestCheckpointIsASignalAGraceAndAStop(t *testing.T) {
	r := newRig(t, "a")
	victim, urgent := r.submit(&api.JobSpec{}), r.submit(&api.JobSpec{})
	placement, eligible := r.fill(victim, "a"), r.job(victim).EligibleAtNs
	r.preempt(urgent, byCheckpoint, victim)
	r.pass(59 * time.Second)
	if r.expectDesire("a", placement, api.Desire_DESIRE_RUN); r.job(victim).Run.Signals[0] != 10 || r.place(urgent, "a") != 0 {
		t.Fatal("there was no signal, or no grace")
	}
	r.pass(time.Second)
	r.expectDesire("a", placement, api.Desire_DESIRE_STOP)
	r.report("a", r.exited(placement, 143))
	if r.expect(victim, api.Pending, ""); r.job(victim).EligibleAtNs != eligible || len(r.job(urgent).Claim) == 0 {
		t.Fatal("the victim lost its place, or the preemptor its claim")
	}
}

func TestOnlyAnUndisturbedVictimKeepsItsResult(t *testing.T) {
	for _, mode := range []api.Preemption{byRequeue, byCheckpoint} {
		for _, c := range []struct {
			nodes         []string
			code          int32
			first, second bool
			want          api.JobState
		}{
			{[]string{"a"}, 0, false, false, api.Pending},
			{[]string{"a"}, 0, true, false, api.Completed},
			{[]string{"a"}, 1, true, false, api.Failed},
			{[]string{"a", "b"}, 0, true, true, api.Completed},
			{[]string{"a", "b"}, 0, true, false, api.Pending},
			{[]string{"a", "b"}, 1, true, true, api.Pending},
		} {
			r := newRig(t, "a", "b")
			victim := r.submit(&api.JobSpec{})
			placement := r.fill(victim, c.nodes...)
			r.preempt(r.submit(&api.JobSpec{}), mode, victim)
			first, second := r.exited(placement, c.code), gone(placement, api.Ending_ENDING_STOPPED)
			first.Outcome.Undisturbed, second.Outcome.Undisturbed = c.first, c.second
			r.report("b", second)
			if r.report("a", first); r.job(victim).State != c.want {
				t.Errorf("%v of %+v left the job %s", mode, c, r.job(victim).State.Word())
			}
		}
	}
}

func TestPreemptionIsAllOrNothing(t *testing.T) {
	r := newRig(t, "a", "b")
	runs, ends, urgent := r.submit(&api.JobSpec{}), r.submit(&api.JobSpec{}), r.submit(&api.JobSpec{})
	placement := r.fill(runs, "a")
	r.report("b", undisturbed(r.exited(r.fill(ends, "b"), 0)))
	r.preempt(urgent, byRequeue, runs, ends)
	if r.expectDesire("a", placement, api.Desire_DESIRE_RUN); len(r.job(urgent).Claim) > 0 {
		t.Fatal("a stale preemption left a claim")
	}
}
