package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
)

const (
	joinPause       = 10 * time.Millisecond
	membershipCheck = time.Second
	probeTimeout    = time.Second
)

// addressOf knows that this server's own address may be newer than the one in Raft.
func (s *server) addressOf(member raft.Server) string {
	if member.ID == s.raft.self {
		return s.daemon.Address
	}
	return hostPort(member.Address)
}

func (s *server) noteAddresses() {
	var addresses []string
	for _, member := range s.raft.members() {
		addresses = append(addresses, s.addressOf(member))
	}
	s.addresses.Store(&addresses)
	if len(addresses) > 0 && !s.config.Private {
		if err := s.daemon.SetServers(addresses); err != nil {
			s.log.Warn("could not store the servers' addresses", "error", err)
		}
	}
}

// keepMembership makes this server a voter at its present address. It asks the
// leader again whenever it doubts that it still is one, and stops the server if it was removed.
func (s *server) keepMembership(ctx context.Context) error {
	for doubt := !s.config.Private; ctx.Err() == nil; {
		if doubt {
			if err := s.join(ctx); err != nil && ctx.Err() == nil {
				// The command that removed this server may have come through it, and needs its answer.
				pause(ctx, membershipCheck)
				return errors.New(client.Message(err))
			}
		}
		pause(ctx, membershipCheck)
		_, leader := s.raft.LeaderWithID()
		doubt = !s.config.Private && (leader == "" || !enrolled(s.replica.view(), s.daemon.Identity.Peer))
	}
	return nil
}

// join asks for a copy of the log, and for a vote once it has caught up, so that it never weakens the quorum.
func (s *server) join(ctx context.Context) error {
	request := &api.JoinRequest{Address: s.daemon.Address}
	for {
		var response *api.JoinResponse
		err := s.daemon.SeekLeader(ctx, func(ctx context.Context, address string) (err error) {
			ctx, cancel := context.WithTimeout(ctx, host.CallTimeout)
			defer cancel()
			response, err = s.daemon.Cluster(address).Join(ctx, request)
			return err
		})
		if err != nil || response.Voter {
			return err
		}
		for deadline := time.Now().Add(host.CallTimeout); s.replica.view().Index < response.Index && time.Now().Before(deadline); {
			if !pause(ctx, joinPause) {
				return ctx.Err()
			}
		}
		request.CaughtUp = s.replica.view().Index >= response.Index
	}
}

func (c clusterService) Join(ctx context.Context, request *api.JoinRequest) (*api.JoinResponse, error) {
	if err := serversOnly(ctx); err != nil {
		return nil, err
	}
	t, caller, err := c.member(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.pruneServers(ctx); err != nil {
		return nil, err
	}
	id, address := raft.ServerID(caller.Peer.KeyID), raftAddress(caller.Peer.KeyID, request.Address)
	isVoter := func() bool {
		return slices.Contains(c.raft.members(), raft.Server{Suffrage: raft.Voter, ID: id, Address: address})
	}
	if !isVoter() {
		if state := c.probe(ctx, request.Address, probeTimeout); state.GetKeyId() != caller.Peer.KeyID {
			return nil, connect.Errorf(connect.CodeUnavailable, "the leader cannot reach this server at %s: open the port, or correct --advertise", request.Address)
		}
		add := c.raft.AddNonvoter
		if request.CaughtUp {
			add = c.raft.AddVoter
		}
		if await(ctx, add(id, address, 0, 0)) != nil {
			return nil, errLeadershipLost
		}
	}
	return &api.JoinResponse{Voter: isVoter(), Index: c.replica.view().Index}, nil
}

// pruneServers takes out of Raft the servers that the state no longer lists.
func (t *term) pruneServers(ctx context.Context) error {
	t.membership.Lock()
	defer t.membership.Unlock()
	r := t.server.raft
	for _, member := range r.members() {
		listed := slices.ContainsFunc(t.replica.view().Servers, func(s *api.Server) bool { return s.KeyId == string(member.ID) })
		if !listed && await(ctx, r.RemoveServer(member.ID, 0, 0)) != nil {
			return errLeadershipLost
		}
	}
	return nil
}

func (c clusterService) Probe(ctx context.Context, _ *api.ProbeRequest) (*api.ProbeResponse, error) {
	if err := serversOnly(ctx); err != nil {
		return nil, err
	}
	return c.state(), nil
}

func (s *server) state() *api.ProbeResponse {
	view := s.replica.view()
	return &api.ProbeResponse{
		Version: api.Version(), Format: api.Format, Index: view.Index, HistoryNumber: s.history.Last(), KeyId: s.daemon.Identity.KeyID,
		Epoch: view.Epoch().GetNumber(), NoRoom: s.noRoom.get(),
	}
}

// probe gives nil for a server that does not answer.
func (s *server) probe(ctx context.Context, address string, timeout time.Duration) *api.ProbeResponse {
	if address == s.daemon.Address {
		return s.state()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	state, _ := s.daemon.Cluster(address).Probe(ctx, &api.ProbeRequest{})
	return state
}

// probed is a member of Raft with its answer, which is nil if it gave none.
type probed struct {
	raft.Server
	state *api.ProbeResponse
}

func (s *server) probeServers(ctx context.Context, timeout time.Duration) []probed {
	members := s.raft.members()
	servers := make([]probed, len(members))
	var probes sync.WaitGroup
	for i, member := range members {
		servers[i].Server = member
		probes.Go(func() {
			if state := s.probe(ctx, s.addressOf(member), timeout); state.GetKeyId() == string(member.ID) {
				servers[i].state = state
			}
		})
	}
	probes.Wait()
	return servers
}

func (b batchService) GetCluster(ctx context.Context, _ *api.GetClusterRequest) (*api.GetClusterResponse, error) {
	t, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.GetClusterResponse{Name: view.Founding.Name, Leader: b.config.Name, Paused: view.Paused, Unheard: view.Unheard(), Strays: slices.Collect(view.Strays())}
	members := t.probeServers(ctx, probeTimeout)
	for _, server := range view.Servers {
		status := &api.ServerStatus{Name: server.Name}
		if i := slices.IndexFunc(members, func(m probed) bool { return string(m.ID) == server.KeyId }); i >= 0 {
			member := members[i]
			status.Address, status.Voter = b.addressOf(member.Server), member.Suffrage == raft.Voter
			status.NoRoom, status.Version = member.state.GetNoRoom(), member.state.GetVersion()
			status.Healthy = member.state.GetIndex() > 0 && status.NoRoom == ""
		}
		response.Servers = append(response.Servers, status)
	}
	slices.SortFunc(response.Servers, func(a, b *api.ServerStatus) int { return strings.Compare(a.Name, b.Name) })
	return response, nil
}

func (b batchService) RemoveServer(ctx context.Context, request *api.RemoveServerRequest) (*api.RemoveServerResponse, error) {
	t, u, err := b.operator(ctx)
	if err != nil {
		return nil, err
	}
	_, err = t.change(ctx, u, request.Key, func(r records, command *api.Command) error {
		leaving := r.view.Server(request.Name)
		if leaving == nil {
			return connect.Errorf(connect.CodeNotFound, "there is no server %.200q: batchd cluster status lists them", request.Name)
		}
		if err := checkRemoval(leaving, t.probeServers(ctx, probeTimeout), r.view.Evicted); err != nil {
			return err
		}
		if leaving.Name == b.config.Name {
			// The client repeats the call to the next leader.
			b.handOver(context.WithoutCancel(ctx))
			return errLeadershipLost
		}
		command.Op = &api.Command_RemoveServer{RemoveServer: leaving}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &api.RemoveServerResponse{}, t.pruneServers(ctx)
}

// checkRemoval keeps a quorum, and the whole history on it.
func checkRemoval(leaving *api.Server, servers []probed, evicted uint64) error {
	remaining := slices.DeleteFunc(servers, func(s probed) bool { return string(s.ID) == leaving.KeyId || s.Suffrage != raft.Voter })
	answering := 0
	for _, server := range remaining {
		if server.state != nil {
			answering++
		}
	}
	switch {
	case len(remaining) == 0:
		return connect.Errorf(connect.CodeFailedPrecondition, "%s is the only server: add another first", leaving.Name)
	case answering <= len(remaining)/2:
		return connect.Errorf(connect.CodeFailedPrecondition, "without %s only %d of %d servers would answer, which is no majority: bring back or remove the others first", leaving.Name, answering, len(remaining))
	case syncedByMajority(historiesOf(remaining)) < evicted:
		return connect.NewError(connect.CodeUnavailable, "the other servers are still copying the history")
	}
	return nil
}
