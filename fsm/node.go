package fsm

import (
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// Node is a node's record with the sum of its holdings.
type Node struct {
	*api.Node
	Used Room
	// Lent counts the CPUs of suspended parts. They are not in Used, but only preemptors may take them.
	Lent uint32
	// SingleUser counts the parts that keep other users off.
	SingleUser int32
}

// Room is an amount of one node's resources.
type Room struct {
	CPUs     uint32
	MemBytes uint64
	// GPUs has a bit for each index.
	GPUs uint64
}

// RoomOf is what a part holds.
func RoomOf(part *api.Part) Room {
	room := Room{CPUs: part.Cpus, MemBytes: part.MemBytes}
	for _, index := range part.Gpus {
		room.GPUs |= 1 << index
	}
	return room
}

// Plus is both amounts together.
func (r Room) Plus(o Room) Room {
	return Room{r.CPUs + o.CPUs, r.MemBytes + o.MemBytes, r.GPUs | o.GPUs}
}

// Minus stops at nothing, since a node may come back smaller than what runs on it.
func (r Room) Minus(o Room) Room {
	return Room{r.CPUs - min(r.CPUs, o.CPUs), r.MemBytes - min(r.MemBytes, o.MemBytes), r.GPUs &^ o.GPUs}
}

// Total is all that the node offers.
func (n *Node) Total() Room {
	c := n.Facts.GetCapacity()
	if n.Awaited() && c.GetMemBytes() == 0 {
		return Room{c.GetCpus(), unknownMemBytes, 1<<c.GetGpus() - 1}
	}
	return Room{c.GetCpus(), c.GetMemBytes(), 1<<c.GetGpus() - 1}
}

// Free is what no placement holds.
func (n *Node) Free() Room { return n.Total().Minus(n.Used) }

func (n *Node) hasRoomFor(part *api.Part) bool { return RoomOf(part).Minus(n.Free()) == Room{} }

func (n Node) taking(h *api.Holding) *Node {
	room, lent, single := weigh(h)
	n.Used, n.Lent, n.SingleUser = n.Used.Plus(room), n.Lent+lent, n.SingleUser+single
	return &n
}

func (n Node) freeing(h *api.Holding) *Node {
	room, lent, single := weigh(h)
	n.Used, n.Lent, n.SingleUser = n.Used.Minus(room), n.Lent-lent, n.SingleUser-single
	return &n
}

func weigh(h *api.Holding) (room Room, lent uint32, single int32) {
	if room = RoomOf(h.Part); h.Lent {
		room.CPUs, lent = 0, room.CPUs
	}
	if h.Part.SingleUser {
		single = 1
	}
	return room, lent, single
}

func (m *Machine) changeNode(name string, edit func(*Node)) {
	node := *m.state.Node(name)
	node.Node = api.Shallow(node.Node)
	edit(&node)
	m.state.nodes.put(name, &node)
	m.effects.Schedule = true
}

// enrolNode binds a name to a key. A reinstalled node takes its name back, unless its old jobs may still be running.
func (m *Machine) enrolNode(op *api.EnrolOp) error {
	node := m.state.Node(op.Name)
	switch {
	case node != nil && node.KeyId == op.KeyId:
		return nil
	case op.Forgotten && !m.state.ForgotNode(op.Name, op.KeyId):
		return api.LockedOut(op.Role, op.Name)
	case node == nil:
		m.state.nodes.put(op.Name, &Node{Node: &api.Node{Name: op.Name, KeyId: op.KeyId}})
	case m.mayBeRunning(op.Name) && !op.Forgotten:
		return refuse("an earlier node named %[1]s may still be running jobs: once they are dead, run batchd node declare-dead %[1]s", op.Name)
	default:
		m.loseHoldings(op.Name, "the node was enrolled anew")
		m.revoke(node.KeyId)
		m.changeNode(op.Name, func(node *Node) { node.KeyId = op.KeyId })
	}
	if op.Forgotten {
		m.doubt(op.Name)
	}
	return nil
}

// mayBeRunning reports whether a script has permission to run, or may be running, on a node.
func (m *Machine) mayBeRunning(node string) bool {
	for h := range m.state.Holdings(node) {
		if job := m.state.Holder(h); job != nil && job.Run.Permitted || h.Stray != nil {
			return true
		}
	}
	return m.state.Node(node).unheard()
}

func (m *Machine) register(op *api.RegisterOp, result *api.Result) error {
	if node := m.state.Node(op.Node); node == nil || node.KeyId != op.KeyId {
		return api.LockedOut(api.Role_ROLE_AGENT, op.Node)
	}
	m.changeNode(op.Node, func(node *Node) {
		node.Facts, node.Offered, node.Down, node.DownReason = op.Facts, op.Facts.GetCapacity(), false, ""
		m.applyListing(node)
		node.Session++
		result.Number = node.Session
	})
	m.learn(op.Node, op.Tenancies)
	m.effects.Fenced = append(m.effects.Fenced, op.Node)
	return nil
}

func (m *Machine) controlNodes(op *api.ControlNodesRequest, actor string) error {
	for _, name := range op.Names {
		if m.state.Node(name) == nil {
			return connect.Errorf(connect.CodeNotFound, "there is no node %q: batchd nodes lists them", name)
		}
		if op.Action == api.NodeAction_NODE_ACTION_REMOVE && m.state.Node(name).KeyId == "" {
			return refuse("no agent has joined as %s, which is only listed in the policy: take it out of there", name)
		}
		if op.Action == api.NodeAction_NODE_ACTION_REMOVE && m.mayBeRunning(name) {
			return refuse("%[1]s still has jobs: drain it and wait, or if it is powered off, run batchd node declare-dead %[1]s", name)
		}
	}
	for _, name := range op.Names {
		if m.state.Node(name) == nil {
			continue
		}
		switch op.Action {
		case api.NodeAction_NODE_ACTION_DRAIN:
			m.changeNode(name, func(node *Node) {
				node.Draining, node.DrainReason = true, "drained by "+actor
				if op.Reason != "" {
					node.DrainReason += ": " + op.Reason
				}
			})
		case api.NodeAction_NODE_ACTION_RESUME:
			m.changeNode(name, func(node *Node) {
				node.Draining, node.DrainReason, node.QuarantinedUntilNs, node.Quarantines, node.Standings = false, "", 0, 0, nil
			})
		case api.NodeAction_NODE_ACTION_DECLARE_DEAD:
			m.markDown(name, actor+" declared the node dead")
		case api.NodeAction_NODE_ACTION_REMOVE:
			m.loseHoldings(name, actor+" removed the node")
			m.revoke(m.state.Node(name).KeyId)
			m.state.nodes.delete(name)
			m.list(name)
		}
	}
	return nil
}

// loseHoldings ends a node's session and takes all its parts to be dead.
func (m *Machine) loseHoldings(name, why string) {
	m.changeNode(name, func(node *Node) { node.Session, node.UnknownFrom = node.Session+1, 0 })
	m.effects.Fenced = append(m.effects.Fenced, name)
	for _, h := range slices.Collect(m.state.Holdings(name)) {
		m.reportPart(h, &api.Report{Outcome: &api.Outcome{Ending: api.Ending_ENDING_LOST, Message: why}})
	}
}
