package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// check runs after every step. What concerns only the record is checked when that has changed.
func (w *world) check() {
	for _, n := range w.nodes {
		w.checkProcesses(n)
	}
	if w.ledger.changed {
		w.ledger.changed = false
		w.checkSubmissions()
		w.checkReasons()
	}
}

func (w *world) checkProcesses(n *node) {
	var used fsm.Room
	for _, p := range n.parts {
		room, a := fsm.RoomOf(p.holds), p.attempt
		if p.state.Frozen {
			room.CPUs = 0
		} else if p.working && w.ledger.newest[a.job] != a {
			w.fail("promise 2: attempt %d of job %s runs on %s after a later one has started", a.number, a.job, n.name)
		}
		if used.GPUs&room.GPUs != 0 {
			w.fail("promise 3: a GPU of %s is given to job %s and to another", n.name, a.job)
		}
		used = used.Plus(room)
	}
	if used.CPUs > n.capacity.Cpus || used.MemBytes > n.capacity.MemBytes {
		w.fail("promise 3: the jobs on %s have %d CPUs and %d bytes", n.name, used.CPUs, used.MemBytes)
	}
}

func (w *world) checkSubmissions() {
	l := &w.ledger
	for _, o := range w.users.acknowledged {
		id := api.WholeJob(o.number)
		if l.numbers[o.spec.Name] != o.number {
			w.fail("promise 1: %s was acknowledged as job %d, which it is not", o.spec.Name, o.number)
		} else if l.view.Record(id) == nil && !w.storedByMajority(l.records[id]) {
			w.fail("promise 1: job %d is neither in the state nor in the history of a majority", o.number)
		}
	}
}

func (w *world) storedByMajority(job *api.Job) bool {
	copies := 0
	for _, h := range w.servers {
		if job.State.Finished() && uint64(h.stored) >= job.HistoryNumber {
			copies++
		}
	}
	return 2*copies > len(w.servers)
}

// checkReasons asks the leader's explainer about each waiting job, and checks the answer by other means.
func (w *world) checkReasons() {
	h, view := w.raft.leader, w.ledger.view
	if h == nil || h.term == nil {
		return
	}
	health := h.term.leader.Health
	explainer := sched.NewExplainer(view, health, h.Now())
	for job := range view.Jobs() {
		o := w.users.orders[job.Spec.Name]
		if job.State != api.Pending && job.State != api.Held || o == nil {
			continue
		}
		why, isTrue := explainer.Explain(job), false
		switch why.Reason {
		case api.ReasonHeld:
			isTrue = o.wasAsked(hold)
		case api.ReasonBegin:
			isTrue = o.spec.BeginNs > view.Now()
		case api.ReasonDependency:
			isTrue = slices.ContainsFunc(o.spec.Dependencies, func(d *api.Dependency) bool { return !w.ledger.records[d.Job.ID()].State.Finished() })
		case api.ReasonLimit:
			isTrue = o.spec.Array.GetLimit() > 0
		case api.ReasonResources:
			isTrue = !w.hasRoom(job, health, h.Now()) || inFlux(view, health, h.Now())
		case api.ReasonPriority:
			isTrue = w.hasRivals(job) || inFlux(view, health, h.Now())
		}
		w.Seen["waited: "+why.Reason]++
		if !isTrue || why.Detail == "" {
			w.fail("promise 7: job %s is said to wait for %q: %s", job.ID(), why.Reason, why.Detail)
		}
	}
}

// hasRoom reports whether enough nodes are up and have room for a job.
func (w *world) hasRoom(job *api.Job, health sched.Health, now time.Time) bool {
	chunk, fitting := job.Spec.Resources.Chunks[0], uint32(0)
	for node := range w.ledger.view.Nodes() {
		cpus, memory, gpus := chunk.Cpus, chunk.MemBytes, int(chunk.GetGpus())
		for h := range w.ledger.view.Holdings(node.Name) {
			cpus, memory, gpus = cpus+h.Part.Cpus, memory+h.Part.MemBytes, gpus+len(h.Part.Gpus)
		}
		has := node.Facts.Capacity
		if state, _ := sched.StateOf(node, health, now); state == sched.Up && cpus <= has.Cpus && memory <= has.MemBytes && gpus <= int(has.Gpus) {
			fitting++
		}
	}
	return fitting >= chunk.Count
}

// hasRivals reports whether something else waits, or is on its way to start: another job, or the job's own members.
func (w *world) hasRivals(job *api.Job) bool {
	for other := range w.ledger.view.Jobs() {
		if other != job && other.State == api.Pending || other.Array != nil && !other.State.Finished() {
			return true
		}
	}
	return false
}

// inFlux reports whether free room is about to be taken. A reason speaks of the cluster as that leaves it.
func inFlux(view *fsm.View, health sched.Health, now time.Time) bool {
	for range view.Claimants() {
		return true
	}
	return len(sched.Plan(view, health, now).Commands(now)) > 0
}

// settled reports that the storm is over and nothing is left to do. It fails a run that takes too long over that.
func (w *world) settled() bool {
	const patience = time.Hour
	if w.stormUntil == 0 && w.now < patience || w.now < w.stormUntil || w.Steps%16 != 0 {
		return false
	}
	left := w.unfinished()
	if left != nil && w.now > w.stormUntil+patience {
		w.fail("an hour after the last fault, %s", left())
	}
	return left == nil
}

// unfinished gives the means to name something that is left, or nil.
func (w *world) unfinished() func() string {
	view := w.ledger.view
	for job := range view.Jobs() {
		return func() string { return fmt.Sprintf("job %s is in the state, and %s", job.ID(), job.State.Word()) }
	}
	if w.stormUntil == 0 || w.users.unanswered > 0 || w.raft.leader == nil || w.raft.leader.term == nil {
		return func() string { return "the cluster does not answer" }
	}
	for _, n := range w.nodes {
		node := view.Node(n.name)
		if state, why := sched.StateOf(node, w.raft.leader.term.leader.Health, n.Now()); state != sched.Up {
			return func() string { return fmt.Sprintf("%s is %s: %s", n.name, state, why) }
		}
		if n.supervisor == nil || len(n.supervisor.known) > 0 || node.Used != (fsm.Room{}) {
			return func() string { return n.name + " still has parts" }
		}
	}
	return nil
}
