package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

// task is a process whose input and output the agent carries.
type task struct {
	pid int
	// far is the supervisor's ends of its pipes or terminal, and its backlogs, by name.
	far     map[string]int
	outcome *api.Outcome
	waiters []call
}

// call is a task order that waits for its reply.
type call struct {
	link *link
	id   uint64
}

func (c call) reply(reply *api.TaskReply, fds ...int) {
	if c.id != 0 {
		reply.Call = c.id
		c.link.send(&api.SupervisorEvent{Event: &api.SupervisorEvent_Reply{Reply: reply}}, fds...)
	}
}

func (c call) fail(message string) { c.reply(&api.TaskReply{Error: message}) }

func (p *part) obeyTask(order *api.TaskOrder, c call) {
	if order.GetList() {
		c.reply(&api.TaskReply{Ids: p.openTasks()})
		return
	}
	// A job's nodes freeze and thaw at slightly different times, so a start must wait and not fail.
	// Without a freezer, SIGCONT would let a task run.
	if p.state.Frozen && p.live() && (order.GetStart() != nil || order.GetSignal() == uint32(unix.SIGCONT)) {
		p.freeze.deferred = append(p.freeze.deferred, func() { p.obeyTask(order, c) })
		return
	}
	if program := order.GetStart(); program != nil && p.tasks[order.Id] == nil {
		if err := p.startProgram(order.Id, program); err != nil {
			c.fail(err.Error())
			return
		}
	}
	t := p.tasks[order.Id]
	if t == nil {
		c.fail(fmt.Sprintf("the job has no task %q on this node", order.Id))
		return
	}
	switch o := order.Order.(type) {
	case *api.TaskOrder_Start, *api.TaskOrder_Attach:
		t.attach(c)
	case *api.TaskOrder_Wait:
		t.waiters = append(t.waiters, c)
		t.answer()
	case *api.TaskOrder_CloseStdin:
		t.closeFar(stdinFile)
	case *api.TaskOrder_Signal:
		if t.outcome == nil {
			_ = unix.Kill(-t.pid, unix.Signal(o.Signal))
		}
	case *api.TaskOrder_Release:
		t.release()
	}
}

func (p *part) openTasks() (ids []string) {
	for id, t := range p.tasks {
		if len(t.far) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func (p *part) startProgram(id string, program *api.Program) error {
	switch {
	case !p.live():
		return errors.New("the job has ended on this node")
	case len(program.Args) == 0:
		return errors.New("the task has no command")
	case id == ScriptTask:
		return fmt.Errorf("the task ID %q is kept for an interactive job's script", id)
	}
	args := append([]string{umaskOf(program), cmp.Or(program.Dir, "/")}, program.Args...)
	cmd := wrap(taskWrapper, environment(program.Env, p.env), args...)
	cmd.files = make([]uintptr, 3)
	_, err := p.startTask(id, cmd, program.Terminal)
	return err
}

// startTask runs a command with its first three descriptors on new pipes or a new terminal.
func (p *part) startTask(id string, cmd command, size *api.TerminalSize) (pid int, err error) {
	t := &task{far: map[string]int{}}
	var near []int
	if cmd.terminal = size != nil; cmd.terminal {
		near, err = t.openTerminal(size)
	} else {
		near, err = t.openPipes()
	}
	defer closeFDs(near...)
	if err == nil {
		err = t.openBacklogs()
	}
	for i := 0; i < 3 && err == nil; i++ {
		fd := near[i%len(near)]
		cmd.files[i] = uintptr(fd)
		// Opening /dev/stdout, or the terminal by its name, checks the owner.
		err = giveFD(p.spec.Owner, fd)
	}
	if err == nil {
		t.pid, err = p.spawn(p.group, cmd, func(outcome *api.Outcome) { p.taskExited(id, outcome) })
	}
	if err != nil {
		t.release()
		return 0, err
	}
	if p.tasks == nil {
		p.tasks = map[string]*task{}
	}
	p.tasks[id] = t
	return t.pid, nil
}

func (p *part) taskExited(id string, outcome *api.Outcome) {
	t := p.tasks[id]
	t.outcome = outcome
	if t.answer(); id == ScriptTask {
		p.scriptExited(outcome)
	} else {
		p.group.Disown(t.pid)
	}
}

func (t *task) openBacklogs() error {
	for _, name := range []string{stdinFile, stdoutFile, stderrFile} {
		fd, err := unix.MemfdCreate("batchd-"+name, unix.MFD_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("memfd_create", err)
		}
		t.far[name+backlogSuffix] = fd
	}
	return nil
}

func (t *task) openPipes() (near []int, err error) {
	for _, name := range []string{stdinFile, stdoutFile, stderrFile} {
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return near, os.NewSyscallError("pipe", err)
		}
		if name == stdinFile {
			slices.Reverse(pipe[:])
		}
		t.far[name], near = pipe[0], append(near, pipe[1])
		if err := unix.SetNonblock(pipe[0], true); err != nil {
			return near, err
		}
	}
	return near, nil
}

// openTerminal works on bare descriptors, because the master must stay non-blocking and the other side must not be.
func (t *task) openTerminal(size *api.TerminalSize) (near []int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, pathError("open", "/dev/ptmx", err)
	}
	t.far[terminalFile] = master
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)}))
	if err != nil {
		return nil, fmt.Errorf("cannot set up a terminal: %w", err)
	}
	path := fmt.Sprint("/dev/pts/", number)
	fd, err := unix.Open(path, flags, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	// The owner's group is not the tty group, and gets no right to write here.
	return []int{fd}, unix.Fchmod(fd, 0o600)
}

func (t *task) attach(c call) {
	if len(t.far) == 0 {
		c.fail("the task's input and output are closed")
		return
	}
	names := slices.Collect(maps.Keys(t.far))
	var copies []int
	for _, name := range names {
		fd, err := unix.FcntlInt(uintptr(t.far[name]), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			closeFDs(copies...)
			c.fail("cannot attach to the task: " + err.Error())
			return
		}
		copies = append(copies, fd)
	}
	c.reply(&api.TaskReply{Files: names}, copies...)
}

func (t *task) answer() {
	if t.outcome != nil {
		for _, c := range t.waiters {
			c.reply(&api.TaskReply{Outcome: t.outcome})
		}
		t.waiters = nil
	}
}

func (t *task) closeFar(name string) {
	if fd, open := t.far[name]; open {
		unix.Close(fd)
		delete(t.far, name)
	}
}

func (t *task) release() {
	for name := range t.far {
		t.closeFar(name)
	}
}
