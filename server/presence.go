package server

import (
	"log/slog"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// presence is what a leader has heard of each node, from its stream and by gossip.
type presence struct {
	changed signal
	log     *slog.Logger
	since   time.Time

	mu    sync.RWMutex
	nodes map[string]*heard
}

type heard struct {
	session *session
	health  *api.Health
	// silence is why the node is suspect, if it is.
	silence string
}

func newPresence(changed signal, log *slog.Logger) *presence {
	return &presence{changed: changed, log: log, since: time.Now(), nodes: map[string]*heard{}}
}

func (p *presence) health(name string) (sched.NodeState, string) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.nodes[name].state()
}

// connected reports whether a node's agent is there. A new leader cannot tell until agents have had time to find it.
func (p *presence) connected(name string, now time.Time) (bool, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	h := p.nodes[name]
	if h == nil && now.Sub(p.since) < 2*api.SilenceTimeout {
		return false, connect.Errorf(connect.CodeUnavailable, "the new leader has yet to hear from %.200s", name)
	}
	return h != nil && h.session != nil, nil
}

func (h *heard) state() (sched.NodeState, string) {
	switch {
	case h == nil:
		return sched.Suspect, "its agent has not connected to this leader"
	case h.silence != "":
		return sched.Suspect, h.silence
	case h.health.GetQuarantined():
		return sched.Quarantined, h.health.Busy
	case h.health.GetBusy() != "":
		return sched.Busy, h.health.Busy
	}
	return sched.Up, ""
}

// skew is how far the clock of a node that has a session is ahead, if that is far.
func (p *presence) skew(name string) time.Duration {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if h := p.nodes[name]; h != nil && h.session != nil {
		return time.Duration(h.session.skew.Load())
	}
	return 0
}

// update changes what is known of a node that has had a session, and wakes the scheduler if its state changes.
func (p *presence) update(name string, change func(*heard)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.nodes[name]
	if h == nil {
		return
	}
	before, _ := h.state()
	change(h)
	if after, reason := h.state(); after != before {
		p.changed.raise()
		if after == sched.Suspect {
			p.log.Warn("node is suspect", "node", name, "reason", reason)
		}
	}
}

// attach makes a session the node's current one, unless a later one got there first.
func (p *presence) attach(s *session, health *api.Health) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.nodes[s.node]; old != nil && old.session != nil {
		if old.session.number > s.number && old.session.keyID == s.keyID {
			return false
		}
		old.session.end()
	}
	p.nodes[s.node] = &heard{session: s, health: health}
	p.changed.raise()
	return true
}

func (p *presence) detach(s *session, why string) {
	s.end()
	p.update(s.node, func(h *heard) {
		if h.session == s {
			h.session, h.silence = nil, why
		}
	})
}

// spoke takes a message on a session, which outweighs an earlier death by gossip.
func (p *presence) spoke(s *session, health *api.Health) {
	p.update(s.node, func(h *heard) {
		if h.session == s {
			h.silence = ""
			h.take(health)
		}
	})
}

func (p *presence) gossiped(name string, alive bool, health *api.Health) {
	p.update(name, func(h *heard) {
		if alive {
			h.take(health)
		} else if h.silence == "" {
			h.silence = "it does not answer gossip"
		}
	})
}

func (h *heard) take(health *api.Health) {
	if health.GetSequence() > h.health.GetSequence() {
		h.health = health
	}
}

func (p *presence) notify(notices []fsm.Notice, fenced []string) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, notice := range notices {
		if h := p.nodes[notice.Node]; h != nil && h.session != nil {
			h.session.mark(notice.Placement)
		}
	}
	for _, name := range fenced {
		if h := p.nodes[name]; h != nil && h.session != nil {
			h.session.due.raise()
		}
	}
}
