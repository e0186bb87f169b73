package fsm

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/batchd/batchd/api"
)

type edgeKey struct {
	target    api.JobID
	dependent uint64
	condition api.Condition
	members   uint32
}

func keyOf(e *api.Edge) edgeKey { return edgeKey{e.Target.ID(), e.Dependent, e.Condition, e.Members} }

// edgesByTarget sorts the edges on one condition by how many members they need, so those that a change decides are at its ends.
func edgesByTarget(a, b edgeKey) int {
	return cmp.Or(a.target.Compare(b.target), cmp.Compare(a.condition, b.condition), cmp.Compare(a.members, b.members), cmp.Compare(a.dependent, b.dependent))
}

func edgesByDependent(a, b edgeKey) int {
	return cmp.Or(cmp.Compare(a.dependent, b.dependent), edgesByTarget(a, b))
}

func (m *Machine) addEdge(e *api.Edge) bool {
	m.state.edgesByDependent.put(keyOf(e), e)
	return m.state.edges.put(keyOf(e), e)
}

func (m *Machine) dropEdge(e *api.Edge) {
	m.state.edgesByDependent.delete(keyOf(e))
	m.state.edges.delete(keyOf(e))
}

func (m *Machine) dropEdgesOf(dependent uint64) {
	for _, e := range slices.Collect(m.state.Awaits(dependent)) {
		m.dropEdge(e)
	}
}

// Awaits yields the unmet dependencies of a job or array.
func (v *View) Awaits(dependent uint64) iter.Seq[*api.Edge] {
	return v.edgesByDependent.while(edgeKey{dependent: dependent}, func(k edgeKey) bool { return k.dependent == dependent })
}

// edgesOn is the edges on a target's condition that need from least to most members.
func (v *View) edgesOn(target api.JobID, condition api.Condition, least, most uint32) []*api.Edge {
	return slices.Collect(v.edges.while(edgeKey{target: target, condition: condition, members: least}, func(k edgeKey) bool {
		return k.target == target && k.condition == condition && k.members <= most
	}))
}

var conditionVerbs = [...]string{
	api.Condition_CONDITION_STARTED:   "start",
	api.Condition_CONDITION_COMPLETED: "complete",
	api.Condition_CONDITION_FAILED:    "fail",
	api.Condition_CONDITION_ENDED:     "end",
}

// Awaited says what an edge waits for: "job 7 to complete".
func Awaited(e *api.Edge) string {
	if e.Members > 0 {
		return fmt.Sprintf("%d members of array %s to %s", e.Members, e.Target.ID(), conditionVerbs[e.Condition])
	}
	return fmt.Sprintf("job %s to %s", e.Target.ID(), conditionVerbs[e.Condition])
}

// progress counts what meets a condition now, and the most that ever can. A target judged as a whole counts as one.
func progress(target *api.Job, condition api.Condition, byMember bool) (met, possible uint32) {
	a := target.Array
	if !byMember {
		a = &api.Array{}
		*a.Members(cmp.Or(finalState(target), api.Pending)) = 1
		if target.Attempt > 0 || target.Array.GetStarted() > 0 {
			a.Started = 1
		} else if target.State.Finished() {
			a.NeverStarted = 1
		}
	}
	size := arraySize(a)
	switch condition {
	case api.Condition_CONDITION_STARTED:
		return a.Started, size - a.NeverStarted
	case api.Condition_CONDITION_COMPLETED:
		return a.Completed, size - a.Failed - a.Cancelled
	case api.Condition_CONDITION_FAILED:
		return a.Failed + a.Cancelled, size - a.Completed
	default:
		return size - unfinished(a), size
	}
}

func finalState(job *api.Job) api.JobState {
	if job.State.Finished() {
		return job.State
	}
	return api.JobState_JOB_STATE_UNSPECIFIED
}

func never(e *api.Edge, target *api.Job) string {
	fate := "it " + target.State.Word()
	if a := target.Array; e.Members > 0 {
		fate = fmt.Sprintf("%d completed, %d failed and %d were cancelled", a.Completed, a.Failed, a.Cancelled)
	} else if target.State == api.Cancelled {
		fate = "it was cancelled"
	}
	return fmt.Sprintf("needed %s, but %s", Awaited(e), fate)
}

func edgeFor(d *api.Dependency, dependent uint64, target *api.Job) *api.Edge {
	e := &api.Edge{Dependent: dependent, Target: target.ID().Ref(), Condition: d.Condition}
	if target.Array != nil {
		e.Members = d.Members
		if d.Members == api.EveryMember {
			e.Members = arraySize(target.Array)
		}
	}
	return e
}

func (m *Machine) checkDependencies(spec *api.JobSpec, recalled recall) error {
	var followers []uint64
	awaited := map[uint64]bool{}
	for _, d := range spec.Dependencies {
		other := m.find(d.Job.ID(), recalled)
		switch {
		case other == nil:
			return ErrStale
		case !d.Before:
			awaited[other.Number] = true
		case other.Index != nil:
			return refuse("a job cannot come before the single member %s: name the whole array", other.ID())
		case other.Spec.User != spec.User:
			return refuse("a job cannot come before job %s, which is %s's", other.ID(), other.Spec.User)
		case !other.State.Waiting() || other.Array.GetStarting()+other.Array.GetStarted() > 0:
			return refuse("a job cannot come before job %s, which is already %s: submit that one with depend=on:1", other.ID(), other.State.Word())
		default:
			followers = append(followers, other.Number)
		}
	}
	// The new job closes a circle if anything that would wait for it is something it waits for.
	seen := map[uint64]bool{}
	for i := 0; i < len(followers) && len(awaited) > 0; i++ {
		number := followers[i]
		if awaited[number] {
			return refuse("the dependencies form a circle through job %d", number)
		}
		for e := range m.state.edges.while(edgeKey{target: api.WholeJob(number)}, func(k edgeKey) bool { return k.target.Number == number }) {
			if !seen[e.Dependent] {
				seen[e.Dependent] = true
				followers = append(followers, e.Dependent)
			}
		}
	}
	return nil
}

// addDependencies ties a new job to others. It gives the reason if one of its own can never hold.
func (m *Machine) addDependencies(job *api.Job, recalled recall) (broken string) {
	for _, d := range job.Spec.Dependencies {
		other := m.find(d.Job.ID(), recalled)
		if d.Before {
			if m.addEdge(edgeFor(d, other.Number, job)) {
				m.addAwaited(other)
			}
			continue
		}
		e := edgeFor(d, job.Number, other)
		met, possible := progress(other, e.Condition, e.Members > 0)
		if met >= max(e.Members, 1) {
			continue
		}
		if possible < max(e.Members, 1) {
			broken = cmp.Or(broken, never(e, other))
		} else if other.Index != nil && m.state.Record(other.ID()) == nil {
			// With a record, the member cannot change without its dependents hearing of it.
			m.put(m.own(other))
		}
		if m.addEdge(e) {
			job.Unmet++
		}
	}
	return broken
}

// addAwaited counts a new edge of a waiting job, which takes the place of one that depend=on promised.
func (m *Machine) addAwaited(job *api.Job) {
	if job.Awaited == 0 {
		m.setUnmet(job, job.Unmet+1)
		return
	}
	job = api.Shallow(job)
	job.Awaited--
	m.put(job)
}

// setUnmet also tells the members with records, which wait for as long as their array does.
func (m *Machine) setUnmet(job *api.Job, unmet uint32) {
	job = api.Shallow(job)
	flipped := (job.Unmet == 0) != (unmet == 0)
	if job.Unmet = unmet; unmet == 0 {
		m.note(job, "its dependencies are met", "")
		m.becomeEligible(job)
	}
	m.put(job)
	if flipped {
		for _, member := range slices.Collect(m.state.Members(job.Number)) {
			member = api.Shallow(member)
			member.Unmet, member.EligibleAtNs = min(unmet, 1), job.EligibleAtNs
			m.put(member)
		}
	}
}

// judgeDependents decides the edges that wait for a job, member or array as a whole.
func (m *Machine) judgeDependents(target *api.Job) { m.judge(target, false) }

// judgeMemberCounts decides the edges that wait for some number of an array's members.
func (m *Machine) judgeMemberCounts(array *api.Job) { m.judge(array, true) }

func (m *Machine) judge(target *api.Job, byMember bool) {
	if m.state.edges.len() == 0 {
		return
	}
	for condition := range api.Condition(len(conditionVerbs)) {
		met, possible := progress(target, condition, byMember)
		var fulfilled, broken []*api.Edge
		switch {
		case byMember:
			fulfilled = m.state.edgesOn(target.ID(), condition, 1, met)
			broken = m.state.edgesOn(target.ID(), condition, possible+1, math.MaxUint32)
		case met > 0:
			fulfilled = m.state.edgesOn(target.ID(), condition, 0, 0)
		case possible == 0:
			broken = m.state.edgesOn(target.ID(), condition, 0, 0)
		}
		for _, e := range fulfilled {
			m.dropEdge(e)
			dependent := m.state.Record(api.WholeJob(e.Dependent))
			m.setUnmet(dependent, dependent.Unmet-1)
		}
		for _, e := range broken {
			m.cancelDependent(e.Dependent, never(e, target))
		}
	}
}

func (m *Machine) cancelDependent(number uint64, why string) {
	job := m.state.Record(api.WholeJob(number))
	if job.State.Finished() {
		return
	}
	m.dropEdgesOf(number)
	order := order{op: &api.ControlOp{Action: api.JobAction_JOB_ACTION_CANCEL}, reason: api.ReasonDependency, text: why}
	_, _ = m.act(order, &api.Target{Number: number})
	if job.Array != nil {
		m.changeArray(number, func(array *api.Job) { array.Reason, array.Detail = api.ReasonDependency, why })
	}
}
