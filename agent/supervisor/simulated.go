package supervisor

import (
	"cmp"
	"time"

	"github.com/batchd/batchd/api"
)

// SimulatedJournal is the supervisor's own journal on a simulation's files.
type SimulatedJournal struct{ j *journal }

// OpenSimulatedJournal takes over from the last supervisor as a new one does, and gives that one's parts.
// The files start empty, so that a short run sees them grow and change places.
func OpenSimulatedJournal(files [2]JournalFile, salt uint32, cause string, now time.Time) (SimulatedJournal, []*api.PartState, error) {
	j, err := readJournal(files, salt)
	if err != nil {
		return SimulatedJournal{}, nil, err
	}
	states := j.bereave(cause, now)
	return SimulatedJournal{j}, states, cmp.Or(j.damage, j.begin(&api.Footprint{}, states))
}

// Put records a state without waiting for the disk.
func (s SimulatedJournal) Put(state *api.PartState) error { return s.j.put(copyState(state)) }

// Commit returns once a state is on disk.
func (s SimulatedJournal) Commit(state *api.PartState) error { return s.j.commit(copyState(state)) }

// Sync returns once all that has been put is on disk.
func (s SimulatedJournal) Sync() error { return s.j.sync() }

// Forget drops a part.
func (s SimulatedJournal) Forget(placement uint64) error { return s.j.forget(placement) }
