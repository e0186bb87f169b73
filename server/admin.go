package server

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

const (
	maxReasonBytes = 1000
	maxTokenTTL    = 100 * 365 * 24 * time.Hour
)

// administer makes one change for an operator.
func (b batchService) administer(ctx context.Context, key string, admit func(*term, user, *api.Command) error) error {
	t, u, err := b.operator(ctx)
	if err == nil {
		_, err = t.change(ctx, u, key, func(_ records, command *api.Command) error { return admit(t, u, command) })
	}
	return err
}

func (b batchService) ListNodes(ctx context.Context, _ *api.ListNodesRequest) (*api.ListNodesResponse, error) {
	t, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	response, now := &api.ListNodesResponse{}, time.Now()
	for node := range view.Nodes() {
		state, reason := sched.StateOf(node, t.presence.health, now)
		status := &api.NodeStatus{Name: node.Name, State: string(state), Facts: node.Facts, CpusUsed: node.Used.CPUs, MemBytesUsed: node.Used.MemBytes}
		status.Drained = node.DrainReason
		for h := range view.Holdings(node.Name) {
			status.Jobs, status.JobCpus = append(status.Jobs, h.Job), append(status.JobCpus, h.Part.Cpus)
			status.GpusUsed += uint32(len(h.Part.Gpus))
		}
		for _, witness := range node.Terms.GetWitnesses() {
			status.Witnesses = append(status.Witnesses, witness.Name)
		}
		remarks := []string{reason, skewText(t.presence.skew(node.Name))}
		if state == sched.Suspect && len(status.Jobs) > 0 {
			remarks = append(remarks, t.leases.outlook(node))
		}
		status.Reason = strings.Join(slices.DeleteFunc(remarks, func(text string) bool { return text == "" }), "; ")
		response.Nodes = append(response.Nodes, status)
	}
	slices.SortFunc(response.Nodes, func(a, b *api.NodeStatus) int { return units.CompareNames(a.Name, b.Name) })
	return response, nil
}

func (b batchService) ControlNodes(ctx context.Context, request *api.ControlNodesRequest) (*api.ControlNodesResponse, error) {
	return &api.ControlNodesResponse{}, b.administer(ctx, request.Key, func(t *term, _ user, command *api.Command) error {
		if request.Action == api.NodeAction_NODE_ACTION_UNSPECIFIED || api.NodeAction_name[int32(request.Action)] == "" || len(request.Reason) > maxReasonBytes {
			return connect.Errorf(connect.CodeInvalidArgument, "the call needs a known action, and a reason of at most %d bytes", maxReasonBytes)
		}
		if b.config.Private && request.Action == api.NodeAction_NODE_ACTION_REMOVE {
			return connect.NewError(connect.CodeFailedPrecondition, "the only node of batchd local cannot be removed: drain it to keep jobs off it")
		}
		for _, name := range request.Names {
			if request.Action != api.NodeAction_NODE_ACTION_DECLARE_DEAD {
				break
			}
			if connected, err := t.presence.connected(name, time.Now()); err != nil {
				return err
			} else if connected {
				return connect.Errorf(connect.CodeFailedPrecondition, "%s is not dead: its agent is connected", name)
			}
		}
		command.Op = &api.Command_ControlNodes{ControlNodes: request}
		return nil
	})
}

func (b batchService) ListQueues(ctx context.Context, _ *api.ListQueuesRequest) (*api.ListQueuesResponse, error) {
	_, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListQueuesResponse{}
	for _, queue := range view.Policy.Queues {
		tally := view.Tally(queue.Name)
		response.Queues = append(response.Queues, &api.QueueStatus{
			Queue: queue, IsDefault: queue.Name == view.Policy.DefaultQueue,
			Pending: uint64(tally.Pending), Held: uint64(tally.Held), Running: uint64(tally.Placed),
		})
	}
	return response, nil
}

func (b batchService) GetPolicy(ctx context.Context, _ *api.GetPolicyRequest) (*api.Policy, error) {
	_, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	return view.Policy, nil
}

func (b batchService) ApplyPolicy(ctx context.Context, request *api.ApplyPolicyRequest) (*api.ApplyPolicyResponse, error) {
	t, u, err := b.operator(ctx)
	if err != nil {
		return nil, err
	}
	// Each change is compared with the policy in force, so it must see the one before applied.
	t.policies.Lock()
	defer t.policies.Unlock()
	_, err = t.change(context.WithoutCancel(ctx), u, request.Key, func(r records, command *api.Command) error {
		if len(request.Replaces) > 0 && !bytes.Equal(request.Replaces, pki.Hash([]byte(r.view.Policy.Text))) {
			return connect.NewError(connect.CodeAborted, "the policy was changed meanwhile")
		}
		parsed, err := policy.Parse(request.Text)
		if err != nil {
			return invalid(err)
		}
		command.Op = &api.Command_SetPolicy{SetPolicy: parsed}
		return nil
	})
	return &api.ApplyPolicyResponse{}, err
}

func (b batchService) PauseCluster(ctx context.Context, request *api.PauseClusterRequest) (*api.PauseClusterResponse, error) {
	return &api.PauseClusterResponse{}, b.administer(ctx, request.Key, func(_ *term, u user, command *api.Command) error {
		if len(request.Reason) > maxReasonBytes {
			return connect.Errorf(connect.CodeInvalidArgument, "the reason is longer than the limit of %d bytes", maxReasonBytes)
		}
		op := &api.Command_Pause{}
		if !request.Resume {
			op.Pause = strings.TrimSuffix(u.name()+" asked for it: "+request.Reason, ": ")
		}
		command.Op = op
		return nil
	})
}

func (b batchService) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.CreateTokenResponse, error) {
	err := b.administer(ctx, request.Key, func(_ *term, u user, command *api.Command) error {
		known := request.Role == api.Role_ROLE_SERVER || request.Role == api.Role_ROLE_AGENT
		if !known || len(request.SecretHash) != sha256.Size || request.TtlSeconds < 0 || request.TtlSeconds > int64(maxTokenTTL/time.Second) {
			return connect.NewError(connect.CodeInvalidArgument, "a token needs a role, the SHA-256 of its secret, and a life of at most 100 years")
		}
		token := newToken(request.Role, request.SecretHash, u.name())
		if request.TtlSeconds > 0 {
			token.ExpiresAtNs = token.CreatedAtNs + request.TtlSeconds*int64(time.Second)
		}
		command.Op = &api.Command_AddToken{AddToken: token}
		return nil
	})
	if err != nil {
		return nil, err
	}
	view := b.replica.view()
	response := &api.CreateTokenResponse{CaHash: pki.Hash(view.Founding.CaCertificate)}
	for _, token := range liveTokens(view) {
		if token.Id == pki.TokenID(request.SecretHash) {
			response.Token = token
		}
	}
	return response, nil
}

func (b batchService) ListTokens(ctx context.Context, _ *api.ListTokensRequest) (*api.ListTokensResponse, error) {
	t, _, err := b.operator(ctx)
	if err != nil {
		return nil, err
	}
	view, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	return &api.ListTokensResponse{Tokens: liveTokens(view)}, nil
}

func (b batchService) RevokeToken(ctx context.Context, request *api.RevokeTokenRequest) (*api.RevokeTokenResponse, error) {
	return &api.RevokeTokenResponse{}, b.administer(ctx, request.Key, func(t *term, _ user, command *api.Command) error {
		tokens := t.replica.view().Tokens
		for _, id := range request.Ids {
			if !slices.ContainsFunc(tokens, func(token *api.Token) bool { return token.Id == id }) {
				return connect.Errorf(connect.CodeNotFound, "there is no token with the ID %.12q: batchd token list gives the IDs", id)
			}
		}
		command.Op = &api.Command_RevokeTokens{RevokeTokens: &api.RevokeTokenRequest{Ids: request.Ids}}
		return nil
	})
}

// liveTokens leaves out expired tokens, and every secret's hash.
func liveTokens(view *fsm.View) (tokens []*api.Token) {
	for _, token := range view.Tokens {
		if !fsm.Expired(token, time.Now().UnixNano()) {
			token = api.Shallow(token)
			token.SecretHash = nil
			tokens = append(tokens, token)
		}
	}
	return tokens
}
