package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
)

const (
	// hugePage aligns the freeing of input. A pipe shares the backlog's pages, and freeing part of a page zeroes it.
	hugePage = 2 << 20
	// outputTail is more than a pipe or a terminal holds. It bounds what is read after the exit, since a background process may write on.
	outputTail = 2 << 20
)

// relay moves a task's bytes for one visit. Each byte waits in a backlog, at its
// offset in its stream, until the other side has it. Between a pipe and its backlog
// bytes move in one system call, so an agent that is killed loses and repeats none.
type relay struct {
	task           *supervisor.Task
	visit          *visit
	stdout, stderr *outflow
	stdin          inflow
	// hurried ends when output is to be read no further than the exit.
	hurried context.Context
	hurry   context.CancelFunc
}

// relayTask returns nil when the client lets go of the task.
func relayTask(ctx context.Context, task *supervisor.Task, placement uint64, v *visit) error {
	r := &relay{
		task: task, visit: v,
		stdout: &outflow{from: cmp.Or(task.Terminal, task.Stdout), backlog: task.StdoutBacklog, terminal: task.Terminal != nil, room: make(chan struct{}, 1)},
		stderr: &outflow{from: task.Stderr, backlog: task.StderrBacklog, room: make(chan struct{}, 1)},
		stdin:  inflow{to: cmp.Or(task.Terminal, task.Stdin), backlog: task.StdinBacklog, terminal: task.Terminal != nil, more: make(chan struct{}, 1)},
	}
	r.hurried, r.hurry = context.WithCancel(ctx)
	defer r.hurry()
	if task.Terminal != nil {
		r.hurry()
	}
	if err := r.take(v.first); err != nil {
		return err
	}
	send(ctx, v.out, &api.TaskOutput{Placement: placement})
	errLetGo := errors.New("the client let go")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.carryOutput(ctx) })
	group.Go(func() error { return r.carryInput(ctx) })
	group.Go(func() error {
		defer r.interrupt()
		for {
			select {
			case input, open := <-v.in:
				if !open {
					return errLetGo
				} else if err := r.take(input); err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	if err := group.Wait(); !errors.Is(err, errLetGo) {
		return err
	}
	return nil
}

// interrupt ends each wait for the task's files. Closing them could strand bytes between a terminal and its backlog.
func (r *relay) interrupt() {
	for _, file := range []*os.File{r.stdin.to, r.stdout.from, r.stderr.from} {
		_ = file.SetDeadline(time.Now())
	}
}

func (r *relay) take(input *api.TaskInput) error {
	r.stdout.free(input.StdoutTaken)
	r.stderr.free(input.StderrTaken)
	if signal := syscall.Signal(input.Signal); signal != 0 {
		if r.task.Signal(signal); signal != syscall.SIGUSR1 && signal != syscall.SIGUSR2 {
			r.hurry()
		}
	}
	if size := input.Resize; size != nil && r.task.Terminal != nil {
		if raw, err := r.task.Terminal.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
			})
		}
	}
	return r.stdin.add(input)
}

// carryOutput sends all output and then the outcome. Pipes are read to their end, as in a pipeline. But on a
// terminal, or after a signal to end, a background process that keeps the output open is not waited for.
func (r *relay) carryOutput(parent context.Context) error {
	var outcome *api.Outcome
	group, ctx := errgroup.WithContext(parent)
	context.AfterFunc(ctx, r.interrupt)
	exited := make(chan struct{})
	group.Go(func() (err error) {
		defer close(exited)
		outcome, err = r.task.Wait(ctx)
		context.AfterFunc(r.hurried, r.interrupt)
		return err
	})
	carry := func(o *outflow, from int64, wrap func([]byte) *api.TaskOutput) error {
		emit := func(data []byte) { send(ctx, r.visit.out, wrap(data)) }
		if err := o.carry(ctx, from, emit); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if <-exited; outcome == nil {
			return nil
		}
		o.tail = outputTail
		return o.carry(ctx, o.sent, emit)
	}
	group.Go(func() error {
		return carry(r.stdout, r.visit.first.StdoutTaken, func(data []byte) *api.TaskOutput { return &api.TaskOutput{Stdout: data} })
	})
	if r.stderr.from != nil {
		group.Go(func() error {
			return carry(r.stderr, r.visit.first.StderrTaken, func(data []byte) *api.TaskOutput { return &api.TaskOutput{Stderr: data} })
		})
	}
	if err := group.Wait(); err != nil || parent.Err() != nil {
		return unlessInterrupted(err)
	}
	send(parent, r.visit.out, &api.TaskOutput{Outcome: outcome})
	return nil
}

// unlessInterrupted keeps an interruption from hiding its cause.
func unlessInterrupted(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// outflow is one of a task's outputs.
type outflow struct {
	from, backlog *os.File
	terminal      bool
	// taken is how much the client has, and room hears that it grew.
	taken atomic.Int64
	room  chan struct{}
	sent  int64
	// tail, once set, is how much more is read, without waiting.
	tail int64
}

func (o *outflow) free(taken int64) {
	if o.taken.Swap(taken) < taken {
		punch(o.backlog, taken)
		nudge(o.room)
	}
}

// carry emits the output from an offset to its end.
func (o *outflow) carry(ctx context.Context, from int64, emit func([]byte)) error {
	size, err := o.backlog.Seek(0, io.SeekEnd)
	for o.sent = from; err == nil && ctx.Err() == nil; {
		switch {
		case o.sent < size:
			data := make([]byte, min(size-o.sent, api.TaskChunk))
			if _, err = o.backlog.ReadAt(data, o.sent); err == nil {
				emit(data)
				o.sent += int64(len(data))
			}
		case size-o.taken.Load() > api.TaskWindow-api.TaskChunk:
			select {
			case <-o.room:
			case <-ctx.Done():
			}
		default:
			var n int64
			if n, err = o.fill(size); n == 0 {
				return err
			}
			size += n
		}
	}
	return cmp.Or(err, ctx.Err())
}

// fill adds the task's next output to the backlog, and gives zero at its end.
func (o *outflow) fill(size int64) (n int64, err error) {
	raw, err := o.from.SyscallConn()
	if err != nil {
		return 0, err
	}
	move := func(fd int) (int64, error) {
		if !o.terminal {
			return splice(fd, int(o.backlog.Fd()), &size)
		}
		var buffer [4096]byte
		n, err := unix.Read(fd, buffer[:])
		if n > 0 {
			n, err = o.backlog.WriteAt(buffer[:n], size)
		} else if errors.Is(err, unix.EIO) {
			err = nil
		}
		return int64(max(n, 0)), err
	}
	switch {
	case o.tail == 0:
		n, err = whenReady(raw.Read, move)
	case o.tail > api.TaskChunk:
		err = raw.Control(func(fd uintptr) { n, _ = move(int(fd)) })
		o.tail -= n
	}
	return n, err
}

// inflow is a task's input. The backlog's position is how much the task has been given.
type inflow struct {
	// to is nil once the input is closed.
	to, backlog *os.File
	terminal    bool
	more        chan struct{}

	mutex sync.Mutex
	size  int64
	ended bool
}

// add bears repeats, since a client that resumes sends again all that it has not heard was taken.
func (i *inflow) add(input *api.TaskInput) error {
	if len(input.Stdin) == 0 && !input.StdinEnded {
		return nil
	}
	end := input.StdinOffset + int64(len(input.Stdin))
	given, err := i.backlog.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	} else if input.StdinOffset < 0 || input.StdinOffset > given+api.TaskWindow || end > given+api.TaskWindow {
		return fmt.Errorf("input at %d is outside the window, which begins at %d", input.StdinOffset, given)
	}
	if _, err := i.backlog.WriteAt(input.Stdin, input.StdinOffset); err != nil {
		return err
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.size, i.ended = max(i.size, end), i.ended || input.StdinEnded
	nudge(i.more)
	return nil
}

func (r *relay) carryInput(ctx context.Context) error {
	i := &r.stdin
	if i.to == nil {
		return nil
	}
	for told := int64(0); ctx.Err() == nil; {
		given, err := i.backlog.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		if given/hugePage > told/hugePage {
			punch(i.backlog, given/hugePage*hugePage)
		}
		if given > told {
			told = given
			send(ctx, r.visit.out, &api.TaskOutput{StdinTaken: given})
		}
		i.mutex.Lock()
		size, ended := i.size, i.ended
		i.mutex.Unlock()
		switch {
		case given < size:
			// A task may close its input, and then takes no more.
			if err := i.feed(given); errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EIO) {
				return nil
			} else if err != nil {
				return unlessInterrupted(err)
			}
		case ended && !i.terminal:
			r.task.CloseStdin()
			return nil
		default:
			select {
			case <-i.more:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// feed gives the task some of the backlog from its position on.
func (i *inflow) feed(given int64) error {
	if i.terminal {
		var buffer [4096]byte
		n, _ := i.backlog.ReadAt(buffer[:], given)
		n, err := i.to.Write(buffer[:n])
		_, seekErr := i.backlog.Seek(int64(n), io.SeekCurrent)
		return cmp.Or(err, seekErr)
	}
	raw, err := i.to.SyscallConn()
	if err == nil {
		_, err = whenReady(raw.Write, func(fd int) (int64, error) { return splice(int(i.backlog.Fd()), fd, nil) })
	}
	return err
}

func splice(from, to int, toOffset *int64) (int64, error) {
	n, err := unix.Splice(from, nil, to, toOffset, api.TaskChunk, unix.SPLICE_F_NONBLOCK)
	return max(int64(n), 0), os.NewSyscallError("splice", err) //nolint:unconvert // n is an int on 32-bit systems.
}

// whenReady makes a call that does not block, after waiting for its descriptor with a RawConn's Read or Write.
func whenReady(wait func(func(uintptr) bool) error, call func(fd int) (int64, error)) (n int64, err error) {
	waitErr := wait(func(fd uintptr) bool {
		for n, err = call(int(fd)); errors.Is(err, unix.EINTR); {
			n, err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return n, cmp.Or(waitErr, err)
}

// punch frees a backlog's memory below an offset.
func punch(backlog *os.File, below int64) {
	_ = unix.Fallocate(int(backlog.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, below)
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
