package supervisor

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
)

// steadyTimeout outlasts the grace of a part that is ending.
const steadyTimeout = Grace + time.Second

// upgrade execs the binary of an agent that has another. The process stays, and with it its jobs' parentage.
// It returns if there is no need, and with the cause if it cannot. No agent is attached meanwhile.
func (s *supervisor) upgrade(listener *net.UnixListener, a arrival) error {
	if a.binary == nil || a.hello.Format < api.Format || isOwnBinary(a.binary) {
		return nil
	}
	for deadline := time.Now().Add(steadyTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if err := s.execIfSteady(listener, a); err != nil {
			return err
		}
	}
	return errors.New("a job is stuck in starting or ending")
}

func isOwnBinary(binary *os.File) bool {
	// Both are opened, since an overlay may describe a path and an open file differently.
	own, err := os.Open("/proc/self/exe")
	if err != nil {
		return true
	}
	defer own.Close()
	ours, err1 := own.Stat()
	theirs, err2 := binary.Stat()
	return err1 != nil || err2 != nil || os.SameFile(ours, theirs)
}

// execIfSteady holds off the reaper and every timer, so an exit from here on is left for the successor to reap.
func (s *supervisor) execIfSteady(listener *net.UnixListener, a arrival) error {
	s.children.reaping.Lock()
	defer s.children.reaping.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	handover := &api.Handover{Hello: a.hello, Containment: string(s.tree.Kind), Lease: s.lease.Renewal()}
	for _, p := range s.parts {
		if p.running || !p.steady() {
			return nil
		}
		handover.Parts = append(handover.Parts, p.hand())
	}
	if err := s.journal.sync(); err != nil {
		return err
	}
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	note, err := unix.MemfdCreate("batchd-handover", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(note), "handover")
	defer file.Close()
	handover.Listener, handover.LastGroup = int32(descriptor(socket)), s.tree.Hand()
	if _, err := file.WriteAt(appendMessage(nil, handover), 0); err != nil {
		return err
	}
	kept := append(descriptorsOf(handover), note)
	setInherited(kept, true)
	defer setInherited(kept, false)
	return syscall.Exec(fmt.Sprint("/proc/self/fd/", descriptor(a.binary)), []string{Name, s.home.Name(), strconv.Itoa(note)}, nil)
}

// descriptor is Fd without its switch to blocking.
func descriptor(file *os.File) (fd int) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(number uintptr) { fd = int(number) })
	}
	return fd
}

func descriptorsOf(handover *api.Handover) []int {
	fds := []int{homeFD, int(handover.Listener)}
	for _, part := range handover.Parts {
		for _, t := range part.Tasks {
			for _, fd := range t.Files {
				fds = append(fds, int(fd))
			}
		}
	}
	return fds
}

func setInherited(fds []int, inherited bool) {
	flags := unix.FD_CLOEXEC
	if inherited {
		flags = 0
	}
	for _, fd := range fds {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flags)
	}
}

// steady reports whether a part is between steps of its start or its end, and so can be described.
func (p *part) steady() bool {
	return p.ended() || p.live() && p.group != nil && len(p.freeze.deferred) == 0 && (p.script == nil || p.state.Report.StartedAtNs != 0)
}

func (p *part) hand() *api.HandedPart {
	handed := &api.HandedPart{State: p.state, KeptTmp: p.keptTmp}
	for id, t := range p.tasks {
		files := map[string]int32{}
		for name, fd := range t.far {
			files[name] = int32(fd)
		}
		handed.Tasks = append(handed.Tasks, &api.HandedTask{Id: id, Pid: int64(t.pid), Files: files, Outcome: t.outcome})
	}
	if p.ended() {
		return handed
	}
	handed.Spec, handed.Group, handed.Files, handed.Env = p.spec, p.group.Hand(), p.files, p.env
	handed.Pinned, handed.Lent = cgroup.Convert[int64](p.pinned), p.freeze.lent
	handed.SignalCount, handed.HeldSignals, handed.Disturbed = p.signalCount, cgroup.Convert[int64](p.heldSignals), p.disturbed
	handed.WalltimeNs, handed.UsedNs, handed.CutOffNs = int64(p.walltime.limit), int64(p.walltime.used()), int64(p.freeze.timeCutOff())
	if p.script != nil {
		handed.ScriptPid = int64(p.script.pid)
	}
	return handed
}

// readHandover takes over the descriptors that it names.
func readHandover(fd string) (*api.Handover, error) {
	number, err := strconv.Atoi(fd)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(number), "handover")
	defer file.Close()
	data, err := io.ReadAll(file)
	handover := &api.Handover{}
	if err := errors.Join(err, proto.Unmarshal(data, handover)); err != nil {
		return nil, fmt.Errorf("cannot read what the last binary handed over: %w", err)
	}
	setInherited(descriptorsOf(handover), false)
	return handover, nil
}

// resumeSupervisor goes on where the last binary left off. If it fails, the process ends and its successor ends the jobs.
func resumeSupervisor(home *os.File, handover *api.Handover) (*supervisor, error) {
	j, err := openJournal(home)
	if err != nil {
		return nil, err
	} else if j.damage != nil {
		return nil, j.damage
	}
	tree := cgroup.Reopen(j.footprint.Tree, cgroup.Kind(handover.Containment), handover.LastGroup)
	if string(tree.Kind) != handover.Containment {
		return nil, fmt.Errorf("jobs are held by %s, which is no longer available", handover.Containment)
	}
	var states []*api.PartState
	for _, handed := range handover.Parts {
		states = append(states, copyState(handed.State))
	}
	// After a failure here, the journal's next write is a whole snapshot.
	logJournalError(j.begin(j.footprint, states))
	s := newSupervisor(home, j, reopenScratch(j.footprint.Scratch), tree, cgroup.ReadCores())
	s.node.Store(handover.Hello)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renew(handover.Lease)
	for _, handed := range handover.Parts {
		if err := s.adopt(handed); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// adopt takes up a part. s.mu is held.
func (s *supervisor) adopt(handed *api.HandedPart) (err error) {
	state := handed.State
	p := s.addPart(state.Report.Placement, state)
	p.keptTmp, p.tasks = handed.KeptTmp, map[string]*task{}
	for _, t := range handed.Tasks {
		p.tasks[t.Id] = &task{pid: int(t.Pid), far: map[string]int{}, outcome: t.Outcome}
		for name, fd := range t.Files {
			p.tasks[t.Id].far[name] = int(fd)
		}
	}
	if p.ended() {
		return nil
	}
	if p.group, err = s.tree.Adopt(handed.Group); err != nil {
		return err
	}
	p.spec, p.files, p.env = handed.Spec, handed.Files, handed.Env
	p.signalCount, p.heldSignals, p.disturbed = handed.SignalCount, cgroup.Convert[unix.Signal](handed.HeldSignals), handed.Disturbed
	p.walltime.limit, p.walltime.before = time.Duration(handed.WalltimeNs), time.Duration(handed.UsedNs)
	p.pinned, p.freeze.lent, p.freeze.cutOff = cgroup.Convert[int](handed.Pinned), handed.Lent, time.Duration(handed.CutOffNs)
	if !handed.Lent {
		s.cores.TakeThese(p.pinned)
	}
	watch := func(pid int, ended func(*api.Outcome)) {
		p.processes++
		s.children.adopt(pid, p.reaper(p.group, ended))
	}
	if handed.ScriptPid != 0 {
		if p.script = (&script{pid: int(handed.ScriptPid)}); p.tasks[ScriptTask] == nil {
			watch(p.script.pid, p.scriptExited)
		}
	}
	for id, t := range p.tasks {
		if t.outcome == nil {
			watch(t.pid, func(outcome *api.Outcome) { p.taskExited(id, outcome) })
		}
	}
	p.post(func() {
		p.watchMemory()
		p.applyFreeze()
	})
	return nil
}

// reopenScratch points the jobs' batchd at this binary. A directory that is gone is made again when a job next starts.
func reopenScratch(path string) *scratch {
	s := &scratch{path: path}
	if !isOwnDir(path) {
		return s
	}
	err := s.lock()
	bin, next := path+"/"+binDir, path+"/"+binDir+".next"
	if err == nil {
		err = linkBinary(next)
	}
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, next, unix.AT_FDCWD, bin, unix.RENAME_EXCHANGE)
	}
	if err = errors.Join(err, os.RemoveAll(next)); err != nil {
		slog.Warn("jobs keep the batchd of the last binary", "error", err)
	}
	return s
}
