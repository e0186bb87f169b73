package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const (
	// watchWindow is how many unfinished members of a range are followed at once. The rest wait their turn.
	watchWindow = 256
	// arrayPause spaces the news of an array, which changes with every member.
	arrayPause = 20 * time.Millisecond
)

// watchers tells each open watch which of its jobs changed.
type watchers struct {
	mu       sync.Mutex
	byNumber map[uint64][]*watch
}

type watch struct {
	user    string
	due     signal
	changed map[uint64]bool
}

func (ws *watchers) add(w *watch, numbers []uint64) (remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byNumber == nil {
		ws.byNumber = map[uint64][]*watch{}
	}
	for _, number := range numbers {
		ws.byNumber[number] = append(ws.byNumber[number], w)
	}
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		for _, number := range numbers {
			if ws.byNumber[number] = slices.DeleteFunc(ws.byNumber[number], func(other *watch) bool { return other == w }); len(ws.byNumber[number]) == 0 {
				delete(ws.byNumber, number)
			}
		}
	}
}

func (ws *watchers) notify(numbers []uint64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, number := range numbers {
		for _, w := range ws.byNumber[number] {
			w.changed[number] = true
			w.due.raise()
		}
	}
}

func (ws *watchers) takeChanged(w *watch) (numbers []uint64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for number := range w.changed {
		numbers = append(numbers, number)
	}
	clear(w.changed)
	slices.Sort(numbers)
	return numbers
}

func (ws *watchers) watchedBy(user string, number uint64) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.ContainsFunc(ws.byNumber[number], func(w *watch) bool { return w.user == user })
}

// followed is what a watch still waits for under one job number.
type followed struct {
	ids  []api.JobID
	sent map[api.JobID]*api.Job
}

func follow(r records, targets []*api.Target) (map[uint64]*followed, []uint64, error) {
	jobs := map[uint64]*followed{}
	var numbers []uint64
	for _, target := range targets {
		job, err := r.whole(target)
		if err != nil {
			return nil, nil, err
		}
		f := jobs[job.Number]
		if f == nil {
			f = &followed{sent: map[api.JobID]*api.Job{}}
			jobs[job.Number], numbers = f, append(numbers, job.Number)
		}
		if len(target.Ranges) == 0 {
			f.ids = append(f.ids, job.ID())
			continue
		}
		for index := range memberIndices(job, target.Ranges) {
			f.ids = append(f.ids, api.JobID{Number: job.Number, Index: int64(index)})
		}
		if len(f.ids) > api.MaxArrayMembers+1 {
			return nil, nil, errManyTimesOver
		}
	}
	return jobs, numbers, nil
}

// advance passes on the jobs that changed, and forgets those that have finished.
func (f *followed) advance(r records, send func(*api.Job) error) error {
	var open []api.JobID
	seen := 0
	for ; seen < len(f.ids) && len(open) < watchWindow; seen++ {
		id := f.ids[seen]
		job, err := r.job(id)
		if err != nil {
			return err
		}
		if last := f.sent[id]; last != job && !proto.Equal(last, job) {
			if err := send(job); err != nil {
				return err
			}
		}
		if delete(f.sent, id); !job.State.Finished() {
			f.sent[id], open = job, append(open, id)
		}
	}
	f.ids = f.ids[seen-len(open):]
	copy(f.ids, open)
	return nil
}

func (b batchService) WatchJobs(ctx context.Context, request *api.WatchJobsRequest, stream api.BatchWatchJobsServerStream) error {
	t, u, view, err := b.reader(ctx)
	if err != nil {
		return err
	}
	f, err := parseFilter(&api.JobFilter{Ids: request.Ids})
	if err != nil {
		return err
	}
	jobs, changed, err := follow(records{view, b.history}, f.targets)
	if err != nil {
		return err
	}
	w := &watch{user: u.name(), due: newSignal(), changed: map[uint64]bool{}}
	defer t.watchers.add(w, changed)()
	for out := (pageWriter{send: stream.Send}); ; changed = t.watchers.takeChanged(w) {
		view, busyArray := b.replica.view(), false
		show := t.presenter(u, view)
		for _, number := range changed {
			if jobs[number] == nil {
				continue
			}
			err := jobs[number].advance(records{view, b.history}, func(job *api.Job) error {
				busyArray = busyArray || job.Array.GetPending() > 0
				return out.add(show.row(job))
			})
			if err != nil {
				return err
			}
			if len(jobs[number].ids) == 0 {
				delete(jobs, number)
			}
		}
		if err := out.flush(); err != nil || len(jobs) == 0 {
			return err
		}
		if busyArray {
			pause(ctx, arrayPause)
		}
		select {
		case <-w.due:
		case <-time.After(api.HeartbeatInterval):
		case <-t.proposer.term.Done():
			return errLeadershipLost
		case <-ctx.Done():
			return errLeadershipLost
		}
	}
}
