// Package history is one server's store of finished jobs. Records are numbered
// in the order in which they finished, the same on every server, and have no gaps.
package history

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/server/damage"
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
	return open(path, &bolt.Options{FreelistType: bolt.FreelistMapType})
}

func open(path string, options *bolt.Options) (*Store, error) {
	s := &Store{}
	options.Timeout = time.Second
	err := damage.Catch(path, func() (err error) {
		s.db, err = bolt.Open(path, 0o600, options)
		return damage.OfOpening(path, err)
	})
	if err != nil {
		return nil, err
	}
	// A store that exists is only read, so that it opens on a full disk.
	if err = s.view(s.load); errors.Is(err, errBlank) && !options.ReadOnly {
		err = s.db.Update(prepare)
	}
	if err != nil && !errors.Is(err, errBlank) {
		return nil, errors.Join(err, s.db.Close())
	}
	return s, nil
}

var errBlank = errors.New("the store is blank")

func (s *Store) load(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errBlank
	}
	format, _ := binary.Uvarint(meta.Get(formatKey))
	if err := api.CheckFormat(s.db.Path(), uint32(format)); err != nil {
		return err
	}
	if key, _ := tx.Bucket(recordBucket).Cursor().Last(); key != nil {
		s.last.Store(binary.BigEndian.Uint64(key))
	}
	return nil
}

func prepare(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, recordBucket, blobBucket, idBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, binary.AppendUvarint(nil, api.Format))
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	return damage.Catch(s.db.Path(), func() error { return s.db.View(read) })
}

func (s *Store) update(write func(*bolt.Tx) error) error {
	return damage.Catch(s.db.Path(), func() error { return s.db.Update(write) })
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
	err := s.update(func(tx *bolt.Tx) error {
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
			if err := records.Put(numberKey(last), append(data, damage.Sum(last, data)...)); err != nil {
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

// recordAt reads the record whose number begins key.
func recordAt(tx *bolt.Tx, key []byte) (*api.Job, error) {
	number, value, job := binary.BigEndian.Uint64(key), tx.Bucket(recordBucket).Get(key[:8]), &api.Job{}
	data := value[:max(len(value)-damage.SumBytes, 0)]
	if !bytes.Equal(value[len(data):], damage.Sum(number, data)) {
		return nil, damage.Errorf(tx.DB().Path(), "record %d does not match its checksum", number)
	}
	return job, proto.Unmarshal(data, job)
}

// Job is the newest record of a job, or nil.
func (s *Store) Job(id api.JobID) (job *api.Job, err error) {
	err = s.view(func(tx *bolt.Tx) (err error) {
		if value := tx.Bucket(idBucket).Get(idKey(id)); value != nil {
			job, err = recordAt(tx, value)
		}
		return err
	})
	return job, err
}

// Blob is the blob with a hash, or nil.
func (s *Store) Blob(hash []byte) (blob *api.Blob, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		blob, err = blobAt(tx, hash)
		return err
	})
	return blob, err
}

func blobAt(tx *bolt.Tx, hash []byte) (*api.Blob, error) {
	data := tx.Bucket(blobBucket).Get(hash)
	if data == nil {
		return nil, nil
	}
	if sum := sha256.Sum256(data); !bytes.Equal(sum[:], hash) {
		return nil, damage.Errorf(tx.DB().Path(), "a script or an environment does not match its hash")
	}
	return &api.Blob{Hash: hash, Data: bytes.Clone(data)}, nil
}

// Jobs gives the next few jobs and arrays after a job number, in order, without members.
func (s *Store) Jobs(after uint64) (jobs []*api.Job, err error) {
	err = s.view(func(tx *bolt.Tx) error {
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
	return s.view(func(tx *bolt.Tx) error {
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
	last := s.Last()
	err := s.view(func(tx *bolt.Tx) error {
		for number := after + 1; number <= last && !pager.Full(); number++ {
			job, err := recordAt(tx, numberKey(number))
			if err == nil {
				pager.Add(job, func(hash []byte) *api.Blob {
					blob, blobErr := blobAt(tx, hash)
					err = cmp.Or(err, blobErr)
					return blob
				})
			}
			if err != nil {
				return err
			}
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
