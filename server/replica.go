package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// replica is the machine as Raft drives it. Raft calls its methods from one goroutine.
type replica struct {
	machine  *fsm.Machine
	current  atomic.Pointer[fsm.View]
	carryOut func(fsm.Effects)

	// A snapshot is due when the log since the last is larger than both snapshotBytes and that
	// snapshot, so that snapshots cost at most as much as the log does.
	snapshotBytes, logBytes uint64
	lastSnapshotBytes       atomic.Uint64
	snapshotDue             signal
	membersChanged          signal

	// unreadable is the first entry that could not be read. Nothing after it may be applied.
	unreadable error
	failed     chan error
}

func newReplica(carryOut func(fsm.Effects), snapshotBytes uint64) *replica {
	r := &replica{machine: fsm.New(), carryOut: carryOut, snapshotBytes: snapshotBytes, snapshotDue: newSignal(), membersChanged: newSignal(), failed: make(chan error, 1)}
	r.current.Store(r.machine.View())
	return r
}

func (r *replica) view() *fsm.View { return r.current.Load() }

// Apply gives []fsm.Answer.
func (r *replica) Apply(log *raft.Log) any {
	entry := &api.Entry{}
	if r.unreadable == nil {
		if err := proto.Unmarshal(log.Data, entry); err != nil {
			r.fail(fmt.Errorf("entry %d of the Raft log is damaged: %w", log.Index, err))
		} else if entry.Format != api.Format {
			r.fail(api.CheckFormat("the Raft log", entry.Format))
		}
	}
	if r.unreadable != nil {
		return nil
	}
	answers, effects := r.machine.Apply(log.Index, entry)
	r.current.Store(r.machine.View())
	r.carryOut(effects)
	if r.logBytes += uint64(len(log.Data)); r.logBytes >= max(r.snapshotBytes, r.lastSnapshotBytes.Load()) {
		r.logBytes = 0
		r.snapshotDue.raise()
	}
	return answers
}

func (r *replica) fail(err error) {
	if r.unreadable == nil && err != nil {
		r.unreadable = err
		r.failed <- err
	}
}

func (r *replica) StoreConfiguration(uint64, raft.Configuration) { r.membersChanged.raise() }

func (r *replica) Snapshot() (raft.FSMSnapshot, error) {
	return snapshot{r.view(), &r.lastSnapshotBytes}, r.unreadable
}

func (r *replica) Restore(from io.ReadCloser) error {
	counter := &byteCounter{}
	machine, err := fsm.ReadSnapshot(io.TeeReader(from, counter))
	if _, newer := errors.AsType[api.NewerFormatError](err); newer {
		r.fail(err)
	}
	if err != nil {
		return err
	}
	r.machine, r.logBytes = machine, 0
	r.lastSnapshotBytes.Store(counter.n)
	r.current.Store(machine.View())
	r.carryOut(fsm.Effects{Archive: true})
	r.membersChanged.raise()
	return nil
}

type snapshot struct {
	view *fsm.View
	size *atomic.Uint64
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	counter := &byteCounter{}
	if err := s.view.WriteSnapshot(io.MultiWriter(sink, counter)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.size.Store(counter.n)
	return sink.Close()
}

func (snapshot) Release() {}

type byteCounter struct{ n uint64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.n += uint64(len(p))
	return len(p), nil
}

// tendLog takes snapshots when they are due, and stops the server at an entry that it cannot read.
func (s *server) tendLog(ctx context.Context) error {
	for {
		select {
		case <-s.replica.snapshotDue:
			if err := await(ctx, s.raft.Snapshot()); err != nil && ctx.Err() == nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
				s.log.Warn("could not take a snapshot", "error", err)
				s.raft.store.DropUnfinishedSnapshots()
			}
		case <-s.replica.membersChanged:
			s.noteAddresses()
			s.lockOutRemoved()
		case err := <-s.replica.failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
