package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

func taskCommands(a *app) []*cobra.Command { return []*cobra.Command{runCommand(a), execCommand(a)} }

func runCommand(a *app) *cobra.Command {
	var request requestFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [-- COMMAND [ARG...]]",
		Short: "Run a command, or a shell, as a job on this terminal",
		Long: `Queue a job, wait until it starts, and run a command in it with this terminal,
or with this input and output. The default command is your shell. The job ends
when the command does, or when this client goes away. The exit status is the
command's.`,
		Example: `  batchd run --cpus 4 --gpus 1 --walltime 1h
  batchd run --nodes 2 --cpus 8 -- mpirun ./a.out
  batchd run --mem 64G -- sort <big >sorted`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	request.addResources(flags)
	request.addStart(flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			args = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
		} else if args[0] == "" {
			return usagef("the name of the command is empty")
		}
		d, err := newDraft(true)
		if err != nil {
			return err
		}
		d.SetCommand(args)
		d.Spec.Interactive = true
		submission, err := finish(d, &request)
		if err != nil {
			return err
		}
		c, err := a.dial()
		if err != nil {
			return err
		}
		response, err := client.Call(cmd.Context(), c, c.Submit, submission)
		if err != nil {
			return err
		}
		warn(response.Warnings)
		return voice.Attend(cmd.Context(), c, api.WholeJob(response.Number), func() {})
	}
	return cmd
}
