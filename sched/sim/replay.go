package sim

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/sched"
)

// patience is how long an idle cluster is watched before the jobs that still wait are given up.
// Reservations that recur would keep waking the scheduler for ever.
const patience = 400 * 24 * time.Hour

// replay is one workload on its way through one policy.
type replay struct {
	*Workload
	machine *fsm.Machine
	now     int64
	zone    *time.Location
	// due means that the scheduler has been woken, and wake is when time will next wake it, or 0.
	due  bool
	wake int64
	// next is the position in Jobs of the next to arrive.
	next int
	// first has, by the state machine's job number, the position of that job or of its array's first member.
	first  []int
	agents agents
	fates  []fate
	// done counts the jobs that have ended or were refused.
	done             int
	refused, changed Causes
}

// Replay runs a workload under a policy. progress, if set, is told now and then how many jobs are done.
func Replay(w *Workload, p *api.Policy, progress func(done int)) (*Result, error) {
	r := &replay{Workload: w, machine: fsm.New(), first: []int{0}, fates: make([]fate, len(w.Jobs)), agents: agents{attempts: map[uint64]*attempt{}}}
	if err := r.found(w.fit(p)); err != nil {
		return nil, err
	}
	for r.advance() {
		if r.now > endOfTime {
			return nil, errors.New("the replay runs past the year 2099")
		}
		if err := r.instant(); err != nil {
			return nil, fmt.Errorf("at %s of the replay: %w", time.Unix(0, r.now).UTC().Format(time.RFC3339), err)
		}
		if progress != nil {
			progress(r.done)
		}
	}
	result := measure(w, r.fates, r.cpus())
	result.Refused, result.Changed, result.Unfinished = r.refused, r.changed, r.unfinished()
	return result, nil
}

func (r *replay) found(p *api.Policy) (err error) {
	if r.zone, err = units.LoadZone(p.TimeZone); err != nil {
		return err
	}
	commands := []*api.Command{{Op: &api.Command_Found{Found: &api.FoundOp{Founding: &api.Founding{}, Server: &api.Server{}, Policy: p}}}}
	joined := map[string]bool{}
	join := func(name string, capacity *api.Capacity) {
		joined[name], commands = true, append(commands,
			&api.Command{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: name, KeyId: name}}},
			&api.Command{Op: &api.Command_Register{Register: &api.RegisterOp{Node: name, KeyId: name, Facts: &api.NodeFacts{Capacity: capacity}}}})
	}
	for _, node := range r.Nodes {
		join(node.Name, node.Capacity)
	}
	for _, listed := range p.Nodes {
		if !joined[listed.Name] {
			join(listed.Name, &api.Capacity{Cpus: 1, MemBytes: ampleMemBytes})
		}
	}
	_, err = r.apply(commands...)
	return err
}

// cpus is the size of the cluster, with the nodes that the policy lists.
func (r *replay) cpus() (n uint64) {
	for node := range r.machine.Peek().Nodes() {
		n += uint64(node.Total().CPUs)
	}
	return n
}

// advance moves the clock to the next exit, arrival or waking, if there is one.
func (r *replay) advance() bool {
	next := r.agents.nextExit()
	if r.next < len(r.Jobs) {
		next = min(next, r.Jobs[r.next].ArrivalNs)
	}
	if next == math.MaxInt64 && (r.done == len(r.Jobs) || r.wake == 0 || r.wake > r.agents.lastActiveNs+int64(patience)) {
		return false
	}
	if r.wake != 0 && r.wake <= next {
		next, r.due = max(r.wake, r.now+1), true
	}
	r.now = next
	return true
}

// instant takes completions, then arrivals, and then plans for as long as the leader would.
func (r *replay) instant() error {
	if _, err := r.apply(r.exits()...); err != nil {
		return err
	}
	for r.next < len(r.Jobs) && r.Jobs[r.next].ArrivalNs <= r.now {
		if err := r.arrive(); err != nil {
			return err
		}
	}
	const spare = 1000
	now := r.clock()
	for most := spare + 2*(r.next-r.done); r.due; most-- {
		if most == 0 {
			return errors.New("the scheduler never comes to rest")
		}
		decisions := sched.Plan(r.machine.Peek(), allUp, now)
		commands := decisions.Commands(now)
		if r.due, r.wake = len(commands) > 0, 0; !decisions.Wake.IsZero() {
			r.wake = decisions.Wake.UnixNano()
		}
		if _, err := r.apply(commands...); err != nil {
			return err
		}
	}
	return nil
}

// clock is the time in the site's zone.
func (r *replay) clock() time.Time { return time.Unix(0, r.now).In(r.zone) }

func allUp(string) (sched.NodeState, string) { return sched.Up, "" }

// apply commits commands, and then the agents' answers until they have none. It gives the first command's answer.
func (r *replay) apply(commands ...*api.Command) (first fsm.Answer, err error) {
	view := r.machine.Peek()
	for round := 0; len(commands) > 0; round++ {
		if view.LastFinished > view.Evicted {
			commands = append(commands, &api.Command{Op: &api.Command_Evict{Evict: &api.EvictOp{HistoryNumber: view.LastFinished}}})
		}
		answers, effects := r.machine.Apply(view.Index+1, &api.Entry{TimeNs: r.now, Commands: commands})
		if len(effects.Faults) > 0 {
			return first, errors.New(effects.Faults[0])
		}
		if round == 0 {
			first = answers[0]
		}
		r.due, commands = r.due || effects.Schedule, r.answer(effects.Notices)
	}
	return first, nil
}

// position is where in Jobs a job of the state machine's is.
func (r *replay) position(id api.JobID) int { return r.first[id.Number] + int(max(id.Index, 0)) }

// unfinished says why the jobs that are left did not run.
func (r *replay) unfinished() (causes Causes) {
	view := r.machine.Peek()
	explainer := sched.NewExplainer(view, allUp, r.clock())
	for job := range view.Jobs() {
		if job.State.Finished() {
			continue
		}
		first, why := r.first[job.Number], explainer.Explain(job)
		for i := range max(1, int(job.Spec.Array.Size())) {
			if left := r.Jobs[first+i]; !r.fates[first+i].ran && !left.Background {
				causes.add(left.ID, why.Detail)
			}
		}
	}
	return causes
}
