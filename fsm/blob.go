package fsm

import (
	"bytes"
	"slices"

	"github.com/batchd/batchd/api"
)

// blob is stored for as long as a job or array names it.
type blob struct {
	*api.Blob
	users int
}

// BlobHashes is the blobs that a spec names.
func BlobHashes(spec *api.JobSpec) [][]byte {
	return slices.DeleteFunc([][]byte{spec.GetScriptHash(), spec.GetEnvHash()}, func(hash []byte) bool { return len(hash) == 0 })
}

// storeBlobs takes from offered what a job that is about to be stored needs. It reports false, and stores nothing, if one is nowhere.
func (m *Machine) storeBlobs(spec *api.JobSpec, offered []*api.Blob) bool {
	var missing []*api.Blob
	for _, hash := range BlobHashes(spec) {
		if m.state.Blob(hash) != nil {
			continue
		}
		i := slices.IndexFunc(offered, func(b *api.Blob) bool { return bytes.Equal(b.Hash, hash) })
		if i < 0 {
			return false
		}
		missing = append(missing, offered[i])
	}
	for _, b := range missing {
		m.state.blobs.put(string(b.Hash), blob{Blob: b})
	}
	return true
}

func (m *Machine) countBlobs(job *api.Job, change int) {
	for _, hash := range BlobHashes(job.GetSpec()) {
		stored := m.state.blobs.get(string(hash))
		if stored.users += change; stored.users > 0 {
			m.state.blobs.put(string(hash), stored)
		} else {
			m.state.blobs.delete(string(hash))
		}
	}
}
