package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
)

// part is all that a node knows of one placement.
type part struct {
	placement uint64

	// What the leader wants. assignment is nil until it has spoken of an adopted part.
	assignment  *api.Assignment
	script, env []byte
	removed     bool

	// held means that the supervisor has the part, or has been ordered to. state is its last word.
	held    bool
	state   *api.PartState
	ordered ordered
	// adopted marks a part that an earlier agent began.
	adopted bool
	note    *api.PartNote
	// unsaved is a changed note until the supervisor has it on disk.
	unsaved []byte

	owner *account.User
	// setUp means that the prologue and staging in are done.
	setUp bool
	// attached lets an interactive script start, on terminal if that is set.
	attached bool
	terminal *api.TerminalSize
	// claims holds the tasks that a client has or may come back to. They keep an ended part, and so their last output.
	claims map[string]*claim
	// abort is the agent's own cause to end the part.
	abort   *api.Outcome
	working stepKind

	// reported is the last report, and told whether the present session has had it.
	reported *api.Report
	told     bool
}

// ordered is what the present supervisor has been told of a part.
type ordered struct {
	prepare, launch, stop, note bool
	signals                     uint32
	walltimeSeconds             *int64
	suspension                  *uint32
}

// stepKind names the slow things that are done for a part, one at a time and in this order.
type stepKind int

const (
	stepNone stepKind = iota
	stepIdentify
	stepSetUp
	stepEpilogue
	stepStageOut
	stepMeasure
	stepDeliver
)

// step is a slow thing to do, with all that it needs.
type step struct {
	kind      stepKind
	placement uint64
	// job is for stepIdentify and stepSetUp, owner and stageIn for stepSetUp.
	job     *api.Job
	owner   *account.User
	stageIn []*api.Staging
	// note is the step's own copy, to change and return.
	note   *api.PartNote
	report *api.Report
	// stream is for stepMeasure and stepDeliver. resumed means that an earlier agent may have begun the delivery.
	stream  stream
	resumed bool
}

type stepResult struct {
	owner *account.User
	// failure ends the part.
	failure *api.Outcome
	note    *api.PartNote
}

// adopt makes the record of a part that the supervisor already has.
func adopt(state *api.PartState, removed bool) *part {
	p := &part{placement: state.Report.Placement, held: true, adopted: true, state: state, removed: removed, note: new(api.PartNote)}
	if proto.Unmarshal(state.Note, p.note) != nil || p.note.Job == nil {
		p.note = nil
	}
	return p
}

func (p *part) assign(assignment *api.Assignment, blobs map[string][]byte) {
	p.assignment, p.removed = assignment, false
	spec := assignment.GetJob().GetSpec()
	if script, sent := blobs[string(spec.GetScriptHash())]; sent {
		// An empty script does nothing, whereas with none the supervisor would run the arguments.
		if p.script = script; len(script) == 0 {
			p.script = []byte("\n")
		}
	}
	if env, sent := blobs[string(spec.GetEnvHash())]; sent {
		p.env = env
	}
}

func (p *part) finishStep(result stepResult) {
	if p.working == stepSetUp && result.failure == nil {
		p.setUp = true
	}
	// The failure of an interrupted step is nobody's fault.
	if !p.unwanted() {
		p.abort = result.failure
	}
	p.working, p.owner = stepNone, cmp.Or(result.owner, p.owner)
	if result.note != nil {
		p.note, p.unsaved, p.ordered.note = result.note, marshalNote(result.note), false
	}
}

func marshalNote(note *api.PartNote) []byte {
	// Nothing in a note can fail to marshal: its strings need not be UTF-8.
	data, _ := proto.Marshal(note)
	return data
}

// outcome is how the part ended, if it has. Processes that outlast SIGKILL run
// none of the job's code again, so they hold up the node and not the job.
func (p *part) outcome() *api.Outcome {
	return cmp.Or(p.state.GetReport().GetOutcome(), p.state.GetStuck())
}

func (p *part) dead() bool { return p.state.GetReport().GetOutcome() != nil }

func (p *part) stuck() bool { return p != nil && p.state.GetStuck() != nil && !p.dead() }

func (p *part) unwanted() bool {
	return p.removed || p.abort != nil || p.assignment != nil && !p.stray() && (p.assignment.Desire == api.Desire_DESIRE_STOP || p.assignment.Job == nil)
}

// begun reports whether the leader has heard that the part was ready.
func (p *part) begun() bool {
	return p.assignment.Begun || p.assignment.Desire == api.Desire_DESIRE_RUN && p.assignment.Rank > 0
}

func (p *part) epilogueDue() bool { return p.note.GetEpilogueDue() && p.state.GetReport().GetReady() }

// squatting says why the part may hold resources that the leader counts as free, if it may.
func (p *part) squatting() string {
	job := "an earlier job"
	if p.note != nil {
		job = "job " + p.note.Job.ID().String()
	}
	switch stuck := p.state.GetStuck(); {
	case p.stuck():
		return fmt.Sprintf("processes of %s cannot be killed: %s", job, strings.Join(stuck.Notes[max(len(stuck.Notes)-1, 0):], ""))
	case p.removed && p.held && (!p.dead() || p.epilogueDue()):
		return fmt.Sprintf("it is ending what is left of %s", job)
	case p.state.GetFrozen() && p.state.Suspension == 0 && p.outcome() == nil:
		return "its jobs are frozen until a leader renews its lease"
	}
	return ""
}

// saved reports whether the part's note is as safe as it can be.
func (p *part) saved() bool {
	return p.unsaved == nil || !p.held || bytes.Equal(p.unsaved, p.state.GetNote())
}
