package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	actual "github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
)

// supervisor is a model of one life of the supervisor, around its own journal and lease.
// It writes, syncs and tells the agent in the order that the real one does.
type supervisor struct {
	process
	*node
	log    actual.SimulatedJournal
	known  []*part
	link   *link
	lease  lease.Lease
	lapsed bool
	lapse  alarm
}

// part is one placement on a node.
type part struct {
	state, published *api.PartState
	// What follows is unset for a part that this supervisor never prepared.
	attempt *attempt
	holds   *api.Part
	// working means that it has processes, which run unless it is frozen.
	working bool
	// left is how long the script has yet to run, counted from since.
	left, since time.Duration
	exit        alarm
	// unheard means that the script has started, and the supervisor has yet to learn so.
	unheard bool

	ending, disturbed bool
	verdict           *api.Outcome
	exitCode          *int32
	kill              alarm
}

func (p *part) placement() uint64 { return p.state.Report.Placement }
func (p *part) ended() bool       { return p.state.Report.Outcome != nil }
func (p *part) live() bool        { return !p.ending && !p.ended() }

// killParts is a power cut, or a new supervisor clearing up after the last.
func (n *node) killParts() {
	for _, p := range n.parts {
		p.attempt.bereft = true
	}
	n.parts = nil
}

func (n *node) startSupervisor() bool {
	n.killParts()
	s := &supervisor{node: n}
	s.lapse = alarm{w: n.w, on: &s.process, ring: s.judgeLease}
	n.supervisor, n.journal[0].position, n.journal[1].position = s, 0, 0
	log, states, err := actual.OpenSimulatedJournal([2]actual.JournalFile{n.journal[0], n.journal[1]}, n.w.rand.Uint32(), "the node restarted", n.Now())
	s.log = log
	for _, state := range states {
		s.known = append(s.known, &part{state: proto.CloneOf(state), published: state})
	}
	return s.survives(err)
}

// survives reports false if the power failed during a write.
func (s *supervisor) survives(err error) bool {
	if err != nil && !s.dead {
		s.w.fail("the journal of %s: %v", s.name, err)
	}
	return err == nil
}

// crash leaves the parts running, with nobody to freeze them, until the agent has started another supervisor.
func (s *supervisor) crash() {
	w, d := s.w, s.agent
	s.dead, s.supervisor = true, nil
	s.link.news.loseTail()
	s.link.news.send(func() {
		d.logic.Unsupervised("its supervisor has ended")
		w.after(w.between(0, time.Second), &d.process, func() { d.supervise() })
	})
}

func (s *supervisor) exitIfIdle() {
	if s.agent == nil && len(s.parts) == 0 {
		s.dead, s.supervisor = true, nil
	}
}

func (s *supervisor) attach(d *daemon) (_ *link, states []*api.PartState) {
	if s.link != nil {
		s.link.orders.drain()
	}
	here := &s.machine
	s.link = &link{supervisor: s, agent: d, terms: s.lease.Terms, orders: pipe{from: here, to: here, reader: &s.process}, news: pipe{from: here, to: here, reader: &d.process}}
	for _, p := range s.known {
		if p.published != nil {
			states = append(states, proto.CloneOf(p.published))
		}
	}
	return s.link, states
}

func (s *supervisor) publish(p *part) {
	state, d := api.Shallow(p.state), s.link.agent
	state.Report = api.Shallow(state.Report)
	p.published = state
	s.link.news.send(func() { d.logic.Updated(state) })
}

func (s *supervisor) record(p *part) bool {
	if !s.survives(s.log.Put(p.state)) {
		return false
	}
	s.publish(p)
	return true
}

func (s *supervisor) find(placement uint64) *part {
	if i := slices.IndexFunc(s.known, func(p *part) bool { return p.placement() == placement }); i >= 0 {
		return s.known[i]
	}
	return nil
}

func (s *supervisor) findOrAdd(placement uint64) *part {
	p := s.find(placement)
	if p == nil {
		p = &part{state: &api.PartState{Report: &api.Report{Placement: placement}, Frozen: s.lapsed}}
		p.exit = alarm{w: s.w, on: &s.process, ring: func() { s.scriptExited(p) }}
		p.kill = alarm{w: s.w, on: &s.process, ring: func() { s.finish(p) }}
		s.known = append(s.known, p)
	}
	return p
}

func (s *supervisor) start(placement uint64, spec *api.PartSpec, launch bool) {
	s.judgeLease()
	p := s.findOrAdd(placement)
	if launch = launch && !p.state.Launched; !p.live() || p.holds != nil && !launch {
		return
	}
	if p.holds == nil {
		note := &api.PartNote{}
		if err := proto.Unmarshal(spec.GetNote(), note); err != nil || spec == nil {
			s.w.fail("%s was told to start placement %d, which was never prepared", s.name, placement)
			return
		}
		p.state.Note, p.attempt = spec.Note, s.w.attemptOf(placement, note)
		p.holds = &api.Part{Cpus: spec.Cpus, MemBytes: spec.MemBytes, Gpus: spec.Gpus}
		s.parts, p.attempt.parts = append(s.parts, p), append(p.attempt.parts, p)
	}
	p.state.Launched, p.state.Report.Ready = launch, true
	if s.survives(s.log.Commit(p.state)) {
		s.publish(p)
		s.runScript(p)
	}
}

// runScript starts the script if that is due, and sets its clock going.
func (s *supervisor) runScript(p *part) {
	w := s.w
	if !p.state.Launched || p.state.Frozen || p.since != 0 {
		return
	}
	if !p.working {
		p.left, p.unheard = w.scriptStarts(p.attempt, s.name), true
		w.after(w.lag(), &s.process, func() {
			p.unheard, p.state.Report.StartedAtNs = false, s.Now().UnixNano()
			s.record(p)
		})
	}
	p.since = w.now
	p.exit.set(p.left)
}

func (s *supervisor) scriptExited(p *part) {
	p.exitCode = new(s.w.scriptExits(p.attempt))
	s.end(p, nil, s.w.lag())
}

func (s *supervisor) stop(placement uint64, verdict *api.Outcome) {
	p := s.findOrAdd(placement)
	if p.live() && p.working {
		s.w.checkUnwanted(s.name, placement)
		p.disturbed = true
	}
	s.end(p, verdict, pick(s.w, s.w.lag(), s.w.lag(), s.w.between(0, actual.Grace)))
}

// end lets the processes run for a grace, unless they are frozen.
func (s *supervisor) end(p *part, verdict *api.Outcome, grace time.Duration) {
	if !p.live() {
		return
	}
	if p.ending, p.verdict = true, verdict; p.state.Frozen || !p.working {
		grace = s.w.lag()
	}
	p.exit.stop()
	p.kill.set(grace)
}

func (s *supervisor) finish(p *part) {
	if p.unheard {
		p.kill.set(s.w.lag())
		return
	}
	outcome := &api.Outcome{Ending: api.Ending_ENDING_STOPPED, EndedAtNs: s.Now().UnixNano(), Undisturbed: !p.disturbed}
	if p.state.Report.StartedAtNs != 0 {
		if outcome.Ending, outcome.ExitCode = api.Ending_ENDING_EXITED, p.exitCode; p.exitCode == nil {
			outcome.Signal, outcome.ExitCode = 15, new(int32(128+15))
		}
	}
	if p.verdict != nil {
		outcome.Ending, outcome.Message = p.verdict.Ending, p.verdict.Message
	}
	p.state.Report.Outcome, p.state.Frozen, p.working = outcome, false, false
	if s.record(p) && s.survives(s.log.Sync()) {
		s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
		s.exitIfIdle()
	}
}

func (s *supervisor) renew(renewal *api.Renewal) {
	if l := s.link; s.lease.Renew(renewal, s.Uptime()) {
		terms := s.lease.Terms
		l.news.send(func() { l.terms = terms })
	}
	s.judgeLease()
}

func (s *supervisor) judgeLease() {
	lapsed := s.lease.Lapsed(s.Uptime())
	if end, ends := s.lease.End(); ends && end > s.Uptime() {
		s.lapse.set(end - s.Uptime())
	}
	if lapsed == s.lapsed {
		return
	}
	if s.lapsed = lapsed; lapsed && len(s.parts) > 0 {
		s.w.leaseLapsed(s.name)
	}
	for _, p := range s.known {
		if lapsed && p.ending && !p.ended() {
			// It is killed at once.
			p.working = false
			p.kill.set(s.w.lag())
		}
		s.applyFreeze(p)
	}
}

func (s *supervisor) applyFreeze(p *part) {
	if !p.live() {
		return
	}
	if p.state.Frozen = s.lapsed || p.state.Suspension != 0; p.state.Frozen && p.since != 0 {
		p.left, p.since = p.left-(s.w.now-p.since), 0
		p.exit.stop()
	}
	if p.state.Suspension != 0 {
		p.state.Report.Frozen = p.state.Suspension
	}
	s.publish(p)
	s.runScript(p)
}

// link is an agent's connection to its supervisor.
type link struct {
	supervisor   *supervisor
	agent        *daemon
	orders, news pipe
	terms        *api.LeaseTerms
}

func (l *link) File(_ uint64, name string) string { return "/scratch/" + name }
func (l *link) TmpDir(uint64) string              { return "/scratch/tmp" }
func (l *link) BinDir() string                    { return "/scratch/bin" }
func (l *link) Terms() *api.LeaseTerms            { return l.terms }

// SetWalltime has nothing to do, since every script ends within its walltime.
func (l *link) SetWalltime(uint64, time.Duration) {}

func (l *link) Renew(renewal *api.Renewal) { l.orders.send(func() { l.supervisor.renew(renewal) }) }

func (l *link) Start(placement uint64, spec *api.PartSpec, launch *api.Launch) {
	l.orders.send(func() { l.supervisor.start(placement, spec, launch != nil) })
}

func (l *link) Abort(placement uint64, outcome *api.Outcome) {
	l.orders.send(func() { l.supervisor.stop(placement, outcome) })
}

// order has the supervisor act on a part, if it knows it.
func (l *link) order(placement uint64, obey func(*supervisor, *part)) {
	l.orders.send(func() {
		if p := l.supervisor.find(placement); p != nil {
			obey(l.supervisor, p)
		}
	})
}

func (l *link) Signal(placement uint64, order *api.SignalOrder) {
	l.order(placement, func(_ *supervisor, p *part) { p.disturbed = p.disturbed || order.Checkpoint && p.live() && p.working })
}

func (l *link) Suspend(placement uint64, suspension uint32) {
	l.order(placement, func(s *supervisor, p *part) {
		p.state.Suspension = suspension
		s.applyFreeze(p)
	})
}

func (l *link) SetNote(placement uint64, note []byte) {
	l.order(placement, func(s *supervisor, p *part) {
		if p.state.Note = note; s.survives(s.log.Commit(p.state)) {
			s.publish(p)
		}
	})
}

func (l *link) Forget(placement uint64) {
	l.order(placement, func(s *supervisor, p *part) {
		if p.ended() && s.survives(s.log.Forget(placement)) {
			s.known = slices.DeleteFunc(s.known, func(other *part) bool { return other == p })
		}
	})
}
