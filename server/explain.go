package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

// siteTime is the present in the policy's time zone, by whose clock reservations recur. Every call of sched's takes it.
func siteTime(view *fsm.View) time.Time { return inSiteZone(view, time.Now()) }

func inSiteZone(view *fsm.View, now time.Time) time.Time {
	// Only a leader with older zone data than the one that took the policy can fail here.
	zone, _ := units.LoadZone(view.Policy.TimeZone)
	return now.In(cmp.Or(zone, time.Local))
}

func (b batchService) ExplainJob(ctx context.Context, request *api.ExplainJobRequest) (*api.Explanation, error) {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	id, err := api.ParseJobID(request.Id)
	if err != nil {
		return nil, invalid(err)
	}
	job, err := records{view, b.history}.job(id)
	if err != nil {
		return nil, err
	}
	show := t.presenter(u, view)
	explanation := show.explainer.InFull(job)
	explanation.Job = show.row(job)
	return explanation, nil
}

func (b batchService) ListShares(ctx context.Context, _ *api.ListSharesRequest) (*api.ListSharesResponse, error) {
	_, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	// Where groups do not count, most are one user's own and would only repeat the users.
	idle := func(s *api.Share) bool {
		return s.Kind == fsm.Group.String() && view.Policy.Weights.GetGroupFairshare() == 0
	}
	return &api.ListSharesResponse{Shares: slices.DeleteFunc(sched.Shares(view, siteTime(view)), idle)}, nil
}

func (b batchService) ListOpenings(ctx context.Context, request *api.ListOpeningsRequest) (*api.ListOpeningsResponse, error) {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	spec, err := policy.Resolve(view.Policy, request.Spec)
	if err == nil && !request.Ownerless {
		spec.User, spec.Groups = cmp.Or(spec.User, u.name()), cmp.Or(spec.Groups, u.User.Groups)
		err = policy.Identify(view.Policy, spec)
	}
	if err != nil {
		return nil, policy.CallError(err)
	}
	response := &api.ListOpeningsResponse{User: spec.User, Group: spec.ChargedGroup}
	for _, o := range sched.FreeNow(view, t.presence.health, spec, siteTime(view)) {
		opening := &api.Opening{Nodes: uint32(o.Nodes), Cpus: uint64(o.CPUs)}
		if !o.Until.IsZero() {
			opening.UntilNs = o.Until.UnixNano()
		}
		response.Openings = append(response.Openings, opening)
	}
	return response, nil
}
