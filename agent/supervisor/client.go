// Package supervisor is the process that is parent to all of a node's jobs, and
// the agent's client for it. It journals each attempt before it starts and its
// exit afterwards, contains its processes and enforces its limits. It has no
// network, decides nothing about where jobs run, and never opens a user's path as root.
package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
)

// ErrGone means that the connection to the supervisor has ended. Connect again.
var ErrGone = errors.New("the connection to the supervisor has ended")

// Client is an agent's connection to its supervisor. It is safe for concurrent use.
//
// Orders are keyed by placement number, never block and return nothing: their
// effect shows on Updates. Each may be repeated freely. Those in flight when the
// connection ends may be lost, so after Connect the agent compares Parts with
// what it wants and orders again.
type Client struct {
	link     *link
	greeting *api.SupervisorGreeting
	updates  chan []*api.PartState
	changed  chan struct{}
	gone     chan struct{}
	workers  sync.WaitGroup

	mu       sync.Mutex
	pending  []*api.PartState
	calls    map[uint64]chan taskReply
	lastCall uint64
	terms    *api.LeaseTerms
}

func newClient(l *link, greeting *api.SupervisorGreeting) *Client {
	c := &Client{
		link: l, greeting: greeting, terms: greeting.Terms,
		updates: make(chan []*api.PartState),
		changed: make(chan struct{}, 1),
		gone:    make(chan struct{}),
		calls:   map[uint64]chan taskReply{},
	}
	c.workers.Go(c.receive)
	c.workers.Go(c.deliver)
	return c
}

// Parts is the state, at the time of connecting, of every part not yet forgotten.
func (c *Client) Parts() []*api.PartState { return c.greeting.Parts }

// Updates gives every later state, oldest first. It is closed when the connection ends.
func (c *Client) Updates() <-chan []*api.PartState { return c.updates }

// Containment is "cgroup v2", "cgroup v1" or "process group".
func (c *Client) Containment() string { return c.greeting.Containment }

// Warnings says what this node cannot enforce, for the agent's log.
func (c *Client) Warnings() []string { return c.greeting.Warnings }

// PID is the supervisor's process ID.
func (c *Client) PID() int { return int(c.greeting.Pid) }

// BinDir holds batchd, batchd-rsh and pbsdsh, which every user can run.
func (c *Client) BinDir() string { return filepath.Join(c.greeting.Scratch, binDir) }

// File is the path of one of PartSpec.Files. It is known before the part is
// prepared, and the file is removed when the part ends.
func (c *Client) File(placement uint64, name string) string {
	return scratchFile(c.greeting.Scratch, placement, name)
}

// TmpDir is the part's TMPDIR.
func (c *Client) TmpDir(placement uint64) string { return c.File(placement, tmpName) }

// Prepare makes a part's cgroup, TMPDIR and files. The part is then reported
// ready, with its note on disk, or ended as refused or start-failed.
func (c *Client) Prepare(placement uint64, spec *api.PartSpec) { c.Start(placement, spec, nil) }

// Start runs the part's script, preparing the part first if it is new; spec may
// be nil if it is not. Only the first launch of a placement counts. A script
// that really starts is reported with started_at_ns and its output locations.
// A spooled location is the agent's to deliver and remove.
func (c *Client) Start(placement uint64, spec *api.PartSpec, launch *api.Launch) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Start{Start: &api.StartOrder{Spec: spec, Launch: launch}}})
}

// Stop ends a part: SIGTERM to all its processes, then SIGKILL after Grace, or
// SIGKILL alone if it is frozen. It is reported as exited if its script had started,
// else as stopped. An unknown placement is reported stopped, and can no longer start.
func (c *Client) Stop(placement uint64) { c.Abort(placement, nil) }

// Abort is Stop with the ending, message and notes chosen by the agent, as after a failed prologue.
func (c *Client) Abort(placement uint64, outcome *api.Outcome) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Stop{Stop: &api.StopOrder{Outcome: outcome}}})
}

// Signal sends the order's new signals to every process of the part, once it has started and is not frozen.
func (c *Client) Signal(placement uint64, order *api.SignalOrder) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Signal{Signal: order}})
}

// SetWalltime replaces the limit of a launched part, still counted from its start. Zero is unlimited.
func (c *Client) SetWalltime(placement uint64, limit time.Duration) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_WalltimeNs{WalltimeNs: int64(limit)}})
}

// Suspend halts a part's processes and its walltime. Once all have halted, it lends
// their cores and reports the part frozen with that number. Zero resumes the part.
func (c *Client) Suspend(placement uint64, suspension uint32) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Suspension{Suspension: suspension}})
}

// Renew extends the node's lease. While that has lapsed every part is frozen, and none starts.
func (c *Client) Renew(renewal *api.Renewal) {
	c.link.send(&api.SupervisorOrder{Order: &api.SupervisorOrder_Renewal{Renewal: renewal}})
}

// Terms is the terms of the lease that the supervisor is known to hold, or nil.
func (c *Client) Terms() *api.LeaseTerms {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terms
}

// SetNote replaces the agent's note on a part, ended or not. The note is on disk
// once an update carries it. Growth of up to 1 KiB is sure of room on a full disk.
func (c *Client) SetNote(placement uint64, note []byte) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Note{Note: note}})
}

// Resize replaces the CPUs and GPUs of Options, for the parts that are prepared from here on.
func (c *Client) Resize(capacity *api.Capacity) {
	c.link.send(&api.SupervisorOrder{Order: &api.SupervisorOrder_Capacity{Capacity: capacity}})
}

// Forget drops an ended part, and is ignored for any other. From then on nothing
// stops the placement from starting again, so the leader must have its outcome.
func (c *Client) Forget(placement uint64) {
	c.link.send(&api.SupervisorOrder{Placement: placement, Order: &api.SupervisorOrder_Forget{Forget: true}})
}

// Close sends what is queued and disconnects. Parts run on. With none alive the supervisor exits: see Wait.
func (c *Client) Close() {
	c.link.close()
	c.workers.Wait()
}

func (c *Client) receive() {
	defer close(c.gone)
	for {
		event := &api.SupervisorEvent{}
		if c.link.receive(event) != nil {
			return
		}
		c.mu.Lock()
		if reply := event.GetReply(); reply != nil {
			c.answer(taskReply{reply, c.link.takeFiles(len(reply.Files))})
		} else if part := event.GetPart(); part != nil {
			c.pending = append(c.pending, part)
			nudge(c.changed)
		} else if terms := event.GetTerms(); terms != nil {
			c.terms = terms
		}
		c.mu.Unlock()
	}
}

// deliver stands between receive and the agent, so that an agent that waits for a task does not hold up its own reply.
func (c *Client) deliver() {
	defer close(c.updates)
	for {
		select {
		case <-c.changed:
		case <-c.gone:
			return
		}
		c.mu.Lock()
		batch := c.pending
		c.pending = nil
		c.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		select {
		case c.updates <- batch:
		case <-c.gone:
			return
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		if file != nil {
			file.Close()
		}
	}
}

func scratchFile(scratch string, placement uint64, name string) string {
	return fmt.Sprintf("%s/%d.%s", scratch, placement, name)
}
