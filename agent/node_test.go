package agent

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/lease"
)

const (
	stop    = api.Desire_DESIRE_STOP
	prepare = api.Desire_DESIRE_PREPARE
	runIt   = api.Desire_DESIRE_RUN
)

var (
	alice     = &account.User{Name: "alice", UID: 1001, GID: 1001, Groups: []uint32{1001}, Home: "/home/alice", Shell: "/bin/bash"}
	stepWords = [...]string{"", "identify", "set-up", "epilogue", "stage-out", "measure", "deliver"}
)

func assignment(placement uint64, desire api.Desire, changes ...func(*api.Assignment)) *api.Assignment {
	part := &api.Part{Node: "n1", Cpus: 2, Slots: 2}
	a := &api.Assignment{Placement: placement, Desire: desire, Part: part, NodeCount: 1, SlotCount: 2, Job: &api.Job{
		Number: 42, Run: &api.Run{Placement: placement, Attempt: 1, Parts: []*api.Part{part}},
		Spec: &api.JobSpec{Name: "work", User: "alice", Queue: "batch", SubmitHost: "server/head", SubmitDir: "/work", Args: []string{"true"}},
	}}
	for _, change := range changes {
		change(a)
	}
	return a
}

func begun(a *api.Assignment)  { a.Begun = true }
func second(a *api.Assignment) { a.Rank = 1 }

// bench stands for all that is around a node, and writes down what the node does.
type bench struct {
	*testing.T
	node    *node
	actions []string
	steps   map[uint64]step
	// journal is the supervisor's word on each part, whether or not the node has heard it.
	journal map[uint64]*api.PartState
	last    *api.Report
	terms   *api.LeaseTerms
	clock   lease.Instant
	polled  *lease.Poll
}

func newBench(t *testing.T, settings nodeSettings) *bench {
	b := &bench{T: t, journal: map[uint64]*api.PartState{}}
	b.boot(settings)
	b.whole()
	return b
}

// boot starts an agent over whatever the supervisor has.
func (b *bench) boot(settings nodeSettings) {
	b.node, b.steps = newNode(settings, b), map[uint64]step{}
	b.reconnectSupervisor()
	b.node.probed("")
	b.actions = slices.DeleteFunc(b.actions, func(action string) bool { return strings.HasPrefix(action, "health") })
}

func (b *bench) reconnectSupervisor() {
	var states []*api.PartState
	for _, state := range b.journal {
		states = append(states, proto.CloneOf(state))
	}
	b.node.supervised(b, states)
}

func (b *bench) did(format string, args ...any) {
	b.actions = append(b.actions, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (b *bench) expect(want ...string) {
	b.Helper()
	if !slices.Equal(b.actions, want) {
		b.Fatalf("the node did %q, want %q", b.actions, want)
	}
	b.actions = nil
}

func (b *bench) whole(assignments ...*api.Assignment) {
	b.node.connected()
	b.node.orders(&api.Orders{Assignments: assignments, Cluster: "head"})
	b.node.orders(&api.Orders{Whole: true})
}

func (b *bench) assign(a *api.Assignment) {
	b.node.orders(&api.Orders{Assignments: []*api.Assignment{a}})
}
func (b *bench) remove(placement uint64) { b.node.orders(&api.Orders{Removed: []uint64{placement}}) }

// finish lets a part's step succeed, unless there is a failure.
func (b *bench) finish(placement uint64, failure ...*api.Outcome) {
	s := b.steps[placement]
	delete(b.steps, placement)
	result := stepResult{note: s.note}
	switch s.kind {
	case stepIdentify:
		result = stepResult{owner: alice}
	case stepSetUp:
		result = stepResult{}
	case stepEpilogue:
		s.note.EpilogueDue = false
	case stepStageOut:
		s.note.Job.Spec.StageOut = nil
	case stepMeasure:
		*s.stream.delivery(s.note) = new(api.Delivery)
	case stepDeliver:
		(*s.stream.delivery(s.note)).Done = true
	}
	if len(failure) > 0 {
		result = stepResult{failure: failure[0]}
	}
	b.node.stepDone(placement, result)
}

// update passes on the supervisor's word, after changes to it.
func (b *bench) update(placement uint64, changes ...func(*api.PartState)) {
	for _, change := range changes {
		change(b.journal[placement])
	}
	b.node.updated([]*api.PartState{proto.CloneOf(b.journal[placement])})
}

func started(s *api.PartState) { s.Report.StartedAtNs = 1 }
func spooled(s *api.PartState) {
	s.Report.Output = &api.Location{Host: "agent/n1", Path: "/spool/1", Spooled: true, Wanted: "/work/out"}
}

func ended(ending api.Ending) func(*api.PartState) {
	return func(s *api.PartState) { s.Report.Outcome = &api.Outcome{Ending: ending} }
}

var exited = ended(api.Ending_ENDING_EXITED)

func word(outcome *api.Outcome) string {
	if outcome == nil {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(outcome.Ending.String(), "ENDING_"))
}

func (b *bench) File(placement uint64, name string) string {
	return fmt.Sprintf("/scratch/%d.%s", placement, name)
}
func (b *bench) TmpDir(placement uint64) string { return b.File(placement, "tmp") }
func (b *bench) BinDir() string                 { return "/scratch/bin" }

func (b *bench) Start(placement uint64, spec *api.PartSpec, launch *api.Launch) {
	if b.journal[placement] == nil {
		b.journal[placement] = &api.PartState{Report: &api.Report{Placement: placement, Ready: true}, Note: spec.Note}
	}
	if launch == nil {
		b.did("prepare %d", placement)
		return
	}
	b.journal[placement].Launched = true
	b.did("launch %d", placement)
}

func (b *bench) Abort(placement uint64, o *api.Outcome) { b.did("stop %d %s", placement, word(o)) }
func (b *bench) Signal(placement uint64, order *api.SignalOrder) {
	b.did("signal %d %v %s", placement, order.Signals, map[bool]string{true: "checkpoint"}[order.Checkpoint])
}

func (b *bench) Suspend(placement uint64, suspension uint32) {
	b.journal[placement].Suspension = suspension
	b.did("suspend %d %d", placement, suspension)
}

func (b *bench) Renew(renewal *api.Renewal) {
	b.terms = renewal.Terms
	b.did("renew from %v", time.Duration(renewal.FromNs))
}

func (b *bench) Terms() *api.LeaseTerms { return b.terms }
func (b *bench) uptime() lease.Instant  { return b.clock }
func (b *bench) pulse(*api.Pulse)       {}
func (b *bench) poll(poll *lease.Poll)  { b.polled = poll }

func (b *bench) SetWalltime(placement uint64, limit time.Duration) {
	b.did("walltime %d %v", placement, limit)
}

func (b *bench) SetNote(placement uint64, note []byte) {
	b.journal[placement].Note = note
	b.did("note %d", placement)
}

func (b *bench) Forget(placement uint64) {
	delete(b.journal, placement)
	b.did("forget %d", placement)
}

func (b *bench) now() time.Time              { return time.Unix(1000, 0) }
func (b *bench) interrupt(placement uint64)  { b.did("interrupt %d", placement) }
func (b *bench) announce(health *api.Health) { b.did("health %s", health.Busy) }
func (b *bench) discard(path string)         { b.did("discard %s", path) }

func (b *bench) begin(s step) {
	b.steps[s.placement] = s
	b.did("%s %d", stepWords[s.kind], s.placement)
}

func (b *bench) report(r *api.Report) {
	b.last = r
	switch {
	case r.Outcome != nil:
		b.did("report %d %s", r.Placement, word(r.Outcome))
	case r.StartedAtNs != 0:
		b.did("report %d started", r.Placement)
	default:
		b.did("report %d ready=%t", r.Placement, r.Ready)
	}
}

// running brings a part to a started script, on a node with no prologue.
func (b *bench) running(a *api.Assignment, changes ...func(*api.PartState)) {
	b.Helper()
	b.assign(a)
	b.finish(a.Placement)
	b.update(a.Placement)
	b.update(a.Placement, append(changes, started)...)
	b.expect(fmt.Sprint("identify ", a.Placement), fmt.Sprint("launch ", a.Placement), fmt.Sprintf("report %d started", a.Placement))
}

func TestOneNodeJobIsReportedUntilRemoved(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.assign(assignment(1, runIt, begun))
	b.update(1, exited)
	b.expect("report 1 exited")
	b.node.connected()
	b.assign(assignment(1, runIt, begun))
	b.expect()
	b.node.orders(&api.Orders{Whole: true})
	b.expect("report 1 exited")
	b.remove(1)
	b.expect("forget 1")
}

func TestAssignmentWithNoRecord(t *testing.T) {
	for want, assignments := range map[string][]*api.Assignment{
		"stopped": {assignment(1, stop), assignment(1, stop, begun), {Placement: 1}},
		"lost":    {assignment(1, runIt, begun), assignment(1, prepare, begun), assignment(1, runIt, second)},
		"refused": {assignment(1, runIt), assignment(1, prepare, second)},
	} {
		for _, a := range assignments {
			b := newBench(t, nodeSettings{})
			b.node.probed("too hot")
			b.assign(a)
			b.node.probed("")
			b.assign(assignment(1, runIt))
			b.whole(assignment(1, runIt))
			b.remove(1)
			b.expect("health too hot", "report 1 "+want, "health", "report 1 "+want)
		}
	}
}

func TestReadyPartStartsOnABusyNode(t *testing.T) {
	b := newBench(t, nodeSettings{prologue: true})
	b.assign(assignment(1, prepare))
	b.finish(1)
	b.update(1)
	b.expect("identify 1", "prepare 1", "set-up 1")
	b.finish(1)
	b.node.probed("too hot")
	b.assign(assignment(1, runIt, begun))
	b.expect("report 1 ready=true", "health too hot", "launch 1")
}

func TestOtherRanksNeverLaunch(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.assign(assignment(1, prepare, second))
	b.finish(1)
	b.update(1)
	b.assign(assignment(1, runIt, second, begun))
	b.assign(assignment(1, stop, second, begun))
	b.update(1, ended(api.Ending_ENDING_STOPPED))
	b.expect("identify 1", "prepare 1", "report 1 ready=true", "stop 1", "report 1 stopped")
}

func TestSlowLookupDelaysOnlyItsJob(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.assign(assignment(1, runIt))
	b.expect("identify 1")
	b.running(assignment(2, runIt))
	b.assign(assignment(1, stop))
	b.finish(1)
	b.expect("report 1 stopped")
}

func TestFailedPrologueIsReportedAfterTheEpilogue(t *testing.T) {
	b := newBench(t, nodeSettings{prologue: true, epilogue: true})
	b.assign(assignment(1, runIt))
	b.finish(1)
	b.update(1)
	b.finish(1, failure(api.Ending_ENDING_ABORTED, "no licence"))
	b.update(1, ended(api.Ending_ENDING_ABORTED))
	b.finish(1)
	b.expect("identify 1", "prepare 1", "set-up 1", "stop 1 aborted", "epilogue 1", "note 1")
	b.update(1)
	b.expect("report 1 aborted")
}

func TestEpilogueWaitsForAnInterruptedPrologue(t *testing.T) {
	b := newBench(t, nodeSettings{prologue: true, epilogue: true})
	b.assign(assignment(1, runIt))
	b.finish(1)
	b.update(1)
	b.assign(assignment(1, stop))
	b.update(1, ended(api.Ending_ENDING_STOPPED))
	b.expect("identify 1", "prepare 1", "set-up 1", "interrupt 1", "stop 1", "interrupt 1")
	b.finish(1, failure(api.Ending_ENDING_START_FAILED, "killed"))
	b.expect("epilogue 1")
}

func TestRestartInThePrologueGivesTheJobBack(t *testing.T) {
	b := newBench(t, nodeSettings{prologue: true})
	b.assign(assignment(1, runIt))
	b.finish(1)
	b.update(1)
	b.boot(b.node.nodeSettings)
	b.whole(assignment(1, runIt))
	b.expect("identify 1", "prepare 1", "set-up 1", "stop 1 refused")
}

func TestWrappingUpSurvivesRestarts(t *testing.T) {
	b := newBench(t, nodeSettings{epilogue: true})
	a := assignment(1, runIt, func(a *api.Assignment) { a.Job.Spec.StageOut = []*api.Staging{{NodePath: "a", HostPath: "b"}} })
	b.running(a, spooled)
	b.update(1, exited)
	b.finish(1)
	b.expect("epilogue 1", "note 1")
	for _, step := range []string{"stage-out 1", "measure 1", "deliver 1"} {
		b.boot(b.node.nodeSettings)
		b.expect()
		b.whole(a)
		if resumed := b.steps[1].resumed; resumed != (step == "deliver 1") {
			t.Fatalf("%s has resumed=%t", step, resumed)
		}
		b.finish(1)
		b.expect(step, "report 1 started", "note 1")
	}
	b.update(1)
	b.expect("report 1 exited")
	if want := (&api.Location{Host: "server/head", Path: "/work/out", Length: new(int64(0))}); !proto.Equal(b.last.Output, want) {
		t.Fatalf("the output is at %v", b.last.Output)
	}
	b.remove(1)
	b.expect("discard /spool/1", "forget 1")
}

func TestStalePartKeepsTheNodeBusyUntilItIsDead(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt, func(a *api.Assignment) { a.Job.Spec.StageOut = []*api.Staging{{NodePath: "a", HostPath: "b"}} }))
	b.boot(b.node.nodeSettings)
	b.whole(assignment(2, runIt))
	b.expect("health it is ending what is left of job 42", "stop 1", "report 2 refused")
	b.update(1, exited)
	b.expect("health", "forget 1")
}

func TestUnkillableProcessesEndTheJobAndHoldTheNode(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.update(1, func(s *api.PartState) {
		s.Stuck = &api.Outcome{Ending: api.Ending_ENDING_WALLTIME, Notes: []string{"pid 7"}}
	})
	b.remove(1)
	b.expect("health processes of job 42 cannot be killed: pid 7", "report 1 walltime")
	quarantined := b.node.health.Quarantined
	b.update(1, exited)
	b.expect("health", "forget 1")
	if !quarantined || b.node.health.Quarantined {
		t.Fatal("the node is not quarantined for just as long as the processes last")
	}
}

func TestWalltimeAndSignalsAreFollowed(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	changed := assignment(1, runIt, begun, func(a *api.Assignment) {
		a.Job.Spec.Resources = &api.Resources{WalltimeSeconds: 60}
		a.Job.Run.Signals, a.Job.Run.SignalCount = []uint32{10}, 1
	})
	b.assign(changed)
	b.assign(changed)
	b.expect("walltime 1 1m0s", "signal 1 [10]")
}

func TestNewSupervisorGetsLostOrdersButNoSecondStart(t *testing.T) {
	b := newBench(t, nodeSettings{})
	b.running(assignment(1, runIt))
	b.assign(assignment(2, runIt))
	b.finish(2)
	b.expect("identify 2", "launch 2")
	clear(b.journal)
	b.reconnectSupervisor()
	b.expect("report 1 lost", "launch 2")
}

func TestInteractiveJobWaitsForItsClient(t *testing.T) {
	self, err := account.ByUID(uint32(os.Geteuid()))
	must(t, err)
	b := newBench(t, nodeSettings{})
	b.assign(assignment(1, runIt, func(a *api.Assignment) {
		a.Job.Spec.Interactive, a.Job.Spec.User, a.Job.Spec.SystemAccount = true, self.Name, true
	}))
	b.finish(1)
	if b.node.live(api.WholeJob(42)) != nil {
		t.Fatal("the part is live before it is prepared")
	}
	b.update(1)
	b.expect("identify 1", "prepare 1", "report 1 ready=true")

	a := &agent{node: b.node, inputs: make(chan func())}
	go func() { (<-a.inputs)() }()
	part, err := a.livePart(t.Context(), api.WholeJob(42))
	must(t, err)
	if part.owner.UID != self.UID || !slices.Contains(part.program(nil, nil).Env, "PBS_ENVIRONMENT=PBS_INTERACTIVE") {
		t.Fatalf("the live part is %v's, with %v", part.owner, part.env)
	}
	if !b.node.attach(part.Placement, nil) {
		t.Fatal("attaching did not launch")
	}
	b.expect("launch 1")
}
