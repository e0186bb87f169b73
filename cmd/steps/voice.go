// Package steps is what batchd's commands and Torque's share: reading a
// job to submit, altering one, waiting for one and attending an interactive one.
package steps

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/cmd/console"
)

// exitSignalled plus a signal's number is the status of a command that it ended.
const exitSignalled = 128

// ExitStatus ends a command with that status and no message.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Voice is the name of the command, which starts each line that is not a result.
type Voice string

// Fprintf writes one such line.
func (v Voice) Fprintf(w io.Writer, format string, args ...any) {
	fmt.Fprintf(w, "%s: %s\n", v, units.Escape(fmt.Sprintf(format, args...), ""))
}

// Notef writes one such line to standard error.
func (v Voice) Notef(format string, args ...any) { v.Fprintf(os.Stderr, format, args...) }

// Warn writes a line for each warning.
func (v Voice) Warn(warnings []string) {
	for _, warning := range warnings {
		v.Notef("warning: %s", warning)
	}
}

// Console joins commands to this process's terminal, if it has one.
func (v Voice) Console() *console.Console { return &console.Console{Terminal: true, Notef: v.Notef} }

// ExitWithTask takes on the status of what a console ran.
func ExitWithTask(outcome *api.Outcome, err error) error {
	if signal, ok := errors.AsType[console.Signalled](err); ok {
		return ExitStatus(exitSignalled + signal)
	} else if err != nil {
		return err
	}
	return ExitStatus(outcome.GetExitCode())
}
