package agent

import (
	"context"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
)

const (
	leaderPatience = time.Second
	locatedFor     = 5 * time.Second
)

// leader is the server with which the session stands, for all that calls it beside the session.
type leader struct {
	daemon  *host.Daemon
	mutex   sync.Mutex
	session *session
	// replaced is closed when there is a newer session.
	replaced chan struct{}
	located  map[string]location
}

type location struct {
	address string
	at      time.Time
}

func newLeader(daemon *host.Daemon) *leader {
	return &leader{daemon: daemon, replaced: make(chan struct{}), located: map[string]location{}}
}

func (l *leader) set(s *session) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	close(l.replaced)
	l.session, l.replaced = s, make(chan struct{})
}

// await gives the standing session, or nil if ctx ends before there is one.
func (l *leader) await(ctx context.Context) *session {
	for {
		l.mutex.Lock()
		s, replaced := l.session, l.replaced
		l.mutex.Unlock()
		if s != nil && s.ctx.Err() == nil {
			return s
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil
		}
	}
}

func (l *leader) route(ctx context.Context) (host.Leader, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	s := l.await(ctx)
	if s == nil {
		return host.Leader{}, connect.Errorf(connect.CodeUnavailable, "there is no leader that %s can reach", l.daemon.Name)
	}
	return host.Leader{Address: s.address, Term: s.ctx}, nil
}

// locate falls back on gossip, so that a job's nodes reach each other with no leader.
func (a *agent) locate(ctx context.Context, daemon string) (string, error) {
	heard := ""
	if a.gossip != nil {
		heard = a.gossip.Address(daemon)
	}
	if heard != "" && !a.leader.stands() {
		return heard, nil
	}
	return a.leader.locate(ctx, daemon)
}

func (l *leader) stands() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.session != nil && l.session.ctx.Err() == nil
}

// locate finds the address of the daemon role/name.
func (l *leader) locate(ctx context.Context, daemon string) (string, error) {
	l.mutex.Lock()
	known := l.located[daemon]
	l.mutex.Unlock()
	if time.Since(known.at) < locatedFor {
		return known.address, nil
	}
	route, err := l.route(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, host.CallTimeout)
	defer cancel()
	response, err := l.daemon.Cluster(route.Address).Locate(ctx, &api.LocateRequest{Host: daemon})
	if err != nil {
		return "", err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.located[daemon] = location{response.Address, time.Now()}
	return response.Address, nil
}
