package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
)

func waitCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "wait ID...",
		Short: "Wait for jobs to end",
		Long:  "Wait until the jobs have ended. Exit 0 if all completed, and 1 if any failed\nor was cancelled. Interrupting the wait leaves the jobs alone.",
		Example: `  batchd wait 42 43 && ./collect-results
  batchd wait '42[1-10]'`,
		Args: needs("job IDs", 1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := new(jobFilter).build(args)
			if err != nil {
				return err
			}
			c, err := a.dial()
			if err != nil {
				return err
			}
			jobs, err := voice.Wait(cmd.Context(), c, filter.Ids)
			if err == nil && slices.ContainsFunc(jobs, func(job *api.Job) bool { return job.State != api.Completed }) {
				return exitStatus(exitFailure)
			}
			return err
		},
	}
}
