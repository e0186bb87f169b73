// Package raftlog is what Raft keeps on a server's disk: its log, term and snapshots. Left to
// itself Raft would apply a damaged entry, and panic at a missing one or at a full disk.
package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/server/damage"
)

const (
	keptSnapshots = 2
	// reserveBytes is what the log may still take when others have filled the disk.
	reserveBytes = 8 << 20
	roomPause    = 100 * time.Millisecond
)

// Store is Raft's LogStore and StableStore, with its snapshots beside them.
type Store struct {
	*raftboltdb.BoltStore
	Snapshots *raft.FileSnapshotStore
	dir       string
	log       *slog.Logger
	// reserved is the size of the log's file when room was last set aside beyond it.
	reserved int64
	stopping chan struct{}
	// Stop ends a wait for room. Raft's transport must be closed by then.
	Stop func()
}

// LogPath is the log's file in a store's directory.
func LogPath(dir string) string { return filepath.Join(dir, "log.db") }

// Exists reports whether a directory has a log.
func Exists(dir string) bool {
	info, err := os.Stat(LogPath(dir))
	return !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() > 0)
}

// Open opens a store that it has found sound, or makes one.
func Open(dir string, log *slog.Logger) (*Store, error) {
	if Exists(dir) {
		if err := Replay(dir, nil); err != nil {
			return nil, err
		}
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s := &Store{dir: dir, log: log, stopping: make(chan struct{})}
	s.Stop = sync.OnceFunc(func() { close(s.stopping) })
	s.DropUnfinishedSnapshots()
	var err error
	if s.Snapshots, err = openSnapshots(dir); err != nil {
		return nil, err
	}
	s.BoltStore, err = openLog(dir, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	return s, err
}

func openSnapshots(dir string) (*raft.FileSnapshotStore, error) {
	return raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, hclog.NewNullLogger())
}

func openLog(dir string, options *bolt.Options) (store *raftboltdb.BoltStore, err error) {
	path := LogPath(dir)
	options.Timeout = time.Second
	err = damage.Catch(path, func() (err error) {
		store, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options, MsgpackUseNewTimeFormat: true})
		return damage.OfOpening(path, err)
	})
	return store, err
}

// DropUnfinishedSnapshots frees what a crash or a full disk left behind. No snapshot may be under way.
func (s *Store) DropUnfinishedSnapshots() {
	snapshots := filepath.Join(s.dir, "snapshots")
	names, _ := fs.Glob(os.DirFS(snapshots), "*.tmp")
	for _, name := range names {
		_ = os.RemoveAll(filepath.Join(snapshots, name))
	}
}

func sum(entry *raft.Log) []byte {
	return damage.Sum(entry.Index^entry.Term<<16^uint64(entry.Type)<<29, entry.Data)
}

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores each entry with its checksum.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		summed[i] = new(*entry)
		summed[i].Extensions = sum(entry)
	}
	return s.BoltStore.StoreLogs(summed)
}

// GetLog calls a damaged entry missing, which makes a leader send its snapshot in the entry's place.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	err := read(s.BoltStore, LogPath(s.dir), index, entry)
	if err == nil {
		return nil
	}
	if !errors.Is(err, raft.ErrLogNotFound) {
		s.log.Error("cannot read the Raft log", "file", LogPath(s.dir), "error", err)
	}
	return raft.ErrLogNotFound
}

func read(store *raftboltdb.BoltStore, path string, index uint64, entry *raft.Log) error {
	return damage.Catch(path, func() error {
		if err := store.GetLog(index, entry); err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		if entry.Index != index || !bytes.Equal(entry.Extensions, sum(entry)) {
			return fmt.Errorf("entry %d does not match its checksum", index)
		}
		entry.Extensions = nil
		return nil
	})
}

// SetUint64 waits for room, since Raft panics if it cannot store its term.
func (s *Store) SetUint64(key []byte, value uint64) error {
	if stored, err := s.GetUint64(key); err == nil && stored == value {
		return nil
	}
	for {
		if err := s.BoltStore.SetUint64(key, value); !noRoom(err) {
			return err
		}
		select {
		case <-time.After(roomPause):
		case <-s.stopping:
			// Nothing can learn of the value any more.
			return nil
		}
	}
}

func noRoom(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Reserve sets room aside for the log to grow into, where the file system can, and reports
// false if there is none. With it a server whose disk is full goes on recording how jobs end.
func (s *Store) Reserve() bool {
	file, err := os.OpenFile(LogPath(s.dir), os.O_WRONLY, 0)
	if err != nil {
		return true
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() != s.reserved {
		if noRoom(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()+reserveBytes)) {
			return false
		}
		s.reserved = info.Size()
	}
	return true
}
