package history

import (
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/server/damage"
)

// Salvage copies the records that can still be read into a new store, and numbers them without
// gaps. It gives how far the old store reached, and how far the new one does.
func Salvage(from, to string) (reached, salvaged uint64, err error) {
	store, err := Open(to)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	old, err := open(from, &bolt.Options{ReadOnly: true})
	if damage.Is(err) || errors.Is(err, os.ErrNotExist) {
		return 0, 0, nil
	} else if err != nil {
		return 0, 0, err
	}
	defer old.Close()
	pager := &Pager{}
	for number := uint64(1); number <= old.Last(); number++ {
		// A record that cannot be read is left out, and so is a blob.
		_ = old.view(func(tx *bolt.Tx) error {
			job, err := recordAt(tx, numberKey(number))
			if err == nil {
				job.HistoryNumber = store.Last() + uint64(len(pager.Page.Jobs)) + 1
				pager.Add(job, func(hash []byte) *api.Blob {
					blob, _ := blobAt(tx, hash)
					return blob
				})
			}
			return err
		})
		if pager.Full() || number == old.Last() {
			if err := store.Append(&pager.Page); err != nil {
				return 0, 0, err
			}
			pager = &Pager{}
		}
	}
	return old.Last(), store.Last(), nil
}
