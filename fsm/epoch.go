package fsm

import (
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// epochShift leaves each second of an epoch more placements than a cluster makes in a day.
const epochShift = 28

// Restart is what a restore or a recovery does to a state.
type Restart struct {
	// Cause completes "the cluster was ...".
	Cause string
	NowNs int64
	// Server becomes the only one.
	Server *api.Server
	// SkipJobs is how many job numbers may have been issued in the past that is forgotten.
	SkipJobs uint64
	// HistoryNumber is how far the server's history reaches, which may be short of the state or beyond it.
	// Salvaged is where it ends once its damaged records are left out.
	HistoryNumber, Salvaged uint64
}

// BeginEpoch makes an old state safe to go on from: it reuses no number, trusts none of
// the old servers, and starts nothing until the nodes have reported and an operator resumes it.
func (m *Machine) BeginEpoch(r Restart) {
	v := &m.state
	v.now = r.NowNs
	epoch := &api.Epoch{
		Number: max(uint64(r.NowNs/1e9), v.lastPlacement>>epochShift+1), Cause: r.Cause,
		LastKnownJob: v.LastJob, NextJob: v.LastJob + r.SkipJobs + 1, UnknownFrom: v.lastPlacement + 1,
	}
	v.Epochs = append(slices.Clip(v.Epochs), epoch)
	v.LastJob, v.lastPlacement = epoch.NextJob-1, epoch.Number<<epochShift
	v.Paused = "the cluster was " + r.Cause + ", and waits for an operator's batchd cluster resume"
	for _, old := range v.Servers {
		m.revoke(old.KeyId)
	}
	v.Servers = []*api.Server{r.Server}
	m.evict(r.HistoryNumber)
	m.followHistory(r.Salvaged)
	for _, node := range slices.Collect(v.Nodes()) {
		if node.KeyId != "" {
			m.doubt(node.Name)
		}
	}
	for _, job := range slices.Collect(v.placed.values()) {
		job = m.own(job)
		job.Run.Permitted, job.Run.Unready = true, 0
		m.put(job)
	}
}

// followHistory numbers the finished jobs that a history lacks from where that history ends.
func (m *Machine) followHistory(last uint64) {
	v := &m.state
	unstored := slices.Collect(v.finished.values())
	for _, job := range unstored {
		v.finished.delete(job.HistoryNumber)
	}
	v.Evicted, v.LastFinished = last, last
	for _, old := range unstored {
		job := api.Shallow(old)
		v.LastFinished++
		job.HistoryNumber = v.LastFinished
		v.finished.put(job.HistoryNumber, job)
		if v.Record(job.ID()).GetHistoryNumber() == old.HistoryNumber {
			m.put(job)
		}
	}
}

// doubt takes it that anything may have happened on a node. Its lease may have other terms, and each
// of its parts may have run and gone, so one that the node has no record of is lost and not begun again.
func (m *Machine) doubt(name string) {
	m.changeNode(name, func(node *Node) {
		if node.Terms, node.OfferedTerms = nil, nil; node.UnknownFrom == 0 {
			node.UnknownFrom = m.state.Epoch().UnknownFrom
		}
	})
	for _, h := range slices.Collect(m.state.Holdings(name)) {
		h = api.Shallow(h)
		h.Begun = true
		m.state.holdings.put(holdingKey(h), h)
	}
}

// Epoch is the present epoch, or nil if the cluster was never restored or recovered.
func (v *View) Epoch() *api.Epoch {
	if len(v.Epochs) == 0 {
		return nil
	}
	return v.Epochs[len(v.Epochs)-1]
}

func (v *View) inEarlierEpoch(placement uint64) bool {
	return placement < v.Epoch().GetNumber()<<epochShift
}

// Forgot gives the epoch that skipped a job number, or nil.
func (v *View) Forgot(number uint64) *api.Epoch {
	for _, epoch := range v.Epochs {
		if epoch.LastKnownJob < number && number < epoch.NextJob {
			return epoch
		}
	}
	return nil
}

// ForgotNode reports whether a certified agent that the state does not list enrolled in a forgotten past.
func (v *View) ForgotNode(name, keyID string) bool {
	node := v.Node(name)
	return v.Epoch() != nil && !v.isRevoked(keyID) && (node == nil || node.KeyId == "" || node.UnknownFrom != 0)
}

// Unheard gives the nodes that may be running jobs of which the state knows nothing.
func (v *View) Unheard() (names []string) {
	for node := range v.Nodes() {
		if node.unheard() {
			names = append(names, node.Name)
		}
	}
	return names
}

func (n *Node) unheard() bool { return n.UnknownFrom != 0 && !n.Down }

// pause keeps jobs from being placed or preempted, and with no reason lets them be again.
func (m *Machine) pause(reason string) error {
	if reason == "" {
		if names := m.state.Unheard(); len(names) > 0 {
			return refuse("no word has come from %s since the cluster was %s, so a job that is listed as waiting may be running there: start the agents, or run batchd node declare-dead for those that are powered off",
				nameList(names), m.state.Epoch().Cause)
		}
		m.endHeadless()
	}
	m.state.Paused, m.effects.Schedule = reason, true
	return nil
}

const noRoomPause = "waiting for room: "

// noRoom pauses scheduling for as long as there is a cause, but never overrides an operator.
func (m *Machine) noRoom(cause string) {
	if v := &m.state; v.Paused == "" || v.PausedForRoom() {
		if v.Paused, m.effects.Schedule = "", true; cause != "" {
			v.Paused = noRoomPause + cause
		}
	}
}

// PausedForRoom reports whether it is the servers' disks that keep scheduling paused.
func (v *View) PausedForRoom() bool { return strings.HasPrefix(v.Paused, noRoomPause) }
