package agent

import (
	"context"
	"maps"
	"slices"

	"github.com/batchd/batchd/api"
)

// recollect gathers what a leader may have forgotten, if it was restored from a backup.
func (a *agent) recollect(ctx context.Context) (*api.Recollection, error) {
	recollection := &api.Recollection{Epoch: a.daemon.Epoch(), RevokedUntilNs: a.daemon.RevokedUntil()}
	if err := a.ask(ctx, func() { recollection.Tenancies = a.node.tenancies() }); err != nil {
		return nil, err
	}
	return recollection, nil
}

// tenancies lists the parts that run, or whose end no leader has acknowledged.
// It leaves out a first part whose script was never launched, since nothing is lost by ending it.
func (n *node) tenancies() (tenancies []*api.Tenancy) {
	for _, placement := range slices.Sorted(maps.Keys(n.parts)) {
		p := n.parts[placement]
		t := p.note.GetTenancy()
		if t == nil || !p.held || p.removed || t.Rank == 0 && !p.state.GetLaunched() && !p.ordered.launch {
			continue
		}
		t = api.Shallow(t)
		t.Placement, t.Job, t.User = placement, p.note.Job.ID().Ref(), p.note.Job.Spec.User
		if t.StartedAtNs = p.state.GetReport().GetStartedAtNs(); p.outcome() == nil {
			t.Frozen = p.state.GetSuspension()
		}
		tenancies = append(tenancies, t)
	}
	return tenancies
}

// stray reports whether the part is from an earlier epoch, and of a job that the leader does not know.
func (p *part) stray() bool { return p.assignment.GetDesire() == api.Desire_DESIRE_KEEP }

// keep leaves a stray as it is.
func (n *node) keep(p *part) {
	if !p.held {
		p.abort = failure(api.Ending_ENDING_LOST, "the node has no record of the job")
	}
}
