package cli

import "github.com/spf13/cobra"

func submitCommands(a *app) []*cobra.Command { return nil }
