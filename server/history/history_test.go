package history

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled holds job 2, which failed and was run again, and array 1 with two members.
func filled(t *testing.T) (*Store, *api.HistoryPage) {
	s, err := Open(filepath.Join(t.TempDir(), "history.db"))
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	script := &api.Blob{Hash: pki.Hash([]byte("true")), Data: []byte("true")}
	page := &api.HistoryPage{Blobs: []*api.Blob{script}, Jobs: []*api.Job{
		{HistoryNumber: 1, Number: 2, State: api.Failed, Spec: &api.JobSpec{ScriptHash: script.Hash}},
		{HistoryNumber: 2, Number: 1, Index: new(uint32(1<<32 - 1)), State: api.Failed},
		{HistoryNumber: 3, Number: 1, Index: new(uint32(0)), State: api.Completed},
		{HistoryNumber: 4, Number: 1, State: api.Failed},
		{HistoryNumber: 5, Number: 2, State: api.Completed, Spec: &api.JobSpec{ScriptHash: script.Hash}},
	}}
	check(t, s.Append(page))
	return s, page
}

func TestReadsGiveTheNewestRecordsInOrderOfID(t *testing.T) {
	s, _ := filled(t)
	var got []uint64
	note := func(job *api.Job) { got = append(got, job.HistoryNumber) }
	jobs, err := s.Jobs(0)
	check(t, err)
	for _, job := range jobs {
		note(job)
	}
	check(t, s.Members(&api.Target{Number: 1}, nil, note))
	check(t, s.Members(&api.Target{Number: 1}, []api.JobState{api.Failed}, note))
	if want := []uint64{4, 5, 3, 2, 2}; !slices.Equal(got, want) {
		t.Errorf("got the records %v, want %v", got, want)
	}
}

func TestAPeerGetsAllThatWasStored(t *testing.T) {
	s, stored := filled(t)
	if page, err := s.Page(0); err != nil || !proto.Equal(page, stored) {
		t.Errorf("got %v, %v", page, err)
	}
}

func TestAPageWithAGapIsRefusedWhole(t *testing.T) {
	s, _ := filled(t)
	if s.Append(&api.HistoryPage{Jobs: []*api.Job{{HistoryNumber: 6, Number: 3}, {HistoryNumber: 8, Number: 4}}}) == nil {
		t.Fatal("record 8 is stored after record 6")
	}
	path := s.db.Path()
	check(t, s.Close())
	s, err := Open(path)
	check(t, err)
	defer s.Close()
	if job, _ := s.Job(api.WholeJob(3)); job != nil || s.Last() != 5 {
		t.Errorf("the store ends at %d, and has %v", s.Last(), job)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	s, _ := filled(t)
	path := s.db.Path()
	check(t, s.db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket(metaBucket).Put(formatKey, binary.AppendUvarint(nil, api.Format+1))
	}))
	check(t, s.Close())
	_, err := Open(path)
	if _, newer := errors.AsType[api.NewerFormatError](err); !newer {
		t.Errorf("got %v", err)
	}
}
