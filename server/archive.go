package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/server/history"
)

const (
	// archivePause lets finished jobs gather, so that the history costs a few syncs a second at any rate.
	archivePause = 250 * time.Millisecond
	evictPause   = 2 * archivePause
	fetchTimeout = 30 * time.Second
)

// archive copies finished jobs from the state into this server's history.
func (s *server) archive(ctx context.Context) error {
	failing := false
	for s.archiveDue.wait(ctx) && pause(ctx, archivePause) {
		err := s.catchUpHistory(ctx, s.replica.view())
		if err != nil && ctx.Err() == nil {
			if !failing {
				s.log.Warn("the history is behind, and will be tried again", "error", err)
			}
			s.archiveDue.raise()
		}
		failing = err != nil
	}
	return nil
}

func (s *server) catchUpHistory(ctx context.Context, view *fsm.View) error {
	for s.history.Last() < view.Evicted {
		if err := s.fetchHistory(ctx); err != nil {
			return err
		}
		if s.history.Last() >= view.Evicted {
			s.log.Info("fetched the finished jobs that this server had missed")
		}
	}
	for s.history.Last() < view.LastFinished {
		var pager history.Pager
		for job := range view.Finished(s.history.Last()) {
			if pager.Add(job, view.Blob); pager.Full() {
				break
			}
		}
		if err := s.history.Append(&pager.Page); err != nil {
			return err
		}
	}
	return nil
}

// fetchHistory gets from a peer the next records that left the state before this server stored them.
func (s *server) fetchHistory(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	err := errors.New("no server that answers has the finished jobs that this one lacks")
	for _, peer := range s.probeServers(ctx, time.Second) {
		if peer.state.GetHistoryNumber() <= s.history.Last() {
			continue
		}
		var page *api.HistoryPage
		if page, err = s.daemon.Cluster(hostPort(peer.Address)).FetchHistory(ctx, &api.FetchHistoryRequest{After: s.history.Last()}); err == nil {
			return s.history.Append(page)
		}
	}
	return err
}

func (c clusterService) FetchHistory(ctx context.Context, request *api.FetchHistoryRequest) (*api.HistoryPage, error) {
	if err := serversOnly(ctx); err != nil {
		return nil, err
	}
	return c.history.Page(request.After)
}

// evict lets finished jobs leave the state once a majority, this server among them, has synced them.
func (t *term) evict(ctx context.Context) {
	for ok := true; ok; ok = t.waitFor(ctx, t.evictDue, forever) {
		for view := t.replica.view(); view.Evicted < view.LastFinished; view = t.replica.view() {
			synced := min(t.finished.Last(), syncedByMajority(t.histories(ctx)))
			// The pause lets the other servers store the same jobs from their own state.
			if !t.pause(ctx, evictPause) {
				return
			}
			if synced > view.Evicted {
				t.proposeEviction(ctx, synced)
			}
		}
	}
}

// proposeEviction gives way to a command that is reading the history, so that neither holds up others.
func (t *term) proposeEviction(ctx context.Context, upTo uint64) {
	if t.eviction.TryLock() {
		defer t.eviction.Unlock()
		_, _ = t.propose(ctx, &api.Command{Op: &api.Command_Evict{Evict: &api.EvictOp{HistoryNumber: upTo}}})
	}
}

func historiesOf(servers []probed) (numbers []uint64) {
	for _, server := range servers {
		if server.Suffrage == raft.Voter {
			numbers = append(numbers, server.state.GetHistoryNumber())
		}
	}
	return numbers
}

func syncedByMajority(numbers []uint64) uint64 {
	if len(numbers) == 0 {
		return 0
	}
	slices.Sort(numbers)
	return numbers[(len(numbers)-1)/2]
}

// records reads jobs from one view and from the history behind it.
type records struct {
	view    *fsm.View
	history History
}

// History is what a leader reads of the finished jobs that it has stored, as history.Store gives them.
type History interface {
	Last() uint64
	Job(id api.JobID) (*api.Job, error)
	Jobs(after uint64) ([]*api.Job, error)
	Members(target *api.Target, states []api.JobState, each func(*api.Job)) error
	Blob(hash []byte) (*api.Blob, error)
}

var errHistoryBehind = connect.NewError(connect.CodeUnavailable, "the leader's history lacks finished jobs, which it is fetching from the other servers; if none has them, see batchd cluster recover --help")

// complete keeps a gap in the history from looking like an unknown job.
func (r records) complete() error {
	if r.history.Last() < r.view.Evicted {
		return errHistoryBehind
	}
	return nil
}

func (r records) job(id api.JobID) (*api.Job, error) {
	if job := r.view.Job(id); job != nil {
		return job, nil
	}
	if r.view.Unissued(id.Number) {
		return nil, connect.Errorf(connect.CodeNotFound, "there is no job %d", id.Number)
	}
	if err := r.complete(); err != nil {
		return nil, err
	}
	job, err := r.history.Job(id)
	if job != nil || err != nil {
		return job, storeError(err)
	}
	if !id.IsMember() {
		return nil, r.missing(id)
	}
	array, err := r.job(api.WholeJob(id.Number))
	if err != nil {
		return nil, err
	}
	if member := fsm.Member(array, uint32(id.Index)); member != nil {
		return member, nil
	}
	return nil, noSuchMembers(array, id.String())
}

func noSuchMembers(job *api.Job, asked string) error {
	if job.Array == nil {
		return connect.Errorf(connect.CodeNotFound, "there is no job %.200s: job %d is not an array", asked, job.Number)
	}
	return connect.Errorf(connect.CodeNotFound, "there is no job %.200s: the array's indices are %.200s", asked, api.FormatIndexRanges(job.Spec.Array.Ranges))
}

func (r records) blob(hash []byte) (*api.Blob, error) {
	if blob := r.view.Blob(hash); blob != nil || len(hash) == 0 {
		return blob, nil
	}
	blob, err := r.history.Blob(hash)
	return blob, storeError(err)
}

func storeError(err error) error {
	if err == nil {
		return nil
	}
	return connect.Errorf(connect.CodeInternal, "the leader cannot read its history: %v", err)
}
