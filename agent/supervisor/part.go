package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
)

// part is one placement on this node. Everything that happens to it is a step posted
// to its inbox. One goroutine at a time runs the steps, and none when there are none.
type part struct {
	s         *supervisor
	placement uint64

	// These are guarded by s.mu.
	inbox     []func()
	running   bool
	alive     bool
	published *api.PartState

	// state is the next to be published.
	state  *api.PartState
	spec   *api.PartSpec
	group  *cgroup.Group
	pinned []int
	files  []string
	env    []string
	// keptTmp means that TMPDIR has outlasted the processes.
	keptTmp bool
	// processes counts those started and not yet reaped.
	processes int
	script    *script
	tasks     map[string]*task
	ending    *ending

	// note is the agent's latest, which is in state only once it is on disk.
	note        []byte
	signalCount uint32
	// heldSignals wait for the script to start, and for a thaw.
	heldSignals []unix.Signal
	// disturbed means that a stop, or the signal to checkpoint, came while the part had processes.
	disturbed   bool
	freeze      freeze
	walltime    walltime
	memoryCheck *time.Timer
}

// addPart takes the state of a part from an earlier supervisor, or nil for a new one. s.mu is held.
func (s *supervisor) addPart(placement uint64, known *api.PartState) *part {
	p := &part{s: s, placement: placement, published: known, state: &api.PartState{Report: &api.Report{Placement: placement}}}
	if known != nil {
		p.state = copyState(known)
	}
	if p.alive = !p.ended(); p.alive {
		s.working++
		if s.lapsed {
			p.setLapsed(true)
		}
	}
	s.parts[placement] = p
	return p
}

func copyState(state *api.PartState) *api.PartState {
	r := state.Report
	return &api.PartState{
		Report: &api.Report{Placement: r.Placement, Ready: r.Ready, StartedAtNs: r.StartedAtNs, Output: r.Output, Error: r.Error, Outcome: r.Outcome, Frozen: r.Frozen},
		Note:   state.Note, Launched: state.Launched, Frozen: state.Frozen, Stuck: state.Stuck, Suspension: state.Suspension,
	}
}

// post queues a step. s.mu is held.
func (p *part) post(step func()) {
	p.inbox = append(p.inbox, step)
	if !p.running {
		p.running = true
		p.s.working++
		go p.work()
	}
}

// later is post for those who do not hold s.mu.
func (p *part) later(step func()) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.post(step)
}

func (p *part) after(delay time.Duration, step func()) *time.Timer {
	return time.AfterFunc(delay, func() { p.later(step) })
}

func (p *part) work() {
	s := p.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(p.inbox) > 0 {
		steps := p.inbox
		p.inbox = nil
		s.mu.Unlock()
		for _, step := range steps {
			step()
		}
		s.mu.Lock()
	}
	p.running = false
	s.working--
	if p.alive && p.ended() {
		p.alive = false
		s.working--
	}
	if s.working == 0 && s.agent == nil {
		nudge(s.changed)
	}
}

func (p *part) ended() bool { return p.state.Report.Outcome != nil }

// live is true until the part begins to end.
func (p *part) live() bool { return p.ending == nil && !p.ended() }

func (p *part) obey(order *api.SupervisorOrder, from *link) {
	switch o := order.Order.(type) {
	case *api.SupervisorOrder_Start:
		p.start(o.Start.Spec, o.Start.Launch)
	case *api.SupervisorOrder_Stop:
		p.disturb()
		p.stop(o.Stop.Outcome)
	case *api.SupervisorOrder_Signal:
		p.signal(o.Signal)
	case *api.SupervisorOrder_WalltimeNs:
		p.walltime.limit = time.Duration(o.WalltimeNs)
		p.watchWalltime()
	case *api.SupervisorOrder_Suspension:
		p.suspend(o.Suspension)
	case *api.SupervisorOrder_Note:
		p.note = o.Note
		p.saveNote()
	case *api.SupervisorOrder_Forget:
		p.forget()
	case *api.SupervisorOrder_Task:
		p.obeyTask(o.Task, call{from, o.Task.Call})
	}
}

// record journals the state without waiting for the disk, and tells the agent.
func (p *part) record() {
	state := copyState(p.state)
	logJournalError(p.s.journal.put(state))
	p.publish(state)
}

func (p *part) publish(state *api.PartState) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.published = state
	if p.s.agent != nil {
		p.s.agent.send(&api.SupervisorEvent{Event: &api.SupervisorEvent_Part{Part: state}})
	}
}

// commit returns once the state is on disk.
func (p *part) commit() error { return p.s.journal.commit(copyState(p.state)) }

// logJournalError is enough where running jobs must go on. After a failed write, the journal's next is a whole snapshot.
func logJournalError(err error) {
	if err != nil {
		slog.Error("cannot write the journal", "error", err)
	}
}

func (p *part) start(spec *api.PartSpec, launch *api.Launch) {
	isNew := p.spec == nil
	if p.state.Launched {
		launch = nil
	}
	if !p.live() || !isNew && launch == nil {
		return
	}
	room := launchRoom(launch)
	if isNew {
		room += len(spec.GetNote()) + noteRoom + outcomeRoom
	}
	if err := p.s.journal.reserve(p.placement, room); err != nil {
		p.fail(api.Ending_ENDING_REFUSED, fmt.Errorf("no room in the node's journal: %w", err))
		return
	}
	err := p.s.scratch.restore()
	if err == nil && isNew {
		p.state.Note = spec.GetNote()
		err = p.prepare(spec)
	}
	if err == nil && launch != nil {
		err = p.acceptLaunch(launch)
	}
	if err == nil {
		p.state.Report.Ready = true
		err = p.commit()
	}
	if err != nil {
		p.state.Report.Ready = !isNew
		p.fail(api.Ending_ENDING_START_FAILED, err)
		return
	}
	p.publish(copyState(p.state))
	if launch != nil {
		p.runScript()
	}
}

func (p *part) fail(ending api.Ending, err error) {
	p.stop(&api.Outcome{Ending: ending, Message: err.Error()})
}

func (p *part) prepare(spec *api.PartSpec) (err error) {
	if spec.GetOwner() == nil {
		return errors.New("the part was never prepared")
	}
	if own := os.Geteuid(); own != 0 && own != int(spec.Owner.Uid) {
		return fmt.Errorf("the agent runs as uid %d and cannot start a job of uid %d: run the agent as root", own, spec.Owner.Uid)
	}
	p.spec = spec
	node, tree := p.s.node.Load(), p.s.tree
	if tree.CanPin {
		p.pinned = p.s.cores.Take(int(spec.Cpus), int(node.Cpus))
	}
	gpus := viewGPUs(node, spec.Gpus, tree.CanHide)
	if p.group, err = tree.New(cgroup.Limits{MemBytes: spec.MemBytes, CPUs: p.pinned, Hidden: gpus.hidden}); err != nil {
		return err
	}
	tmp := p.s.scratch.file(p.placement, tmpName)
	p.env = slices.Concat(gpus.env, []string{"TMPDIR=" + tmp})
	if err := p.s.scratch.makeTmp(tmp, spec.Owner); err != nil {
		return err
	}
	for _, file := range spec.Files {
		if strings.Contains(file.Name, "/") || file.Name == scriptName {
			return fmt.Errorf("a part's file cannot be named %q", file.Name)
		}
		if _, err := p.writeFile(file.Name, file.Data); err != nil {
			return err
		}
	}
	p.watchMemory()
	return nil
}

func (p *part) writeFile(name string, data []byte) (path string, err error) {
	path = p.s.scratch.file(p.placement, name)
	p.files = append(p.files, path)
	fd, err := createOwned(path, 0o500, p.spec.Owner, data)
	if err != nil {
		return "", err
	}
	return path, unix.Close(fd)
}

// spawn starts a process as the owner. ended runs as a step.
func (p *part) spawn(group *cgroup.Group, cmd command, ended func(*api.Outcome)) (int, error) {
	if owner := p.spec.Owner; os.Geteuid() == 0 {
		cmd.credential = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid, Groups: owner.Groups}
	}
	pid, err := p.s.children.start(group, cmd, p.reaper(group, ended))
	switch {
	case errors.Is(err, unix.E2BIG):
		return 0, errors.New("the arguments and environment are too large for this node's kernel, which takes at most 128 KiB for each one")
	case err != nil:
		return 0, fmt.Errorf("cannot start %s: %w", cmd.args[0], err)
	}
	p.processes++
	return pid, nil
}

func (p *part) reaper(group *cgroup.Group, ended func(*api.Outcome)) func(exit) {
	return func(how exit) {
		p.later(func() {
			if p.ended() {
				return
			}
			p.processes--
			group.Reaped(&how.usage)
			outcome := &api.Outcome{Ending: api.Ending_ENDING_EXITED, ExitCode: new(int32(how.status.ExitStatus())), EndedAtNs: time.Now().UnixNano()}
			if how.status.Signaled() {
				outcome.Signal = uint32(how.status.Signal())
				outcome.ExitCode = new(128 + int32(outcome.Signal))
			}
			ended(outcome)
			p.settle()
		})
	}
}

func (p *part) signal(order *api.SignalOrder) {
	if order.Count <= p.signalCount || p.ended() {
		return
	}
	fresh := min(int(order.Count-p.signalCount), len(order.Signals))
	if p.signalCount = order.Count; order.Checkpoint {
		p.disturb()
	}
	for _, signal := range order.Signals[len(order.Signals)-fresh:] {
		p.heldSignals = append(p.heldSignals, unix.Signal(signal))
	}
	p.sendSignals()
}

func (p *part) disturb() {
	p.disturbed = p.disturbed || p.live() && (p.processes > 0 || p.tasks != nil && len(p.group.PIDs()) > 0 || p.script != nil && p.script.exit == nil)
}

func (p *part) sendSignals() {
	if p.state.Frozen || p.script != nil && p.state.Report.StartedAtNs == 0 {
		return
	}
	if len(p.heldSignals) > 0 && p.group != nil {
		p.group.Signal(p.heldSignals...)
	}
	p.heldSignals = nil
}

func (p *part) saveNote() {
	if p.forgotten() {
		return
	}
	saved := p.state.Note
	p.state.Note = p.note
	if err := p.commit(); err != nil {
		logJournalError(err)
		p.state.Note = saved
		p.after(time.Second, p.saveNote)
		return
	}
	p.publish(copyState(p.state))
}

func (p *part) forgotten() bool {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	return p.s.parts[p.placement] != p
}

func (p *part) forget() {
	if !p.ended() || p.forgotten() {
		return
	}
	for _, t := range p.tasks {
		t.release()
	}
	if p.keptTmp {
		p.removeTmp()
	}
	logJournalError(p.s.journal.forget(p.placement))
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	delete(p.s.parts, p.placement)
}
