package supervisor

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	// lingerTime lets what a script leaves behind finish by itself, as a tee that has output yet to write.
	lingerTime = 200 * time.Millisecond
	// stuckTime is how long processes may outlast SIGKILL before the agent hears of it. Freeing terabytes takes a while.
	stuckTime = time.Minute
	// noticeTimeout bounds the writing of a limit's message to the job's error output.
	noticeTimeout = 5 * time.Second
	maxSettlePoll = 50 * time.Millisecond
	memoryPoll    = 250 * time.Millisecond
)

// ending is a part's way from its cause to end until its processes are dead.
type ending struct {
	// verdict is nil when the outcome is simply what happened.
	verdict *api.Outcome
	termAt  time.Time
	// killAt is zero until SIGTERM is sent.
	killAt time.Time
	poll   *time.Timer
	polls  int
	// outcome is set once the processes are dead.
	outcome *api.Outcome
}

// hurry leaves out SIGTERM and its grace. The job may be running elsewhere by now,
// or another on its cores, so this attempt must not run another instruction.
func (e *ending) hurry() {
	if now := time.Now(); e.killAt.IsZero() || e.killAt.After(now) {
		e.termAt, e.killAt = time.Time{}, now
	}
}

// walltime is a clock that stands still while its part is frozen.
type walltime struct {
	limit, before time.Duration
	since         time.Time
	timer         *time.Timer
}

func (w *walltime) used() time.Duration {
	if w.since.IsZero() {
		return w.before
	}
	return w.before + time.Since(w.since)
}

func (w *walltime) setRunning(running bool) {
	w.before, w.since = w.used(), time.Time{}
	if running {
		w.since = time.Now()
	}
}

func stopTimers(timers ...*time.Timer) {
	for _, timer := range timers {
		if timer != nil {
			timer.Stop()
		}
	}
}

func (p *part) watchWalltime() {
	w := &p.walltime
	stopTimers(w.timer)
	if !p.live() || w.limit <= 0 || w.since.IsZero() {
		return
	}
	if used := w.used(); used < w.limit {
		w.timer = p.after(w.limit-used, p.watchWalltime)
	} else {
		p.fail(api.Ending_ENDING_WALLTIME, fmt.Errorf("ran for %s, and its walltime is %s", units.FormatDuration(used.Truncate(time.Second)), units.FormatDuration(w.limit)))
	}
}

func (p *part) watchMemory() {
	switch {
	case !p.live() || p.spec.MemBytes == 0:
	case p.memoryCheck != nil && p.group.OutOfMemory():
		p.stop(&api.Outcome{Ending: api.Ending_ENDING_MEMORY})
	default:
		p.memoryCheck = p.after(memoryPoll, p.watchMemory)
	}
}

func (p *part) stop(verdict *api.Outcome) { p.end(verdict, 0) }

// end begins to end the part, unless it has begun: the first cause counts.
func (p *part) end(verdict *api.Outcome, linger time.Duration) {
	if !p.live() {
		return
	}
	stopTimers(p.walltime.timer, p.memoryCheck, p.freeze.poll)
	p.ending = &ending{verdict: verdict, termAt: time.Now().Add(linger)}
	if p.state.Frozen {
		p.ending.hurry()
	}
	p.runDeferred()
	p.settle()
}

// settle takes an ending part one step further.
func (p *part) settle() {
	e := p.ending
	if e == nil || e.outcome != nil {
		return
	}
	var pids []int
	if p.group != nil {
		pids = p.group.PIDs()
	}
	if len(pids) == 0 && p.processes == 0 && (p.script == nil || p.script.listening == nil) {
		stopTimers(e.poll)
		e.outcome = p.outcome()
		p.giveNotice()
		return
	}
	switch now := time.Now(); {
	case now.Before(e.termAt):
	case e.killAt.IsZero():
		e.killAt, e.polls = now.Add(Grace), 0
		// A stopped process takes its SIGTERM only once it runs.
		p.group.Signal(unix.SIGTERM, unix.SIGCONT)
	case !now.Before(e.killAt):
		p.group.Kill()
		if now.Sub(e.killAt) > stuckTime && p.state.Stuck == nil {
			p.state.Stuck = p.outcome()
			p.state.Stuck.Notes = append(p.state.Stuck.Notes, cgroup.Survivors(pids).Error())
			p.record()
		}
	}
	stopTimers(e.poll)
	e.poll = p.after(min(time.Millisecond<<min(e.polls, 10), maxSettlePoll), p.settle)
	e.polls++
}

func (p *part) outcome() *api.Outcome {
	verdict := p.ending.verdict
	o := &api.Outcome{Ending: api.Ending_ENDING_STOPPED, EndedAtNs: time.Now().UnixNano(), Undisturbed: !p.disturbed}
	started := p.state.Report.StartedAtNs != 0
	if started {
		o.Ending = api.Ending_ENDING_EXITED
		if exit := p.script.exit; exit != nil {
			o.ExitCode, o.Signal = exit.ExitCode, exit.Signal
		}
	}
	if verdict != nil {
		o.Ending, o.Message, o.Notes = verdict.Ending, verdict.Message, slices.Clone(verdict.Notes)
	}
	o.Notes = append(o.Notes, p.freeze.notes(p.s.node.Load().Host)...)
	if o.Ending == api.Ending_ENDING_WALLTIME && !started {
		o.Ending = api.Ending_ENDING_START_FAILED
		o.Message = fmt.Sprintf("entering %s and opening the output took all of the job's walltime", p.script.program.Dir)
	}
	if p.group == nil {
		return o
	}
	usage := p.group.Usage()
	o.CpuTimeNs, o.PeakMemBytes = int64(usage.CPU), usage.PeakMemBytes
	// The kernel's kill may have ended the script before any poll saw it.
	if (verdict == nil || o.Ending == api.Ending_ENDING_START_FAILED) && p.group.OutOfMemory() || o.Ending == api.Ending_ENDING_MEMORY {
		o.Ending = api.Ending_ENDING_MEMORY
		o.Message = fmt.Sprintf("needed more than its %s of memory", units.FormatSize(p.spec.MemBytes))
		if usage.PeakMemBytes > 0 {
			o.Message += fmt.Sprintf(" (peak %s)", units.FormatSize(usage.PeakMemBytes))
		}
	}
	return o
}

// giveNotice appends a limit's message to the job's error output, as its owner, and then finishes.
func (p *part) giveNotice() {
	o, where := p.ending.outcome, p.state.Report.Error
	if where == nil {
		where = p.state.Report.Output
	}
	if where == nil || o.Ending != api.Ending_ENDING_WALLTIME && o.Ending != api.Ending_ENDING_MEMORY {
		p.finish()
		return
	}
	line := "batchd: job killed: " + o.Message
	if where.Spooled {
		if fd, err := createOwned(where.Path, 0o600, p.spec.Owner, []byte(line+"\n")); err == nil {
			unix.Close(fd)
		}
		p.finish()
		return
	}
	// The job's own group may have no memory to spare.
	group, err := p.s.tree.New(cgroup.Limits{})
	if err != nil {
		p.finish()
		return
	}
	cmd := wrap(appendWrapper, nil, line, where.Path)
	cmd.files = []uintptr{nullInput, nullOutput, nullOutput}
	done := func(*api.Outcome) {
		if !p.ended() {
			group.Kill()
			p.s.tree.Release(group)
			p.finish()
		}
	}
	if _, err := p.spawn(group, cmd, done); err != nil {
		done(nil)
		return
	}
	p.ending.poll = p.after(noticeTimeout, func() { done(nil) })
}

// finish frees what the part held and reports it ended.
func (p *part) finish() {
	stopTimers(p.ending.poll)
	if p.group != nil {
		p.s.tree.Release(p.group)
		if p.keptTmp = p.spec.KeepTmp; !p.keptTmp {
			p.removeTmp()
		}
	}
	p.lendCores()
	for _, path := range p.files {
		_ = unix.Unlink(path)
	}
	if p.script != nil && p.state.Report.StartedAtNs == 0 {
		for _, stream := range p.script.streams {
			if stream.spool != "" {
				_ = unix.Unlink(stream.spool)
			}
		}
	}
	p.state.Report.Outcome, p.state.Frozen, p.state.Stuck = p.ending.outcome, false, nil
	p.group, p.script, p.spec = nil, nil, nil
	// The agent need not wait for the disk: a power cut before the sync loses no more than one before the exit.
	p.record()
	logJournalError(p.s.journal.sync())
}

func (p *part) removeTmp() { p.s.scratch.removeTmp(p.s.scratch.file(p.placement, tmpName)) }
