package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/pbs/qmgr"
	"github.com/batchd/batchd/pbs/site"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Turn Torque's and Maui's settings into a policy",
		Long: `Print a policy that schedules as Torque and Maui did. Each setting that is not
carried over as it is gets a line on stderr. Nothing is applied, and no cluster is
needed. Each flag may be repeated, and one FILE may be - for stdin.`,
		Example: `  qmgr -c 'print server' > qmgr.txt     on the old server
  batchd import --qmgr qmgr.txt --maui maui.cfg --nodes nodes --mom config > policy.toml`,
		Args: noArguments,
	}
	var in site.Inputs
	kinds := []struct {
		names  *[]string
		inputs *[]site.Input
	}{
		{cmd.Flags().StringArray("qmgr", nil, "a `FILE` of what qmgr's print or list wrote"), &in.Qmgr},
		{cmd.Flags().StringArray("maui", nil, "maui.cfg, a `FILE`"), &in.Maui},
		{cmd.Flags().StringArray("nodes", nil, "server_priv/nodes, a `FILE`"), &in.Nodes},
		{cmd.Flags().StringArray("mom", nil, "mom_priv/config, a `FILE`"), &in.Mom},
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		var given []string
		for _, kind := range kinds {
			for _, path := range *kind.names {
				if slices.Contains(given, path) {
					return usagef("%s is given twice", path)
				}
				name, data, err := readPolicyFile([]string{path})
				if err != nil {
					return err
				}
				given, *kind.inputs = append(given, path), append(*kind.inputs, site.Input{Name: name, Data: data})
			}
		}
		if len(given) == 0 {
			return usagef("import needs at least one of --qmgr, --maui, --nodes and --mom")
		}
		return printImport(in)
	}
	return cmd
}

func printImport(in site.Inputs) error {
	file, err := policy.ReadFile("")
	if err != nil {
		return err
	}
	result, err := site.Import(file, in)
	if err != nil {
		return err
	}
	for _, input := range slices.Concat(in.Qmgr, in.Maui, in.Nodes, in.Mom) {
		if !slices.ContainsFunc(result.Remarks, func(r site.Remark) bool { return r.File == input.Name }) {
			result.Warnings = append(result.Warnings, input.Name+" holds no settings")
		}
	}
	written := printFile(os.Stdout, result.Text)
	counts := map[qmgr.Fate]int{}
	for _, r := range result.Remarks {
		if counts[r.Fate]++; r.Fate != qmgr.Carried {
			fmt.Fprintln(os.Stderr, printable(fmt.Sprintf("%s:%d: %s: %.200s: %s", r.File, r.Line, r.Fate, r.Setting, r.Why)))
		}
	}
	warn(result.Warnings)
	notef(os.Stderr, "%s carried over, %d of them with a difference; %d no longer needed; %d not supported",
		counted(counts[qmgr.Carried]+counts[qmgr.Changed], "setting"), counts[qmgr.Changed], counts[qmgr.Unneeded], counts[qmgr.Unsupported])
	return written
}
