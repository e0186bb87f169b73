package lease

import (
	"cmp"
	"time"

	"github.com/batchd/batchd/api"
)

// Member is an agent's part: it gets its own lease renewed, and is a witness to others.
type Member struct {
	terms *api.LeaseTerms
	// stamp is the leader's newest in this session.
	stamp int64
	// vouched starts at the agent's own start, since an earlier agent may have vouched until then.
	heard, vouched, polled Instant
}

// NewMember starts with the terms that the supervisor holds, if any.
func NewMember(terms *api.LeaseTerms, now Instant) *Member {
	return &Member{terms: terms, heard: now - quiet(lostAfter(terms)), vouched: now}
}

// Beat is the time until the next pulse.
func (m *Member) Beat() time.Duration { return Beat(lostAfter(m.terms)) }

// Connected begins a session, whose leader may have another clock.
func (m *Member) Connected() { m.stamp = 0 }

// Pulse is the next word to the leader. held is the supervisor's terms.
func (m *Member) Pulse(held *api.LeaseTerms, now Instant) *api.Pulse {
	return &api.Pulse{AskedNs: int64(now), Terms: held.GetVersion(), StampNs: m.stamp, UnvouchedNs: int64(now - m.vouched)}
}

// Renewed takes the leader's renewal, and gives it as the supervisor needs it.
func (m *Member) Renewed(renewal *api.Renewal, now Instant) *api.Renewal {
	m.terms, m.stamp, m.heard = cmp.Or(renewal.Terms, m.terms), renewal.StampNs, now
	return &api.Renewal{FromNs: renewal.FromNs, Terms: m.terms, StampNs: renewal.StampNs}
}

func (m *Member) leaderless(now Instant) bool { return now-m.heard >= quiet(lostAfter(m.terms)) }

// Vouch answers another node's poll.
func (m *Member) Vouch(now Instant) bool {
	if m.leaderless(now) {
		m.vouched = now
	}
	return m.leaderless(now)
}

// Poll gives a poll of the witnesses if one is due, else nil.
func (m *Member) Poll(now Instant) *Poll {
	if len(m.terms.GetWitnesses()) == 0 || !m.leaderless(now) || m.polled != 0 && now-m.polled < lostAfter(m.terms)/20 {
		return nil
	}
	m.polled = now
	return &Poll{Terms: m.terms, asked: now}
}

// Poll is one round of asking each witness once.
type Poll struct {
	Terms   *api.LeaseTerms
	asked   Instant
	vouches int
}

// Patience is how long an answer is worth waiting for.
func (p *Poll) Patience() time.Duration { return lostAfter(p.Terms) / 4 }

// Vouched counts one witness, and gives a renewal when that makes half of them.
func (p *Poll) Vouched() *api.Renewal {
	if p.vouches++; p.vouches != (len(p.Terms.Witnesses)+1)/2 {
		return nil
	}
	return &api.Renewal{FromNs: int64(p.asked), Terms: p.Terms}
}
