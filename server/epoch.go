package server

import (
	"context"
	"slices"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
)

// newsIn gives what a connecting agent knows and the state has forgotten. It turns away an agent that has been in a later epoch.
func newsIn(recollection *api.Recollection, view *fsm.View, name string) ([]*api.Tenancy, error) {
	if recollection.GetEpoch() > view.Epoch().GetNumber() {
		return nil, connect.NewError(connect.CodeUnavailable, "this server is from before the cluster was last restored or recovered")
	}
	if node := view.Node(name); node == nil || node.UnknownFrom == 0 {
		return nil, nil
	}
	return recollection.GetTenancies(), nil
}

// recognise takes back a node that joined after the state that was restored, and refuses any other stranger.
func (t *term) recognise(ctx context.Context, view *fsm.View, peer pki.Peer) error {
	if peer.IsServer() || !view.ForgotNode(peer.Name, peer.KeyID) {
		return api.LockedOut(peer.Role, peer.Name)
	}
	op := &api.EnrolOp{Role: peer.Role, Name: peer.Name, KeyId: peer.KeyID, Forgotten: true}
	_, err := t.propose(ctx, &api.Command{Op: &api.Command_Enrol{Enrol: op}})
	return err
}

// lockOutRemoved spares a removed server for as long as Raft counts it, since its vote may be needed to take it out.
func (s *server) lockOutRemoved() {
	members := s.raft.members()
	s.daemon.LockOut(slices.DeleteFunc(slices.Clone(s.replica.view().Revoked), func(r *api.Revocation) bool {
		return slices.ContainsFunc(members, func(member raft.Server) bool { return string(member.ID) == r.KeyId })
	}))
}

// missing explains a job that neither the state nor the history has, although its number has been passed.
func (r records) missing(id api.JobID) error {
	epoch := r.view.Forgot(id.Number)
	if epoch == nil {
		return connect.Errorf(connect.CodeDataLoss, "job %s has finished, but this server's history lacks it", id)
	}
	fate := ""
	if strays := r.view.StraysOf(&api.Target{Number: id.Number}); len(strays) > 0 {
		fate = "; it still runs on " + strays[0].Part.Node + ", and can be cancelled"
	}
	return connect.Errorf(connect.CodeNotFound, "there is no record of job %s, since the cluster was %s%s", id, epoch.Cause, fate)
}

// cancelsStrays adds a target's strays to a cancellation, if it has any and they are the user's to cancel.
func (c *choice) cancelsStrays(target *api.Target) bool {
	strays := c.view.StraysOf(target)
	if c.op.Action != api.JobAction_JOB_ACTION_CANCEL || len(strays) == 0 {
		return false
	}
	// Whether the owner is a system account is not known, so the caller's own standing decides.
	if !c.user.mayTouch(&api.Job{Spec: &api.JobSpec{User: strays[0].User, SystemAccount: c.user.User.System}}) {
		return false
	}
	c.op.Strays = append(c.op.Strays, target)
	return true
}
