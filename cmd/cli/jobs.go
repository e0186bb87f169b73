package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api/client"
)

func jobCommands(a *app) []*cobra.Command {
	commands := append([]*cobra.Command{statusCommand(a), whyCommand(a), logsCommand(a), waitCommand(a)}, controlCommands(a)...)
	for _, cmd := range commands {
		cmd.PreRunE = a.ownJobsOnly
	}
	return commands
}

func (a *app) ownJobsOnly(cmd *cobra.Command, args []string) error {
	return a.refuseForeign(cmd.Context(), args...)
}

func isNoAnswer(err error) bool { return errors.Is(err, client.ErrNoAnswer) }
