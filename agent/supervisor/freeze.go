package supervisor

import (
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
	"github.com/batchd/batchd/api/units"
)

const freezePoll = 100 * time.Millisecond

// Now is the clock of leases. Every process on the machine shares it, no step moves it, and it runs while the machine sleeps.
func Now() lease.Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return lease.Instant(now.Nano())
}

// freeze is why a part stands still, and what waits for it to run again.
type freeze struct {
	// lapsedAt is set while the node's lease has lapsed, and cutOff sums the earlier such times.
	lapsedAt time.Time
	cutOff   time.Duration
	// lent means that others may have the part's pinned cores.
	lent     bool
	poll     *time.Timer
	deferred []func()
}

// renew takes a renewal. s.mu is held.
func (s *supervisor) renew(renewal *api.Renewal) {
	if s.lease.Renew(renewal, Now()) && s.agent != nil {
		s.agent.send(&api.SupervisorEvent{Event: &api.SupervisorEvent_Terms{Terms: s.lease.Terms}})
	}
	s.judgeLease()
}

func (s *supervisor) checkLease() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judgeLease()
}

// judgeLease freezes or thaws all parts. Each hears of it behind the orders that
// came first, so one that the leader has given up dies frozen. s.mu is held.
func (s *supervisor) judgeLease() {
	now := Now()
	lapsed := s.lease.Lapsed(now)
	if end, ends := s.lease.End(); ends && !lapsed {
		s.leaseTimer.Reset(end - now)
	}
	if lapsed == s.lapsed {
		return
	}
	s.lapsed = lapsed
	for _, p := range s.parts {
		if p.alive {
			p.post(func() { p.setLapsed(lapsed) })
		}
	}
}

func (p *part) setLapsed(lapsed bool) {
	f := &p.freeze
	switch {
	case lapsed:
		f.lapsedAt = time.Now()
	case p.live():
		f.cutOff, f.lapsedAt = f.timeCutOff(), time.Time{}
	}
	if lapsed && p.ending != nil {
		p.ending.hurry()
		p.settle()
	}
	p.applyFreeze()
}

func (p *part) suspend(suspension uint32) {
	p.state.Suspension = suspension
	p.applyFreeze()
}

// applyFreeze makes the processes, their cores and the walltime clock agree with the causes to stand still.
func (p *part) applyFreeze() {
	f, suspension := &p.freeze, p.state.Suspension
	if stopTimers(f.poll); !p.live() {
		return
	}
	p.state.Frozen = suspension != 0 || !f.lapsedAt.IsZero()
	if p.group == nil {
		return
	}
	if suspension == 0 && f.lent {
		p.reclaimCores()
	}
	p.walltime.setRunning(!p.state.Frozen && p.script != nil)
	switch halted := p.group.SetFrozen(p.state.Frozen); {
	case p.state.Frozen && !halted:
		f.poll = p.after(freezePoll, p.applyFreeze)
		return
	case suspension != 0:
		p.lendCores()
		p.state.Report.Frozen = suspension
	}
	p.publish(copyState(p.state))
	if !p.state.Frozen {
		if p.script != nil && p.script.due {
			p.runScript()
		}
		p.sendSignals()
		p.runDeferred()
	}
	p.watchWalltime()
}

func (p *part) runDeferred() {
	steps := p.freeze.deferred
	p.freeze.deferred = nil
	for _, step := range steps {
		step()
	}
}

func (p *part) lendCores() {
	if !p.freeze.lent {
		p.freeze.lent = true
		p.s.cores.Give(p.pinned)
	}
}

// reclaimCores prefers the part's own cores, which are near its memory.
func (p *part) reclaimCores() {
	if p.freeze.lent = false; len(p.pinned) == 0 || p.s.cores.TakeThese(p.pinned) {
		return
	}
	// A node that has come to advertise more CPUs than it has gives none, and the part stays where it is.
	if p.pinned = p.s.cores.Take(int(p.spec.Cpus), int(p.s.node.Load().Cpus)); len(p.pinned) > 0 {
		if err := p.group.Pin(p.pinned); err != nil {
			slog.Error("cannot move a resumed job to its cores", "error", err)
		}
	}
}

func (f *freeze) timeCutOff() time.Duration {
	if f.lapsedAt.IsZero() {
		return f.cutOff
	}
	return f.cutOff + time.Since(f.lapsedAt)
}

// notes tells the owner of time that the job lost without being suspended.
func (f *freeze) notes(node string) []string {
	if f.cutOff < time.Second {
		return nil
	}
	return []string{fmt.Sprintf("stood frozen for %s while %s was out of touch", units.FormatDuration(f.cutOff.Truncate(time.Second)), api.HostName(node))}
}
