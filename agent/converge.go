package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

// converge takes a part as far towards what the leader wants as it can go now.
// It may be called at any time, since it reads only the part's record.
func (n *node) converge(p *part) {
	switch {
	case p.outcome() != nil || p.assignment == nil || p.unwanted():
	case p.stray():
		n.keep(p)
	default:
		n.advance(p)
	}
	if p.outcome() == nil && p.unwanted() {
		n.stop(p)
	}
	over := p.outcome() != nil && n.wrapUp(p)
	switch {
	case !p.removed:
		n.tell(p, over)
	case over && p.dead() && len(p.claims) == 0:
		n.forget(p)
	}
}

// advance admits, prepares and starts a part, and then follows changes to its job.
func (n *node) advance(p *part) {
	a := p.assignment
	spec := a.Job.Spec
	needsSetUp := n.prologue || a.Rank == 0 && len(spec.StageIn) > 0
	starts := a.Desire == api.Desire_DESIRE_RUN && a.Rank == 0 && (!spec.Interactive || p.attached)
	p.setUp = p.setUp || !needsSetUp || p.held && (p.begun() || p.state.GetLaunched())
	switch {
	case p.state.GetLaunched() || p.ordered.launch || a.Rank > 0 && p.setUp && p.state != nil:
		n.follow(p)
	case !p.held && p.begun():
		p.abort = failure(api.Ending_ENDING_LOST, "the node has no record of the job")
	case !p.held && n.health.Busy != "":
		p.abort = failure(api.Ending_ENDING_REFUSED, "%s", n.health.Busy)
	case p.adopted && !p.setUp:
		p.abort = failure(api.Ending_ENDING_REFUSED, "the agent restarted while it prepared the job")
	case a.Rank == 0 && len(spec.ScriptHash) > 0 && p.script == nil:
		p.abort = failure(api.Ending_ENDING_START_FAILED, "the job came without its script")
	case p.working != stepNone:
	case p.owner == nil:
		n.begin(p, step{kind: stepIdentify, job: a.Job})
	case starts && p.setUp:
		n.start(p, true)
	case p.state == nil && !p.ordered.prepare:
		n.start(p, false)
	case p.state.GetReport().GetReady() && !p.setUp:
		n.begin(p, step{kind: stepSetUp, job: a.Job, owner: p.owner, stageIn: n.setting(p).staging(spec.StageIn)})
	}
}

func (n *node) setting(p *part) *setting {
	return newSetting(n.nodeSettings, n.cluster, n.supervisor, p.assignment, p.owner, p.env)
}

// start orders the supervisor to prepare the part, if it has not, and with launch to run its script.
func (n *node) start(p *part, launch bool) {
	setting := n.setting(p)
	var spec *api.PartSpec
	if p.state == nil {
		p.note = setting.note()
		spec = setting.partSpec(marshalNote(p.note))
	}
	p.held, p.ordered.prepare, p.ordered.launch = true, true, launch
	if !launch {
		n.supervisor.Start(p.placement, spec, nil)
		return
	}
	p.ordered.walltimeSeconds = new(p.assignment.Job.Spec.GetResources().GetWalltimeSeconds())
	n.supervisor.Start(p.placement, spec, setting.launch(p.script, p.terminal))
}

// follow passes on changes of walltime, suspensions and signals.
func (n *node) follow(p *part) {
	job, first := p.assignment.Job, p.assignment.Rank == 0
	seconds := job.Spec.GetResources().GetWalltimeSeconds()
	if first && (p.ordered.walltimeSeconds == nil || *p.ordered.walltimeSeconds != seconds) {
		p.ordered.walltimeSeconds = &seconds
		n.supervisor.SetWalltime(p.placement, time.Duration(seconds)*time.Second)
	}
	suspension := uint32(0)
	if p.assignment.Desire == api.Desire_DESIRE_SUSPEND {
		suspension = job.Run.GetSuspensions()
	}
	if suspension != *cmp.Or(p.ordered.suspension, new(p.state.GetSuspension())) {
		p.ordered.suspension = &suspension
		n.supervisor.Suspend(p.placement, suspension)
	}
	if count := job.Run.GetSignalCount(); count != p.ordered.signals && (!first || p.state.GetReport().GetStartedAtNs() != 0) {
		p.ordered.signals = count
		n.supervisor.Signal(p.placement, &api.SignalOrder{Signals: job.Run.GetSignals(), Count: count, Checkpoint: job.Run.GetStop() == api.Stop_STOP_PREEMPT})
	}
}

func (n *node) stop(p *part) {
	if p.working == stepSetUp {
		n.effects.interrupt(p.placement)
	}
	switch {
	case !p.held:
		n.endUnheld(p, cmp.Or(p.abort, &api.Outcome{Ending: api.Ending_ENDING_STOPPED}))
	case !p.ordered.stop:
		p.ordered.stop = true
		n.supervisor.Abort(p.placement, p.abort)
	}
}

// endUnheld ends a part of which the supervisor knows nothing. That needs no
// journal, since the FSM drops the reports of a session before a restart.
func (n *node) endUnheld(p *part, outcome *api.Outcome) {
	outcome.EndedAtNs = n.effects.now().UnixNano()
	p.state = &api.PartState{Report: &api.Report{Placement: p.placement, Outcome: outcome}}
}

// wrapUp takes the next step that an ended part is owed, and reports whether
// none is left. Each step is on disk before the next, so a restart repeats at most one.
func (n *node) wrapUp(p *part) bool {
	switch {
	case p.working == stepSetUp:
		n.effects.interrupt(p.placement)
		return false
	case p.working > stepSetUp:
		return false
	case !p.saved():
		if !p.ordered.note {
			p.ordered.note = true
			n.supervisor.SetNote(p.placement, p.unsaved)
		}
		return false
	}
	next := p.owed()
	// Only the leader knows whether an adopted part is stale.
	if next.kind == stepEpilogue || next.kind != stepNone && (p.assignment != nil || p.removed) {
		next.report = api.Shallow(p.state.Report)
		next.report.Outcome = p.outcome()
		n.begin(p, next)
	}
	return next.kind == stepNone
}

func (p *part) owed() step {
	report := p.state.Report
	switch {
	case p.note == nil:
		return step{}
	case p.epilogueDue():
		return step{kind: stepEpilogue}
	// A stale part's files could replace those of a later attempt.
	case len(p.note.Job.Spec.StageOut) > 0 && report.StartedAtNs != 0 && !p.removed:
		return step{kind: stepStageOut}
	}
	for _, s := range streams {
		switch delivery := *s.delivery(p.note); {
		case !(*s.location(report)).GetSpooled():
		case delivery == nil:
			return step{kind: stepMeasure, stream: s}
		case !delivery.Done:
			return step{kind: stepDeliver, stream: s, resumed: p.adopted}
		}
	}
	return step{}
}

func (n *node) begin(p *part, s step) {
	p.working, s.placement, s.note = s.kind, p.placement, proto.CloneOf(p.note)
	n.effects.begin(s)
}

// tell sends the leader what it has not heard. An outcome, once told, stands.
func (n *node) tell(p *part, over bool) {
	if p.reported.GetOutcome() == nil && p.assignment != nil {
		if report := p.report(over); report != nil && !proto.Equal(report, p.reported) {
			p.reported, p.told = report, false
		}
	}
	if n.whole && p.reported != nil && !p.told {
		p.told = true
		n.effects.report(p.reported)
	}
}

// report is what is true of the part, or nil if nothing is worth a write to the log.
func (p *part) report(over bool) *api.Report {
	if p.state == nil {
		return nil
	}
	a, report := p.assignment, api.Shallow(p.state.Report)
	waits := a.Desire == api.Desire_DESIRE_PREPARE || a.Job.GetSpec().GetInteractive()
	report.Ready = p.reported.GetReady() || report.StartedAtNs != 0 || report.Ready && p.setUp && waits && p.outcome() == nil && !p.unwanted()
	report.Outcome = nil
	if over {
		p.conclude(report)
	} else if !report.Ready && report.Frozen == 0 {
		return nil
	}
	return report
}

// conclude adds the outcome, and where the output ended up.
func (p *part) conclude(report *api.Report) {
	notes := slices.Concat(p.outcome().Notes, p.note.GetRemarks())
	for _, s := range streams {
		location := s.location(report)
		if p.note == nil || !(*location).GetSpooled() {
			continue
		}
		submitHost, wanted := p.note.Job.Spec.SubmitHost, s.wanted(p.note, *location)
		delivery := *s.delivery(p.note)
		if failure := delivery.GetFailure(); failure != "" {
			notes = append(notes, fmt.Sprintf("the %s is kept on %s in %s, since it could not be delivered to %s on %s: %s",
				s, api.HostName((*location).Host), (*location).Path, wanted, api.HostName(submitHost), failure))
		} else {
			*location = &api.Location{Host: submitHost, Path: wanted, Offset: delivery.GetSizeBefore(), Length: new(delivery.GetSpooledBytes())}
		}
	}
	report.Outcome = api.Shallow(p.outcome())
	report.Outcome.Notes = notes
}

// forget drops a part. Spooled output outlasts its delivery until now, since
// readers look for it there until the leader has the final report.
func (n *node) forget(p *part) {
	for _, s := range streams {
		if location := *s.location(p.state.Report); p.note != nil && location.GetSpooled() && (*s.delivery(p.note)).GetFailure() == "" {
			n.effects.discard(location.Path)
		}
	}
	if p.held {
		n.supervisor.Forget(p.placement)
	}
	delete(n.parts, p.placement)
}
