package supervisor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const (
	// A frame is a length, a salt, a checksum and a record. The salt counts up with each
	// snapshot from a random start, so that nothing left in the file from an earlier use reads as a record.
	frameHeaderBytes = 12
	minJournalBytes  = 128 << 10
	// These are set aside for what a part's state gains before it is forgotten.
	outcomeRoom = 2 << 10
	noteRoom    = 1536
)

// journal keeps the state of every part in one of two files. When that file is
// full, a snapshot opens the other. Both are filled with zeros ahead of need, so
// a sync writes no metadata, and a full disk stops only the admission of new parts.
type journal struct {
	files [2]JournalFile
	// syncing lets one caller sync for all who wait.
	syncing sync.Mutex

	mu        sync.Mutex
	footprint *api.Footprint
	parts     map[uint64]*api.PartState
	reserved  map[uint64]int64
	needed    int64
	// generation%2 is the current file, whose snapshot is on disk.
	generation uint64
	salt       uint32
	// offset is zero when the next write must be a snapshot.
	offset, size    int64
	written, synced uint64
	// syncedBytes is how much of the current file is on disk.
	syncedBytes int64
	// damage says what was found missing, other than a torn tail.
	damage error
}

// JournalFile is one of a journal's two files.
type JournalFile interface {
	io.ReadWriteSeeker
	io.WriterAt
	Name() string
	// SyncData returns once all that was written is on disk.
	SyncData() error
}

type diskFile struct{ *os.File }

func (f diskFile) SyncData() error {
	return os.NewSyscallError("fdatasync "+f.Name(), unix.Fdatasync(int(f.Fd())))
}

// readJournal reads what the last supervisor left. A torn tail is dropped. salt is for a journal that has none yet.
func readJournal(files [2]JournalFile, salt uint32) (_ *journal, err error) {
	j := &journal{files: files, salt: salt, parts: map[uint64]*api.PartState{}, reserved: map[uint64]int64{}}
	var contents [2][]byte
	for i, file := range files {
		if contents[i], err = io.ReadAll(file); err != nil {
			return nil, err
		}
		if err := j.replay(file.Name(), contents[i]); err != nil {
			return nil, err
		}
	}
	j.damage, j.offset = j.findDamage(contents), 0
	j.size = int64(min(len(contents[0]), len(contents[1])))
	return j, nil
}

func openJournal(home *os.File) (*journal, error) {
	var files [2]JournalFile
	for i := range files {
		file, err := os.OpenFile(filepath.Join(home.Name(), fmt.Sprint("journal.", i)), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		files[i] = diskFile{file}
	}
	j, err := readJournal(files, rand.Uint32())
	if err != nil || j.size > 0 {
		return j, err
	}
	if err := j.grow(minJournalBytes); err != nil {
		return nil, err
	}
	// The files' names must outlast a power cut too.
	dataDir, err := os.Open(filepath.Dir(home.Name()))
	if err != nil {
		return nil, err
	}
	defer dataDir.Close()
	return j, errors.Join(home.Sync(), dataDir.Sync())
}

func (j *journal) apply(record *api.SupervisorRecord) {
	switch r := record.Record.(type) {
	case *api.SupervisorRecord_Snapshot:
		j.generation, j.footprint = r.Snapshot.Generation, r.Snapshot.Footprint
		clear(j.parts)
		for _, part := range r.Snapshot.Parts {
			j.parts[part.Report.Placement] = part
		}
	case *api.SupervisorRecord_Part:
		j.parts[r.Part.Report.Placement] = r.Part
	case *api.SupervisorRecord_Forgotten:
		delete(j.parts, r.Forgotten)
		j.needed -= j.reserved[r.Forgotten]
		delete(j.reserved, r.Forgotten)
	}
}

func (j *journal) states() []*api.PartState {
	return slices.SortedFunc(maps.Values(j.parts), func(a, b *api.PartState) int { return cmp.Compare(a.Report.Placement, b.Report.Placement) })
}

// bereave gives the parts of an earlier supervisor, whose processes are dead. Those that had not ended are lost.
func (j *journal) bereave(cause string, now time.Time) []*api.PartState {
	states := j.states()
	for _, state := range states {
		if state.Report.Outcome == nil {
			state.Report.Outcome = &api.Outcome{Ending: api.Ending_ENDING_LOST, Message: cause, EndedAtNs: now.UnixNano()}
			state.Frozen, state.Stuck = false, nil
		}
	}
	return states
}

// begin opens this supervisor's own generation, with these parts.
func (j *journal) begin(footprint *api.Footprint, parts []*api.PartState) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.footprint = footprint
	for _, part := range parts {
		j.parts[part.Report.Placement] = part
		room := proto.Size(part) + noteRoom
		if part.Report.Outcome == nil {
			room += outcomeRoom
		}
		j.setAside(part.Report.Placement, room)
	}
	return j.snapshot()
}

// reserve makes sure of room for that many more bytes of a part's state.
func (j *journal) reserve(placement uint64, bytes int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.makeRoom(placement, bytes)
}

func (j *journal) makeRoom(placement uint64, bytes int) error {
	// A snapshot takes at most half a file, so the cost of snapshots follows what is written.
	if need := 2 * (j.needed + int64(bytes)); need > j.size {
		if err := j.grow(need + need/2); err != nil {
			return err
		}
	}
	j.setAside(placement, bytes)
	return nil
}

func (j *journal) setAside(placement uint64, bytes int) {
	j.reserved[placement] += int64(bytes)
	j.needed += int64(bytes)
}

func (j *journal) grow(size int64) error {
	zeros := make([]byte, size-j.size)
	for _, file := range j.files {
		// A file that failed to grow, or that a large snapshot overran, is longer than j.size.
		end, err := file.Seek(0, io.SeekEnd)
		if err == nil && end < size {
			_, err = file.Write(zeros[:size-end])
		}
		if err != nil {
			return err
		}
	}
	j.size = size
	return nil
}

// put records a part's state, which must not change afterwards. It outlasts this process at once, and a power cut after sync.
func (j *journal) put(part *api.PartState) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	// A state that outgrows its own room takes none from another part, nor from its own outcome.
	excess := proto.Size(part) - int(j.reserved[part.Report.Placement])
	if part.Report.Outcome == nil && part.Stuck == nil {
		excess += outcomeRoom
	}
	if excess > 0 {
		if err := j.makeRoom(part.Report.Placement, excess); err != nil {
			return err
		}
	}
	return j.append(&api.SupervisorRecord{Record: &api.SupervisorRecord_Part{Part: part}})
}

// commit returns once a part's state is on disk.
func (j *journal) commit(part *api.PartState) error {
	if err := j.put(part); err != nil {
		return err
	}
	return j.sync()
}

func (j *journal) forget(placement uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.append(&api.SupervisorRecord{Record: &api.SupervisorRecord_Forgotten{Forgotten: placement}})
}

func (j *journal) append(record *api.SupervisorRecord) error {
	j.apply(record)
	j.written++
	record.SyncedBytes = j.syncedBytes
	frame := frameOf(record, j.salt)
	if j.offset == 0 || j.offset+int64(len(frame)) > j.size {
		return j.snapshot()
	}
	if _, err := j.files[j.generation%2].WriteAt(frame, j.offset); err != nil {
		j.offset = 0
		return err
	}
	j.offset += int64(len(frame))
	return nil
}

// snapshot leaves the current file alone until the other is on disk. j.mu is held.
func (j *journal) snapshot() error {
	next, salt := j.generation+1, j.salt+1
	snapshot := &api.SupervisorSnapshot{Generation: next, Footprint: j.footprint, Parts: j.states()}
	frame := frameOf(&api.SupervisorRecord{Record: &api.SupervisorRecord_Snapshot{Snapshot: snapshot}}, salt)
	j.offset = 0
	if _, err := j.files[next%2].WriteAt(frame, 0); err != nil {
		return err
	}
	if err := j.files[next%2].SyncData(); err != nil {
		return err
	}
	j.generation, j.salt, j.offset, j.synced = next, salt, int64(len(frame)), j.written
	j.syncedBytes = j.offset
	return nil
}

// sync returns once all that has been put is on disk.
func (j *journal) sync() error {
	j.mu.Lock()
	wanted := j.written
	j.mu.Unlock()
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.synced >= wanted {
		return nil
	}
	if j.offset == 0 {
		return j.snapshot()
	}
	file, written, generation, offset := j.files[j.generation%2], j.written, j.generation, j.offset
	j.mu.Unlock()
	err := file.SyncData()
	j.mu.Lock()
	if err != nil {
		// The kernel drops the pages of a failed sync, so a second try would succeed without them.
		j.offset = 0
		return err
	}
	if j.synced = max(j.synced, written); generation == j.generation {
		j.syncedBytes = offset
	}
	return nil
}

func frameOf(record *api.SupervisorRecord, salt uint32) []byte {
	record.Format = api.Format
	frame := appendMessage(make([]byte, frameHeaderBytes, 512), record)
	body := frame[frameHeaderBytes:]
	binary.LittleEndian.PutUint32(frame, uint32(len(body)))
	binary.LittleEndian.PutUint32(frame[4:], salt)
	binary.LittleEndian.PutUint32(frame[8:], crc32.Update(salt, crc32.IEEETable, body))
	return frame
}
