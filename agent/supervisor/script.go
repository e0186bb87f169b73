package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

const (
	scriptName = "script"
	// maxSaidBytes bounds what is read from a wrapper, which runs with the job's environment.
	maxSaidBytes = 16 << 10
	// The supervisor's own input and output are /dev/null.
	nullInput, nullOutput = 0, 1
)

// script is the launch of a part. Its wrapper runs once more for each stream that
// turns out to need the spool, and only the last run reaches the script.
type script struct {
	program     *api.Program
	args        []string
	interactive bool
	// streams is the output and, unless it is joined, the error output.
	streams []stream
	// due is set while the part is frozen and the wrapper has yet to run.
	due bool
	pid int

	// The wrapper's pipe and its exit arrive in either order.
	listening *os.File
	said      string
	exit      *api.Outcome
}

type stream struct {
	*api.OutputPath
	// wanted is the path, with the default name added if it is a directory.
	wanted, spool string
	// sizeBefore is how much the wanted file held.
	sizeBefore int64
}

// launchRoom bounds what a launch adds to a part's state.
func launchRoom(launch *api.Launch) (bytes int) {
	if launch == nil {
		return 0
	}
	for _, path := range []*api.OutputPath{launch.Output, launch.Error} {
		bytes += len(path.GetPath()) + len(path.GetDefaultName()) + 512
	}
	return bytes + len(launch.GetProgram().GetDir())
}

func (p *part) acceptLaunch(launch *api.Launch) error {
	if launch.Program == nil || len(launch.Script) == 0 && len(launch.Program.Args) == 0 {
		return errors.New("the job has neither a script nor a command")
	}
	s := &script{program: launch.Program, args: launch.Program.Args, interactive: launch.Interactive}
	if len(launch.Script) > 0 {
		path, err := p.writeFile(scriptName, launch.Script)
		if err != nil {
			return err
		}
		s.args = slices.Concat(interpreter(launch.Script, launch.Shell), []string{path}, s.args)
	}
	if launch.Login {
		var err error
		if s.args, err = p.throughLogin(launch, s.args); err != nil {
			return err
		}
	}
	if !launch.Interactive {
		s.streams = []stream{{OutputPath: cmp.Or(launch.Output, &api.OutputPath{Path: os.DevNull})}}
		if launch.Error != nil {
			s.streams = append(s.streams, stream{OutputPath: launch.Error})
		}
	}
	p.script, p.state.Launched, p.walltime.limit = s, true, time.Duration(launch.WalltimeNs)
	return nil
}

func (p *part) runScript() {
	s := p.script
	if s.due = p.state.Frozen; s.due {
		return
	}
	// The clock runs for the wrapper too, so that walltime ends one that is stuck.
	p.walltime.setRunning(true)
	if err := p.runWrapper(); err != nil {
		p.fail(api.Ending_ENDING_START_FAILED, err)
	}
	p.watchWalltime()
}

func (p *part) runWrapper() error {
	s := p.script
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	defer unix.Close(pipe[1])
	listening := os.NewFile(uintptr(pipe[0]), "wrapper")
	files := []uintptr{nullInput, nullOutput, uintptr(pipe[1]), uintptr(pipe[1])}
	wrapper, args := enterDir, []string{umaskOf(s.program), cmp.Or(s.program.Dir, "/"), "", "", "", ""}
	for i, stream := range s.streams {
		if stream.spool == "" {
			wrapper += openStream(i+1, 3+2*i, stream.Replace)
			args[2+2*i], args[3+2*i] = stream.Path, stream.DefaultName
			continue
		}
		fd, err := createOwned(stream.spool, 0o600, p.spec.Owner, nil)
		if err != nil {
			listening.Close()
			return fmt.Errorf("cannot open %s, nor spool it: %w", stream.wanted, err)
		}
		defer unix.Close(fd)
		files[i+1] = uintptr(fd)
	}
	if len(s.streams) == 1 {
		wrapper += "exec 2>&1; "
	}
	cmd := wrap(wrapper+execute, environment(s.program.Env, p.env), append(args, s.args...)...)
	cmd.files = files
	var err error
	if s.exit = nil; s.interactive {
		s.pid, err = p.startTask(ScriptTask, cmd, s.program.Terminal)
	} else {
		s.pid, err = p.spawn(p.group, cmd, p.scriptExited)
	}
	if err != nil {
		listening.Close()
		return err
	}
	s.listening = listening
	// The part does not end while it listens.
	go func() {
		said, at := listen(listening), time.Now()
		listening.Close()
		p.later(func() { p.heard(said, at) })
	}()
	return nil
}

func (p *part) scriptExited(outcome *api.Outcome) {
	s := p.script
	if s.exit = outcome; s.listening != nil {
		// All that the wrapper wrote is there, but a process that it left may hold the pipe open.
		_ = s.listening.SetReadDeadline(time.Now().Add(time.Second))
	}
	p.wrapperDone()
}

func listen(pipe io.Reader) (said string) {
	buffer := make([]byte, 256)
	for !strings.HasSuffix(said, saidStarted+"\n") {
		n, err := pipe.Read(buffer)
		if err != nil {
			break
		}
		// The dynamic loader's debugging output can come first.
		said = said[max(0, len(said)-maxSaidBytes):] + string(buffer[:n])
	}
	return said
}

// heard takes in all that the wrapper said.
func (p *part) heard(said string, at time.Time) {
	s, report := p.script, p.state.Report
	s.listening, s.said = nil, said
	for i := range s.streams {
		if stream := &s.streams[i]; stream.spool == "" {
			if stream.wanted = stream.Path; strings.Contains(said, saidIsDir(i+1)+"\n") {
				stream.wanted = filepath.Join(stream.Path, stream.DefaultName)
			}
			_, size, _ := strings.Cut(said, saidSize(i+1))
			_, _ = fmt.Sscan(size, &stream.sizeBefore)
		}
	}
	if s.saidLast(saidStarted) {
		report.StartedAtNs = at.UnixNano()
		if len(s.streams) > 0 {
			report.Output = p.locate(s.streams[0])
		}
		if len(s.streams) > 1 && s.streams[1].wanted != s.streams[0].wanted {
			report.Error = p.locate(s.streams[1])
		}
		p.record()
		p.sendSignals()
	}
	p.wrapperDone()
	p.settle()
}

func (s *script) saidLast(word string) bool { return strings.HasSuffix(s.said, word+"\n") }

func (p *part) locate(s stream) *api.Location {
	host := p.s.node.Load().Host
	if s.spool != "" {
		return &api.Location{Host: host, Path: s.spool, Spooled: true, Wanted: s.wanted}
	}
	return &api.Location{Host: host, Path: s.wanted, Offset: s.sizeBefore}
}

// wrapperDone acts once both the wrapper's words and its exit are in.
func (p *part) wrapperDone() {
	s := p.script
	if s.listening != nil || s.exit == nil || !p.live() {
		return
	}
	if p.state.Report.StartedAtNs != 0 {
		p.end(nil, lingerTime)
		return
	}
	for i := range s.streams {
		if s.streams[i].spool == "" && s.saidLast(saidCannotOpen(i+1)) {
			p.spoolStream(i)
			return
		}
	}
	p.fail(api.Ending_ENDING_START_FAILED, s.failure())
}

func (p *part) spoolStream(i int) {
	dir, streams := SpoolDir(filepath.Dir(p.s.home.Name())), p.script.streams
	if err := os.MkdirAll(dir, 0o700); err != nil {
		p.fail(api.Ending_ENDING_START_FAILED, fmt.Errorf("cannot open %s, nor spool it: %w", streams[i].wanted, err))
		return
	}
	streams[i].spool = scratchFile(dir, p.placement, [...]string{"out", "err"}[i])
	if i == 1 && streams[1].wanted == streams[0].wanted {
		p.script.streams = streams[:1]
	}
	p.runScript()
}

// failure says why a wrapper ended without starting the script.
func (s *script) failure() error {
	lines := strings.Split(strings.TrimSpace(strings.TrimSuffix(s.said, saidNoDir+"\n")), "\n")
	last := lines[len(lines)-1]
	if !s.saidLast(saidNoDir) {
		return fmt.Errorf("the shell that starts the job ended with status %d: %.500q", s.exit.GetExitCode(), last)
	}
	if i := strings.LastIndex(last, ": "); i >= 0 {
		return fmt.Errorf("cannot enter the directory %s: %.200s", s.program.Dir, last[i+2:])
	}
	return fmt.Errorf("cannot enter the directory %s", s.program.Dir)
}
