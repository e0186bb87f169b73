// Package simulation runs a whole cluster from one seed, one step at a time, and checks the
// promises after each. The state machine, the scheduler, the leader's loops, the agent's node,
// leases and the journal are the daemons' own. Raft, the network, disks, the history and the
// supervisor's processes are models. Nothing here may read a real clock or depend on the order of a map.
package simulation

import (
	"container/heap"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"
)

const (
	forever = time.Duration(math.MaxInt64)
	ms      = time.Millisecond
)

// Result is what one seed came to.
type Result struct {
	// Failure is the first broken promise, if any.
	Failure error
	// Digest sums up when every step ran and what it did.
	Digest uint64
	Steps  int
	// Seen counts the faults and the rare paths of the run, by name.
	Seen map[string]int
}

// world is one run.
type world struct {
	Result
	rand   *rand.Rand
	trace  io.Writer
	now    time.Duration
	events events
	posted uint64

	climate
	net     network
	raft    consensus
	servers []*head
	nodes   []*node
	users   users
	ledger  ledger
}

// Run plays a seed, and tells its story to trace if that is set.
func Run(seed uint64, trace io.Writer) Result {
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), trace: trace, Result: Result{Seen: map[string]int{}}}
	w.build()
	for w.Failure == nil && !w.settled() {
		w.step()
		w.check()
	}
	result := w.Result
	w.trace, w.Seen = nil, map[string]int{}
	for _, h := range w.servers {
		h.crash()
	}
	return result
}

func (w *world) step() {
	e := heap.Pop(&w.events).(*event)
	w.now = e.at
	switch p := e.on; {
	case p != nil && p.dead:
	case p != nil && p.stoppedUntil > w.now:
		w.after(p.stoppedUntil-w.now, p, e.do)
	default:
		w.Steps++
		w.Digest = w.Digest*1099511628211 + uint64(w.now) + w.posted
		if e.do(); p != nil && !p.dead && p.idle != nil {
			p.idle()
		}
	}
}

// process is one life of a daemon. Its steps wait while it is stopped, and are dropped once it is dead.
type process struct {
	dead         bool
	stoppedUntil time.Duration
	// idle runs after each of its steps.
	idle func()
}

type event struct {
	at     time.Duration
	number uint64
	on     *process
	do     func()
}

type events []*event

func (q events) Len() int      { return len(q) }
func (q events) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q events) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].number < q[j].number
}
func (q *events) Push(e any) { *q = append(*q, e.(*event)) }
func (q *events) Pop() any {
	e := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return e
}

// after posts a step of a process, or with nil one of the world's.
func (w *world) after(delay time.Duration, on *process, do func()) {
	w.posted++
	heap.Push(&w.events, &event{w.now + max(delay, 0), w.posted, on, do})
}

// alarm is a timer that costs no step for being put off.
type alarm struct {
	w    *world
	on   *process
	ring func()
	// due is when it rings, and posted when it next looks. Zero is never.
	due, posted time.Duration
}

func (a *alarm) set(delay time.Duration) {
	if a.due = a.w.now + max(delay, 1); a.posted != 0 && a.posted <= a.due {
		return
	}
	posted := a.due
	a.posted = posted
	a.w.after(posted-a.w.now, a.on, func() {
		if a.posted != posted {
			return
		}
		if a.posted = 0; a.due > a.w.now {
			a.set(a.due - a.w.now)
		} else if a.due != 0 {
			a.due = 0
			a.ring()
		}
	})
}

func (a *alarm) stop() { a.due = 0 }

// machine is a host, with its clocks.
type machine struct {
	w    *world
	name string
	// index is its place in the network.
	index int
	// skew is how far its wall clock is ahead, and booted when its monotonic clock read zero.
	skew, booted time.Duration
}

func (m *machine) Now() time.Time        { return time.Unix(1_800_000_000, int64(m.w.now+m.skew)) }
func (m *machine) Uptime() time.Duration { return m.w.now - m.booted }

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)+1))
}

// lag is how long something quick takes. Under faults it is now and then slow.
func (w *world) lag() time.Duration {
	if w.stormy() && w.chance(w.slowness) {
		return w.between(0, w.lostAfter/10)
	}
	return w.between(ms/10, 3*ms)
}

func pick[T any](w *world, among ...T) T { return among[w.rand.IntN(len(among))] }

func (w *world) say(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.4f  %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// saw counts something that the seeds should bring about.
func (w *world) saw(what, where string) {
	w.Seen[what]++
	w.say("%s: %s", where, what)
}

func (w *world) fail(format string, args ...any) {
	if w.Failure == nil {
		w.Failure = fmt.Errorf("at %.4f s: %s", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}
