package sim

import (
	"container/heap"
	"math"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// agents stands for every node's agent. Each does at once what it is told, and never fails.
type agents struct {
	// attempts has the scripts that have started and not ended, by placement, and running those that are not frozen.
	attempts map[uint64]*attempt
	running  byExit
	// lastActiveNs is the time of the last arrival or exit.
	lastActiveNs int64
}

// attempt is one start of a job's script.
type attempt struct {
	fsm.Notice
	// job is the job's position in the workload.
	job int
	// left is the work to do as of sinceNs.
	left    time.Duration
	sinceNs int64
	// at is the attempt's position in running, or frozen.
	at int
}

const frozen = -1

func (a *attempt) exitNs() int64 { return a.sinceNs + int64(a.left) }

func (g *agents) nextExit() int64 {
	if len(g.running) == 0 {
		return math.MaxInt64
	}
	return g.running[0].exitNs()
}

func (g *agents) freeze(a *attempt, now int64) {
	if a.at != frozen {
		heap.Remove(&g.running, a.at)
		a.left -= time.Duration(now - a.sinceNs)
	}
}

func (g *agents) thaw(a *attempt, now int64) {
	if a.at == frozen {
		a.sinceNs = now
		heap.Push(&g.running, a)
	}
}

// exits reports the scripts whose work is done.
func (r *replay) exits() (commands []*api.Command) {
	for g := &r.agents; g.nextExit() <= r.now; r.done++ {
		a := heap.Pop(&g.running).(*attempt)
		delete(g.attempts, a.Placement)
		f := &r.fates[a.job]
		f.ran, f.endNs, f.wait, g.lastActiveNs = true, r.now, time.Duration(r.now-r.Jobs[a.job].ArrivalNs)-f.run, r.now
		exited := &api.Outcome{Ending: api.Ending_ENDING_EXITED, ExitCode: new(int32), EndedAtNs: r.now, Undisturbed: true}
		commands = append(commands, reportOf(a.Notice, &api.Report{Outcome: exited}))
	}
	return commands
}

// reportOf speaks in the node's first session, which lasts the whole replay.
func reportOf(key fsm.Notice, report *api.Report) *api.Command {
	report.Placement = key.Placement
	return &api.Command{Op: &api.Command_Report{Report: &api.ReportOp{Node: key.Node, Session: 1, Reports: []*api.Report{report}}}}
}

// answer carries out the assignments that have changed.
func (r *replay) answer(notices []fsm.Notice) (commands []*api.Command) {
	for _, key := range notices {
		if assigned := r.machine.Peek().Assignment(key); assigned != nil {
			if report := r.obey(key, assigned); report != nil {
				commands = append(commands, reportOf(key, report))
			}
		}
	}
	return commands
}

func (r *replay) obey(key fsm.Notice, assigned *api.Assignment) *api.Report {
	g := &r.agents
	var script *attempt
	if assigned.Rank == 0 {
		script = g.attempts[key.Placement]
	}
	switch {
	case assigned.Desire == api.Desire_DESIRE_STOP:
		if script != nil {
			r.stop(script, assigned.Job.GetRun())
		}
		return &api.Report{Outcome: &api.Outcome{Ending: api.Ending_ENDING_STOPPED, EndedAtNs: r.now, Undisturbed: script == nil}}
	case assigned.Desire == api.Desire_DESIRE_SUSPEND:
		if script != nil {
			g.freeze(script, r.now)
		}
		return &api.Report{Frozen: assigned.Job.Run.Suspensions}
	case script != nil:
		g.thaw(script, r.now)
	case assigned.Desire == api.Desire_DESIRE_RUN && assigned.Rank == 0:
		job := r.position(assigned.Job.ID())
		script = &attempt{Notice: key, job: job, left: r.fates[job].run - r.fates[job].saved, at: frozen}
		g.attempts[key.Placement] = script
		g.thaw(script, r.now)
		return &api.Report{StartedAtNs: r.now}
	case !assigned.Begun:
		return &api.Report{Ready: true}
	}
	return nil
}

// stop ends a preempted script. One that was signalled to checkpoint keeps its work.
func (r *replay) stop(script *attempt, run *api.Run) {
	r.agents.freeze(script, r.now)
	delete(r.agents.attempts, script.Placement)
	if f := &r.fates[script.job]; run.GetSignalCount() > 0 {
		f.saved = f.run - script.left
	}
}

// byExit is a heap with the soonest exit first, and of those the earliest arrival.
type byExit []*attempt

func (h byExit) Len() int { return len(h) }

func (h byExit) Less(i, j int) bool {
	a, b := h[i].exitNs(), h[j].exitNs()
	return a < b || a == b && h[i].job < h[j].job
}

func (h byExit) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].at, h[j].at = i, j
}

func (h *byExit) Push(item any) {
	a := item.(*attempt)
	a.at, *h = len(*h), append(*h, a)
}

func (h *byExit) Pop() any {
	a := (*h)[len(*h)-1]
	a.at, *h = frozen, (*h)[:len(*h)-1]
	return a
}
