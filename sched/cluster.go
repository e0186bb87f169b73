package sched

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// cluster is the nodes that offer a CPU, by name. A node is known by its position.
type cluster struct {
	view   *fsm.View
	policy *api.Policy
	nodes  []*fsm.Node
	names  []string
	total  []room
	all    bitmap

	// These are set by a survey.
	up  bitmap
	out []outage
	// struck holds, for each user, the nodes that their jobs stay off.
	struck map[string]bitmap

	features map[string]bitmap
	sets     map[string][]bitmap
}

// outage is a node that takes no work.
type outage struct {
	node         int
	name, reason string
	state        NodeState
	silent       bool
}

func newCluster(v *fsm.View) *cluster {
	n := v.NodeCount()
	c := &cluster{view: v, policy: v.Policy, nodes: make([]*fsm.Node, 0, n), names: make([]string, 0, n), total: make([]room, 0, n), all: newBitmap(n)}
	for node := range v.Nodes() {
		if total := node.Total(); total.CPUs > 0 {
			c.all.set(len(c.nodes))
			c.nodes, c.names, c.total = append(c.nodes, node), append(c.names, node.Name), append(c.total, roomOf(total))
		}
	}
	return c
}

func (c *cluster) none() bitmap { return make(bitmap, len(c.all)) }

func (c *cluster) position(name string) (int, bool) { return slices.BinarySearch(c.names, name) }

func (c *cluster) named(names []string) bitmap {
	nodes := c.none()
	for _, name := range names {
		if i, ok := c.position(name); ok {
			nodes.set(i)
		}
	}
	return nodes
}

// survey finds which nodes take work, and what is free on them.
func (p *pass) survey(health Health, now time.Time) {
	p.up, p.free = p.none(), make([]room, len(p.nodes))
	for i, node := range p.nodes {
		// Unlike the state's own sum this shows a debt, as on a node that came back smaller than what runs on it.
		p.free[i] = p.total[i].plus(-1, roomOf(node.Used))
		p.free[i].cpus -= int64(node.Lent)
		if node.Lent > 0 {
			put(&p.loans, i, p.loansOn(node.Name))
		}
		if state, reason := StateOf(node, health, now); state == Up {
			p.up.set(i)
			p.freeCPUs += max(p.free[i].cpus, 0)
		} else {
			p.out = append(p.out, outage{i, node.Name, reason, state, state == Suspect && node.Used.CPUs > 0})
		}
		if node.QuarantinedUntilNs > p.now {
			p.wakeAt(node.QuarantinedUntilNs)
		}
		for _, standing := range node.Standings {
			if standing.UntilNs > p.now {
				if p.wakeAt(standing.UntilNs); p.struck[standing.User] == nil {
					put(&p.struck, standing.User, p.none())
				}
				p.struck[standing.User].set(i)
			}
		}
	}
}

// put stores in a map that is made on first use, since most passes leave most of theirs empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (c *cluster) featureIndex() map[string]bitmap {
	if c.features == nil {
		c.features = map[string]bitmap{}
		for i, node := range c.nodes {
			for _, feature := range node.Facts.Capacity.Features {
				nodes := c.features[feature]
				if nodes == nil {
					nodes = c.none()
					c.features[feature] = nodes
				}
				nodes.set(i)
			}
		}
	}
	return c.features
}

// having narrows some nodes to those with all the features.
func (c *cluster) having(nodes bitmap, features []string) bitmap {
	for _, feature := range features {
		with := c.featureIndex()[feature]
		if with == nil {
			return c.none()
		}
		nodes = nodes.and(with)
	}
	return nodes
}

// setsOf is the nodes with each of some features, or with each value of such a key.
func (c *cluster) setsOf(names []string) (sets []bitmap) {
	for _, name := range names {
		found, known := c.sets[name]
		if !known {
			for _, feature := range slices.Sorted(maps.Keys(c.featureIndex())) {
				if feature == name || strings.HasPrefix(feature, name+"=") {
					found = append(found, c.features[feature])
				}
			}
			put(&c.sets, name, found)
		}
		if len(names) == 1 {
			return found
		}
		sets = append(sets, found...)
	}
	return sets
}
