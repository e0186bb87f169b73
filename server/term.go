package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/lease"
	"github.com/batchd/batchd/fsm"
)

const (
	handOverTimeout = 2 * time.Second
	// retryPause spaces a leader's attempts at what failed although it still leads.
	retryPause = 50 * time.Millisecond
)

// term is one spell of leadership, with all the soft state that ends with it.
type term struct {
	*server
	proposer
	surroundings
	finished    History
	presence    *presence
	leases      *leases
	watchers    watchers
	interactive tethers
	planner     planner
	scheduleDue signal
	evictDue    signal
	// refusesWork says why the servers have no room for more jobs, if they have none.
	refusesWork note
	// eviction is held for reading from a read of the history until the command that uses it is applied.
	eviction sync.RWMutex
	// membership orders changes to the set of servers.
	membership sync.Mutex
	// alterations orders changes to jobs' specs.
	alterations sync.Mutex
	// policies orders changes to the policy.
	policies sync.Mutex
}

// followLeadership runs a term for as long as Raft says that this server leads.
func (s *server) followLeadership(ctx context.Context) error {
	var running sync.WaitGroup
	end := func() {}
	for {
		select {
		case leading := <-s.raft.leadership:
			end()
			running.Wait()
			if leading {
				termCtx, cancel := context.WithCancel(ctx)
				end = cancel
				running.Go(func() { s.lead(termCtx) })
			}
		case <-ctx.Done():
			end()
			running.Wait()
			return nil
		}
	}
}

func (s *server) newTerm(ctx context.Context, finished History, sinceElection func() lease.Instant) *term {
	t := &term{server: s, finished: finished, scheduleDue: newSignal(), evictDue: newSignal()}
	t.leases = &leases{now: sinceElection, watch: lease.NewWatch()}
	t.proposer = proposer{raft: s.raft, waiting: make(chan proposal, maxWaiting), term: ctx, follow: t.planAhead}
	t.presence, t.interactive.added = newPresence(t.scheduleDue, s.log), newSignal()
	return t
}

// loops is the term's loops that wait only through its surroundings.
func (t *term) loops() []func(context.Context) {
	return []func(context.Context){t.schedule, t.evict, t.proveLeadership, t.reviewLeases}
}

func (t *term) propose(ctx context.Context, command *api.Command) (*api.Result, error) {
	return t.surroundings.propose(ctx, command)
}

func (s *server) lead(ctx context.Context) {
	number, elected := s.raft.CurrentTerm(), time.Now()
	t := s.newTerm(ctx, s.history, func() lease.Instant { return time.Since(elected) })
	t.surroundings = live{s, &t.proposer, number}
	t.unhurried = func() bool { return s.replica.view().ShapeCount() == 0 }
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(t.proposer.run)
	for !t.barrier(ctx) || t.found(ctx) != nil {
		if !pause(ctx, retryPause) {
			return
		}
	}
	s.term.Store(t)
	defer s.term.Store(nil)
	s.log.Info("leading", "term", number)
	for _, loop := range append(t.loops(), t.cancelUntethered) {
		loops.Go(func() { loop(ctx) })
	}
	loops.Go(func() { _ = t.pruneServers(ctx) })
	if s.config.Leading != nil {
		s.config.Leading(s.daemon.Address)
	}
	<-ctx.Done()
}

func (s *server) handOver(ctx context.Context) {
	if s.raft.State() != raft.Leader || len(s.raft.voters()) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	// Raft alone would choose by log position, and may choose a server that is down.
	peers := s.probeServers(ctx, electionTimeout)
	// Those with room on their disks come first.
	slices.SortStableFunc(peers, func(a, b probed) int { return strings.Compare(a.state.GetNoRoom(), b.state.GetNoRoom()) })
	for _, peer := range peers {
		if peer.Suffrage == raft.Voter && peer.ID != s.raft.self && peer.state != nil && await(ctx, s.raft.LeadershipTransferToServer(peer.ID, peer.Address)) == nil {
			s.log.Info("handed leadership over", "to", hostPort(peer.Address))
			return
		}
	}
	s.log.Warn("no server took over leadership")
}

func (t *term) carryOut(effects fsm.Effects) {
	if effects.Schedule {
		t.scheduleDue.raise()
	}
	if effects.Archive {
		t.evictDue.raise()
	}
	t.presence.notify(effects.Notices, append(effects.Fenced, effects.Resized...))
	t.watchers.notify(effects.Changed)
}

// leading gives the current term, or the error that sends a caller to the leader.
func (s *server) leading(ctx context.Context) (*term, error) {
	if t := s.term.Load(); t != nil {
		return t, nil
	}
	address, id := s.raft.LeaderWithID()
	if id == "" {
		return nil, errNoLeader
	}
	if info, ok := connect.CallInfoForServerContext(ctx); ok {
		info.ResponseHeader().Set(host.LeaderHeader, hostPort(address))
	}
	return nil, errLeadershipLost
}

// read gives a view that holds every write acknowledged so far, by any leader.
func (t *term) read(ctx context.Context) (*fsm.View, error) {
	if !t.stillLeads(ctx) {
		return nil, errLeadershipLost
	}
	return t.replica.view(), nil
}
