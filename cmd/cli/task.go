package cli

import "github.com/spf13/cobra"

func taskCommands(a *app) []*cobra.Command { return nil }
