package simulation

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// ledger is what has really happened, against which the cluster's own record is checked.
type ledger struct {
	// view is the newest state that any server has reached, and changed means that it has yet to be checked.
	view    *fsm.View
	changed bool
	// records holds each job's newest record, and numbers each submission's job.
	records map[api.JobID]*api.Job
	numbers map[string]uint64
	// finished is the whole history.
	finished []*api.Job
	blobs    map[string]*api.Blob

	attempts map[uint64]*attempt
	// newest holds the attempt whose script started last.
	newest      map[api.JobID]*attempt
	lastStartOn string
	// provoke may bring on a fault, at a moment when something is under way.
	provoke func()
}

// attempt is a placement that some node has prepared.
type attempt struct {
	job       api.JobID
	placement uint64
	number    uint32
	order     *order
	parts     []*part
	started   bool
	// exitCode is set if the script ended by itself.
	exitCode *int32
	// bereft means that a part died with its machine or its supervisor, and lost that the record says so.
	bereft, lost bool
}

func newLedger() ledger {
	return ledger{
		view: fsm.New().View(), records: map[api.JobID]*api.Job{}, numbers: map[string]uint64{}, blobs: map[string]*api.Blob{},
		attempts: map[uint64]*attempt{}, newest: map[api.JobID]*attempt{}, provoke: func() {},
	}
}

func (w *world) attemptOf(placement uint64, note *api.PartNote) *attempt {
	a := w.ledger.attempts[placement]
	if a == nil {
		a = &attempt{job: note.Job.ID(), placement: placement, number: note.Tenancy.Attempt, order: w.users.orders[note.Job.Spec.Name]}
		w.ledger.attempts[placement] = a
	}
	return a
}

// scriptStarts gives the script's length. A script at once starts tasks in all its parts.
func (w *world) scriptStarts(a *attempt, node string) time.Duration {
	l := &w.ledger
	w.say("%s: starts attempt %d of job %s, placement %d", node, a.number, a.job, a.placement)
	w.Seen["script started"]++
	switch last := l.newest[a.job]; {
	case last == nil:
	case a.number <= last.number:
		w.fail("promise 2: attempt %d of job %s starts on %s, and attempt %d has started before", a.number, a.job, node, last.number)
	case last.lost && a.order.spec.NoRerun && !a.order.wasAsked(requeue):
		w.fail("promise 2: job %s runs again although it may not be rerun", a.job)
	}
	a.started, l.newest[a.job], l.lastStartOn = true, a, node
	for _, p := range a.parts {
		p.working = p.working || p.live()
	}
	l.provoke()
	return a.order.length
}

func (w *world) scriptExits(a *attempt) int32 {
	a.exitCode = new(int32(min(a.order.failures, 1)))
	a.order.failures -= int(*a.exitCode)
	w.say("job %s exits with %d", a.job, *a.exitCode)
	w.ledger.provoke()
	return *a.exitCode
}

func (w *world) leaseLapsed(node string) {
	if w.saw("jobs frozen", node); w.gentle {
		w.fail("promise 6: the jobs on %s are frozen, though only servers failed and agents restarted", node)
	}
}

// checkUnwanted is called when a node ends processes of a job.
func (w *world) checkUnwanted(node string, placement uint64) {
	if a := w.ledger.view.Assignment(fsm.Notice{Node: node, Placement: placement}); a.GetDesire() != api.Desire_DESIRE_STOP {
		w.fail("promise 6: %s ends job %s, which the cluster wants to run", node, a.Job.ID())
	}
}

// observe takes the state after an entry that no server had applied.
func (w *world) observe(view *fsm.View, entry []byte) {
	l := &w.ledger
	if w.trace != nil {
		decoded := &api.Entry{}
		_ = proto.Unmarshal(entry, decoded)
		w.say("entry %d: %.600v", view.Index, decoded.Commands)
	}
	l.view, l.changed = view, true
	for job := range view.Finished(uint64(len(l.finished))) {
		l.finished = append(l.finished, job)
	}
	for job := range view.Jobs() {
		if number := l.numbers[job.Spec.Name]; number != 0 && number != job.Number {
			w.fail("promise 1: one submission made the jobs %d and %d", number, job.Number)
		}
		l.numbers[job.Spec.Name], l.blobs[string(job.Spec.ScriptHash)] = job.Number, view.Blob(job.Spec.ScriptHash)
		w.observeJob(job)
		for member := range view.Members(job.Number) {
			w.observeJob(member)
		}
	}
}

func (w *world) observeJob(job *api.Job) {
	l := &w.ledger
	before, o := l.records[job.ID()], w.users.orders[job.Spec.Name]
	if l.records[job.ID()] = job; o == nil {
		w.fail("promise 7: job %s was accepted, and can never run", job.ID())
	}
	if job == before || job.Array != nil || o == nil {
		return
	}
	if a := l.attempts[job.Run.GetPlacement()]; (job.State == api.Running || job.State == api.Suspended) && (a == nil || !a.started) {
		w.fail("promise 4: job %s is %s, and its script has not started", job.ID(), job.State.Word())
	}
	if job.State == api.Held && !o.wasAsked(hold) {
		w.fail("promise 5: job %s is held unasked: %s", job.ID(), job.Detail)
	}
	if job.State == api.Suspended {
		w.Seen["job suspended"]++
	}
	if !before.GetState().Placed() || job.State.Placed() && job.Run.Placement == before.Run.Placement {
		return
	}
	at := slices.IndexFunc(job.Events, func(e *api.Event) bool { return e.TimeNs == l.view.Now() && !e.State.Placed() })
	if at < 0 {
		w.fail("promise 4: job %s left its placement with no recorded cause", job.ID())
		return
	}
	w.checkCause(before, job, job.Events[at], o)
}

// checkCause holds the recorded cause of a placement's end against what happened.
func (w *world) checkCause(before, job *api.Job, event *api.Event, o *order) {
	a := w.ledger.attempts[before.Run.Placement]
	if a == nil {
		a = &attempt{}
	}
	w.say("job %s is %s: %s", job.ID(), event.State.Word(), event.Text)
	says := func(words string) bool {
		found := strings.Contains(event.Text, words)
		if found {
			w.Seen["placement ended: "+words]++
		}
		return found
	}
	var isTrue, nodesFault bool
	switch {
	case says("exited with status 0"):
		isTrue = a.exitCode != nil && *a.exitCode == 0
	case says("exited with status 1"):
		isTrue = a.exitCode != nil && *a.exitCode == 1
	case says("cancelled by"):
		isTrue = o.wasAsked(cancel)
	case says("requeued by"):
		isTrue = o.wasAsked(requeue)
	case says("preempted by"):
		isTrue = o.spec.Qos == "spare"
	case says("lost it: the node was silent"):
		isTrue, nodesFault, a.lost = !w.gentle, true, true
	case says("lost it"):
		isTrue, nodesFault, a.lost = a.bereft, true, true
	case says("was busy"), says("was left out"):
		isTrue, nodesFault = !a.started, true
	}
	switch mayFail := o.spec.NoRerun && a.lost; {
	case !isTrue:
		w.fail("promises 4 and 6: the record of job %s says %q, which is not what happened", job.ID(), event.Text)
	case nodesFault && (event.State != api.Pending && !mayFail || job.EligibleAtNs != before.EligibleAtNs && len(o.asked) == 0 || job.RetriesUsed != before.RetriesUsed || job.NotBeforeNs != 0):
		w.fail("promise 5: job %s pays for a node's fault: %s", job.ID(), event.Text)
	}
}
