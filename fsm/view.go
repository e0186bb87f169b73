package fsm

import (
	"cmp"
	"iter"

	"github.com/batchd/batchd/api"
)

// View is the whole state at one log index. Nothing that it returns may be changed.
type View struct {
	Index uint64
	// Founding is nil until the cluster's first command.
	Founding *api.Founding
	Policy   *api.Policy
	Servers  []*api.Server
	Tokens   []*api.Token
	// Paused says why nothing may start. It is empty while scheduling goes on.
	Paused string
	// Epochs holds each restore and recovery, and Revoked the keys that are locked out, both oldest first.
	Epochs  []*api.Epoch
	Revoked []*api.Revocation
	// LastJob is the newest job number.
	LastJob uint64
	// LastFinished is the newest history number. Jobs numbered up to Evicted have left the state.
	LastFinished, Evicted uint64

	now           int64
	lastPlacement uint64
	// gaps holds the job numbers that a policy passed over.
	gaps []*api.NumberGap
	// reservations holds the operators', by name.
	reservations []*api.Reservation

	jobs     table[api.JobID, *api.Job]
	finished table[uint64, *api.Job]
	blobs    table[string, blob]
	nodes    table[string, *Node]
	holdings table[Notice, *api.Holding]
	edges    table[edgeKey, *api.Edge]
	receipts table[receiptKey, *api.Receipt]
	ledgers  table[Party, *Ledger]

	// The rest are indices, which a snapshot leaves out.
	ready            table[readyKey, *api.Job]
	heads            table[Shape, *Head]
	placed           table[timerKey, *api.Job]
	claimants        table[api.JobID, *api.Job]
	active           table[Party, Party]
	blobBytes        table[string, int]
	strays           table[strayKey, *api.Tenancy]
	timers           set[timerKey]
	edgesByDependent table[edgeKey, *api.Edge]
	receiptsByAge    set[receiptAge]
	queueTallies     table[string, Tally]
}

func emptyView() View {
	return View{
		Policy:           &api.Policy{},
		jobs:             newTable[api.JobID, *api.Job](api.JobID.Compare),
		finished:         newTable[uint64, *api.Job](cmp.Compare),
		blobs:            newTable[string, blob](cmp.Compare),
		nodes:            newTable[string, *Node](cmp.Compare),
		holdings:         newTable[Notice, *api.Holding](compareNotices),
		edges:            newTable[edgeKey, *api.Edge](edgesByTarget),
		receipts:         newTable[receiptKey, *api.Receipt](receiptKey.compare),
		ledgers:          newTable[Party, *Ledger](Party.compare),
		ready:            newTable[readyKey, *api.Job](readyKey.compare),
		heads:            newTable[Shape, *Head](Shape.compare),
		placed:           newTable[timerKey, *api.Job](timerKey.compare),
		claimants:        newTable[api.JobID, *api.Job](api.JobID.Compare),
		active:           newTable[Party, Party](Party.compare),
		blobBytes:        newTable[string, int](cmp.Compare),
		strays:           newTable[strayKey, *api.Tenancy](strayKey.compare),
		timers:           newTable[timerKey, struct{}](timerKey.compare),
		edgesByDependent: newTable[edgeKey, *api.Edge](edgesByDependent),
		receiptsByAge:    newTable[receiptAge, struct{}](receiptAge.compare),
		queueTallies:     newTable[string, Tally](cmp.Compare),
	}
}

func (v *View) clone() *View {
	c := *v
	c.jobs.detach()
	c.finished.detach()
	c.blobs.detach()
	c.nodes.detach()
	c.holdings.detach()
	c.edges.detach()
	c.receipts.detach()
	c.ready.detach()
	c.timers.detach()
	c.strays.detach()
	c.blobBytes.detach()
	c.edgesByDependent.detach()
	c.receiptsByAge.detach()
	c.queueTallies.detach()
	c.ledgers.detach()
	c.heads.detach()
	c.placed.detach()
	c.claimants.detach()
	c.active.detach()
	return &c
}

// Now is the time of the last entry.
func (v *View) Now() int64 { return v.now }

// Record is the job's own record, or nil.
func (v *View) Record(id api.JobID) *api.Job { return v.jobs.get(id) }

// Job is the job's record or, for a member without one, what its array says of it. It is nil once the job has left the state.
func (v *View) Job(id api.JobID) *api.Job {
	if job := v.jobs.get(id); job != nil || !id.IsMember() {
		return job
	}
	return Member(v.jobs.get(api.WholeJob(id.Number)), uint32(id.Index))
}

// Jobs yields the jobs and arrays in order, without members.
func (v *View) Jobs() iter.Seq[*api.Job] {
	return func(yield func(*api.Job) bool) {
		for job := range v.jobs.values() {
			if job.Index == nil && !yield(job) {
				return
			}
		}
	}
}

// Members yields the members of an array that have a record.
func (v *View) Members(number uint64) iter.Seq[*api.Job] {
	return v.jobs.while(api.JobID{Number: number}, func(id api.JobID) bool { return id.Number == number })
}

// Finished yields the records after a history number, in order. It must be no less than Evicted.
func (v *View) Finished(after uint64) iter.Seq[*api.Job] {
	return v.finished.while(after+1, func(uint64) bool { return true })
}

// Blob is the script or environment with that hash, or nil.
func (v *View) Blob(hash []byte) *api.Blob { return v.blobs.get(string(hash)).Blob }

// Node is the node of that name, or nil.
func (v *View) Node(name string) *Node { return v.nodes.get(name) }

// Nodes yields the nodes by name.
func (v *View) Nodes() iter.Seq[*Node] { return v.nodes.values() }

// NodeCount is the number of nodes.
func (v *View) NodeCount() int { return v.nodes.len() }

// Holdings yields what placements hold on a node.
func (v *View) Holdings(node string) iter.Seq[*api.Holding] {
	return v.holdings.while(Notice{Node: node}, func(key Notice) bool { return key.Node == node })
}

// Holding is what a placement still holds on a node, or nil.
func (v *View) Holding(node string, placement uint64) *api.Holding {
	return v.holdings.get(Notice{node, placement})
}

// Tally counts a queue's unfinished jobs, and array members one by one.
func (v *View) Tally(queue string) Tally { return v.queueTallies.get(queue) }

func compareNotices(a, b Notice) int {
	if a.Node != b.Node {
		return cmp.Compare(a.Node, b.Node)
	}
	return cmp.Compare(a.Placement, b.Placement)
}
