package fsm

import (
	"bytes"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// blob is stored for as long as a job or array names it.
type blob struct {
	*api.Blob
	users int
	// payer is the user whose allowance it counts against. It may differ between servers, so only admission may ask.
	payer string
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
		if stored.users == 0 {
			stored.payer = job.Spec.User
			m.charge(stored, +1)
		}
		if stored.users += change; stored.users > 0 {
			m.state.blobs.put(string(hash), stored)
		} else {
			m.charge(stored, -1)
			m.state.blobs.delete(string(hash))
		}
	}
}

func (m *Machine) charge(b blob, sign int) {
	m.state.blobBytes.put(b.payer, m.state.blobBytes.get(b.payer)+sign*len(b.GetData()))
}

// CheckBlobs refuses new scripts and environments once a user's fill their share of the servers' memory.
func (v *View) CheckBlobs(user string, blobs []*api.Blob) error {
	if len(blobs) > 0 && v.blobBytes.get(user) >= api.MaxQueuedBytes {
		return connect.Errorf(connect.CodeResourceExhausted, "the scripts and environments of %s's unfinished jobs have reached the limit of %d GiB: wait for some to end, or use one script with arguments", user, api.MaxQueuedBytes>>30)
	}
	return nil
}
