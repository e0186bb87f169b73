package server

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
)

const forever = time.Duration(math.MaxInt64)

// surroundings is a term's clock and every way in which its loops wait, so that a simulation can
// run the same loops. A method that reports a bool gives false when ctx ends first.
type surroundings interface {
	now() time.Time
	pause(ctx context.Context, d time.Duration) bool
	// waitFor waits until the signal is raised, or patience runs out.
	waitFor(ctx context.Context, due signal, patience time.Duration) bool
	// lock takes a lock that is held across waits.
	lock(mu *sync.Mutex)
	// propose is the proposer's.
	propose(ctx context.Context, command *api.Command) (*api.Result, error)
	// barrier reports that every entry so far has been applied here.
	barrier(ctx context.Context) bool
	// stillLeads reports that no other term has begun.
	stillLeads(ctx context.Context) bool
	// histories gives the last number in each voter's history, or zero if it does not answer.
	histories(ctx context.Context) []uint64
}

// live is the surroundings of a daemon's term.
type live struct {
	server *server
	*proposer
	number uint64
}

func (live) now() time.Time { return time.Now() }

func (live) pause(ctx context.Context, d time.Duration) bool { return pause(ctx, d) }

func (live) waitFor(ctx context.Context, due signal, patience time.Duration) bool {
	if patience == forever {
		return due.wait(ctx)
	}
	select {
	case <-due:
	case <-time.After(patience):
	case <-ctx.Done():
		return false
	}
	return true
}

func (live) lock(mu *sync.Mutex) { mu.Lock() }

func (l live) barrier(ctx context.Context) bool { return await(ctx, l.raft.Barrier(0)) == nil }

func (l live) stillLeads(ctx context.Context) bool {
	return await(ctx, l.raft.VerifyLeader()) == nil && l.raft.CurrentTerm() == l.number
}

func (l live) histories(ctx context.Context) []uint64 {
	return historiesOf(l.server.probeServers(ctx, host.CallTimeout))
}
