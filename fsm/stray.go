package fsm

import (
	"cmp"
	"iter"
	"slices"

	"github.com/batchd/batchd/api"
)

type strayKey struct {
	job api.JobID
	Notice
}

func (k strayKey) compare(o strayKey) int {
	return cmp.Or(k.job.Compare(o.job), compareNotices(k.Notice, o.Notice))
}

// Strays yields the parts that run on from an earlier epoch although the state does not know their jobs.
func (v *View) Strays() iter.Seq[*api.Tenancy] { return v.strays.values() }

// StraysOf gives the strays of a job or an array, or of the members that a target names.
func (v *View) StraysOf(target *api.Target) (strays []*api.Tenancy) {
	first := strayKey{job: api.WholeJob(target.Number)}
	for t := range v.strays.while(first, func(k strayKey) bool { return k.job.Number == target.Number }) {
		if len(target.Ranges) == 0 || t.Job.Index != nil && api.HasIndex(target.Ranges, *t.Job.Index) {
			strays = append(strays, t)
		}
	}
	return strays
}

// learn takes in what a node runs, the first time that it reports in an epoch.
// A part that gets no holding here is one that the node will end.
func (m *Machine) learn(name string, tenancies []*api.Tenancy) {
	v := &m.state
	unknownFrom := v.Node(name).UnknownFrom
	if unknownFrom == 0 {
		return
	}
	m.changeNode(name, func(node *Node) { node.UnknownFrom = 0 })
	for _, t := range tenancies {
		if t.Job == nil || t.Part.GetNode() != name || !v.inEarlierEpoch(t.Placement) || slices.ContainsFunc(t.Part.Gpus, func(gpu uint32) bool { return gpu >= api.MaxNodeGPUs }) {
			continue
		}
		if v.Holding(name, t.Placement) == nil && t.Placement >= unknownFrom {
			m.takeIn(t)
		}
		if h := v.Holding(name, t.Placement); h != nil && t.Frozen != 0 {
			m.keepSuspended(v.Holder(h), t.Frozen)
		}
	}
}

func (m *Machine) takeIn(t *api.Tenancy) {
	v := &m.state
	job := v.Job(t.Job.ID())
	h := &api.Holding{Placement: t.Placement, Job: t.Job, Part: t.Part, Rank: t.Rank, Begun: true}
	switch placed := job != nil && job.Array == nil && job.State.Placed(); {
	case placed && job.Run.Placement == t.Placement:
		m.addPart(m.own(job), h, t)
	// Once scheduling has resumed, nothing would end a part whose first never comes.
	case placed && job.Run.Placement > t.Placement, t.Rank > 0 && v.Paused == "":
	case job != nil && job.Array == nil && !job.State.Finished() && job.Spec.User == t.User:
		m.adopt(job, t)
		m.addPart(m.own(v.Job(t.Job.ID())), h, t)
	// A suspended stray is not kept, since no scheduler would resume it.
	case t.Frozen == 0:
		h.Stray = t
		m.hold(h)
	}
}

// adopt makes a job run under the placement that a node has, which the state had not yet made.
func (m *Machine) adopt(job *api.Job, t *api.Tenancy) {
	const why = "it was placed in a past that the cluster has forgotten"
	id := job.ID()
	if whole := m.state.Record(api.WholeJob(job.Number)); whole.Unmet > 0 {
		m.dropEdgesOf(job.Number)
		whole = api.Shallow(whole)
		whole.Awaited = 0
		m.setUnmet(whole, 0)
	}
	if job = m.state.Job(id); job.State != api.Pending {
		m.tellNodes(job.Run, job.Run.GetParts())
		m.requeue(m.own(job), why, "")
	}
	job = m.own(m.state.Job(id))
	job.NotBeforeNs, job.OperatorHold = 0, false
	keepOutput(job)
	job.Run = &api.Run{Placement: t.Placement, Parts: []*api.Part{t.Part}, Attempt: t.Attempt, PlacedAtNs: m.state.now, Permitted: true}
	m.move(job, change{to: api.Starting, text: "found on " + t.Part.Node + ": " + why})
	m.started(m.own(job), cmp.Or(t.StartedAtNs, m.state.now))
}

// addPart gives the caller's own copy of an adopted job one of its parts, which come in any order.
func (m *Machine) addPart(job *api.Job, h *api.Holding, t *api.Tenancy) {
	run := job.Run
	others := slices.DeleteFunc(slices.Clone(run.Parts), func(part *api.Part) bool { return part.Node == h.Part.Node })
	if run.Parts = slices.Concat(others, []*api.Part{h.Part}); h.Rank == 0 {
		run.Parts, job.StartedAtNs = slices.Concat([]*api.Part{h.Part}, others), cmp.Or(t.StartedAtNs, job.StartedAtNs)
	}
	run.Remaining++
	if h.Lent = job.State == api.Suspended; run.Suspend && !h.Lent {
		run.Unfrozen++
	}
	m.hold(h)
	m.put(job)
	m.tellNodes(run, run.Parts[:1])
}

// keepSuspended keeps a job from thawing beside the preemptor that has its CPUs.
func (m *Machine) keepSuspended(job *api.Job, suspensions uint32) {
	if Preemptible(job) {
		job = m.own(job)
		job.Run.Suspensions = suspensions - 1
		m.evictVictim(job, &api.Victim{Mode: api.Preemption_PREEMPTION_SUSPEND}, "a job of an earlier epoch")
	}
}

// endStray turns a stray into a holding without a job, which its node stops.
func (m *Machine) endStray(t *api.Tenancy) {
	h := m.state.Holding(t.Part.Node, t.Placement)
	m.release(h)
	h = api.Shallow(h)
	h.Stray = nil
	m.hold(h)
}

func (m *Machine) cancelStrays(targets []*api.Target) (jobs uint64) {
	for _, target := range targets {
		for _, t := range m.state.StraysOf(target) {
			if m.endStray(t); t.Rank == 0 {
				jobs++
			}
		}
	}
	return jobs
}

func (v *View) partsOfStray(t *api.Tenancy) (parts []*api.Tenancy) {
	id := t.Job.ID()
	for part := range v.strays.while(strayKey{job: id}, func(k strayKey) bool { return k.job == id }) {
		if part.Placement == t.Placement {
			parts = append(parts, part)
		}
	}
	return parts
}

// strayEnded ends a stray's other parts, as the first part to end does for any job.
func (m *Machine) strayEnded(t *api.Tenancy) {
	for _, part := range m.state.partsOfStray(t) {
		m.endStray(part)
	}
}

// endHeadless ends the parts whose script no node has reported, once every node has spoken.
func (m *Machine) endHeadless() {
	v := &m.state
	headed := map[uint64]bool{}
	for t := range v.Strays() {
		headed[t.Placement] = headed[t.Placement] || t.Rank == 0
	}
	for _, t := range slices.Collect(v.Strays()) {
		if !headed[t.Placement] {
			m.endStray(t)
		}
	}
	for _, job := range slices.Collect(v.placed.values()) {
		if run := job.Run; run.Outcome == nil && v.Holding(run.Parts[0].Node, run.Placement).GetRank() > 0 {
			job = m.own(job)
			job.Run.Outcome, job.Run.OutcomeNode = &api.Outcome{Ending: api.Ending_ENDING_LOST, Message: "no node has its script"}, run.Parts[0].Node
			m.tellNodes(run, run.Parts)
			m.put(job)
		}
	}
}

// retakeGPUs mends a node's count after a release. A part of an earlier epoch may have
// ended unseen, so that another was given its GPUs and both held them here.
func (m *Machine) retakeGPUs(name string) {
	node := *m.state.Node(name)
	for h := range m.state.Holdings(name) {
		node.Used.GPUs |= RoomOf(h.Part).GPUs
	}
	m.state.nodes.put(name, &node)
}
