package simulation

import (
	"bytes"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// consensus stands for Raft: one log that loses nothing committed, and one server at a time that may add to it.
// A deposed leader goes on for a while with the view that it had, and the entry that it had in flight may or may not count.
type consensus struct {
	// log holds the committed entries. A new leader's first is nil, and reaches no state machine.
	log    [][]byte
	term   int
	leader *head
	// pending is the leader's entries that are not yet committed.
	pending []*proposal
}

type proposal struct {
	entry   []byte
	answers []fsm.Answer
}

// hasQuorum reports whether a server is in touch with a majority.
func (w *world) hasQuorum(h *head) bool {
	votes := 0
	for _, other := range w.servers {
		if w.inTouch(h, other) {
			votes++
		}
	}
	return 2*votes > len(w.servers)
}

func (w *world) inTouch(a, b *head) bool {
	return a.runs() && b.runs() && w.reaches(&a.machine, &b.machine) && w.reaches(&b.machine, &a.machine)
}

// tendConsensus is Raft's timeouts, and each server's archiving.
func (w *world) tendConsensus() {
	r := &w.raft
	if r.leader == nil || !w.hasQuorum(r.leader) {
		w.elect()
	} else if len(r.pending) > 0 {
		h := r.leader
		w.after(w.lag(), h.process, func() { h.commit() })
	}
	for _, h := range w.servers {
		if r.leader != nil && w.inTouch(h, r.leader) && w.chance(0.7) {
			h.stored = len(w.ledger.finished)
		}
	}
	w.after(w.between(400*ms, 1200*ms), nil, w.tendConsensus)
}

func (w *world) depose() {
	r := &w.raft
	old := r.leader
	if old == nil {
		return
	}
	for _, p := range r.pending[:w.rand.IntN(len(r.pending)+1)] {
		w.saw("entry committed unknown to its leader", old.name)
		r.log = append(r.log, p.entry)
	}
	r.leader, r.pending = nil, nil
	r.term++
	if t := old.term; t != nil {
		// Raft tells a leader within its election timeout. No job's safety may rest on that, but agents stay with it until then.
		unaware := 400 * ms
		if !w.gentle && w.chance(0.3) {
			unaware = w.lostAfter
		}
		w.after(w.between(0, unaware), old.process, t.end)
	}
}

func (w *world) elect() {
	w.depose()
	candidates := slices.DeleteFunc(slices.Clone(w.servers), func(h *head) bool { return !w.hasQuorum(h) })
	if len(candidates) == 0 {
		return
	}
	r, h := &w.raft, pick(w, candidates...)
	r.leader, r.log = h, append(r.log, nil)
	w.saw("elected", h.name)
	number := r.term
	var lead func()
	lead = func() {
		if r.term != number {
			return
		}
		if h.term != nil {
			h.term.end()
		}
		if h.commit() {
			h.lead(number)
		} else {
			w.after(400*ms, h.process, lead)
		}
	}
	// Until then an earlier term of the same server can still commit.
	w.after(w.lag()+w.lag(), h.process, lead)
}

// commit commits and applies all that is pending, if this server can.
func (h *head) commit() bool {
	w, r := h.w, &h.w.raft
	if r.leader != h || !w.hasQuorum(h) {
		return false
	}
	h.catchUp()
	for _, p := range r.pending {
		r.log = append(r.log, p.entry)
		p.answers = h.applyNext()
	}
	r.pending = nil
	return true
}

// catchUp applies the committed log, or takes a snapshot in place of part of it.
func (h *head) catchUp() {
	w := h.w
	if newest := w.ledger.view; h.term == nil && uint64(h.applied) < newest.Index && w.chance(0.7) {
		w.saw("caught up by snapshot", h.name)
		if err := h.server.Restore(bytes.NewReader(snapshotOf(newest))); err != nil {
			w.fail("%s cannot read a snapshot: %v", h.name, err)
		}
		h.applied = int(newest.Index)
	}
	for h.applied < len(w.raft.log) {
		h.applyNext()
	}
}

func (h *head) applyNext() []fsm.Answer {
	w, entry := h.w, h.w.raft.log[h.applied]
	if h.applied++; entry == nil {
		return nil
	}
	answers := h.server.Apply(uint64(h.applied), entry)
	switch view, newest := h.server.View(), w.ledger.view; {
	case view.Index > newest.Index:
		w.observe(view, entry)
	case view.Index == newest.Index && !bytes.Equal(snapshotOf(view), snapshotOf(newest)):
		w.fail("%s reached another state from the same log", h.name)
	}
	return answers
}

func snapshotOf(view *fsm.View) []byte {
	var snapshot bytes.Buffer
	_ = view.WriteSnapshot(&snapshot)
	return snapshot.Bytes()
}

// Commit succeeds whenever the server leads, in whichever of Raft's terms.
func (t *term) Commit(entry []byte) []fsm.Answer {
	w, r := t.w, &t.w.raft
	if t.over || r.leader != t.head {
		w.saw("deposed leader proposed", t.name)
		t.sleep(w.between(0, 400*ms))
		return nil
	}
	p, number := &proposal{entry: entry}, r.term
	r.pending = append(r.pending, p)
	w.after(w.lag(), t.process, func() { t.commit() })
	t.Wait(forever, func() bool { return p.answers != nil || r.term != number })
	return p.answers
}

func (t *term) Barrier() bool {
	t.sleep(t.w.lag())
	return !t.over && t.commit()
}

// StillLeads may be answered late, when the answer is no longer true.
func (t *term) StillLeads() bool {
	leads := t.w.raft.term == t.number && t.w.hasQuorum(t.head)
	t.sleep(t.w.lag())
	return leads && !t.over
}

func (t *term) Histories() (numbers []uint64) {
	for _, other := range t.w.servers {
		if numbers = append(numbers, 0); t.w.inTouch(t.head, other) {
			numbers[len(numbers)-1] = uint64(other.stored)
		}
	}
	t.sleep(t.w.lag())
	return numbers
}

func (t *term) sleep(d time.Duration) { t.Wait(d, func() bool { return false }) }

// history stands for a server's file of finished jobs: the first so many of all that have finished.
type history struct{ *head }

func (h history) Last() uint64 { return uint64(h.stored) }

func (h history) Job(id api.JobID) (*api.Job, error) {
	h.w.Seen["job read from the history"]++
	for _, job := range slices.Backward(h.w.ledger.finished[:h.stored]) {
		if job.ID() == id {
			return api.Shallow(job), nil
		}
	}
	return nil, nil
}

func (h history) Blob(hash []byte) (*api.Blob, error) { return h.w.ledger.blobs[string(hash)], nil }

func (h history) Jobs(uint64) ([]*api.Job, error) { panic("the users name each job that they act on") }

func (h history) Members(*api.Target, []api.JobState, func(*api.Job)) error {
	panic("the users requeue no array")
}
