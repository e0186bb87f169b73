// Package console joins commands inside a job to this process's input, output,
// terminal and signals. It never leaves a terminal in raw mode.
package console

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

// Command is a task to run on a node.
type Command struct {
	Node   string
	Target *api.TaskTarget
}

// Console runs one set of commands.
type Console struct {
	// Terminal gives a single command a terminal, if this process has one for all three streams.
	Terminal bool
	// NoInput leaves standard input unread.
	NoInput bool
	// Notef tells the user of a node that is out of reach.
	Notef func(format string, args ...any)
	// Moot, once closed, gives up on commands that are out of reach.
	Moot <-chan struct{}

	tasks []*client.Task
	// script marks an interactive job, which ends with its terminal.
	script bool
	// terminal is nil for pipes.
	terminal *terminal
	// contacts carries each task's Contact to the one goroutine that handles signals and the terminal.
	contacts chan contact
}

type contact struct {
	task *client.Task
	err  error
}

// Signalled means that the console gave up on its commands because of a signal.
type Signalled syscall.Signal

func (s Signalled) Error() string { return "ended by " + syscall.Signal(s).String() }

// ErrMoot means that the console gave up because Moot was closed.
var ErrMoot = errors.New("the command is out of reach, and its job has moved on")

// Run gives the outcome of the first command that failed, or else of any. One that cannot be run ends the others.
func (c *Console) Run(parent context.Context, daemon *client.Client, commands []Command) (*api.Outcome, error) {
	ctx, giveUp := context.WithCancelCause(parent)
	defer giveUp(nil)
	flush := c.prepare(ctx, commands)
	defer flush()
	signals := make(chan os.Signal, 16)
	Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGCONT)
	defer signal.Stop(signals)
	var attending sync.WaitGroup
	attending.Go(func() { giveUp(c.attend(ctx, signals)) })
	defer attending.Wait()
	defer giveUp(nil)

	group, running := errgroup.WithContext(ctx)
	outcomes, nodes := make([]*api.Outcome, len(c.tasks)), map[string]api.TasksClient{}
	for i, task := range c.tasks {
		if nodes[task.Node] == nil {
			nodes[task.Node] = daemon.Tasks(task.Node)
		}
		node := nodes[task.Node]
		group.Go(func() (err error) {
			outcomes[i], err = task.Run(running, node, daemon.Patience)
			return err
		})
	}
	if err := group.Wait(); errors.Is(err, client.ErrHungUp) {
		return nil, Signalled(syscall.SIGHUP)
	} else if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return outcomes[max(0, slices.IndexFunc(outcomes, func(o *api.Outcome) bool { return o.GetExitCode() != 0 }))], nil
}

// Notify is signal.Notify for those that this process was not told to ignore, as by nohup.
func Notify(to chan<- os.Signal, signals ...os.Signal) {
	if signals = slices.DeleteFunc(signals, signal.Ignored); len(signals) > 0 {
		signal.Notify(to, signals...)
	}
}

// prepare makes the tasks. flush writes their last lines.
func (c *Console) prepare(ctx context.Context, commands []Command) (flush func()) {
	c.contacts, c.script = make(chan contact), commands[0].Target.GetScript()
	var writers []*lineWriter
	turn := new(sync.Mutex)
	for _, command := range commands {
		task := &client.Task{Node: command.Node, Target: command.Target, Stdout: os.Stdout, Stderr: os.Stderr}
		task.Contact = func(err error) {
			// The second message is taken only once the first is acted on, so the terminal is raw before any output.
			for _, news := range []contact{{task, err}, {}} {
				select {
				case c.contacts <- news:
				case <-ctx.Done():
				}
			}
		}
		if len(commands) > 1 {
			stdout, stderr := &lineWriter{to: os.Stdout, turn: turn}, &lineWriter{to: os.Stderr, turn: turn}
			task.Stdout, task.Stderr, writers = stdout, stderr, append(writers, stdout, stderr)
		} else if !c.NoInput && !inBackground() {
			task.Stdin = os.Stdin
			if c.Terminal && hasTerminal() {
				c.terminal = new(terminal)
				task.Target.Terminal, task.Stdin = c.terminal.size(), hangUpAtEnd{task}
			}
		}
		c.tasks = append(c.tasks, task)
	}
	return func() {
		for _, w := range writers {
			w.flush()
		}
	}
}

// hangUpAtEnd reads the terminal, which ends only when it is closed.
type hangUpAtEnd struct{ task *client.Task }

func (h hangUpAtEnd) Read(data []byte) (int, error) {
	n, err := os.Stdin.Read(data)
	if err != nil {
		h.task.HangUp()
		return n, io.EOF
	}
	return n, nil
}

// attend passes on signals and keeps the terminal's mode. It returns why to give up, or nil when ctx ends.
func (c *Console) attend(ctx context.Context, signals <-chan os.Signal) error {
	defer c.terminal.restore()
	lost := map[*client.Task]bool{}
	for {
		var moot <-chan struct{}
		if len(lost) > 0 {
			moot = c.Moot
		}
		select {
		case <-ctx.Done():
			return nil
		case <-moot:
			return ErrMoot
		case news := <-c.contacts:
			if news.task != nil {
				c.hear(news, lost)
			}
		case received := <-signals:
			if err := c.pass(received.(syscall.Signal), len(lost) > 0); err != nil {
				return err
			}
		}
	}
}

func (c *Console) hear(news contact, lost map[*client.Task]bool) {
	if news.err == nil {
		delete(lost, news.task)
		c.terminal.makeRaw(news.task)
		return
	}
	// Out of raw mode, Ctrl-C gives up.
	c.terminal.restore()
	if lost[news.task] = true; len(lost) == 1 {
		c.Notef("%s is out of reach, and is being tried again: %s", news.task.Node, client.Message(news.err))
	}
}

func (c *Console) pass(signal syscall.Signal, outOfReach bool) error {
	first := c.tasks[0]
	switch {
	case signal == syscall.SIGWINCH || signal == syscall.SIGCONT:
		// While this process was stopped, its shell may have reset the terminal.
		if !outOfReach {
			c.terminal.refresh(first)
		}
	case signal == syscall.SIGHUP && c.script, c.terminal != nil && (signal == syscall.SIGHUP || signal == syscall.SIGTERM):
		// A shell on a terminal ignores SIGTERM.
		if first.HangUp(); outOfReach {
			return Signalled(signal)
		}
	default:
		for _, task := range c.tasks {
			task.Signal(signal)
		}
		if outOfReach && signal != syscall.SIGUSR1 && signal != syscall.SIGUSR2 {
			return Signalled(signal)
		}
	}
	return nil
}
