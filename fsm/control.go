package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

const (
	maxProblems = 100
	// maxSignals is how many signals wait for a node that is away.
	maxSignals = 16
)

// order is a control action with all that it needs.
type order struct {
	op       *api.ControlOp
	actor    string
	recalled recall
	// members lists the recalled members of each array, in the command's order.
	members map[uint64][]*api.Job
	// reason and text are what a job that is cancelled while waiting shows.
	reason, text string
}

func (o order) covers(state api.JobState) bool {
	return len(o.op.States) == 0 || slices.Contains(o.op.States, state)
}

func (m *Machine) control(op *api.ControlOp, actor string, result *api.Result) error {
	recalled, err := m.recall(op.Recalled)
	if err != nil {
		return err
	}
	o := order{op, actor, recalled, map[uint64][]*api.Job{}, api.ReasonCancelled, "cancelled by " + actor}
	for _, job := range op.Recalled.GetJobs() {
		if job.Index != nil {
			o.members[job.Number] = append(o.members[job.Number], job)
		}
	}
	result.Problems = slices.Clone(op.Problems[:min(len(op.Problems), maxProblems)])
	result.Number = m.cancelStrays(op.Strays)
	for _, target := range op.Targets {
		count, problem := m.act(o, target)
		result.Number += count
		if problem != nil && op.Named && len(result.Problems) < maxProblems {
			result.Problems = append(result.Problems, &api.Problem{Cause: causeOf(problem), Text: fmt.Sprintf("job %s %v", target.Text(), problem), Target: target})
		}
	}
	return nil
}

var errFinished = errors.New("has already finished")

func causeOf(problem error) api.Cause {
	switch {
	case errors.Is(problem, errFinished):
		return api.Cause_CAUSE_FINISHED
	case errors.Is(problem, errOperatorHold):
		return api.Cause_CAUSE_DENIED
	}
	return api.Cause_CAUSE_UNSPECIFIED
}

// act carries an order out on one target. An error completes the sentence "job 42 ...".
func (m *Machine) act(o order, target *api.Target) (uint64, error) {
	job := m.find(api.WholeJob(target.Number), o.recalled)
	switch {
	case job == nil:
		return 0, errFinished
	case job.Array != nil:
		return m.actOnArray(o, job, target)
	case !o.covers(job.State):
		return 0, nil
	}
	if err := m.actOnJob(o, job); err != nil {
		return 0, err
	}
	return 1, nil
}

// actOnJob treats what is already as the order wants it as done.
func (m *Machine) actOnJob(o order, job *api.Job) error {
	if o.op.Action == api.JobAction_JOB_ACTION_REQUEUE {
		return m.requeueOnRequest(o, job)
	}
	if job.State.Finished() {
		return errFinished
	}
	switch o.op.Action {
	case api.JobAction_JOB_ACTION_CANCEL:
		if job.State.Placed() {
			m.stop(job, api.Stop_STOP_CANCEL, o.actor)
		} else {
			m.move(m.own(job), change{api.Cancelled, o.reason, o.text, o.actor})
		}
	case api.JobAction_JOB_ACTION_HOLD:
		if job.State.Placed() {
			return fmt.Errorf("is %s, and only a waiting job can be held", job.State.Word())
		}
		job = m.own(job)
		job.OperatorHold = job.OperatorHold || o.overrides(job)
		if job.State == api.Pending {
			m.move(job, change{api.Held, api.ReasonHeld, "held by " + o.actor, o.actor})
		} else {
			m.put(job)
		}
	case api.JobAction_JOB_ACTION_RELEASE:
		if job.OperatorHold && !o.op.Operator {
			return errOperatorHold
		}
		if job.State == api.Held {
			job = m.own(job)
			job.OperatorHold = false
			m.move(job, change{to: api.Pending, text: "released by " + o.actor, actor: o.actor})
		}
	case api.JobAction_JOB_ACTION_SIGNAL:
		if job.State != api.Running {
			return fmt.Errorf("is %s, and only a running job can be signalled", job.State.Word())
		}
		job = m.own(job)
		m.signal(job, o.op.Signal)
		m.note(job, fmt.Sprintf("sent signal %d by %s", o.op.Signal, o.actor), o.actor)
		m.put(job)
	}
	return nil
}

func (m *Machine) signal(job *api.Job, signal uint32) {
	run := job.Run
	run.Signals = slices.Concat(run.Signals[max(0, len(run.Signals)+1-maxSignals):], []uint32{signal})
	run.SignalCount++
	m.tellNodes(run, run.Parts)
}

var errOperatorHold = errors.New("is held by an operator, and only an operator can release it")

// overrides reports whether an operator acts on another's job.
func (o order) overrides(job *api.Job) bool { return o.op.Operator && o.actor != job.Spec.User }

// stop ends a placement early. Its resources, and the job, stay as they are until its nodes report it gone.
func (m *Machine) stop(job *api.Job, why api.Stop, actor string) {
	if job.Run.Stop == why || job.Run.Stop == api.Stop_STOP_CANCEL {
		return
	}
	job = m.own(job)
	job.Run.Stop, job.Run.StoppedBy, job.Run.StopAtNs = why, actor, 0
	m.tellNodes(job.Run, job.Run.Parts)
	if !job.Run.Permitted {
		m.conclude(job)
		return
	}
	m.note(job, "told to stop by "+actor, actor)
	m.put(job)
}

func (m *Machine) requeueOnRequest(o order, job *api.Job) error {
	switch {
	case job.State.Waiting():
		return fmt.Errorf("is %s already", job.State.Word())
	case job.Spec.Interactive:
		return errors.New("is interactive, and cannot run again")
	case job.State.Placed() && job.Spec.NoRerun && !o.op.Operator:
		return errors.New("was submitted with --no-rerun, so only an operator can requeue it while it runs")
	case job.State.Placed() && job.Run.Stop == api.Stop_STOP_CANCEL:
		return errors.New("is being cancelled")
	case job.State.Placed():
		m.stop(job, api.Stop_STOP_REQUEUE, o.actor)
		return nil
	}
	if err := m.readmit(o, job); err != nil {
		return err
	}
	job = m.own(job)
	job.RetriesUsed, job.NotBeforeNs = 0, m.future(job.Spec.BeginNs)
	m.requeue(job, "requeued by "+o.actor, o.actor)
	return nil
}

// readmit checks that a finished job or array may wait again, and stores its blobs.
func (m *Machine) readmit(o order, job *api.Job) error {
	if job.Index == nil && job.State.Finished() && !o.op.Operator {
		if full, ok := errors.AsType[*connect.Error](m.state.CheckQueued(job.Spec, nil)); ok {
			return errors.New("cannot wait again: " + full.Message())
		}
	}
	switch {
	case len(m.state.StraysOf(&api.Target{Number: job.Number})) > 0:
		return errors.New("is running again already, as a stray: see batchd cluster status")
	case job.Unmet > 0:
		return errors.New("ended before its dependencies were met: submit it again")
	case policy.Queue(m.state.Policy, job.Spec.Queue) == nil:
		return fmt.Errorf("was in queue %s, which no longer exists: submit it again", job.Spec.Queue)
	case !m.storeBlobs(job.Spec, o.op.Blobs):
		return errors.New("has lost its script: submit it again")
	}
	return nil
}

// RequeueStates is the members that a requeue takes when it names neither states nor members.
var RequeueStates = []api.JobState{api.Starting, api.Running, api.Suspended, api.Failed}

func (m *Machine) actOnArray(o order, array *api.Job, target *api.Target) (count uint64, problem error) {
	chosen, ok := indicesOf(array).selected(target.Ranges)
	if !ok {
		return 0, fmt.Errorf("names more than %d separate runs of members: use fewer, longer ranges", maxSpans)
	}
	filtered := len(o.op.States) > 0
	switch {
	case o.op.Action == api.JobAction_JOB_ACTION_REQUEUE:
		if err := m.readmit(o, array); err != nil {
			return 0, err
		}
		if !filtered && len(target.Ranges) == 0 {
			o.op = api.Shallow(o.op)
			o.op.States = RequeueStates
		}
		m.put(array)
		m.unsettle(array.ID())
	case array.State.Finished():
		return 0, errFinished
	case o.op.Action == api.JobAction_JOB_ACTION_RELEASE && array.OperatorHold && !o.op.Operator:
		return 0, errOperatorHold
	}

	for _, member := range m.membersIn(o, array, chosen) {
		if !o.covers(member.State) {
			continue
		}
		if err := m.actOnJob(o, member); err != nil {
			problem = cmp.Or(problem, err)
		} else {
			count++
		}
	}
	count += m.actOnSpans(o, array, chosen)
	if count > 0 {
		m.noteOnArray(o, array, count)
		return count, nil
	}
	if _, single := target.Single(); filtered || single && len(target.Ranges) > 0 && problem != nil {
		return 0, problem
	}
	return 0, fmt.Errorf("has no member to %s", actionVerbs[o.op.Action])
}

var actionVerbs = [...]string{
	api.JobAction_JOB_ACTION_CANCEL:  "cancel",
	api.JobAction_JOB_ACTION_HOLD:    "hold",
	api.JobAction_JOB_ACTION_RELEASE: "release",
	api.JobAction_JOB_ACTION_REQUEUE: "requeue",
	api.JobAction_JOB_ACTION_SIGNAL:  "signal",
}

// membersIn is the chosen members that have a record, in the state or recalled.
func (m *Machine) membersIn(o order, array *api.Job, chosen []*api.Span) (members []*api.Job) {
	add := func(member *api.Job) {
		if _, ok := findSpan(chosen, *member.Index); ok {
			members = append(members, member)
		}
	}
	for member := range m.state.Members(array.Number) {
		add(member)
	}
	spec := memberSpec(array.Spec)
	for _, member := range o.members[array.Number] {
		if m.state.Job(member.ID()) == nil {
			member = api.Shallow(member)
			member.Spec, member.Revision, member.Unmet = spec, array.Revision, 0
			add(member)
		}
	}
	return members
}

func (m *Machine) actOnSpans(o order, array *api.Job, chosen []*api.Span) (count uint64) {
	move := func(from, to api.JobState) {
		if o.covers(from) {
			count += uint64(m.moveSpans(array.Number, chosen, from, to))
		}
	}
	already := func(state api.JobState) {
		if o.covers(state) {
			in, _ := indicesOf(array).split(*spansIn(m.state.Record(array.ID()).Array, state), chosen)
			count += uint64(indicesOf(array).count(in))
		}
	}
	switch o.op.Action {
	case api.JobAction_JOB_ACTION_CANCEL:
		move(api.Pending, api.Cancelled)
		move(api.Held, api.Cancelled)
	case api.JobAction_JOB_ACTION_HOLD:
		already(api.Held)
		move(api.Pending, api.Held)
	case api.JobAction_JOB_ACTION_RELEASE:
		already(api.Pending)
		move(api.Held, api.Pending)
	case api.JobAction_JOB_ACTION_REQUEUE:
		move(api.Cancelled, api.Pending)
	}
	return count
}

func (m *Machine) noteOnArray(o order, array *api.Job, count uint64) {
	m.changeArray(array.Number, func(array *api.Job) {
		array.OperatorHold = array.Array.Held > 0 && (array.OperatorHold || o.op.Action == api.JobAction_JOB_ACTION_HOLD && o.overrides(array))
		if o.op.Action == api.JobAction_JOB_ACTION_REQUEUE {
			if array.Array.Failed == 0 {
				array.ExitCode = nil
			}
			array.NotBeforeNs = m.future(array.Spec.BeginNs)
		}
		if o.actor != "" {
			m.note(array, fmt.Sprintf("%s asked to %s %d of its members", o.actor, actionVerbs[o.op.Action], count), o.actor)
		}
	})
}
