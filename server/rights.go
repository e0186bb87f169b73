package server

import (
	"context"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
)

var errNoCertificate = connect.NewError(connect.CodeUnauthenticated, "this call needs a certificate of the cluster's")

func serversOnly(ctx context.Context) error {
	if caller, ok := host.CallerOf(ctx); !ok || !caller.Peer.IsServer() {
		return connect.NewError(connect.CodePermissionDenied, "only a server may make this call")
	}
	return nil
}

func enrolled(view *fsm.View, peer pki.Peer) bool {
	if peer.IsServer() {
		return view.Server(peer.Name).GetKeyId() == peer.KeyID
	}
	node := view.Node(peer.Name)
	return node != nil && node.KeyId == peer.KeyID
}

// member admits a call to the leader from a daemon that still belongs to the cluster.
func (s *server) member(ctx context.Context) (*term, host.Caller, error) {
	caller, ok := host.CallerOf(ctx)
	if !ok {
		return nil, caller, errNoCertificate
	}
	t, err := s.leading(ctx)
	if err != nil || enrolled(s.replica.view(), caller.Peer) {
		return t, caller, err
	}
	// A deposed leader may simply not know the caller yet.
	view, err := t.read(ctx)
	if err == nil && !enrolled(view, caller.Peer) {
		err = t.recognise(ctx, view, caller.Peer)
	}
	return t, caller, err
}

// user is the person behind a call, with their rights.
type user struct {
	host.Caller
	// trusted means that the call comes from a server or an admin host, whose root is believed about any account.
	trusted  bool
	operator bool
}

func (s *server) user(ctx context.Context) (*term, user, error) {
	t, caller, err := s.member(ctx)
	if err != nil {
		return nil, user{}, err
	}
	if caller.User.Name == "" {
		return nil, user{}, connect.NewError(connect.CodeUnauthenticated, "the call names no user")
	}
	return t, rightsOf(caller, s.replica.view().Policy), nil
}

func rightsOf(caller host.Caller, policy *api.Policy) user {
	u := user{Caller: caller, trusted: caller.Peer.IsServer() || slices.Contains(policy.AdminHosts, caller.Peer.Name)}
	u.operator = caller.User.Admin || u.trusted && slices.Contains(policy.Operators, caller.User.Name)
	return u
}

func (u user) name() string { return u.User.Name }

// mayTouch reports whether the user may change a job or see its contents.
func (u user) mayTouch(job *api.Job) bool {
	return u.operator || job.Spec.User == u.name() && (u.trusted || !job.Spec.SystemAccount)
}

func notYours(job *api.Job) error {
	return connect.Errorf(connect.CodePermissionDenied, "job %s belongs to %s: permission denied", job.ID(), job.Spec.User)
}

// mayRunJobs refuses root and system accounts unless the policy allows them.
func (u user) mayRunJobs(policy *api.Policy, private bool) error {
	switch {
	case !u.User.System || private:
		return nil
	case !policy.AllowRoot:
		return connect.Errorf(connect.CodePermissionDenied, "jobs may not run as root or a system account, such as %s: submit as an ordinary user, or set allow_root = true in the policy", u.name())
	case !u.trusted:
		return connect.Errorf(connect.CodePermissionDenied, "%s may submit jobs only on a server or one of the policy's admin_hosts, and %s is neither", u.name(), u.Peer.Name)
	}
	return nil
}

func (s *server) operator(ctx context.Context) (*term, user, error) {
	t, u, err := s.user(ctx)
	if err == nil && !u.operator {
		err = connect.Errorf(connect.CodePermissionDenied, "permission denied: this needs an operator, which %s on %s is not: run it as root on a server, or see operators and admin_hosts in the policy", u.name(), u.Peer.Name)
	}
	return t, u, err
}
