package sched

import (
	"time"

	"github.com/batchd/batchd/fsm"
)

// NodeState is whether a node takes work. Only Up does.
type NodeState string

// The states of a node.
const (
	Up          NodeState = "up"
	Busy        NodeState = "busy"
	Draining    NodeState = "draining"
	Quarantined NodeState = "quarantined"
	Suspect     NodeState = "suspect"
	Down        NodeState = "down"
)

// Health gives what the leader has last heard of a node: Up, Busy, Quarantined or Suspect, and why.
type Health func(node string) (NodeState, string)

// StateOf combines what is replicated about a node with what is heard of it.
func StateOf(node *fsm.Node, health Health, now time.Time) (NodeState, string) {
	state, reason := health(node.Name)
	switch {
	case node.Down && node.Awaited():
		return Down, "listed in the policy, and its agent has not joined"
	case node.Down:
		return Down, node.DownReason
	case state == Suspect && node.Draining:
		return state, reason + "; " + node.DrainReason
	case state == Suspect:
		return state, reason
	case node.Draining:
		return Draining, node.DrainReason
	case node.QuarantinedUntilNs > now.UnixNano():
		return Quarantined, "cannot start jobs that other nodes can: " + node.Standings[len(node.Standings)-1].Message
	}
	return state, reason
}
