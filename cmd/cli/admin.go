package cli

import (
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
)

func adminCommands(a *app) []*cobra.Command {
	return []*cobra.Command{nodesCommand(a), nodeCommand(a), queuesCommand(a), sharesCommand(a), reserveCommand(a), configCommand(a), importCommand(), simulateCommand(a), clusterCommand(a), tokenCommand(a), linksCommand(a), versionCommand()}
}

func versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print this binary's version",
		Example: `  batchd version
  batchd cluster status     the servers' versions`,
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			version := struct {
				Version string `json:"version"`
				Format  int    `json:"format"`
				Go      string `json:"go"`
			}{api.Version(), api.Format, runtime.Version()}
			if asJSON {
				return printJSON(os.Stdout, version)
			}
			_, err := fmt.Printf("batchd %s (data format %d, %s)\n", version.Version, version.Format, version.Go)
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
