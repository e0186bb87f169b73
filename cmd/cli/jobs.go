package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api/client"
)

func jobCommands(a *app) []*cobra.Command {
	return append([]*cobra.Command{statusCommand(a), whyCommand(a), logsCommand(a), waitCommand(a)}, controlCommands(a)...)
}

func isNoAnswer(err error) bool { return errors.Is(err, client.ErrNoAnswer) }
