// Package lease decides when a silent node's jobs may be given up, so that two
// attempts never run at once. Its three parties, a supervisor's Lease, an agent's
// Member and the leader's Watch, do no I/O and are told the time.
//
// With T for lost_after, a lease lapses T/2 after the last renewal was asked for, and
// only a leader revives it. Renewals come from a leader, or from half the node's witnesses.
// The leader gives a node up when it has renewed nothing for T, and more than half the
// witnesses have vouched for nobody from T ago until T/4 ago. The lease then lapsed T/2 ago.
package lease

import (
	"time"

	"github.com/batchd/batchd/api"
)

// MinLostAfter leaves room for an election, and for a freeze to take hold.
const MinLostAfter = 5 * time.Second

// Instant is a reading of a monotonic clock. Those of different machines cannot be compared.
type Instant = time.Duration

func lostAfter(terms *api.LeaseTerms) time.Duration { return time.Duration(terms.GetLostAfterNs()) }

// Beat is the time between an agent's pulses, and between a leader's proofs that it leads.
func Beat(lostAfter time.Duration) time.Duration {
	return min(api.HeartbeatInterval, quiet(lostAfter)/4)
}

// quiet is how long an agent goes unrenewed before it takes the leader to be gone.
func quiet(lostAfter time.Duration) time.Duration {
	if lostAfter == 0 {
		return 4 * api.HeartbeatInterval
	}
	return lostAfter / 10
}

// Lease is a node's right to let its jobs run. The zero Lease never lapses.
type Lease struct {
	Terms *api.LeaseTerms
	from  Instant
}

// Renew takes a renewal, and reports whether it brought other terms.
func (l *Lease) Renew(renewal *api.Renewal, now Instant) (changed bool) {
	changed = renewal.Terms.GetVersion() != l.Terms.GetVersion()
	switch {
	case renewal.StampNs == 0 && (changed || l.Lapsed(now)):
		return false
	case changed:
		l.Terms, l.from = renewal.Terms, Instant(renewal.FromNs)
	default:
		l.from = max(l.from, Instant(renewal.FromNs))
	}
	return changed
}

// Renewal makes a zero Lease the same as this one.
func (l *Lease) Renewal() *api.Renewal {
	return &api.Renewal{FromNs: int64(l.from), Terms: l.Terms, StampNs: 1}
}

// End is when the lease lapses, if it ever does.
func (l *Lease) End() (end Instant, ends bool) {
	return l.from + lostAfter(l.Terms)/2, len(l.Terms.GetWitnesses()) > 0
}

// Lapsed reports whether the node's jobs must stand still.
func (l *Lease) Lapsed(now Instant) bool {
	end, ends := l.End()
	return ends && now >= end
}
