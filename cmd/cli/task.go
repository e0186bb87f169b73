package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/console"
)

// exitSignalled plus a signal's number is the status of a command that it ended.
const exitSignalled = 128

func taskCommands(a *app) []*cobra.Command { return []*cobra.Command{runCommand(a), execCommand(a)} }

func newConsole() *console.Console {
	return &console.Console{Terminal: true, Notef: func(format string, args ...any) { notef(os.Stderr, format, args...) }}
}

// exitWithTask takes on the status of what a console ran.
func exitWithTask(outcome *api.Outcome, err error) error {
	if signal, ok := errors.AsType[console.Signalled](err); ok {
		return exitStatus(exitSignalled + signal)
	} else if err != nil {
		return err
	}
	return exitStatus(outcome.GetExitCode())
}
