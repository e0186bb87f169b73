package fsm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/batchd/batchd/api"
)

// WriteSnapshot writes all that ReadSnapshot needs to go on from this view.
func (v *View) WriteSnapshot(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 1<<16)
	header := &api.SnapshotHeader{
		Format: api.Format, Index: v.Index, TimeNs: v.now,
		LastJob: v.LastJob, LastPlacement: v.lastPlacement, LastFinished: v.LastFinished, Evicted: v.Evicted,
		Founding: v.Founding, Policy: v.Policy, Servers: v.Servers, Tokens: v.Tokens, Reservations: v.reservations,
		Paused: v.Paused, Epochs: v.Epochs, Revoked: v.Revoked, Gaps: v.gaps,
	}
	if _, err := protodelim.MarshalTo(buffered, header); err != nil {
		return err
	}
	for record := range v.records {
		if _, err := protodelim.MarshalTo(buffered, record); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// records yields blobs before the jobs that name them, nodes before their holdings, and usage after the jobs that would add to it.
func (v *View) records(yield func(*api.SnapshotRecord) bool) {
	type R = api.SnapshotRecord
	_ = each(v.blobs.values(), yield, func(b blob) *R { return &R{Record: &api.SnapshotRecord_Blob{Blob: b.Blob}} }) &&
		each(v.nodes.values(), yield, func(n *Node) *R { return &R{Record: &api.SnapshotRecord_Node{Node: n.Node}} }) &&
		each(v.jobs.values(), yield, func(j *api.Job) *R { return &R{Record: &api.SnapshotRecord_Job{Job: j}} }) &&
		each(v.finished.values(), yield, func(j *api.Job) *R { return &R{Record: &api.SnapshotRecord_Finished{Finished: j}} }) &&
		each(v.holdings.values(), yield, func(h *api.Holding) *R { return &R{Record: &api.SnapshotRecord_Holding{Holding: h}} }) &&
		each(v.edges.values(), yield, func(e *api.Edge) *R { return &R{Record: &api.SnapshotRecord_Edge{Edge: e}} }) &&
		each(v.receipts.values(), yield, func(r *api.Receipt) *R { return &R{Record: &api.SnapshotRecord_Receipt{Receipt: r}} }) &&
		each(v.usages, yield, func(u *api.Usage) *R { return &R{Record: &api.SnapshotRecord_Usage{Usage: u}} })
}

func each[V any](values iter.Seq[V], yield func(*api.SnapshotRecord) bool, wrap func(V) *api.SnapshotRecord) bool {
	for value := range values {
		if !yield(wrap(value)) {
			return false
		}
	}
	return true
}

// ReadSnapshot makes the machine whose view wrote the snapshot.
func ReadSnapshot(r io.Reader) (*Machine, error) {
	buffered, options := bufio.NewReaderSize(r, 1<<16), protodelim.UnmarshalOptions{MaxSize: -1}
	header := &api.SnapshotHeader{}
	if err := options.UnmarshalFrom(buffered, header); err != nil {
		return nil, fmt.Errorf("read the snapshot's header: %w", err)
	}
	if err := api.CheckFormat("the snapshot", header.Format); err != nil {
		return nil, err
	}
	m := New()
	v := &m.state
	v.Index, v.now = header.Index, header.TimeNs
	v.LastJob, v.lastPlacement, v.LastFinished, v.Evicted = header.LastJob, header.LastPlacement, header.LastFinished, header.Evicted
	v.Founding, v.Policy, v.Servers, v.Tokens = header.Founding, header.Policy, header.Servers, header.Tokens
	v.reservations, v.Paused = header.Reservations, header.Paused
	v.Epochs, v.Revoked, v.gaps = header.Epochs, header.Revoked, header.Gaps
	for {
		record := &api.SnapshotRecord{}
		if err := options.UnmarshalFrom(buffered, record); errors.Is(err, io.EOF) {
			return m, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the snapshot: %w", err)
		}
		m.restore(record)
		m.effects = Effects{}
	}
}

func (m *Machine) restore(record *api.SnapshotRecord) {
	switch r := record.Record.(type) {
	case *api.SnapshotRecord_Blob:
		m.state.blobs.put(string(r.Blob.Hash), blob{Blob: r.Blob})
	case *api.SnapshotRecord_Node:
		m.state.nodes.put(r.Node.Name, &Node{Node: r.Node})
	case *api.SnapshotRecord_Job:
		m.put(r.Job)
	case *api.SnapshotRecord_Finished:
		m.state.finished.put(r.Finished.HistoryNumber, r.Finished)
	case *api.SnapshotRecord_Holding:
		m.hold(r.Holding)
	case *api.SnapshotRecord_Edge:
		m.addEdge(r.Edge)
	case *api.SnapshotRecord_Receipt:
		m.putReceipt(r.Receipt)
	case *api.SnapshotRecord_Usage:
		m.restoreUsage(r.Usage)
	}
}
