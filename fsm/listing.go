package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

// unknownMemBytes stands for memory that neither the policy nor an agent has stated, so
// that no job is refused for it. The sum over the most nodes still fits an int64.
const unknownMemBytes = 64 << 40

// Awaited reports whether no agent has connected under the node's name.
func (n *Node) Awaited() bool { return n.Offered == nil }

// relist brings the nodes into line with a policy that has replaced another.
func (m *Machine) relist(before *api.Policy) {
	now := m.state.Policy.Nodes
	for _, listed := range now {
		if !proto.Equal(listed, policy.Named(before.Nodes, listed.Name)) {
			m.list(listed.Name)
		}
	}
	for _, listed := range before.Nodes {
		if policy.Named(now, listed.Name) == nil {
			m.list(listed.Name)
		}
	}
}

// list makes, resizes or drops the record of a name, as the policy's listing of it demands.
func (m *Machine) list(name string) {
	node := m.state.Node(name)
	if policy.Named(m.state.Policy.Nodes, name) == nil && (node == nil || node.KeyId == "") {
		m.state.nodes.delete(name)
		return
	}
	if node == nil {
		m.state.nodes.put(name, &Node{Node: &api.Node{Name: name, Down: true, DownReason: "the policy lists it, and its agent has never connected"}})
	}
	m.changeNode(name, m.applyListing)
	m.effects.Resized = append(m.effects.Resized, name)
}

// applyListing lays the policy's listing over what the agent offers. Until an agent says more, a listed node has one CPU.
func (m *Machine) applyListing(node *Node) {
	capacity := node.Offered
	if listed := policy.Named(m.state.Policy.Nodes, node.Name); listed != nil {
		capacity = api.Shallow(cmp.Or(node.Offered, &api.Capacity{Cpus: 1}))
		capacity.Cpus, capacity.Gpus = *cmp.Or(listed.Cpus, &capacity.Cpus), *cmp.Or(listed.Gpus, &capacity.Gpus)
		capacity.MemBytes = cmp.Or(listed.MemBytes, capacity.MemBytes)
		own := slices.DeleteFunc(slices.Clone(capacity.Features), func(f string) bool { return slices.Contains(listed.Features, f) })
		capacity.Features = slices.Concat(listed.Features, own)
	}
	node.Facts = api.Shallow(cmp.Or(node.Facts, &api.NodeFacts{}))
	node.Facts.Capacity = capacity
}
