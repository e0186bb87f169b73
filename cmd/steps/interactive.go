package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/console"
)

const (
	// quietWait is how long a job waits before its user is told why.
	quietWait = time.Second
	// How long the job's own end is awaited after its command's. It explains a failure, and only confirms a success.
	verdictAfterSuccess, verdictAfterFailure = 2 * time.Second, 30 * time.Second
)

// interactiveJob is a job whose command waits for this process.
type interactiveJob struct {
	voice  Voice
	client *client.Client
	id     api.JobID
	// job is the last that was taken from news, which holds only the newest.
	job  *api.Job
	news chan watched
	// signals are those that end the wait for the job.
	signals chan os.Signal
}

// watched is a job as it has become, or why it is not known.
type watched struct {
	job *api.Job
	err error
}

// Attend waits for an interactive job that was just submitted, and runs its command on this terminal.
// ready is called whenever the command is about to start.
func (v Voice) Attend(ctx context.Context, c *client.Client, id api.JobID, ready func()) error {
	j := &interactiveJob{voice: v, client: c, id: id, news: make(chan watched, 1), signals: make(chan os.Signal, 1)}
	console.Notify(j.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(j.signals)
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { j.watch(ctx) })

	// A job that cannot start on one node is placed on another.
	for tried := uint64(0); ; {
		if err := j.awaitPlacement(ctx, tried); err != nil {
			return err
		}
		if j.job.State.Finished() {
			return j.exit()
		}
		tried = j.job.Run.Placement
		ready()
		outcome, err := j.attach(ctx)
		// The leader has something to add only if the command, or its placement, is over.
		if err != nil && !errors.Is(err, console.ErrMoot) && connect.CodeOf(err) != connect.CodeFailedPrecondition {
			return ExitWithTask(nil, err)
		}
		if !j.awaitVerdict(tried, err == nil && outcome.GetExitCode() == 0) {
			return ExitWithTask(outcome, err)
		}
	}
}

// watch keeps the job's stream open, which is how the leader knows that the job is still wanted.
func (j *interactiveJob) watch(ctx context.Context) {
	post := func(latest watched) {
		select {
		case <-j.news:
		default:
		}
		j.news <- latest
	}
	for ctx.Err() == nil {
		err := j.client.EachChange(ctx, []string{j.id.String()}, func(job *api.Job) { post(watched{job: job}) })
		if err == nil {
			return
		}
		// A command that is running needs no leader.
		if post(watched{err: err}); !errors.Is(err, client.ErrNoAnswer) {
			return
		}
	}
}

// awaitPlacement returns when the job has finished, or is ready on all the nodes of a placement other than tried.
func (j *interactiveJob) awaitPlacement(ctx context.Context, tried uint64) error {
	var shown *api.Job
	quiet, told := time.After(quietWait), ""
	for {
		j.voice.NoteStartFailures(os.Stderr, shown, cmp.Or(j.job, new(api.Job)))
		shown = j.job
		run := j.job.GetRun()
		switch {
		case j.job.GetState().Finished():
			return nil
		case run.GetPermitted() && run.Unready == 0 && run.Placement != tried:
			if told != "" {
				j.voice.Notef("job %s starts on %s", j.id, run.Parts[0].Node)
			}
			return nil
		case quiet == nil && j.job != nil && j.why() != told:
			// A new reason is told only if it lasts.
			quiet = time.After(quietWait)
		}
		select {
		case <-quiet:
			if quiet = nil; j.job != nil && j.why() != told {
				told = j.why()
				j.voice.Notef("job %s waits (Ctrl-C cancels it): %s", j.id, told)
			}
		case latest := <-j.news:
			if latest.err != nil {
				return latest.err
			}
			j.job = latest.job
		case received := <-j.signals:
			return j.cancel(ctx, received.(syscall.Signal))
		}
	}
}

func (j *interactiveJob) why() string {
	return cmp.Or(j.job.Detail, j.job.Reason, "it is "+j.job.State.Word())
}

func (j *interactiveJob) cancel(ctx context.Context, cause syscall.Signal) error {
	// A second signal ends this process, and the leader then cancels the job.
	signal.Stop(j.signals)
	request := &api.ControlJobsRequest{Key: client.NewKey(), Action: api.JobAction_JOB_ACTION_CANCEL, Filter: &api.JobFilter{Ids: []string{j.id.String()}}}
	if _, err := client.Call(ctx, j.client, j.client.ControlJobs, request); err != nil {
		return fmt.Errorf("cannot cancel job %s: %w", j.id, err)
	}
	j.voice.Notef("job %s is cancelled", j.id)
	return ExitStatus(exitSignalled + cause)
}

// attach runs the command on the job's first node. Signals are the command's meanwhile.
func (j *interactiveJob) attach(ctx context.Context) (*api.Outcome, error) {
	run, moot, done := j.job.Run, make(chan struct{}), make(chan struct{})
	var following sync.WaitGroup
	defer following.Wait()
	defer close(done)
	following.Go(func() {
		for over := sync.OnceFunc(func() { close(moot) }); ; {
			select {
			case latest := <-j.news:
				if j.job = cmp.Or(latest.job, j.job); j.left(run.Placement) {
					over()
				}
			case <-j.signals:
			case <-done:
				return
			}
		}
	})
	terminal := j.voice.Console()
	terminal.Moot = moot
	target := &api.TaskTarget{Job: j.id.Ref(), Placement: run.Placement, Start: &api.TaskTarget_Script{Script: true}}
	return terminal.Run(ctx, j.client, []console.Command{{Node: run.Parts[0].Node, Target: target}})
}

// left reports whether the job is done with a placement.
func (j *interactiveJob) left(placement uint64) bool {
	return j.job.State.Finished() || j.job.Run.GetPlacement() != placement
}

// awaitVerdict reports whether the leader has said in time what became of a placement.
func (j *interactiveJob) awaitVerdict(placement uint64, succeeded bool) bool {
	patience := time.After(verdictAfterFailure)
	if succeeded {
		patience = time.After(verdictAfterSuccess)
	}
	for !j.left(placement) {
		select {
		case latest := <-j.news:
			j.job = cmp.Or(latest.job, j.job)
		case <-j.signals:
			return false
		case <-patience:
			return false
		}
	}
	return true
}

// exit tells of any end but the command's own.
func (j *interactiveJob) exit() error {
	if j.job.Reason != api.ReasonExit {
		j.voice.NoteBadEnd(os.Stderr, j.job)
	}
	return ExitStatus(StatusOf(j.job))
}
