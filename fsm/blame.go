package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
)

// A start can fail by the job's fault or the node's. Each is blamed only on evidence that clears the other.
const (
	firstRetry  = time.Second
	firstStrike = 10 * time.Second
	maxBackoff  = 5 * time.Minute
	// A job that this many nodes have just refused rests, so that an outage does not send it round a large cluster.
	failuresBeforeRest = 16
	maxStartFailures   = 64
	standingLife       = 24 * time.Hour
	usersToQuarantine  = 2
)

// backoff is now plus a wait that has doubled n times.
func (m *Machine) backoff(first time.Duration, n uint32) int64 {
	return m.state.now + int64(min(first<<min(n, 16), maxBackoff))
}

// Avoided is the nodes that a job stays off for now, by name.
func Avoided(job *api.Job) (nodes []string) {
	for _, failure := range job.StartFailures {
		if failure.UntilNs != 0 {
			nodes = append(nodes, failure.Node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// Standing is the node's record with a user, or nil if no start of theirs has failed there lately.
func (n *Node) Standing(user string) *api.Standing {
	if i := slices.IndexFunc(n.Standings, func(s *api.Standing) bool { return s.User == user }); i >= 0 {
		return n.Standings[i]
	}
	return nil
}

func (m *Machine) changeStanding(name, user string, edit func(*api.Standing)) {
	m.changeNode(name, func(node *Node) {
		standing := api.Shallow(cmp.Or(node.Standing(user), &api.Standing{User: user}))
		edit(standing)
		node.Standings = append(slices.DeleteFunc(slices.Clone(node.Standings), func(s *api.Standing) bool {
			return s.User == user || s.FailedAtNs+int64(standingLife) < m.state.now
		}), standing)
	})
}

func failureOn(job *api.Job, node string) *api.StartFailure {
	if i := slices.IndexFunc(job.StartFailures, func(f *api.StartFailure) bool { return f.Node == node }); i >= 0 {
		return job.StartFailures[i]
	}
	return nil
}

// startFailed fails the job if the node has started other work of its owner's since it last refused it, and else sends it elsewhere.
func (m *Machine) startFailed(job *api.Job, node, message string) {
	text := fmt.Sprintf("%s could not start it: %s", node, message)
	if m.state.Node(node) == nil {
		// It was removed while the job waited for its other parts to end.
		m.requeue(job, text, "")
		return
	}
	if earlier := failureOn(job, node); earlier != nil && m.state.Node(node).Standing(job.Spec.User).GetLastStarted() > earlier.Placement {
		m.move(job, change{to: api.Failed, reason: api.ReasonStartFailed, text: text})
		return
	}
	m.changeStanding(node, job.Spec.User, func(s *api.Standing) { s.Message, s.FailedAtNs = message, m.state.now })
	// A job placed before the failure, in the same pass, proves nothing about the time after it.
	seen := m.state.lastPlacement
	m.avoid(job, &api.StartFailure{Node: node, Message: message, Placement: seen})
	if job.Index != nil {
		// The other members would fail alike, and each would then need a record.
		m.changeArray(job.Number, func(array *api.Job) {
			if failureOn(array, node).GetUntilNs() == 0 {
				m.avoid(array, &api.StartFailure{Node: node, Message: message, Placement: seen})
			}
		})
	}
	m.requeue(job, text, "")
}

func (m *Machine) avoid(job *api.Job, failure *api.StartFailure) {
	failure.UntilNs = m.backoff(firstRetry, job.StartFailureCount)
	job.StartFailureCount++
	others := slices.DeleteFunc(slices.Clone(job.StartFailures), func(f *api.StartFailure) bool { return f.Node == failure.Node })
	job.StartFailures = slices.Concat(others[max(0, len(others)+1-maxStartFailures):], []*api.StartFailure{failure})
	if job.StartFailureCount >= failuresBeforeRest && len(Avoided(job)) >= failuresBeforeRest/2 {
		job.NotBeforeNs = max(job.NotBeforeNs, m.backoff(firstRetry, job.StartFailureCount-failuresBeforeRest))
	}
}

// creditStart clears the nodes that have just started a job, and strikes those that refused it.
func (m *Machine) creditStart(job *api.Job) {
	user, outage := job.Spec.User, false
	for _, part := range job.Run.Parts {
		// If a node that refused the job now starts it, the cause has passed and was no one node's.
		outage = outage || failureOn(job, part.Node) != nil
		if node := m.state.Node(part.Node); node != nil && node.Standing(user) != nil {
			m.changeStanding(part.Node, user, func(s *api.Standing) {
				s.LastStarted, s.Strikes, s.UntilNs = max(s.LastStarted, job.Run.Placement), 0, 0
			})
			m.changeNode(part.Node, func(node *Node) { node.Quarantines = 0 })
		}
	}
	for _, failure := range job.StartFailures {
		if node := m.state.Node(failure.Node); !outage && node != nil {
			if s := node.Standing(user); s != nil && s.LastStarted <= failure.Placement && s.UntilNs <= m.state.now {
				m.strike(failure.Node, user)
			}
		}
	}
	job.StartFailures, job.StartFailureCount = nil, 0
}

func (m *Machine) strike(name, user string) {
	m.changeStanding(name, user, func(s *api.Standing) {
		s.UntilNs = m.backoff(firstStrike, s.Strikes)
		s.Strikes++
	})
	m.changeNode(name, func(node *Node) {
		users := 0
		for _, s := range node.Standings {
			if s.UntilNs > m.state.now {
				users++
			}
		}
		if users >= usersToQuarantine && node.QuarantinedUntilNs <= m.state.now {
			node.QuarantinedUntilNs = m.backoff(firstStrike, node.Quarantines)
			node.Quarantines++
		}
	})
}
