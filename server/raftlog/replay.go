package raftlog

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolt "go.etcd.io/bbolt"

	"github.com/batchd/batchd/server/damage"
)

// Replay checks a store without changing it. If into is set, it gets the newest sound
// snapshot and then each entry, committed or not, up to the first that is damaged.
func Replay(dir string, into raft.FSM) error {
	base, passedOver, err := restoreNewest(dir, into)
	if err != nil {
		return err
	}
	path := LogPath(dir)
	if !Exists(dir) {
		return damage.Errorf(path, "it is missing")
	}
	store, err := openLog(dir, &bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer store.Close()
	return damage.Catch(path, func() error {
		first, firstErr := store.FirstIndex()
		last, lastErr := store.LastIndex()
		switch err := errors.Join(firstErr, lastErr); {
		case err != nil:
			return &damage.Error{Path: path, Cause: err}
		case first > base+1 || last < passedOver.index:
			return cmp.Or(passedOver.err, damage.Errorf(filepath.Join(dir, "snapshots"), "no snapshot reaches the log, which begins at entry %d", first))
		}
		if err := applyEntries(store, path, base+1, last, into); err != nil {
			return err
		}
		if base == 0 && passedOver.err != nil && into == nil {
			// Raft does not start from the log alone while there is a snapshot.
			return passedOver.err
		}
		return checkPages(store, path, first, base, last)
	})
}

func applyEntries(store *raftboltdb.BoltStore, path string, from, to uint64, into raft.FSM) error {
	for index := from; index <= to; index++ {
		var entry raft.Log
		if err := read(store, path, index, &entry); damage.Is(err) {
			return err
		} else if err != nil {
			return &damage.Error{Path: path, Cause: err}
		}
		if into != nil && entry.Type == raft.LogCommand {
			into.Apply(&entry)
		}
	}
	return nil
}

// checkPages reads what the snapshot has replaced. Those entries may have gaps and need not be sound, but for
// the last, which Raft reads. Their pages must be, since bbolt walks them in a goroutine where a panic cannot be caught.
func checkPages(store *raftboltdb.BoltStore, path string, first, base, last uint64) error {
	for index := max(first, 1); index <= min(base, last); index++ {
		if err := read(store, path, index, &raft.Log{}); damage.Is(err) {
			return err
		} else if err != nil && index == last {
			return &damage.Error{Path: path, Cause: err}
		}
	}
	_, _ = store.Get([]byte("CurrentTerm"))
	return nil
}

// unsound is the newest snapshot that cannot be read. It is harmless if the log reaches as far from an older one.
type unsound struct {
	index uint64
	err   error
}

func restoreNewest(dir string, into raft.FSM) (index uint64, passedOver unsound, err error) {
	snapshots, err := openSnapshots(dir)
	if err != nil {
		return 0, passedOver, err
	}
	list, err := snapshots.List()
	for _, meta := range list {
		_, state, err := snapshots.Open(meta.ID)
		if err == nil {
			if into != nil {
				err = into.Restore(state)
			}
			return meta.Index, passedOver, errors.Join(err, state.Close())
		}
		if passedOver.err == nil {
			passedOver = unsound{meta.Index, &damage.Error{Path: filepath.Join(dir, "snapshots", meta.ID), Cause: err}}
		}
	}
	return 0, passedOver, err
}

// Create makes a store that holds one snapshot, of a cluster with one voter.
func Create(dir string, index uint64, voter raft.Server, write func(io.Writer) error) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	log, err := openLog(dir, &bolt.Options{})
	if err != nil {
		return err
	}
	if err := log.Close(); err != nil {
		return err
	}
	snapshots, err := openSnapshots(dir)
	if err != nil {
		return err
	}
	// The transport only spells the voter's address.
	_, transport := raft.NewInmemTransport(voter.Address)
	sink, err := snapshots.Create(raft.SnapshotVersionMax, index, 1, raft.Configuration{Servers: []raft.Server{voter}}, 1, transport)
	if err != nil {
		return err
	}
	if err := write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
