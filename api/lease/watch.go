package lease

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	maxWitnesses = 5
	// maxOffers bounds one command. The rest follow a beat later.
	maxOffers = 1000
)

// Watch is what one leader knows of the nodes' leases. Its clock starts at zero, no earlier than its election.
type Watch struct {
	contacts map[identity]*contact
	// verified is the latest time at which no later leader had been elected.
	verified, reviewed Instant
	lostAfter          time.Duration
	// stirred means that a review may find something to offer or accept.
	stirred bool
}

// identity includes the key, since another machine may enrol under a name while the first is still alive.
type identity struct{ name, keyID string }

type contact struct {
	// last is when the newest pulse came, and terms the version that it named.
	last  Instant
	terms int64
	// The agent vouched for nobody between these.
	steadyFrom, steadyUntil Instant
	// No session up to this one is renewed again.
	lostIn uint64
}

// NewWatch has heard nobody.
func NewWatch() *Watch { return &Watch{contacts: map[identity]*contact{}} }

func (w *Watch) contact(name, keyID string) *contact {
	c := w.contacts[identity{name, keyID}]
	if c == nil {
		c = &contact{}
		w.contacts[identity{name, keyID}] = c
	}
	return c
}

// Verified takes the time at which a successful proof of leadership began.
func (w *Watch) Verified(began Instant) { w.verified = max(w.verified, began) }

// Pulse takes an agent's pulse. It gives no renewal while leadership is in doubt, and
// reports false if the session must end because the node was found lost in it.
func (w *Watch) Pulse(name, keyID string, session uint64, pulse *api.Pulse, now Instant) (_ *api.Renewal, ok bool) {
	c := w.contact(name, keyID)
	if session <= c.lostIn {
		return nil, false
	}
	w.stirred = w.stirred || pulse.StampNs == 0 || pulse.Terms != c.terms
	c.last, c.terms = now, pulse.Terms
	if pulse.StampNs != 0 {
		// The pulse left after the stamp did, and before now.
		c.steadyFrom, c.steadyUntil = now-time.Duration(pulse.UnvouchedNs), Instant(pulse.StampNs)
	}
	doubt := max(0, now-w.verified)
	if doubt > quiet(w.lostAfter) {
		return nil, true
	}
	// A later leader counts from its election, so the lease must count from before that.
	return &api.Renewal{FromNs: pulse.AskedNs - int64(doubt), StampNs: int64(max(now, 1))}, true
}

// Due reports whether a review is worth its cost, which follows the number of nodes.
func (w *Watch) Due(lostAfter time.Duration, now Instant) bool {
	return w.stirred || lostAfter != w.lostAfter || now-w.reviewed >= quiet(lostAfter)/4
}

// Review gives the changes that are due to the nodes, which are in order of name.
// They must be applied, or the leadership be over, before the next review.
func (w *Watch) Review(nodes []*api.Node, lostAfter time.Duration, now Instant) (changes []*api.LeaseChange) {
	w.lostAfter, w.reviewed, w.stirred = lostAfter, now, false
	r := roster{lostAfter: lostAfter, usable: make(map[identity]*api.Node, len(nodes))}
	known := make(map[identity]*contact, len(nodes))
	for _, node := range nodes {
		id, c := identity{node.Name, node.KeyId}, w.contact(node.Name, node.KeyId)
		if known[id] = c; node.Down || node.Facts == nil {
			continue
		}
		if now-c.last < lostAfter {
			r.usable[id] = node
		}
		if c.last != 0 && now-c.last < api.SilenceTimeout {
			r.present = append(r.present, node)
		}
	}
	w.contacts = known
	for _, node := range r.present {
		named := w.contact(node.Name, node.KeyId).terms
		if offered := node.OfferedTerms; offered != nil {
			if named == offered.Version {
				changes = append(changes, &api.LeaseChange{Node: node.Name, Change: &api.LeaseChange_Accept{Accept: offered.Version}})
			}
		} else if terms := r.termsFor(node, named); terms != nil && len(changes) < maxOffers {
			changes = append(changes, &api.LeaseChange{Node: node.Name, Change: &api.LeaseChange_Offer{Offer: terms}})
		}
	}
	w.stirred = len(changes) > 0
	for _, node := range nodes {
		if wait, obstacle := w.Outlook(node, now); !node.Down && wait <= 0 && obstacle == "" {
			w.contact(node.Name, node.KeyId).lostIn = node.Session
			changes = append(changes, &api.LeaseChange{Node: node.Name, Change: &api.LeaseChange_LostIn{LostIn: node.Session}})
		}
	}
	return changes
}

// Outlook says how much longer a node must stay silent to be lost, or what keeps it from being so.
func (w *Watch) Outlook(node *api.Node, now Instant) (wait time.Duration, obstacle string) {
	// The node holds either its accepted terms or the offered ones, so both must have lapsed.
	either := []*api.LeaseTerms{node.Terms, cmp.Or(node.OfferedTerms, node.Terms)}
	limit := max(w.lostAfter, lostAfter(either[0]), lostAfter(either[1]))
	switch wait = limit - (now - w.contact(node.Name, node.KeyId).last); {
	case w.lostAfter == 0:
		return 0, `lost_after is "never"`
	case len(either[0].GetWitnesses()) == 0 || len(either[1].GetWitnesses()) == 0:
		return 0, "it has no witnesses"
	case wait > 0:
		return wait, ""
	}
	for _, terms := range either {
		steady := 0
		for _, witness := range terms.Witnesses {
			if c := w.contacts[identity{witness.Name, witness.KeyId}]; c != nil && c.steadyFrom <= now-limit && c.steadyUntil >= now-limit/4 {
				steady++
			}
		}
		if 2*steady <= len(terms.Witnesses) {
			return 0, fmt.Sprintf("only %d of its %d witnesses stayed in touch with the leader", steady, len(terms.Witnesses))
		}
	}
	return 0, ""
}

// roster is the nodes that may stay witnesses, and those that may become ones.
type roster struct {
	lostAfter time.Duration
	usable    map[identity]*api.Node
	present   []*api.Node
}

// termsFor gives the terms that a node should have, or nil if it has them. named is the version that it says it holds.
func (r roster) termsFor(node *api.Node, named int64) *api.LeaseTerms {
	held := node.Terms
	terms := &api.LeaseTerms{LostAfterNs: int64(r.lostAfter), Among: held.GetAmong()}
	// A cluster's first nodes are each other's witnesses, and often share a rack. So each doubling draws afresh.
	if len(r.present) >= 2*max(int(terms.Among), maxWitnesses) {
		terms.Among = uint32(len(r.present))
	} else {
		for _, witness := range held.GetWitnesses() {
			if other := r.usable[identity{witness.Name, witness.KeyId}]; other != nil {
				terms.Witnesses = append(terms.Witnesses, witnessOf(other))
			}
		}
	}
	if r.lostAfter != 0 {
		r.draw(node.Name, terms)
	}
	same := slices.EqualFunc(terms.Witnesses, held.GetWitnesses(), func(a, b *api.Witness) bool {
		return a.Name == b.Name && a.KeyId == b.KeyId && a.Address == b.Address
	})
	// A state that was restored from a backup knows nothing of the terms that nodes hold.
	forgotten := held == nil && named != 0
	if same && !forgotten && (len(terms.Witnesses) == 0 || r.lostAfter == lostAfter(held) && terms.Among == held.Among) {
		return nil
	}
	return terms
}

// draw fills up a node's witnesses by lot, since neighbours by name tend to fail together.
func (r roster) draw(name string, terms *api.LeaseTerms) {
	if len(terms.Witnesses) == maxWitnesses {
		return
	}
	seed := fnv.New64a()
	_, _ = seed.Write([]byte(name))
	lots := rand.New(rand.NewPCG(seed.Sum64(), uint64(len(r.present))))
	taken := func(other *api.Node) bool {
		return other.Name == name || slices.ContainsFunc(terms.Witnesses, func(w *api.Witness) bool { return w.Name == other.Name })
	}
	for len(terms.Witnesses) < maxWitnesses && slices.ContainsFunc(r.present, func(other *api.Node) bool { return !taken(other) }) {
		if other := r.present[lots.IntN(len(r.present))]; !taken(other) {
			terms.Witnesses = append(terms.Witnesses, witnessOf(other))
		}
	}
}

func witnessOf(node *api.Node) *api.Witness {
	return &api.Witness{Name: node.Name, KeyId: node.KeyId, Address: node.Facts.Address}
}
