package history

import (
	bolt "go.etcd.io/bbolt"

	"github.com/batchd/batchd/api"
)

// maxRecent bounds the cost of Recent on a cluster that finishes jobs by the thousand.
const maxRecent = 10_000

// Recent gives the newest record of the last jobs and members that ended after a time.
func (s *Store) Recent(afterNs int64) (map[api.JobID]*api.Job, error) {
	recent, last := map[api.JobID]*api.Job{}, s.Last()
	err := s.view(func(tx *bolt.Tx) error {
		for number := last; number > 0 && last-number < maxRecent; number-- {
			job, err := recordAt(tx, numberKey(number))
			if err != nil {
				return err
			}
			// A node may report an end long after it, so the records are in the order of their last events.
			if events := job.Events; len(events) > 0 && events[len(events)-1].TimeNs <= afterNs {
				break
			}
			if recent[job.ID()] == nil {
				recent[job.ID()] = job
			}
		}
		return nil
	})
	return recent, err
}
