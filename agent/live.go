package agent

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
)

// livePart is a prepared part, as the services that run commands inside jobs see it.
type livePart struct {
	// setting has the assignment and the owner, and makes a Program with the job's environment.
	*setting
	// tasks starts and attaches to the part's processes.
	tasks *supervisor.Client
}

// livePart finds a job's part on this node. It answers unavailable until the
// leader has said what runs here. The caller must check that its user is the owner.
func (a *agent) livePart(ctx context.Context, id api.JobID) (*livePart, error) {
	var build func() (*livePart, error)
	var informed bool
	if err := a.ask(ctx, func() {
		p := a.node.live(id)
		if informed = a.node.informed; p == nil {
			return
		}
		node, cluster, orders, tasks, assignment, env := a.node.nodeSettings, a.node.cluster, a.node.supervisor, a.supervisor, p.assignment, p.env
		build = func() (*livePart, error) {
			owner, err := identify(assignment.Job.Spec)
			if err != nil {
				return nil, connect.NewError(connect.CodeFailedPrecondition, err.Error())
			}
			return &livePart{newSetting(node, cluster, orders, assignment, owner, env), tasks}, nil
		}
	}); err != nil {
		return nil, err
	} else if build == nil && !informed {
		return nil, connect.Errorf(connect.CodeUnavailable, "%s has heard no leader since its agent started", a.config.Name)
	} else if build == nil {
		return nil, connect.Errorf(connect.CodeFailedPrecondition, "job %s is not running on %s", id, a.config.Name)
	}
	return build()
}

// live gives the part of a job in which processes may start, if there is one.
func (n *node) live(id api.JobID) *part {
	for _, p := range n.parts {
		if p.assignment != nil && !p.unwanted() && p.outcome() == nil && p.setUp && p.state.GetReport().GetReady() && p.assignment.Job.ID() == id {
			return p
		}
	}
	return nil
}

// attach lets an interactive job's script start, on terminal if that is set. It
// reports whether the supervisor has the launch. If not, the caller tries again.
func (n *node) attach(placement uint64, terminal *api.TerminalSize) bool {
	p := n.parts[placement]
	if p == nil {
		return false
	}
	p.attached, p.terminal = true, terminal
	n.converge(p)
	// A later launch could find the client gone.
	p.attached = p.ordered.launch || p.state.GetLaunched()
	return p.attached
}
