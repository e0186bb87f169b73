package server

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
)

// answer is what a probe of an address gave: a state or an error.
type answer struct {
	address string
	state   *api.ProbeResponse
	err     error
}

func canvass(ctx context.Context, daemon *host.Daemon, addresses []string) []answer {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers := make([]answer, len(addresses))
	var probes sync.WaitGroup
	for i, address := range addresses {
		probes.Go(func() {
			state, err := daemon.Cluster(address).Probe(ctx, &api.ProbeRequest{})
			answers[i] = answer{address, state, err}
		})
	}
	probes.Wait()
	return answers
}

// watchServers asks every address that may be a server's, while this one leads or nobody does. That finds the servers
// that have moved when there is no majority to say so, and stops a server that the cluster has gone on without.
func (s *server) watchServers(ctx context.Context) error {
	for ok := true; ok; ok = pause(ctx, membershipCheck) {
		s.measureRoom()
		t := s.term.Load()
		if _, leader := s.raft.LeaderWithID(); t == nil && leader != "" {
			continue
		}
		states := map[string]*api.ProbeResponse{s.daemon.Identity.KeyID: s.state()}
		for _, a := range canvass(ctx, s.daemon, s.otherServers()) {
			if err := s.checkStanding(a); err != nil {
				// The command that removed this server may have come through it, and needs its answer.
				pause(ctx, membershipCheck)
				return errors.New(client.Message(err))
			}
			if a.state != nil {
				states[a.state.KeyId] = a.state
				s.raft.streams.found.Store(a.state.KeyId, a.address)
			}
		}
		if t != nil {
			t.judgeRoom(ctx, states)
		}
	}
	return nil
}

func (s *server) otherServers() (addresses []string) {
	for _, address := range s.daemon.Servers() {
		if address != s.daemon.Address && !s.config.Private {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (s *server) checkStanding(a answer) error {
	view := s.replica.view()
	if connect.CodeOf(a.err) == connect.CodePermissionDenied || view.Founding != nil && a.state.GetEpoch() > view.Epoch().GetNumber() {
		return api.LockedOut(api.Role_ROLE_SERVER, s.config.Name)
	}
	return nil
}

// gossipSeeds adds a node for as long as none has been heard of, since the nodes may not know where this server is.
func (s *server) gossipSeeds() []string {
	seeds := s.daemon.Servers()
	if s.heardAgent.Load() {
		return seeds
	}
	var nodes []string
	for node := range s.replica.view().Nodes() {
		if address := node.Facts.GetAddress(); address != "" && !node.Down {
			nodes = append(nodes, address)
		}
	}
	if len(nodes) == 0 {
		return seeds
	}
	return append(seeds, nodes[rand.N(len(nodes))])
}
