// Package fsm is the replicated state and its transitions. Every server applies
// the same entries and must reach the same state, so nothing here reads a
// clock, starts a goroutine, does I/O or depends on the order of a map.
package fsm

import (
	"errors"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// ErrStale means that the state moved on since a command was admitted, and that it must be admitted again.
var ErrStale = errors.New("the state changed since admission")

// Answer is how one command fared. A refused command changes nothing.
type Answer struct {
	Result *api.Result
	Err    error
}

// Notice says that a node's assignment of a placement has changed or gone.
type Notice struct {
	Node      string
	Placement uint64
}

// Effects is what an entry asks the server to do. Each is safe to repeat.
type Effects struct {
	// Schedule is set when something may now start.
	Schedule bool
	// Archive is set when a job has finished.
	Archive bool
	Notices []Notice
	// Changed holds the numbers of the jobs that changed.
	Changed []uint64
	// Fenced holds the nodes whose session is no longer the current one.
	Fenced []string
	// Resized holds the nodes whose capacity the policy may have changed.
	Resized []string
	// LockOut is set when a key was revoked.
	LockOut bool
	// Faults describes transitions that the table forbids. It is empty unless this package has a bug.
	Faults []string
}

// Machine applies entries. It belongs to one goroutine; its views belong to anyone.
type Machine struct {
	state   View
	effects Effects
	// previous is the index of the entry before the one being applied.
	previous uint64
	// unsettled holds jobs whose change has yet to reach their array or their dependents.
	unsettled []api.JobID
}

// New is the machine before the first entry.
func New() *Machine { return &Machine{state: emptyView()} }

// View is the state now. It costs O(1) and never changes.
func (m *Machine) View() *View { return m.state.clone() }

// Fork is a machine of its own that goes on from this view. Only one goroutine may fork a view.
func (v *View) Fork() *Machine { return &Machine{state: *v.clone()} }

// Peek is the state without a copy, for the machine's own goroutine. It is valid until the next Apply.
func (m *Machine) Peek() *View { return &m.state }

// Apply carries out the entry at a log index.
func (m *Machine) Apply(index uint64, entry *api.Entry) ([]Answer, Effects) {
	m.previous = m.state.Index
	m.state.Index, m.state.now, m.effects = index, entry.TimeNs, Effects{}
	m.fireTimers()
	m.expireReceipts()
	answers := make([]Answer, len(entry.Commands))
	for i, command := range entry.Commands {
		if result := m.state.Receipt(command.Actor, command.Key); result != nil {
			answers[i].Result = result
			continue
		}
		result := &api.Result{}
		if answers[i].Err = m.apply(command, result); answers[i].Err == nil {
			answers[i].Result = result
			m.remember(command, result)
		}
		m.settle()
	}
	return answers, m.effects
}

func (m *Machine) apply(command *api.Command, result *api.Result) error {
	switch op := command.Op.(type) {
	case *api.Command_Found:
		m.found(op.Found)
	case *api.Command_Submit:
		return m.submit(op.Submit, result)
	case *api.Command_Place:
		m.place(op.Place)
	case *api.Command_Preempt:
		m.preempt(op.Preempt)
	case *api.Command_Resume:
		m.resume(op.Resume.Job.ID())
	case *api.Command_Reserve:
		return m.reserve(op.Reserve)
	case *api.Command_Unreserve:
		return m.unreserve(op.Unreserve)
	case *api.Command_Report:
		m.report(op.Report)
	case *api.Command_Control:
		return m.control(op.Control, command.Actor, result)
	case *api.Command_Alter:
		return m.alter(op.Alter, command.Actor)
	case *api.Command_Enrol:
		return m.enrol(op.Enrol)
	case *api.Command_Register:
		return m.register(op.Register, result)
	case *api.Command_Lease:
		m.changeLeases(op.Lease)
	case *api.Command_Abandon:
		m.abandon(op.Abandon)
	case *api.Command_ControlNodes:
		return m.controlNodes(op.ControlNodes, command.Actor)
	case *api.Command_SetPolicy:
		return m.setPolicy(op.SetPolicy)
	case *api.Command_AddToken:
		m.addToken(op.AddToken)
	case *api.Command_RevokeTokens:
		m.revokeTokens(op.RevokeTokens.Ids)
	case *api.Command_Pause:
		return m.pause(op.Pause)
	case *api.Command_NoRoom:
		m.noRoom(op.NoRoom)
	case *api.Command_RemoveServer:
		m.removeServer(op.RemoveServer.Name)
	case *api.Command_Evict:
		m.evict(op.Evict.HistoryNumber)
	}
	return nil
}

// settle carries changes on to arrays and dependents. It works from a list, since a chain of dependents may be long.
func (m *Machine) settle() {
	for i := 0; i < len(m.unsettled); i++ { //nolint:intrange // The list grows meanwhile.
		job := m.state.Record(m.unsettled[i])
		if job == nil {
			continue
		}
		if job.Array != nil {
			m.settleArray(job)
		} else {
			m.judgeDependents(job)
		}
	}
	m.unsettled = m.unsettled[:0]
}

func (m *Machine) unsettle(id api.JobID) {
	if n := len(m.unsettled); n == 0 || m.unsettled[n-1] != id {
		m.unsettled = append(m.unsettled, id)
	}
}

func refuse(format string, args ...any) error {
	return connect.Errorf(connect.CodeFailedPrecondition, format, args...)
}
