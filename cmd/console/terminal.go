package console

import (
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

// hasTerminal needs all three streams on it, since a command's terminal mixes its errors into its output.
func hasTerminal() bool {
	return term.IsTerminal(unix.Stdin) && term.IsTerminal(unix.Stdout) && term.IsTerminal(unix.Stderr)
}

// inBackground reports whether reading standard input would stop this process.
func inBackground() bool {
	foreground, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && int(foreground) != unix.Getpgrp()
}

// terminal is this process's terminal, lent to a task. A nil one does nothing.
type terminal struct {
	// before is set while the terminal is raw.
	before *term.State
}

func (*terminal) size() *api.TerminalSize {
	columns, rows, _ := term.GetSize(int(os.Stdin.Fd()))
	return &api.TerminalSize{Rows: uint32(rows), Columns: uint32(columns)}
}

func (t *terminal) makeRaw(task *client.Task) {
	if t == nil {
		return
	}
	if before, _ := term.MakeRaw(unix.Stdin); t.before == nil {
		t.before = before
	}
	task.Resize(t.size())
}

// refresh sets the mode and the size again.
func (t *terminal) refresh(task *client.Task) {
	if t != nil && t.before != nil {
		t.makeRaw(task)
	}
}

func (t *terminal) restore() {
	if t != nil && t.before != nil {
		_ = term.Restore(unix.Stdin, t.before)
		t.before = nil
	}
}
