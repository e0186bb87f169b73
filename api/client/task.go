package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/batchd/batchd/api"
)

// TaskQuiet is how long a task may be out of reach before that is worth telling.
const TaskQuiet = 2 * time.Second

// Tasks reaches the Tasks service of a node.
func (c *Client) Tasks(node string) api.TasksClient {
	return api.NewTasksClient(c.Host(api.Host(api.Role_ROLE_AGENT, node)))
}

// Parts gives the parts of a job that runs on node. It asks no server.
func (c *Client) Parts(ctx context.Context, job api.JobID, node string) ([]*api.Part, error) {
	request := &api.GetPartsRequest{Job: job.Ref()}
	known, err := Call(ctx, c, c.Tasks(node).GetParts, request)
	if err == nil && len(known.Parts) < int(known.NodeCount) {
		known, err = Call(ctx, c, c.Tasks(known.Parts[0].Node).GetParts, request)
	}
	return known.GetParts(), err
}

// Task is a command inside a job, as its client sees it. It is run once.
type Task struct {
	Node   string
	Target *api.TaskTarget
	// Stdin may be nil. It is read from when the task has started, by a goroutine that ends with the next Read after Run.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Contact hears nil each time that the task is attached, and why once it has been out of reach for TaskQuiet.
	Contact func(err error)

	mutex sync.Mutex
	// changed is nudged, if a stream stands, when there is something to send.
	changed chan struct{}
	// input is what the task may not have yet. It begins at inputOffset, and room hears that it shrank.
	input       []byte
	inputOffset int64
	inputEnded  bool
	room        chan struct{}

	stdoutTaken, stderrTaken int64
	signals                  []syscall.Signal
	size                     *api.TerminalSize
	letGo                    bool
}

// ErrHungUp is how Run ends after HangUp.
var ErrHungUp = errors.New("the command was hung up")

// Signal signals the task's process group.
func (t *Task) Signal(signal syscall.Signal) {
	t.change(func() { t.signals = append(t.signals, signal) })
}

// Resize sets the size of the task's terminal.
func (t *Task) Resize(size *api.TerminalSize) { t.change(func() { t.size = size }) }

// HangUp ends the task as a closed terminal does.
func (t *Task) HangUp() { t.change(func() { t.letGo = true }) }

func (t *Task) change(apply func()) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	apply()
	nudge(t.changed)
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Run starts the task through its node's service and gives its outcome. It gives up on a
// node that does not answer within patience, but follows a task that has started through restarts of the daemons.
func (t *Task) Run(parent context.Context, node api.TasksClient, patience time.Duration) (*api.Outcome, error) {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	t.room = make(chan struct{}, 1)
	watch := watchContact(t.Contact, patience, cancel)
	defer watch.stop()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		outcome, err := t.visit(ctx, node, func(placement uint64) {
			watch.found()
			if !t.Target.Resume {
				t.Target = &api.TaskTarget{Job: t.Target.Job, Id: t.Target.Id, Start: onlyScript(t.Target), Placement: placement, Resume: true}
				go t.readInput(ctx)
			}
		})
		if _, local := errors.AsType[writeError](err); local || outcome != nil || errors.Is(err, ErrHungUp) || !Transient(err) {
			return outcome, err
		}
		if ctx.Err() == nil {
			watch.lost(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, cmp.Or(parent.Err(), fmt.Errorf("%w for %s within %v (%s)", ErrNoAnswer, t.Node, watch.patience, Message(watch.cause)))
		}
	}
}

// onlyScript leaves a command, and its environment, out of a resumed stream.
func onlyScript(target *api.TaskTarget) *api.TaskTarget_Script {
	return &api.TaskTarget_Script{Script: target.GetScript()}
}

// writeError is a failure of the task's Stdout or Stderr.
type writeError struct{ error }

// visit follows the task for as long as one stream lasts.
func (t *Task) visit(ctx context.Context, node api.TasksClient, attached func(placement uint64)) (*api.Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := node.Attach(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	// Receive gives the cause of a failed Send.
	_ = stream.Send(&api.TaskInput{Target: t.Target, StdoutTaken: t.stdoutTaken, StderrTaken: t.stderrTaken})
	output, err := stream.Receive()
	if err != nil {
		return nil, err
	}
	attached(output.Placement)
	var talking sync.WaitGroup
	defer talking.Wait()
	defer cancel()
	talking.Go(func() { t.talk(ctx, stream) })
	for output.Outcome == nil {
		if output, err = stream.Receive(); errors.Is(err, io.EOF) {
			return nil, ErrHungUp
		} else if err != nil {
			return nil, err
		} else if err := t.take(output); err != nil {
			return nil, writeError{err}
		}
	}
	// Letting go frees the node of the task at once, and not after its grace.
	t.HangUp()
	defer time.AfterFunc(TaskQuiet, cancel).Stop()
	for err == nil {
		_, err = stream.Receive()
	}
	return output.Outcome, nil
}

func (t *Task) take(output *api.TaskOutput) (err error) {
	if len(output.Stdout) > 0 {
		_, err = t.Stdout.Write(output.Stdout)
	} else if len(output.Stderr) > 0 {
		_, err = t.Stderr.Write(output.Stderr)
	}
	t.change(func() {
		t.stdoutTaken += int64(len(output.Stdout))
		t.stderrTaken += int64(len(output.Stderr))
		if taken := min(output.StdinTaken-t.inputOffset, int64(len(t.input))); taken > 0 {
			t.input, t.inputOffset = t.input[taken:], t.inputOffset+taken
			nudge(t.room)
		}
	})
	return err
}

func (t *Task) readInput(ctx context.Context) {
	if t.Stdin == nil {
		t.change(func() { t.inputEnded = true })
		return
	}
	buffer := make([]byte, api.TaskChunk)
	for ctx.Err() == nil {
		n, err := t.Stdin.Read(buffer)
		t.change(func() { t.input, t.inputEnded = append(t.input, buffer[:n]...), err != nil })
		if err != nil {
			return
		}
		for ctx.Err() == nil && t.inputFull() {
			select {
			case <-t.room:
			case <-ctx.Done():
			}
		}
	}
}

func (t *Task) inputFull() bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return len(t.input) > api.TaskWindow-api.TaskChunk
}

// told is what one stream has carried to the node.
type told struct {
	input, output int64
	ended         bool
	size          *api.TerminalSize
}

func (t *Task) talk(ctx context.Context, stream api.TasksAttachClientStream) {
	changed := make(chan struct{}, 1)
	t.change(func() { t.changed = changed })
	var so told
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		input, letGo := t.news(&so)
		for ; input != nil; input, letGo = t.news(&so) {
			if stream.Send(input) != nil {
				return
			}
		}
		if letGo {
			_ = stream.CloseSend()
			return
		}
	}
}

// news is the next message for the node, or nil if it knows all that matters.
func (t *Task) news(so *told) (_ *api.TaskInput, letGo bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	from := max(so.input, t.inputOffset)
	rest := t.input[from-t.inputOffset:]
	input := &api.TaskInput{
		StdoutTaken: t.stdoutTaken, StderrTaken: t.stderrTaken,
		StdinOffset: from, Stdin: rest[:min(len(rest), api.TaskChunk)], StdinEnded: t.inputEnded && len(rest) <= api.TaskChunk,
	}
	if t.size != so.size {
		input.Resize = t.size
	}
	if len(t.signals) > 0 {
		input.Signal, t.signals = uint32(t.signals[0]), t.signals[1:]
	}
	output := t.stdoutTaken + t.stderrTaken
	if t.letGo || len(rest) == 0 && input.StdinEnded == so.ended && input.Resize == nil && input.Signal == 0 && output-so.output < api.TaskWindow/4 {
		return nil, t.letGo
	}
	*so = told{from + int64(len(input.Stdin)), output, input.StdinEnded, t.size}
	return input, false
}

// contactWatch times how long a task has been out of reach.
type contactWatch struct {
	tell          func(error)
	quiet, giveUp *time.Timer
	patience      time.Duration

	mutex sync.Mutex
	// cause is nil while the task is attached, and after its end.
	cause error
}

func watchContact(tell func(error), patience time.Duration, giveUp func()) *contactWatch {
	w := &contactWatch{tell: tell, patience: patience, cause: errors.New("no reply"), giveUp: time.AfterFunc(patience, giveUp)}
	w.quiet = time.AfterFunc(TaskQuiet, func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		if w.cause != nil {
			w.tell(w.cause)
		}
	})
	return w
}

func (w *contactWatch) found() {
	w.stop()
	w.tell(nil)
}

func (w *contactWatch) lost(cause error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.cause == nil {
		w.patience = api.TaskPatience
		w.quiet.Reset(TaskQuiet)
		w.giveUp.Reset(w.patience)
	}
	w.cause = cause
}

func (w *contactWatch) stop() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.quiet.Stop()
	w.giveUp.Stop()
	w.cause = nil
}
