package server

import (
	"cmp"
	"errors"
	"iter"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// filter is a JobFilter with its IDs read and in order.
type filter struct {
	*api.JobFilter
	targets []*api.Target
	// recent, unless nil, has the finished jobs and members to list from the history.
	recent map[api.JobID]*api.Job
}

func parseFilter(asked *api.JobFilter) (filter, error) {
	f := filter{JobFilter: cmp.Or(asked, &api.JobFilter{})}
	seen := map[string]bool{}
	for _, id := range f.Ids {
		target, err := api.ParseTarget(id)
		if err != nil {
			return f, invalid(err)
		}
		if text := target.Text(); !seen[text] {
			seen[text], f.targets = true, append(f.targets, target)
		}
	}
	slices.SortStableFunc(f.targets, func(a, b *api.Target) int { return firstID(a).Compare(firstID(b)) })
	return f, nil
}

func firstID(target *api.Target) api.JobID {
	if len(target.Ranges) == 0 {
		return api.WholeJob(target.Number)
	}
	return api.JobID{Number: target.Number, Index: int64(target.Ranges[0].First)}
}

func (f filter) wantsFinished() bool { return slices.ContainsFunc(f.States, api.JobState.Finished) }

func (f filter) matches(job *api.Job) bool {
	inState := func(state api.JobState) bool {
		return job.State == state || job.Array != nil && *job.Array.Members(state) > 0
	}
	return (len(f.Users) == 0 || slices.Contains(f.Users, job.Spec.User)) &&
		(len(f.Queues) == 0 || slices.Contains(f.Queues, job.Spec.Queue)) &&
		(len(f.States) == 0 || slices.ContainsFunc(f.States, inState))
}

// whole is the job or array that a target lies in. It refuses a target that names no member of it.
func (r records) whole(target *api.Target) (*api.Job, error) {
	job, err := r.job(api.WholeJob(target.Number))
	if err != nil || len(target.Ranges) == 0 {
		return job, err
	}
	for range memberIndices(job, target.Ranges) {
		return job, nil
	}
	return nil, noSuchMembers(job, target.Text())
}

// memberIndices yields an array's indices that are within the ranges, or all for no ranges.
func memberIndices(array *api.Job, ranges []*api.IndexRange) iter.Seq[uint32] {
	few, many := array.Spec.Array.GetRanges(), ranges
	if len(ranges) == 0 {
		return api.Indices(few)
	}
	if api.CountIndices(many) < api.CountIndices(few) {
		few, many = many, few
	}
	return func(yield func(uint32) bool) {
		for index := range api.Indices(few) {
			if api.HasIndex(many, index) && !yield(index) {
				return
			}
		}
	}
}

// list passes on what a filter names, each once and in ID order. With members, an array gives those and not itself.
func (r records) list(f filter, members, finished bool, visit func(*api.Job) error) error {
	whole := func(job *api.Job) error {
		if job.Array != nil && members && f.matches(job) {
			return r.eachMember(job, nil, f.recent, finished, visit)
		}
		return visit(job)
	}
	if len(f.targets) == 0 {
		return r.eachWith(f.recent, finished, whole)
	}
	for rest := f.targets; len(rest) > 0; {
		var job *api.Job
		var ranges []*api.IndexRange
		named := len(rest[0].Ranges) == 0
		for number := rest[0].Number; len(rest) > 0 && rest[0].Number == number; rest = rest[1:] {
			var err error
			if job, err = r.whole(rest[0]); err != nil {
				return err
			}
			ranges = append(ranges, rest[0].Ranges...)
		}
		if named {
			if err := whole(job); err != nil {
				return err
			}
		}
		if len(ranges) == 0 || named && members || !f.matches(job) {
			continue
		}
		if api.CountIndices(ranges) > 2*api.MaxArrayMembers {
			return errManyTimesOver
		}
		if err := r.eachMember(job, union(ranges), nil, finished, visit); err != nil {
			return err
		}
	}
	return nil
}

var errManyTimesOver = invalid(errors.New("the IDs name the same members many times over"))

// union makes ascending ranges of ones that may overlap or interleave.
func union(ranges []*api.IndexRange) (merged []*api.IndexRange) {
	if api.CheckIndexRanges(ranges) == nil {
		return ranges
	}
	var last *api.IndexRange
	for _, index := range slices.Compact(slices.Sorted(api.Indices(ranges))) {
		if last == nil || last.First != last.Last && index-last.Last != last.Step {
			last = &api.IndexRange{First: index, Last: index}
			merged = append(merged, last)
		}
		last.Step, last.Last = index-last.Last, index
	}
	return merged
}

// eachMember passes on an array's members in order. Those in the history come only with finished, and then from recent if it is not nil.
func (r records) eachMember(array *api.Job, ranges []*api.IndexRange, recent map[api.JobID]*api.Job, finished bool, visit func(*api.Job) error) (err error) {
	for index := range memberIndices(array, ranges) {
		id := api.JobID{Number: array.Number, Index: int64(index)}
		member := cmp.Or(r.view.Record(id), fsm.Member(array, index), recent[id])
		if member == nil && finished && recent == nil {
			if member, err = r.job(id); err != nil {
				return err
			}
		}
		if member != nil && (finished || !member.State.Finished()) {
			if err := visit(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// each passes on jobs and arrays in order: the unfinished ones, or all.
func (r records) each(finished bool, visit func(*api.Job) error) error {
	return r.eachWith(nil, finished, visit)
}

// eachWith is each, with recent in place of the history if it is not nil.
func (r records) eachWith(recent map[api.JobID]*api.Job, finished bool, visit func(*api.Job) error) error {
	if finished && recent == nil {
		if err := r.complete(); err != nil {
			return err
		}
	}
	past := pastJobs{records: r, done: !finished, whole: recent != nil}
	for id, job := range recent {
		if !id.IsMember() {
			past.page = append(past.page, job)
		}
	}
	slices.SortFunc(past.page, func(a, b *api.Job) int { return cmp.Compare(a.Number, b.Number) })
	for job := range r.view.Jobs() {
		if err := past.visitUpTo(job.Number, visit); err != nil {
			return err
		}
		if finished || !job.State.Finished() {
			if err := visit(job); err != nil {
				return err
			}
		}
	}
	return past.visitUpTo(r.view.LastJob+1, visit)
}

// pastJobs reads the history a page at a time, so that a slow reader holds no transaction open.
type pastJobs struct {
	records
	page  []*api.Job
	after uint64
	done  bool
	// whole means that page is all there is.
	whole bool
}

// visitUpTo passes on the jobs before a number, and skips that number, whose record in the state is the newer.
func (p *pastJobs) visitUpTo(number uint64, visit func(*api.Job) error) (err error) {
	for !p.done && (!p.whole || len(p.page) > 0) {
		if len(p.page) == 0 {
			if p.page, err = p.history.Jobs(p.after); err != nil {
				return storeError(err)
			}
			p.done = len(p.page) == 0
			continue
		}
		job := p.page[0]
		if job.Number > number {
			break
		}
		if p.page, p.after = p.page[1:], job.Number; job.Number < number {
			if err := visit(job); err != nil {
				return err
			}
		}
	}
	return nil
}
