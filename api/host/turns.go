package host

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"golang.org/x/sync/semaphore"

	"github.com/batchd/batchd/api"
)

const (
	// maxRequestBytes admits the largest policy, and the largest job.
	maxRequestBytes = api.MaxPolicyBytes + 1<<20
	// A user's calls in one daemon weigh at most allowanceBytes together, and their streams as much again.
	allowanceBytes = 32 << 20
	// leastCallBytes allows a user 128 calls at once, which keeps the proposer's queue short for others.
	leastCallBytes = allowanceBytes / 128
	// A listing that is not read holds an old view and full buffers. A watch holds next to nothing.
	leastListingBytes = allowanceBytes / 64
	leastWatchBytes   = allowanceBytes / 16384

	maxUserConnections = 4096

	// handshakeCost is about twice the CPU time of one.
	handshakeCost = 2 * time.Millisecond
	// handshakeSlack is how far handshakes may run ahead of their pace, and how long one waits for its turn.
	handshakeSlack = dialTimeout / 4
)

// turns bounds what each user's calls to the Batch service take of a daemon, before their requests are read.
type turns struct {
	mu         sync.Mutex
	allowances map[claimant]*allowance
}

type claimant struct {
	user      string
	streaming bool
}

type allowance struct {
	*semaphore.Weighted
	calls int
}

// take gives the function that ends the turn. A call on the unix socket waits. One over the network is told to try
// again, since its unread request would hold up the connection that it shares with other users.
func (t *turns) take(w http.ResponseWriter, r *http.Request, user string, wait bool) (func(), error) {
	if !strings.HasPrefix(r.URL.Path, "/"+api.BatchName+"/") {
		return func() {}, nil
	}
	if r.ContentLength > maxRequestBytes {
		return nil, connect.Errorf(connect.CodeResourceExhausted, "the request is over the limit of %d MiB", maxRequestBytes>>20)
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
	who := claimant{user, strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+")}
	a, weight := t.enter(who), weigh(r, who.streaming)
	if wait && a.Acquire(r.Context(), weight) == nil || !wait && a.TryAcquire(weight) {
		return func() { a.Release(weight); t.leave(who) }, nil
	}
	t.leave(who)
	return nil, connect.Errorf(connect.CodeUnavailable, "%s has too many calls under way", user)
}

func weigh(r *http.Request, streaming bool) int64 {
	switch {
	case r.ContentLength < 0:
		return maxRequestBytes
	case r.URL.Path == api.BatchWatchJobsProcedure:
		return max(r.ContentLength, leastWatchBytes)
	case streaming:
		return max(r.ContentLength, leastListingBytes)
	}
	return max(r.ContentLength, leastCallBytes)
}

func (t *turns) enter(who claimant) *allowance {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.allowances == nil {
		t.allowances = map[claimant]*allowance{}
	}
	if t.allowances[who] == nil {
		t.allowances[who] = &allowance{Weighted: semaphore.NewWeighted(allowanceBytes)}
	}
	t.allowances[who].calls++
	return t.allowances[who]
}

func (t *turns) leave(who claimant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.allowances[who].calls--; t.allowances[who].calls == 0 {
		delete(t.allowances, who)
	}
}

// localConnections keeps one user from taking all of a daemon's descriptors.
type localConnections struct {
	mu     sync.Mutex
	owners map[net.Conn]uint32
	counts map[uint32]int
}

func newLocalConnections() *localConnections {
	return &localConnections{owners: map[net.Conn]uint32{}, counts: map[uint32]int{}}
}

// opened closes a connection past the user's limit, whose client then tries again.
func (l *localConnections) opened(ctx context.Context, conn net.Conn) context.Context {
	ctx = withPeerUID(ctx, conn)
	uid, _ := ctx.Value(uidKey{}).(uint32)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owners[conn] = uid
	if l.counts[uid]++; l.counts[uid] > maxUserConnections {
		_ = conn.Close()
	}
	return ctx
}

func (l *localConnections) changed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.counts[l.owners[conn]]--
		delete(l.owners, conn)
	}
}

// handshakes paces new connections. When every agent comes at once, they would otherwise starve Raft of
// the CPU, and all time out together after their handshakes had been paid for.
type handshakes struct {
	mu   sync.Mutex
	next time.Time
}

var errCrowded = errors.New("too many daemons are connecting at once")

// turn gives how long a handshake must wait, or false if that is too long.
func (h *handshakes) turn(now time.Time) (time.Duration, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wait := max(h.next.Sub(now), -handshakeSlack)
	if wait > handshakeSlack {
		return 0, false
	}
	h.next = now.Add(wait + handshakeCost/time.Duration(runtime.GOMAXPROCS(0)))
	return wait, true
}

// pace runs before any cryptography, and lets Raft's connections pass.
func (h *handshakes) pace(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if slices.Contains(hello.SupportedProtos, "h2") {
		wait, ok := h.turn(time.Now())
		if !ok {
			return nil, errCrowded
		}
		time.Sleep(wait)
	}
	return nil, nil
}
