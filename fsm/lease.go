package fsm

import (
	"cmp"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// changeLeases keeps at most one offer open, so a node holds either its terms or its offered terms.
func (m *Machine) changeLeases(op *api.LeaseOp) {
	for _, c := range op.Changes {
		node := m.state.Node(c.Node)
		if node == nil {
			continue
		}
		switch change := c.Change.(type) {
		case *api.LeaseChange_Offer:
			if node.OfferedTerms == nil {
				terms := api.Shallow(change.Offer)
				// The time keeps a version apart from those of an earlier node of this name.
				terms.Version = max(m.state.now, node.Terms.GetVersion()+1)
				m.changeNode(c.Node, func(node *Node) { node.OfferedTerms = terms })
			}
		case *api.LeaseChange_Accept:
			if node.OfferedTerms != nil && node.OfferedTerms.Version == change.Accept {
				m.changeNode(c.Node, func(node *Node) { node.Terms, node.OfferedTerms = node.OfferedTerms, nil })
			}
		case *api.LeaseChange_LostIn:
			if node.Session == change.LostIn {
				m.markDown(c.Node, "the node was silent for "+units.FormatDuration(time.Duration(node.Terms.GetLostAfterNs())))
			}
		}
	}
}

// NewestTerms is the terms that a node should hold, or nil if it has never had any.
func (n *Node) NewestTerms() *api.LeaseTerms { return cmp.Or(n.OfferedTerms, n.Terms) }

func (m *Machine) markDown(name, why string) {
	m.loseHoldings(name, why)
	m.changeNode(name, func(node *Node) { node.Down, node.DownReason = true, why })
}
