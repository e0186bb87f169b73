package server

import (
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
)

func TestRightsFollowTheUserAndTheHost(t *testing.T) {
	policy := &api.Policy{Operators: []string{"olga"}, AdminHosts: []string{"login"}, AllowRoot: true}
	head := pki.Peer{Role: api.Role_ROLE_SERVER, Name: "head"}
	login, worker := pki.Peer{Role: api.Role_ROLE_AGENT, Name: "login"}, pki.Peer{Role: api.Role_ROLE_AGENT, Name: "n1"}
	root := host.User{Name: "root", System: true}
	anns, roots := &api.Job{Spec: &api.JobSpec{User: "ann"}}, &api.Job{Spec: &api.JobSpec{User: "root", SystemAccount: true}}
	type rights struct{ operator, touchesAnns, touchesRoots, runsJobs bool }
	for caller, want := range map[host.Caller]rights{
		{Peer: head, User: host.User{Name: "root", System: true, Admin: true}}: {true, true, true, true},

		{Peer: login, User: root}:                     {false, false, true, true},
		{Peer: worker, User: root}:                    {},
		{Peer: head, User: host.User{Name: "olga"}}:   {true, true, true, true},
		{Peer: login, User: host.User{Name: "olga"}}:  {true, true, true, true},
		{Peer: worker, User: host.User{Name: "olga"}}: {runsJobs: true},
		{Peer: worker, User: host.User{Name: "ann"}}:  {touchesAnns: true, runsJobs: true},
		{Peer: head, User: host.User{Name: "bob"}}:    {runsJobs: true},
	} {
		u := rightsOf(caller, policy)
		if got := (rights{u.operator, u.mayTouch(anns), u.mayTouch(roots), u.mayRunJobs(policy, false) == nil}); got != want {
			t.Errorf("%s on %s has %+v, want %+v", u.name(), u.Peer.Name, got, want)
		}
	}
	if u := rightsOf(host.Caller{Peer: head, User: root}, policy); u.mayRunJobs(&api.Policy{}, false) == nil {
		t.Error("root runs jobs by default")
	}
}
