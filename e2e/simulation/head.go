package simulation

import (
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/batchd/batchd/server"
)

// head is a machine that runs a server.
type head struct {
	machine
	process *process
	server  server.Simulated
	// applied is how much of the log the process has applied, and stored how much of the history is on disk.
	applied, stored int
	term            *term
}

func (h *head) start() {
	h.process, h.applied = &process{}, 0
	h.process.idle = func() {
		if h.term != nil {
			h.term.runTasks()
		}
	}
	h.server = server.NewSimulated(slog.New(slog.NewTextHandler(h, &slog.HandlerOptions{Level: slog.LevelError})))
}

// Write takes the errors that a server logs, each of which is a bug that it has outlived.
func (h *head) Write(line []byte) (int, error) {
	h.w.fail("%s logs %s", h.name, line)
	return len(line), nil
}

func (h *head) runs() bool { return !h.process.dead && h.process.stoppedUntil <= h.w.now }

func (h *head) crash() {
	if h.process.dead = true; h.term != nil {
		h.term.end()
	}
	if h.w.raft.leader == h {
		h.w.depose()
	}
}

// term is the world of one spell of leadership. The leader's loops and calls are coroutines, of which one runs at a time.
type term struct {
	*head
	leader  *server.SimulatedTerm
	number  int
	elected time.Duration
	over    bool
	tasks   []*task
	running *task
}

type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	// ready is what it waits for, or nil if it may run.
	ready func() bool
	alarm alarm
}

func (h *head) lead(number int) {
	h.term = &term{head: h, number: number, elected: h.w.now}
	h.term.leader = h.server.Lead(h.term, history{h})
}

func (t *term) end() {
	if t.over {
		return
	}
	t.w.say("%s: its term ends", t.name)
	t.over, t.term = true, nil
	t.leader.End()
	t.runTasks()
}

func (t *term) SinceElection() time.Duration { return t.w.now - t.elected }

func (t *term) Go(run func()) {
	k := &task{}
	k.alarm = alarm{w: t.w, on: t.process, ring: func() { k.ready = nil }}
	// Every task runs to its end once the term is over, so none needs stopping.
	k.resume, _ = iter.Pull(func(yield func(struct{}) bool) { k.yield = yield; run() })
	t.tasks = append(t.tasks, k)
}

func (t *term) Wait(patience time.Duration, ready func() bool) {
	k := t.running
	if k.ready = ready; patience != forever {
		k.alarm.set(patience)
	}
	k.yield(struct{}{})
	k.alarm.stop()
}

// runTasks runs the tasks that can, in an order drawn by lot, until all wait.
func (t *term) runTasks() {
	for len(t.tasks) > 0 {
		first, next := t.w.rand.IntN(len(t.tasks)), -1
		for i := range t.tasks {
			i = (first + i) % len(t.tasks)
			if ready := t.tasks[i].ready; t.over || ready == nil || ready() {
				next = i
				break
			}
		}
		if next < 0 {
			return
		}
		t.leader.SetQuick(t.w.plansAhead)
		t.running = t.tasks[next]
		if _, more := t.running.resume(); !more {
			t.tasks = slices.Delete(t.tasks, next, next+1)
		}
	}
}

// seekLeader is where a caller tries next. It mostly guesses right.
func (w *world) seekLeader() *head {
	if w.raft.leader != nil && w.chance(0.7) {
		return w.raft.leader
	}
	return pick(w, w.servers...)
}
