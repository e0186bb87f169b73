// Package history is one server's store of finished jobs. Records are numbered
// in the order in which they finished, the same on every server, and have no gaps.
package history

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

var (
	// metaBucket holds the format, recordBucket each record by its number, and blobBucket each blob by its hash.
	metaBucket, recordBucket, blobBucket = []byte("meta"), []byte("records"), []byte("blobs")
	// idBucket maps a job's ID to the number and state of its newest record.
	idBucket  = []byte("ids")
	formatKey = []byte("format")
)

const (
	pageJobs  = 2000
	pageBytes = 8 << 20
)

// Store is safe for one writer and any readers.
type Store struct {
	db   *bolt.DB
	last atomic.Uint64
}

// Open opens or makes the store.
func Open(path string) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	s := &Store{db: db}
	if err := db.Update(s.prepare); err != nil {
		_ = db.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) prepare(tx *bolt.Tx) error {
	if meta := tx.Bucket(metaBucket); meta != nil {
		format, _ := binary.Uvarint(meta.Get(formatKey))
		if err := api.CheckFormat(s.db.Path(), uint32(format)); err != nil {
			return err
		}
		if key, _ := tx.Bucket(recordBucket).Cursor().Last(); key != nil {
			s.last.Store(binary.BigEndian.Uint64(key))
		}
		return nil
	}
	for _, name := range [][]byte{metaBucket, recordBucket, blobBucket, idBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, binary.AppendUvarint(nil, api.Format))
}

// Close closes the store.
func (s *Store) Close() error { return s.db.Close() }

// Last is the number up to which records are synced.
func (s *Store) Last() uint64 { return s.last.Load() }

func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func idKey(id api.JobID) []byte {
	return binary.BigEndian.AppendUint64(numberKey(id.Number), uint64(id.Index+1))
}

// Append stores and syncs the records that follow Last.
func (s *Store) Append(page *api.HistoryPage) error {
	last := s.Last()
	err := s.db.Update(func(tx *bolt.Tx) error {
		records, ids, blobs := tx.Bucket(recordBucket), tx.Bucket(idBucket), tx.Bucket(blobBucket)
		records.FillPercent, ids.FillPercent = 1, 0.9
		for _, job := range page.Jobs {
			if last++; job.HistoryNumber != last {
				return fmt.Errorf("history record %d came where %d is due", job.HistoryNumber, last)
			}
			data, err := proto.Marshal(job)
			if err != nil {
				return err
			}
			if err := records.Put(numberKey(last), data); err != nil {
				return err
			}
			if err := ids.Put(idKey(job.ID()), append(numberKey(last), byte(job.State))); err != nil {
				return err
			}
		}
		for _, blob := range page.Blobs {
			if blobs.Get(blob.Hash) != nil {
				continue
			}
			if err := blobs.Put(blob.Hash, blob.Data); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		s.last.Store(last)
	}
	return err
}

func decode(data []byte) (*api.Job, error) {
	job := &api.Job{}
	if err := proto.Unmarshal(data, job); err != nil {
		return nil, fmt.Errorf("a history record is damaged: %w", err)
	}
	return job, nil
}

func recordAt(tx *bolt.Tx, idValue []byte) (*api.Job, error) {
	return decode(tx.Bucket(recordBucket).Get(idValue[:8]))
}

// Job is the newest record of a job, or nil.
func (s *Store) Job(id api.JobID) (job *api.Job, err error) {
	err = s.db.View(func(tx *bolt.Tx) (err error) {
		if value := tx.Bucket(idBucket).Get(idKey(id)); value != nil {
			job, err = recordAt(tx, value)
		}
		return err
	})
	return job, err
}

// Blob is the blob with a hash, or nil.
func (s *Store) Blob(hash []byte) (blob *api.Blob, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		blob = blobAt(tx, hash)
		return nil
	})
	return blob, err
}

func blobAt(tx *bolt.Tx, hash []byte) *api.Blob {
	if data := tx.Bucket(blobBucket).Get(hash); data != nil {
		return &api.Blob{Hash: hash, Data: bytes.Clone(data)}
	}
	return nil
}

// Jobs gives the next few jobs and arrays after a job number, in order, without members.
func (s *Store) Jobs(after uint64) (jobs []*api.Job, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		for cursor := tx.Bucket(idBucket).Cursor(); len(jobs) < pageJobs; {
			key, value := cursor.Seek(numberKey(after + 1))
			if key == nil {
				break
			}
			if after = binary.BigEndian.Uint64(key); !bytes.Equal(key, idKey(api.WholeJob(after))) {
				continue
			}
			job, err := recordAt(tx, value)
			if err != nil {
				return err
			}
			jobs = append(jobs, job)
		}
		return nil
	})
	return jobs, err
}

// Members passes on an array's members that are in one of the states and, if there are ranges, within them.
func (s *Store) Members(target *api.Target, states []api.JobState, each func(*api.Job)) error {
	return s.db.View(func(tx *bolt.Tx) error {
		cursor, prefix := tx.Bucket(idBucket).Cursor(), numberKey(target.Number)
		for key, value := cursor.Seek(idKey(api.JobID{Number: target.Number})); bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
			index := uint32(binary.BigEndian.Uint64(key[8:]) - 1)
			if len(target.Ranges) > 0 && !api.HasIndex(target.Ranges, index) || len(states) > 0 && !slices.Contains(states, api.JobState(value[8])) {
				continue
			}
			member, err := recordAt(tx, value)
			if err != nil {
				return err
			}
			each(member)
		}
		return nil
	})
}

// Page gives the next few records after a history number, for a server that lacks them.
func (s *Store) Page(after uint64) (*api.HistoryPage, error) {
	var pager Pager
	err := s.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(recordBucket).Cursor()
		for key, data := cursor.Seek(numberKey(after + 1)); key != nil && !pager.Full(); key, data = cursor.Next() {
			job, err := decode(data)
			if err != nil {
				return err
			}
			pager.Add(job, func(hash []byte) *api.Blob { return blobAt(tx, hash) })
		}
		return nil
	})
	return &pager.Page, err
}

// Pager gathers records and their blobs into a page of bounded size.
type Pager struct {
	Page   api.HistoryPage
	hashes map[string]bool
	// Bytes is about the size of the page.
	Bytes int
}

// Add adds a record, with those of its blobs that find has and the page lacks.
func (p *Pager) Add(job *api.Job, find func(hash []byte) *api.Blob) {
	if p.hashes == nil {
		p.hashes = map[string]bool{}
	}
	p.Page.Jobs = append(p.Page.Jobs, job)
	p.Bytes += proto.Size(job)
	for _, hash := range fsm.BlobHashes(job.Spec) {
		if p.hashes[string(hash)] {
			continue
		}
		if blob := find(hash); blob != nil {
			p.hashes[string(hash)], p.Page.Blobs = true, append(p.Page.Blobs, blob)
			p.Bytes += len(blob.Data)
		}
	}
}

// Full reports whether the page should be passed on.
func (p *Pager) Full() bool { return len(p.Page.Jobs) >= pageJobs || p.Bytes >= pageBytes }
