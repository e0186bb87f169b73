package lease

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	testLostAfter = 20 * time.Second
	step          = 100 * time.Millisecond
)

// world is a cluster reduced to its leases. Each machine has a clock of its own.
type world struct {
	t         *testing.T
	dice      *rand.Rand
	now       time.Duration
	lostAfter time.Duration
	hosts     []*machine
	// records is the replicated state. Only the last of leaders can change it, and only while quorum holds.
	records []*api.Node
	leaders []*leader
	quorum  bool
	// cut holds the directions in which nothing passes, by name.
	cut      map[[2]string]bool
	maxDelay time.Duration
	inFlight []message
	writes   int
}

type message struct {
	at      time.Duration
	deliver func()
}

type leader struct {
	*Watch
	elected time.Duration
}

type machine struct {
	name   string
	offset time.Duration
	lease  Lease
	// member is nil while the agent is dead, and link while it has no session.
	member *Member
	link   *link
	due    time.Duration
	// stale is a job that the cluster has given up, and that the node still holds.
	stale, everFrozen bool
	lostIn            uint64
}

// link is a session. Its messages keep their order.
type link struct {
	leader          *leader
	number          uint64
	terms           *api.LeaseTerms
	up, down, heard time.Duration
}

func newWorld(t *testing.T, seed uint64, size int) *world {
	w := &world{t: t, dice: rand.New(rand.NewPCG(seed, 0)), lostAfter: testLostAfter, cut: map[[2]string]bool{}, quorum: true}
	w.elect()
	for range size {
		w.join()
	}
	w.pass(testLostAfter / 2)
	return w
}

func (w *world) join() {
	m := &machine{name: fmt.Sprintf("n%03d", len(w.hosts)), offset: time.Duration(w.dice.Int64N(int64(time.Hour)))}
	w.restart(m)
	w.hosts = append(w.hosts, m)
	w.records = append(w.records, &api.Node{Name: m.name, KeyId: m.name, Facts: &api.NodeFacts{Address: m.name}})
}

func (w *world) elect() { w.leaders = append(w.leaders, &leader{NewWatch(), w.now}) }

func (w *world) current() *leader { return w.leaders[len(w.leaders)-1] }

func (w *world) send(from, to string, order *time.Duration, deliver func()) {
	if !w.cut[[2]string{from, to}] {
		*order = max(*order, w.now+time.Duration(w.dice.Int64N(int64(w.maxDelay)+1)))
		w.inFlight = append(w.inFlight, message{*order, deliver})
	}
}

func (w *world) pass(d time.Duration) {
	w.t.Helper()
	for end := w.now + d; w.now < end; {
		w.now += step
		arriving := w.inFlight
		w.inFlight = nil
		var later []message
		for _, m := range arriving {
			if m.at <= w.now {
				m.deliver()
			} else {
				later = append(later, m)
			}
		}
		w.inFlight = append(later, w.inFlight...)
		if w.quorum {
			w.lead(w.current())
		}
		for i, m := range w.hosts {
			w.beat(m, w.records[i])
			lapsed := m.lease.Lapsed(w.now + m.offset)
			if m.everFrozen = m.everFrozen || lapsed; m.stale && !lapsed {
				w.t.Fatalf("at %v, %s runs a job that was given up", w.now, m.name)
			}
		}
	}
}

func (w *world) lead(l *leader) {
	now := w.now - l.elected
	if l.Verified(now); !l.Due(w.lostAfter, now) {
		return
	}
	for _, c := range l.Review(w.records, w.lostAfter, now) {
		i := slices.IndexFunc(w.records, func(n *api.Node) bool { return n.Name == c.Node })
		switch node := w.records[i]; {
		case c.GetOffer() != nil:
			node.OfferedTerms = c.GetOffer()
			node.OfferedTerms.Version = int64(w.now)
		case c.GetAccept() != 0:
			node.Terms, node.OfferedTerms = node.OfferedTerms, nil
		default:
			node.Down, w.hosts[i].stale = true, true
			node.Session++
			w.hosts[i].lostIn = node.Session
		}
		w.writes++
	}
}

func (w *world) beat(m *machine, record *api.Node) {
	if m.member == nil || w.now < m.due {
		return
	}
	member, now := m.member, w.now+m.offset
	m.due = w.now + member.Beat()
	if m.link == nil || w.now-m.link.heard > api.SilenceTimeout {
		m.link = &link{leader: w.current(), heard: w.now}
		member.Connected()
	}
	s, pulse := m.link, member.Pulse(m.lease.Terms, now)
	w.send(m.name, "leader", &s.up, func() { w.hear(m, record, s, pulse) })
	poll := member.Poll(now)
	if poll == nil {
		return
	}
	for _, witness := range poll.Terms.Witnesses {
		other := w.hosts[slices.IndexFunc(w.hosts, func(m *machine) bool { return m.name == witness.Name })]
		w.send(m.name, other.name, new(time.Duration), func() {
			if other.member != nil && other.member.Vouch(w.now+other.offset) {
				w.send(other.name, m.name, new(time.Duration), func() {
					if renewal := poll.Vouched(); renewal != nil {
						m.lease.Renew(renewal, w.now+m.offset)
					}
				})
			}
		})
	}
}

// hear is a leader taking a pulse. A deposed one answers too, and knows of no later session.
func (w *world) hear(m *machine, record *api.Node, s *link, pulse *api.Pulse) {
	if s.number == 0 {
		if s.leader != w.current() || !w.quorum {
			return
		}
		record.Session++
		s.number, s.terms, record.Down = record.Session, cmp.Or(record.OfferedTerms, record.Terms), false
	}
	renewal, _ := s.leader.Pulse(m.name, m.name, s.number, pulse, w.now-s.leader.elected)
	if renewal == nil || s.leader == w.current() && s.number != record.Session {
		return
	}
	if s.leader == w.current() {
		s.terms = cmp.Or(record.OfferedTerms, record.Terms)
	}
	renewal.Terms = s.terms
	w.send("leader", m.name, &s.down, func() {
		if m.link == s {
			// Only the whole set of a session that began after the loss stops the stale job.
			m.stale = m.stale && s.number < m.lostIn
			s.heard = w.now
			m.lease.Renew(m.member.Renewed(renewal, w.now+m.offset), w.now+m.offset)
		}
	})
}

func (w *world) split(side ...*machine) {
	for _, m := range side {
		others := []string{"leader"}
		for _, other := range w.hosts {
			if !slices.Contains(side, other) {
				others = append(others, other.name)
			}
		}
		for _, other := range others {
			w.cut[[2]string{m.name, other}], w.cut[[2]string{other, m.name}] = true, true
		}
	}
}

func (w *world) restart(m *machine) {
	m.member, m.link = NewMember(m.lease.Terms, w.now+m.offset), nil
}

// expect takes a letter for each node: r runs, f is frozen, and F is frozen and down.
func (w *world) expect(want string) {
	w.t.Helper()
	got := ""
	for i, m := range w.hosts {
		letter := map[bool]string{true: "f", false: "r"}[m.lease.Lapsed(w.now+m.offset)]
		if w.records[i].Down {
			letter = strings.ToUpper(letter)
		}
		got += letter
	}
	if got != want {
		w.t.Fatalf("at %v the nodes are %s, want %s", w.now, got, want)
	}
}

func TestNoJobRunsOnceItIsGivenUp(t *testing.T) {
	losses := 0
	for seed := range uint64(300) {
		w := newWorld(t, seed, 1+int(seed%8))
		for range 20 {
			m, other := w.hosts[w.dice.IntN(len(w.hosts))], w.hosts[w.dice.IntN(len(w.hosts))]
			faults := []func(){
				func() { w.split(m) },
				func() { w.split(m, other) },
				func() { w.cut[[2]string{m.name, "leader"}] = true },
				func() { w.cut[[2]string{"leader", m.name}] = true },
				func() { w.cut[[2]string{m.name, other.name}] = true },
				func() { clear(w.cut) },
				func() { m.member, m.link = nil, nil },
				func() { w.restart(m) },
				func() { w.quorum = !w.quorum },
				func() { w.quorum = true; w.elect() },
				func() { w.maxDelay = []time.Duration{0, 0, time.Second, testLostAfter}[w.dice.IntN(4)] },
				func() {
					w.lostAfter = []time.Duration{0, MinLostAfter, testLostAfter, 2 * testLostAfter}[w.dice.IntN(4)]
				},
			}
			faults[w.dice.IntN(len(faults))]()
			if w.pass(time.Duration(w.dice.Int64N(int64(testLostAfter)))); m.stale {
				losses++
			}
		}
		clear(w.cut)
		w.quorum, w.maxDelay = true, 0
		for _, m := range w.hosts {
			w.restart(m)
		}
		w.pass(3 * testLostAfter)
		w.expect(strings.Repeat("r", len(w.hosts)))
	}
	if losses < 100 {
		t.Fatalf("only %d nodes were seen lost", losses)
	}
}

func TestCutOffNodeFreezesAndIsThenLost(t *testing.T) {
	for _, size := range []int{2, 3, 9} {
		w, rest := newWorld(t, 1, size), strings.Repeat("r", size-1)
		w.split(w.hosts[0])
		w.pass(testLostAfter * 4 / 10)
		w.expect("r" + rest)
		w.pass(testLostAfter * 5 / 10)
		w.expect("f" + rest)
		w.pass(testLostAfter * 2 / 10)
		w.expect("F" + rest)
		w.pass(time.Second * 2)
		for _, node := range w.records[1:] {
			if len(node.Terms.Witnesses) != min(size-2, maxWitnesses) || slices.ContainsFunc(node.Terms.Witnesses, func(w *api.Witness) bool { return w.Name == "n000" }) {
				t.Errorf("of %d nodes, %s is left with %v", size, node.Name, node.Terms)
			}
		}
		// Witnesses that lose the leader later must not revive it.
		clear(w.cut)
		w.quorum = false
		w.pass(2 * testLostAfter)
		w.expect("F" + rest)
	}
}

func TestJobsRunOnWithoutServersAndRenewalsWriteNothing(t *testing.T) {
	for _, size := range []int{1, 2, 3, 9} {
		w := newWorld(t, 1, size)
		writes := w.writes
		w.quorum = false
		w.pass(2 * testLostAfter)
		w.restart(w.hosts[0])
		w.pass(2 * testLostAfter)
		w.quorum = true
		w.elect()
		w.pass(2 * testLostAfter)
		if w.writes != writes || slices.ContainsFunc(w.hosts, func(m *machine) bool { return m.everFrozen }) {
			t.Errorf("%d nodes: %d writes, or a node froze", size, w.writes-writes)
		}
	}
}

func TestNodeThatCannotBeJudgedIsNotLost(t *testing.T) {
	for obstacle, c := range map[string]struct {
		size, cut int
		lostAfter time.Duration
	}{
		"it has no witnesses":       {1, 1, testLostAfter},
		"never":                     {3, 1, 0},
		"only 1 of its 2 witnesses": {3, 2, testLostAfter},
	} {
		w := newWorld(t, 1, c.size)
		w.lostAfter = c.lostAfter
		w.pass(testLostAfter)
		w.split(w.hosts[:c.cut]...)
		w.pass(3 * testLostAfter)
		w.expect(strings.Repeat("r", c.size))
		if _, got := w.current().Outlook(w.records[0], w.now); !strings.Contains(got, obstacle) {
			t.Errorf("the obstacle is %q, want %q", got, obstacle)
		}
	}
}

func TestOfferThatMayHaveArrivedBindsTheLeader(t *testing.T) {
	w := newWorld(t, 1, 3)
	offered := &api.LeaseTerms{Version: -1, LostAfterNs: int64(3 * testLostAfter), Witnesses: w.records[0].Terms.Witnesses}
	w.split(w.hosts[0])
	w.records[0].OfferedTerms, w.hosts[0].lease.Terms = offered, offered
	w.pass(2 * testLostAfter)
	w.expect("frr")
	w.pass(2 * testLostAfter)
	w.expect("Frr")
}

func TestVerdictOnItsWayToTheLogEndsRenewals(t *testing.T) {
	w := newWorld(t, 1, 2)
	session := w.records[0].Session
	w.split(w.hosts[0])
	w.pass(2 * testLostAfter)
	if renewal, ok := w.current().Pulse("n000", "n000", session, &api.Pulse{}, w.now); ok || renewal != nil {
		t.Fatalf("the session in which the node was lost got %v", renewal)
	}
}

func TestRestartedWitnessAnswersOnlyForItself(t *testing.T) {
	if pulse := NewMember(nil, time.Hour).Pulse(nil, time.Hour+time.Second); pulse.UnvouchedNs != int64(time.Second) {
		t.Fatalf("a second after its start, an agent testifies to %v", time.Duration(pulse.UnvouchedNs))
	}
}

func TestForgottenTermsAreReplaced(t *testing.T) {
	w := newWorld(t, 1, 2)
	w.lostAfter, w.records[0].Terms = 0, nil
	w.pass(testLostAfter)
	w.split(w.hosts[0])
	w.pass(testLostAfter)
	w.expect("rr")
}

func TestWitnessesSpreadOverAGrowingCluster(t *testing.T) {
	w := newWorld(t, 1, 0)
	for range 60 {
		w.join()
		w.pass(time.Second)
	}
	w.pass(testLostAfter)
	inRack := 0
	for _, node := range w.records[:6] {
		for _, witness := range node.Terms.Witnesses {
			if witness.Name < "n006" {
				inRack++
			}
		}
	}
	if inRack > 12 || w.writes > 10*len(w.hosts) {
		t.Errorf("%d of the first six nodes' 30 witnesses are among them, after %d writes", inRack, w.writes)
	}
}

func BenchmarkReviewOfTenThousandNodes(b *testing.B) {
	watch, nodes := NewWatch(), make([]*api.Node, 10_000)
	for i := range nodes {
		name := fmt.Sprintf("n%05d", i)
		nodes[i] = &api.Node{Name: name, KeyId: name, Facts: &api.NodeFacts{}}
		watch.Pulse(name, name, 1, &api.Pulse{}, 1)
	}
	for b.Loop() {
		for _, change := range watch.Review(nodes, time.Minute, 1) {
			i, _ := slices.BinarySearchFunc(nodes, change.Node, func(n *api.Node, name string) int { return strings.Compare(n.Name, name) })
			nodes[i].Terms = change.GetOffer()
		}
	}
}
