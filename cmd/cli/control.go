package cli

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
)

const controlHelp = `

Name jobs by ID, by array range or with the filters. Without an ID or --user,
only your own jobs are chosen.`

func controlCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		newControl(a, api.JobAction_JOB_ACTION_CANCEL, "cancelled", &cobra.Command{
			Use:   "cancel [ID...]",
			Short: "Cancel jobs",
			Long:  "Cancel jobs. A running job gets SIGTERM, and SIGKILL after a short grace.",
			Example: `  batchd cancel 42 43
  batchd cancel '42[100-200]'
  batchd cancel --state pending --queue debug`,
		}).cmd,
		newControl(a, api.JobAction_JOB_ACTION_HOLD, "held", &cobra.Command{
			Use:   "hold [ID...]",
			Short: "Keep waiting jobs from starting",
			Long:  "Keep waiting jobs from starting until they are released.",
			Example: `  batchd hold 42
  batchd hold --queue long`,
		}).cmd,
		newControl(a, api.JobAction_JOB_ACTION_RELEASE, "released", &cobra.Command{
			Use:   "release [ID...]",
			Short: "Let held jobs start",
			Long:  "Let held jobs start. An operator's hold takes an operator to release.",
			Example: `  batchd release 42
  batchd release --all`,
		}).cmd,
		newControl(a, api.JobAction_JOB_ACTION_REQUEUE, "requeued", &cobra.Command{
			Use:   "requeue [ID...]",
			Short: "Run jobs again",
			Long:  "Queue running or finished jobs again, under the same IDs. A running attempt is\nended first. Of a whole array, the failed and running members are taken.",
			Example: `  batchd requeue 42
  batchd requeue --state failed 42     only the array's failed members`,
		}).cmd,
		signalCommand(a),
	}
}

// control is a command that does one thing to the jobs that it is given.
type control struct {
	jobFilter
	app     *app
	cmd     *cobra.Command
	all     bool
	done    string
	request api.ControlJobsRequest
}

func newControl(a *app, action api.JobAction, done string, cmd *cobra.Command) *control {
	c := &control{app: a, cmd: cmd, done: done, request: api.ControlJobsRequest{Action: action}}
	c.addFlags(cmd)
	cmd.Flags().BoolVar(&c.all, "all", false, "all of your own live jobs")
	cmd.Long += controlHelp
	cmd.RunE = func(cmd *cobra.Command, ids []string) error { return c.run(cmd.Context(), ids) }
	return c
}

func (c *control) run(ctx context.Context, ids []string) (err error) {
	if len(ids) == 0 && !c.isSet() && !c.all {
		return usagef("%s needs job IDs, or one of --user, --queue, --state and --all", c.cmd.Name())
	}
	if c.request.Filter, err = c.build(ids); err != nil {
		return err
	}
	c.request.Key = client.NewKey()
	response, err := ask(ctx, c.app, api.BatchClient.ControlJobs, &c.request)
	if err != nil {
		return err
	}
	for _, problem := range response.Problems {
		notef(os.Stderr, "%s", problem.Text)
	}
	if response.Count > 0 || len(response.Problems) == 0 {
		notef(os.Stderr, "%s %s", c.done, counted(response.Count, "job"))
	}
	if len(response.Problems) > 0 {
		return exitStatus(exitFailure)
	}
	return nil
}

func signalCommand(a *app) *cobra.Command {
	c := newControl(a, api.JobAction_JOB_ACTION_SIGNAL, "signalled", &cobra.Command{
		Use:   "signal [NAME] [ID...]",
		Short: "Send a signal to running jobs",
		Long:  "Send a signal to running jobs. A signal's name may come first; its number needs\n--signal, since a bare number is a job ID.",
		Example: `  batchd signal USR1 42
  batchd signal -s 10 '42[1-5]'`,
	})
	name := c.cmd.Flags().StringP("signal", "s", "TERM", "the signal's `NAME` or number")
	c.cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if !cmd.Flags().Changed("signal") && len(args) > 0 && strings.IndexAny(args[0], "0123456789") != 0 {
			*name, args = args[0], args[1:]
		}
		if c.request.Signal, err = parseSignal(*name); err != nil {
			return err
		}
		return c.run(cmd.Context(), args)
	}
	return c.cmd
}

func parseSignal(name string) (uint32, error) {
	signal, err := units.ParseSignal(name)
	if err != nil {
		return 0, usageError{err}
	}
	return signal, nil
}
