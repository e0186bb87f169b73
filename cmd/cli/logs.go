package cli

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

const (
	// A growing file is read again after the first pause, a quiet one ever less often.
	firstOutputPause = 20 * time.Millisecond
	lastOutputPause  = 250 * time.Millisecond
	// memberBatch is how many of an array's members are asked about at once.
	memberBatch = 500
)

func logsCommand(a *app) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs [-f] ID",
		Short: "Show a job's output",
		Long:  "Show a job's output, from whichever host has it. A separate error file goes to\nstderr. An array's members are shown one after another.",
		Example: `  batchd logs 42
  batchd logs -f 42          keep showing it until the job ends
  batchd logs '42[1-3]'`,
		Args: needs("one job ID", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := api.ParseTarget(args[0])
			if err != nil {
				return usageError{err}
			}
			c, err := a.dial()
			if err != nil {
				return err
			}
			return newOutputViewer(c, follow, os.Stdout, os.Stderr).showTarget(cmd.Context(), target)
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for more output until the job ends")
	return cmd
}

// followOutput shows the output of a job, an array or one member as it is
// written, and gives the job once it has finished and all is shown.
func followOutput(ctx context.Context, c *client.Client, id string, stdout, stderr io.Writer) (*api.Job, error) {
	job, err := c.Job(ctx, id)
	if err != nil {
		return nil, err
	}
	return newOutputViewer(c, true, stdout, stderr).showJob(ctx, job)
}

// outputViewer copies jobs' files, each byte once.
type outputViewer struct {
	c              *client.Client
	follow         bool
	stdout, stderr io.Writer
	// streams is how far the output and the errors of the present job have been shown.
	streams [2]streamCursor
}

func newOutputViewer(c *client.Client, follow bool, stdout, stderr io.Writer) *outputViewer {
	return &outputViewer{c: c, follow: follow, stdout: stdout, stderr: stderr}
}

func (v *outputViewer) showTarget(ctx context.Context, target *api.Target) error {
	id, single := target.Single()
	if !single {
		id = api.WholeJob(target.Number)
	}
	job, err := v.c.Job(ctx, id.String())
	switch {
	case err != nil:
		return err
	case !single:
		for range indexBatches(target.Ranges, job.Spec.GetArray().GetRanges()) {
			return v.showMembers(ctx, job, target.Ranges)
		}
		return fmt.Errorf("job %s has none of the members %s: see batchd status %[1]s", id, target.Text())
	case !v.follow && job.Attempt == 0 && job.GetRun().GetOutput() == nil && job.Array.GetStarted() == 0:
		notef(v.stderr, "job %s has not run, so it has no output: it is %s", id, joinSet("; ", job.State.Word(), job.Detail))
		return nil
	}
	_, err = v.showJob(ctx, job)
	return err
}

// showJob gives the job as it was when the last of its output was read.
func (v *outputViewer) showJob(ctx context.Context, job *api.Job) (*api.Job, error) {
	if job.Array == nil {
		return v.showOne(ctx, job)
	}
	err := v.showMembers(ctx, job, job.Spec.Array.Ranges)
	if v.follow && ctx.Err() == nil && (err == nil || err == errSomeOutputMissing) { //nolint:errorlint // never wrapped
		if err := v.c.EachChange(ctx, []string{job.ID().String()}, func(latest *api.Job) { job = latest }); err != nil {
			return nil, err
		}
	}
	return job, err
}

// errSomeOutputMissing follows the lines that name each member whose output could not be read.
const errSomeOutputMissing = exitStatus(exitFailure)

func (v *outputViewer) showMembers(ctx context.Context, array *api.Job, ranges []*api.IndexRange) (result error) {
	for batch := range indexBatches(ranges, array.Spec.Array.Ranges) {
		var members []*api.Job
		target := &api.Target{Number: array.Number, Ranges: batch}
		err := v.c.EachJob(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Ids: []string{target.Text()}}}, func(member *api.Job) error {
			members = append(members, member)
			return nil
		})
		if err != nil {
			return err
		}
		for _, member := range members {
			if _, err := v.showOne(ctx, member); ctx.Err() != nil || isNoAnswer(err) {
				return err
			} else if err != nil {
				notef(v.stderr, "%s", client.Message(err))
				result = errSomeOutputMissing
			}
		}
	}
	return result
}

// indexBatches yields the wanted indices that the array has, a few hundred at a time.
func indexBatches(wanted, array []*api.IndexRange) iter.Seq[[]*api.IndexRange] {
	return func(yield func([]*api.IndexRange) bool) {
		var batch []*api.IndexRange
		for index := range api.Indices(wanted) {
			if api.HasIndex(array, index) {
				batch = append(batch, &api.IndexRange{First: index, Last: index})
			}
			if len(batch) == memberBatch {
				if !yield(batch) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

// showOne shows a job that is no array.
func (v *outputViewer) showOne(ctx context.Context, job *api.Job) (_ *api.Job, err error) {
	v.streams = [2]streamCursor{}
	if v.follow && !job.State.Finished() {
		if job, err = v.copyUntilFinished(ctx, job); err != nil {
			return nil, err
		}
	}
	if _, err = v.copyNew(ctx, job); err != nil && ctx.Err() == nil && !isNoAnswer(err) {
		// A spool file may have been delivered since the job was read.
		if latest, lookup := v.c.Job(ctx, job.ID().String()); lookup == nil {
			_, err = v.copyNew(ctx, latest)
		}
	}
	if v.follow {
		voice.NoteBadEnd(v.stderr, job)
	}
	return job, err
}

// copyUntilFinished wakes on each change of the job, and on a timer for its files.
func (v *outputViewer) copyUntilFinished(parent context.Context, job *api.Job) (*api.Job, error) {
	id, changes := job.ID().String(), make(chan *api.Job, 1)
	watcher, ctx := errgroup.WithContext(parent)
	watcher.Go(func() error {
		defer close(changes)
		return v.c.EachChange(ctx, []string{id}, func(latest *api.Job) {
			// Only the newest word counts, so a slow reader of the output never stalls the watch.
			select {
			case <-changes:
			default:
			}
			changes <- latest
		})
	})
	voice.NoteStartFailures(v.stderr, nil, job)
	for pause, warned := firstOutputPause, false; ; {
		select {
		case latest, open := <-changes:
			if !open {
				return job, watcher.Wait()
			}
			voice.NoteStartFailures(v.stderr, job, latest)
			if job, pause = latest, firstOutputPause; job.State != api.Running {
				continue
			}
		case <-time.After(pause):
			pause = min(2*pause, lastOutputPause)
		}
		// While an attempt starts, nobody knows yet where in the file the last one's bytes end.
		if job.State.Finished() || job.State == api.Starting {
			continue
		}
		// A file that is being delivered is missing for a moment, so only a lasting error is told.
		if n, err := v.copyNew(ctx, job); n > 0 {
			pause = firstOutputPause
		} else if err != nil && pause == lastOutputPause && !warned && ctx.Err() == nil {
			notef(v.stderr, "%s; still trying", client.Message(err))
			warned = true
		}
	}
}

// copyNew copies what the job's files have gained, and says how much that was.
func (v *outputViewer) copyNew(ctx context.Context, job *api.Job) (total int64, err error) {
	attempts := job.EarlierOutput
	if run := job.GetRun(); run.GetOutput() != nil {
		attempts = append(slices.Clip(attempts), &api.AttemptOutput{Attempt: job.Attempt, Output: run.Output, Error: run.Error})
	}
	for i, attempt := range attempts {
		var next *api.AttemptOutput
		if i+1 < len(attempts) {
			next = attempts[i+1]
		}
		for stream, of := range []func(*api.AttemptOutput) *api.Location{(*api.AttemptOutput).GetOutput, (*api.AttemptOutput).GetError} {
			cursor, at := &v.streams[stream], of(attempt)
			if at.GetPath() == "" || at.Path == os.DevNull || attempt.Attempt < cursor.attempt {
				continue
			}
			if cursor.moveTo(attempt.Attempt, at); cursor.runsOnInto(at, of(next)) {
				continue
			}
			n, readErr := v.c.ReadOutput(ctx, at, cursor.offset(at), []io.Writer{v.stdout, v.stderr}[stream])
			cursor.advance(at, n)
			switch total += n; {
			case readErr == nil:
			case isNoAnswer(readErr) || ctx.Err() != nil:
				return total, readErr
			case next != nil:
				notef(v.stderr, "cannot show attempt %d of job %s: %s", attempt.Attempt, job.ID(), client.Message(readErr))
			case err == nil:
				err = fmt.Errorf("cannot show the output of job %s: %s", job.ID(), client.Message(readErr))
			}
		}
	}
	return total, err
}
