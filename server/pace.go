package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// listingSlice is how long a listing works before it pays. One that ends sooner never waits.
	listingSlice = 2 * time.Millisecond
	// rowsPerLook spaces the looks at the clock.
	rowsPerLook = 64
	// coresPerListingCore makes listings' share of the machine. Encoding and sending are
	// not timed, since they block on the client, and cost about as much again.
	coresPerListingCore = 16
	// listingCredit is the share that may be saved up, so that a listing now and then runs at full speed.
	listingCredit = 4 * time.Second
)

// pacer bounds the time that long listings take from submission and scheduling. Users
// take turns, so one who polls from fifty processes delays another as one process would.
type pacer struct {
	cores int
	// open counts the listings under way. One alone takes at most a core, and is not held back.
	open atomic.Int64
	mu   sync.Mutex
	// paidUntil is when the listings' share will have covered all that they have done.
	paidUntil time.Time
	turns     map[string]chan struct{}
}

// pace is one listing's account.
type pace struct {
	pacer *pacer
	user  string
	rows  int
	// since is when the work that is not yet paid for began.
	since time.Time
}

// begin opens an account, which its caller must end.
func (p *pacer) begin(user string) *pace {
	p.open.Add(1)
	return &pace{pacer: p, user: user, since: time.Now()}
}

func (p *pace) end() { p.pacer.open.Add(-1) }

func (p *pacer) turn(user string) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.turns == nil {
		p.turns = map[string]chan struct{}{}
	}
	if p.turns[user] == nil {
		p.turns[user] = make(chan struct{}, 1)
	}
	return p.turns[user]
}

// charge books some work, and gives how long its doer must wait.
func (p *pacer) charge(work time.Duration) time.Duration {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := now.Add(-listingCredit); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	p.paidUntil = p.paidUntil.Add(work * coresPerListingCore / time.Duration(p.cores))
	return p.paidUntil.Sub(now)
}

// step is called for each row that is looked at. It fails only when ctx has ended.
func (p *pace) step(ctx context.Context) error {
	if p.rows++; p.rows%rowsPerLook != 1 {
		return nil
	}
	work := time.Since(p.since)
	if work < listingSlice {
		return ctx.Err()
	}
	if p.pacer.open.Load() == 1 {
		p.since = time.Now()
		return ctx.Err()
	}
	turn := p.pacer.turn(p.user)
	select {
	case turn <- struct{}{}:
		if wait := p.pacer.charge(work); wait > 0 {
			pause(ctx, wait)
		}
		<-turn
	case <-ctx.Done():
	}
	p.since = time.Now()
	return ctx.Err()
}

// untimed wraps a stream's send, so that a slow reader is not charged for its own slowness.
func untimed[Page any](p *pace, send func(Page) error) func(Page) error {
	return func(page Page) error {
		began := time.Now()
		err := send(page)
		p.since = p.since.Add(time.Since(began))
		return err
	}
}
