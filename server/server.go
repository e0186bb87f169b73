// Package server is a head node: Raft, the proposer, the leader's loops, the API
// and the history. It carries out what fsm and sched decide, and decides nothing that they could.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"connectrpc.com/connect/v2"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/gossip"
	"github.com/batchd/batchd/server/damage"
	"github.com/batchd/batchd/server/history"
)

const defaultSnapshotBytes = 16 << 20

// Config is a server's settings.
type Config struct {
	host.Config
	// SnapshotBytes is how much log makes a snapshot due, unless the last snapshot was larger.
	SnapshotBytes uint64
	// Services adds the services that every host offers its users.
	Services func(services *connect.Server, self string)
	// Leading, if set, is told the server's address each time it is ready to lead.
	Leading func(address string)
}

type server struct {
	config  Config
	daemon  *host.Daemon
	log     *slog.Logger
	replica *replica
	raft    *consensus
	history *history.Store
	// term is set while this server leads and has applied all that earlier leaders committed.
	term atomic.Pointer[term]
	// addresses is where the servers are, as far as this one knows.
	addresses  atomic.Pointer[[]string]
	archiveDue signal
	// noRoom says that this server's disk is full, if it is.
	noRoom     note
	heardAgent atomic.Bool
	listings   pacer
}

// Run is the server. When ctx ends it hands over leadership and returns nil.
func Run(ctx context.Context, config Config) error {
	config.SnapshotBytes = cmp.Or(config.SnapshotBytes, defaultSnapshotBytes)
	daemon, err := host.Open(api.Role_ROLE_SERVER, config.Config)
	if broken, ok := errors.AsType[*host.DamagedError](err); ok {
		return &damage.Error{Path: broken.Path, Cause: broken.Cause}
	} else if err != nil {
		return err
	}
	defer daemon.Close()
	s := &server{config: config, daemon: daemon, log: config.Log, archiveDue: newSignal(), listings: pacer{cores: runtime.GOMAXPROCS(0)}}
	s.replica = newReplica(s.carryOut, config.SnapshotBytes)

	if s.raft, err = openStores(daemon); err != nil {
		return err
	}
	defer s.raft.close()
	if s.history, err = history.Open(filepath.Join(config.DataDir, historyName)); err != nil {
		return err
	}
	defer func() { _ = s.history.Close() }()
	if err := s.becomeMember(ctx); err != nil {
		return ignoreEnd(ctx, err)
	}
	if err := s.raft.start(daemon, s.replica, config); err != nil {
		return err
	}
	s.noteAddresses()
	if len(config.Join) > 0 && len(s.raft.members()) == 1 && len(s.raft.voters()) == 1 && s.raft.voters()[0].ID == s.raft.self {
		s.log.Warn("--join has no effect, since the data directory holds a cluster of this server alone: to join another, empty it", "data_dir", config.DataDir)
	}
	if !config.Private {
		member, err := gossip.Start(gossip.Config{
			Host: daemon.Identity.Host(), Bind: daemon.Listener.Addr().String(), Advertise: daemon.Address,
			Key: daemon.Identity.GossipKey, Slowdown: daemon.GossipSlowdown, Seeds: s.gossipSeeds, OnChange: s.heardGossip, Log: s.log,
		})
		if err != nil {
			return err
		}
		defer member.Close()
		daemon.HearOfServers(member.Servers)
	}
	s.log.Info("server started", "name", config.Name, "address", daemon.Address, "socket", config.Socket)
	return s.run(ctx)
}

func (s *server) run(stop context.Context) error {
	// Everything goes on working while leadership is handed over.
	ctx, finish := context.WithCancel(context.WithoutCancel(stop))
	defer finish()
	group, ctx := errgroup.WithContext(ctx)
	for _, loop := range []func(context.Context) error{s.serve, s.followLeadership, s.archive, s.keepMembership, s.tendLog, s.watchServers} {
		group.Go(func() error { return ignoreEnd(ctx, loop(ctx)) })
	}
	select {
	case <-stop.Done():
		s.handOver(ctx)
	case <-ctx.Done():
	}
	finish()
	return group.Wait()
}

func ignoreEnd(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (s *server) serve(ctx context.Context) error {
	services := connect.NewServer()
	api.RegisterBatchHandler(services, batchService{server: s})
	api.RegisterClusterHandler(services, clusterService{s})
	if s.config.Services != nil {
		s.config.Services(services, s.daemon.Identity.Host())
	}
	return s.daemon.Serve(ctx, host.Routes{Services: services, Protocols: s.raft.protocols(), Leader: s.leader, Issue: s.issue, Locate: s.locate})
}

// carryOut runs in Raft's goroutine after each entry, so it only wakes others.
func (s *server) carryOut(effects fsm.Effects) {
	for _, fault := range effects.Faults {
		s.log.Error("refused a transition: this is a bug in batchd", "fault", fault)
	}
	if effects.LockOut {
		s.replica.membersChanged.raise()
	}
	if effects.Archive {
		s.archiveDue.raise()
	}
	if t := s.term.Load(); t != nil {
		t.carryOut(effects)
	}
}

func (s *server) heardGossip(member string, alive bool, health *api.Health) {
	name := api.HostName(member)
	if member != api.Host(api.Role_ROLE_AGENT, name) {
		return
	}
	s.heardAgent.Store(true)
	if t := s.term.Load(); t != nil {
		t.presence.gossiped(name, alive, health)
	}
}
