package fsm

import (
	"fmt"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// place commits each placement that still holds, and drops the others.
func (m *Machine) place(op *api.PlaceOp) {
	if op.AfterIndex != 0 && op.AfterIndex != m.previous {
		m.effects.Schedule = true
		return
	}
	for _, p := range op.Placements {
		job := m.state.Job(p.Job.ID())
		if !m.placeable(job, p) {
			m.effects.Schedule = true
			continue
		}
		job = m.own(job)
		keepOutput(job)
		m.state.lastPlacement++
		n := uint32(len(p.Parts))
		// One node prepares and starts in one step. Several must all be ready first.
		job.Run = &api.Run{Placement: m.state.lastPlacement, Parts: p.Parts, Attempt: job.Attempt + 1, PlacedAtNs: m.state.now, Permitted: n == 1, Unready: n, Remaining: n, Overdue: p.Overdue}
		for rank, part := range p.Parts {
			m.hold(&api.Holding{Placement: job.Run.Placement, Job: p.Job, Part: part, Rank: uint32(rank)})
		}
		m.move(job, change{to: api.Starting, text: "placed on " + nodeList(p.Parts)})
	}
}

func (m *Machine) placeable(job *api.Job, p *api.Placement) bool {
	if m.state.Paused != "" || !Ready(job) || job.Array != nil || job.Revision != p.Revision || len(p.Parts) == 0 {
		return false
	}
	if job.Index != nil && Headroom(m.state.Record(api.WholeJob(job.Number))) == 0 {
		return false
	}
	return !slices.ContainsFunc(p.Parts, func(part *api.Part) bool {
		node := m.state.Node(part.Node)
		return node == nil || node.Draining || node.Down || !node.hasRoomFor(part)
	})
}

// nodeList is short, since it goes into an event.
func nodeList(parts []*api.Part) string {
	names := make([]string, len(parts))
	for i, part := range parts {
		names[i] = part.Node
	}
	return nameList(names)
}

func nameList(names []string) string {
	const maxBytes = 200
	if folded := units.FoldNames(names); len(folded) <= maxBytes {
		return folded
	}
	return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
}

// keepOutput notes where a job's last attempt wrote, before a placement replaces its run.
func keepOutput(job *api.Job) {
	if job.Run.GetOutput() != nil {
		job.EarlierOutput = bounded(job.EarlierOutput, &api.AttemptOutput{Attempt: job.Attempt, Output: job.Run.Output, Error: job.Run.Error})
	}
}

func holdingKey(h *api.Holding) Notice { return Notice{h.Part.Node, h.Placement} }

func (m *Machine) hold(h *api.Holding) {
	m.state.holdings.put(holdingKey(h), h)
	if h.Stray != nil {
		m.state.strays.put(strayKey{h.Job.ID(), holdingKey(h)}, h.Stray)
	}
	m.state.nodes.put(h.Part.Node, m.state.Node(h.Part.Node).taking(h))
	m.effects.Notices = append(m.effects.Notices, holdingKey(h))
}

func (m *Machine) release(h *api.Holding) {
	m.state.holdings.delete(holdingKey(h))
	m.state.nodes.put(h.Part.Node, m.state.Node(h.Part.Node).freeing(h))
	if m.state.inEarlierEpoch(h.Placement) {
		m.state.strays.delete(strayKey{h.Job.ID(), holdingKey(h)})
		m.retakeGPUs(h.Part.Node)
	}
	m.effects.Notices = append(m.effects.Notices, holdingKey(h))
	m.effects.Schedule = true
}

func (m *Machine) tellNodes(run *api.Run, parts []*api.Part) {
	for _, part := range parts {
		m.effects.Notices = append(m.effects.Notices, Notice{part.Node, run.Placement})
	}
}

// Holder is the job that a holding serves. It is nil if the job has moved on,
// in which case the resources stay held only until the node has stopped its part.
func (v *View) Holder(h *api.Holding) *api.Job {
	if job := v.Record(h.Job.ID()); job != nil && job.State.Placed() && job.Run.Placement == h.Placement {
		return job
	}
	return nil
}

// Stopping reports whether a placement is on its way out.
func Stopping(run *api.Run) bool { return run.Stop != api.Stop_STOP_UNSPECIFIED || run.Outcome != nil }

// Assignment is what a node should be doing about a placement, or nil if it holds nothing of it.
func (v *View) Assignment(key Notice) *api.Assignment {
	h := v.holdings.get(key)
	if h == nil {
		return nil
	}
	a := &api.Assignment{Placement: h.Placement, Desire: api.Desire_DESIRE_STOP, Part: h.Part, Rank: h.Rank, Begun: h.Begun}
	job := v.Holder(h)
	if job == nil {
		if h.Stray != nil {
			a.Desire = api.Desire_DESIRE_KEEP
		}
		return a
	}
	run := job.Run
	switch {
	case Stopping(run) && (run.StopAtNs == 0 || run.Outcome != nil):
	case run.Suspend:
		a.Desire = api.Desire_DESIRE_SUSPEND
	case run.Permitted:
		a.Desire = api.Desire_DESIRE_RUN
	default:
		a.Desire = api.Desire_DESIRE_PREPARE
	}
	a.NodeCount = uint32(len(run.Parts))
	for _, part := range run.Parts {
		a.SlotCount += part.Slots
	}
	a.Job = api.Shallow(job)
	a.Job.Events, a.Job.StartFailures, a.Job.EarlierOutput = nil, nil, nil
	if h.Rank > 0 {
		a.Job.Run = api.Shallow(run)
		a.Job.Run.Parts = run.Parts[:1]
	}
	return a
}

// abandon places elsewhere the jobs that are still waiting for a node to prepare.
func (m *Machine) abandon(op *api.AbandonOp) {
	for _, h := range slices.Collect(m.state.Holdings(op.Node)) {
		if job := m.state.Holder(h); job != nil && !job.Run.Permitted {
			m.tellNodes(job.Run, job.Run.Parts)
			m.requeue(m.own(job), fmt.Sprintf("%s was left out: %s", op.Node, op.Reason), "")
		}
	}
}
