package agent

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/lease"
)

// keepBeat drives the node's lease.
func (a *agent) keepBeat(ctx context.Context) {
	for {
		var next time.Duration
		if a.ask(ctx, func() { next = a.node.beat() }) != nil {
			return
		}
		pause(ctx, next)
	}
}

// poll asks each witness whether it too hears no leader. It runs in the loop.
func (a *agent) poll(poll *lease.Poll) {
	for _, witness := range poll.Terms.Witnesses {
		a.steps.Go(func() {
			ctx, cancel := context.WithTimeout(a.running, min(poll.Patience(), host.CallTimeout))
			defer cancel()
			daemon, address := api.Host(api.Role_ROLE_AGENT, witness.Name), witness.Address
			if a.gossip != nil {
				address = cmp.Or(a.gossip.Address(daemon), address)
			}
			answer, err := api.NewWitnessingClient(a.daemon.As(host.User{}, daemon, address)).Vouch(ctx, &api.VouchRequest{})
			if err == nil && answer.Vouches {
				a.post(a.running, func() { a.node.vouched(poll) })
			}
		})
	}
}

// witnessService answers other nodes' polls.
type witnessService struct{ *agent }

func (s witnessService) Vouch(ctx context.Context, _ *api.VouchRequest) (*api.VouchResponse, error) {
	// Each answer of yes holds up the leader's verdict on other nodes, so users cannot ask.
	if caller, ok := host.CallerOf(ctx); !ok || caller.User.Name != "" {
		return nil, connect.NewError(connect.CodePermissionDenied, "only a daemon may ask a witness")
	}
	response := &api.VouchResponse{}
	if err := s.ask(ctx, func() { response.Vouches = s.node.member.Vouch(s.uptime()) }); err != nil {
		return nil, err
	}
	return response, nil
}
