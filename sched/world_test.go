package sched

import (
	"cmp"
	"flag"
	"os"
	"slices"
	"time"

	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is a state machine with nodes that do as they are told, and a clock that moves on request.
type world struct {
	t    failer
	m    *fsm.Machine
	now  time.Time
	busy map[string]string
	// runs is how long each job's script takes. One without an entry runs until it is ended or reaches its walltime.
	runs map[uint64]time.Duration
}

var script = &api.Blob{Hash: []byte("script"), Data: []byte("true")}

func newWorld(t failer) *world {
	// A Monday.
	w := &world{t: t, m: fsm.New(), now: time.Date(2027, 3, 22, 12, 0, 0, 0, time.UTC), busy: map[string]string{}, runs: map[uint64]time.Duration{}}
	empty, _ := policy.Parse("")
	w.apply(&api.Command{Op: &api.Command_Found{Found: &api.FoundOp{Founding: &api.Founding{Name: "c"}, Server: &api.Server{Name: "s"}, Policy: empty}}})
	return w
}

func (w *world) view() *fsm.View { return w.m.Peek() }

func (w *world) health(node string) (NodeState, string) {
	if reason, busy := w.busy[node]; busy {
		return Busy, reason
	}
	return Up, ""
}

func (w *world) apply(commands ...*api.Command) []fsm.Answer {
	w.t.Helper()
	answers, effects := w.m.Apply(w.view().Index+1, &api.Entry{TimeNs: w.now.UnixNano(), Commands: commands})
	if len(effects.Faults) > 0 {
		w.t.Fatalf("faults: %v", effects.Faults)
	}
	for i, answer := range answers {
		if answer.Err != nil {
			w.t.Fatalf("%v: %v", commands[i], answer.Err)
		}
	}
	return answers
}

func (w *world) setPolicy(text string) {
	w.t.Helper()
	p, err := policy.Parse(text)
	if err != nil {
		w.t.Fatalf("%v in\n%s", err, text)
	}
	zone, err := time.LoadLocation(p.TimeZone)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	w.now = w.now.In(zone)
	w.apply(&api.Command{Op: &api.Command_SetPolicy{SetPolicy: p}})
}

func (w *world) addNode(name string, capacity *api.Capacity) {
	w.apply(&api.Command{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: name, KeyId: name}}},
		&api.Command{Op: &api.Command_Register{Register: &api.RegisterOp{Node: name, KeyId: name, Facts: &api.NodeFacts{Capacity: capacity}}}})
}

func (w *world) admit(spec *api.JobSpec) (*api.JobSpec, error) {
	spec.Name, spec.User, spec.ScriptHash = cmp.Or(spec.Name, "job"), cmp.Or(spec.User, "ann"), script.Hash
	spec.Groups = cmp.Or(spec.Groups, "users")
	return policy.Admit(w.view().Policy, spec, Fitting(w.view(), nil, new([]string)))
}

func submission(spec *api.JobSpec) *api.Command {
	return &api.Command{Op: &api.Command_Submit{Submit: &api.SubmitOp{Spec: spec, Blobs: []*api.Blob{script}}}}
}

func (w *world) submit(spec *api.JobSpec) (uint64, error) {
	spec, err := w.admit(spec)
	if err != nil {
		return 0, err
	}
	return w.apply(submission(spec))[0].Result.Number, nil
}

func (w *world) report(node string, r *api.Report) {
	w.apply(&api.Command{Op: &api.Command_Report{Report: &api.ReportOp{Node: node, Session: w.view().Node(node).Session, Reports: []*api.Report{r}}}})
}

func (w *world) outcome(ending api.Ending) *api.Outcome {
	return &api.Outcome{Ending: ending, ExitCode: new(int32(0)), EndedAtNs: w.now.UnixNano()}
}

func (w *world) exit(job *api.Job) {
	outcome := w.outcome(api.Ending_ENDING_EXITED)
	outcome.Undisturbed = true
	w.report(job.Run.Parts[0].Node, &api.Report{Placement: job.Run.Placement, Outcome: outcome})
}

// obey has every node do what it has been told, and reports whether any had something to do.
func (w *world) obey() (acted bool) {
	for _, node := range slices.Collect(w.view().Nodes()) {
		for _, h := range slices.Collect(w.view().Holdings(node.Name)) {
			a, r := w.view().Assignment(fsm.Notice{Node: node.Name, Placement: h.Placement}), &api.Report{Placement: h.Placement, Ready: true}
			switch {
			case a.Desire == api.Desire_DESIRE_STOP:
				r.Outcome = w.outcome(api.Ending_ENDING_STOPPED)
			case a.Desire == api.Desire_DESIRE_SUSPEND && !h.Lent:
				r.Frozen = a.Job.Run.Suspensions
			case a.Desire == api.Desire_DESIRE_RUN && h.Rank == 0 && !a.Job.Run.Started:
				r.StartedAtNs = w.now.UnixNano()
			case a.Begun:
				continue
			}
			w.report(node.Name, r)
			acted = true
		}
	}
	return acted
}

// settle plans until nothing more happens at this moment, and gives the last plan's Wake.
// planned sees each plan before it is carried out.
func (w *world) settle(planned func(Decisions)) time.Time {
	w.t.Helper()
	for range 1000 {
		d := Plan(w.view(), w.health, w.now)
		planned(d)
		commands := d.Commands(w.now)
		if len(commands) > 0 {
			w.apply(commands...)
		}
		for _, start := range d.Starts {
			if job := w.view().Record(start.Job.ID()); job.GetState() != api.Starting {
				w.t.Fatalf("the state machine dropped %v", start)
			}
		}
		if !w.obey() && len(commands) == 0 {
			return d.Wake
		}
	}
	w.t.Fatalf("the scheduler does not come to rest")
	return time.Time{}
}

// endOf is when a running job's script ends, or Forever.
func (w *world) endOf(job *api.Job) int64 {
	run, known := w.runs[job.Number]
	if limit := time.Duration(job.Spec.Resources.WalltimeSeconds) * time.Second; limit > 0 && (!known || limit < run) {
		run, known = limit, true
	}
	if !known || job.State != api.Running || job.Run.Outcome != nil {
		return fsm.Forever
	}
	return job.StartedAtNs + job.Run.SuspendedNs + int64(run)
}

// runUntil lets jobs start and end up to a time.
func (w *world) runUntil(until time.Time, planned func(Decisions)) {
	for {
		next := until.UnixNano()
		if wake := w.settle(planned); !wake.IsZero() {
			next = min(next, wake.UnixNano())
		}
		if !w.now.Before(until) {
			return
		}
		var placed []*api.Job
		for _, job := range w.view().Placed() {
			next, placed = min(next, w.endOf(job)), append(placed, job)
		}
		w.now = time.Unix(0, next).In(w.now.Location())
		for _, job := range placed {
			if w.endOf(job) <= next {
				w.exit(job)
			}
		}
		for w.obey() {
		}
	}
}

func (w *world) explainer() *Explainer { return NewExplainer(w.view(), w.health, w.now) }
