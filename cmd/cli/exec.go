package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/console"
	"github.com/batchd/batchd/cmd/steps"
)

// execution is the exec command.
type execution struct {
	app               *app
	job, node         string
	eachNode, eachCPU bool
}

func execCommand(a *app) *cobra.Command {
	e := &execution{app: a}
	cmd := &cobra.Command{
		Use:   "exec [--node NAME | --each-node | --each-cpu] [--job ID] -- COMMAND [ARG...]",
		Short: "Run a command on the nodes of a running job",
		Long: `Run a command inside a job's allocation, by default once on its first node. The
job is the one that this is called in, or one of yours given with --job.

The command starts in the current directory. Several copies have no input, and
their output is mixed by whole lines. The exit status is the first non-zero one.`,
		Example: `  batchd exec --each-node -- hostname
  batchd exec --each-cpu -- sh -c './sweep $PBS_VNODENUM'
  batchd exec --job 42 --node n3 -- top`,
		Args: needs("a command", 1, anyNumber),
		RunE: e.run,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&e.job, "job", "", "the running job's `ID` (default: the job that this is called in)")
	flags.StringVar(&e.node, "node", "", "run it on the job's node `NAME`")
	flags.BoolVar(&e.eachNode, "each-node", false, "run it once on each of the job's nodes")
	flags.BoolVar(&e.eachCPU, "each-cpu", false, "run it once for each of the job's CPUs")
	return cmd
}

func (e *execution) run(cmd *cobra.Command, args []string) error {
	switch flags := cmd.Flags(); {
	case e.eachNode && e.eachCPU, flags.Changed("node") && (e.eachNode || e.eachCPU):
		return usagef("give only one of --node, --each-node and --each-cpu")
	case flags.Changed("node") && e.node == "", flags.Changed("job") && e.job == "":
		return usagef("--node and --job cannot be empty")
	}
	// In a directory that has been removed, the command starts in the job's.
	dir, _ := os.Getwd()
	command := &api.TaskCommand{Args: args, Dir: dir}
	c, allocation, err := e.find(cmd.Context(), command)
	if err != nil {
		return err
	}
	var commands []console.Command
	switch {
	case e.eachNode:
		commands = allocation.Spread(command, func(int) uint32 { return 1 })
	case e.eachCPU:
		commands = allocation.Spread(command, func(i int) uint32 { return allocation.Parts[i].Cpus })
	default:
		if commands, err = allocation.On(cmp.Or(e.node, allocation.Parts[0].Node), command); err != nil {
			return err
		}
	}
	terminal := voice.Console()
	// A script must behave alike on one node and on many.
	terminal.NoInput = e.eachNode || e.eachCPU
	return steps.ExitWithTask(terminal.Run(cmd.Context(), c, commands))
}

// find gives the job's nodes. Inside the job it asks no server, and gives the command this process's environment.
func (e *execution) find(ctx context.Context, command *api.TaskCommand) (c *client.Client, found console.Allocation, err error) {
	own, node, outside := console.OwnJob()
	if found.Job = own; e.job != "" {
		if found.Job, err = api.ParseJobID(e.job); err != nil {
			return nil, found, usageError{err}
		}
		if e.job != os.Getenv("PBS_JOBID") || outside != nil {
			if err := e.app.refuseForeign(ctx, e.job); err != nil {
				return nil, found, err
			}
		}
	} else if outside != nil {
		return nil, found, usagef("%w: name a job with --job", outside)
	}
	if outside == nil && found.Job == own {
		command.Env = os.Environ()
		if c, err = console.DialInJob(e.app.socket, e.app.timeout); err == nil {
			found.Parts, err = c.Parts(ctx, own, node)
		}
	} else if c, err = e.app.dial(); err == nil {
		found.Parts, err = runningParts(ctx, c, found.Job)
	}
	return c, found, err
}

func runningParts(ctx context.Context, c *client.Client, id api.JobID) ([]*api.Part, error) {
	// A job's own processes can be ahead of the leader's word that it has started.
	ctx, found := context.WithCancel(ctx)
	defer found()
	var job *api.Job
	err := c.EachChange(ctx, []string{id.String()}, func(latest *api.Job) {
		if ctx.Err() == nil && (latest.State != api.Starting || latest.Array != nil) {
			job = latest
			found()
		}
	})
	switch {
	case job == nil:
		return nil, cmp.Or(err, fmt.Errorf("the cluster no longer knows job %s", id))
	case job.Array != nil:
		return nil, fmt.Errorf("job %s is an array: name one of its running members, as %[1]s[INDEX]", id)
	case job.State != api.Running:
		return nil, fmt.Errorf("job %s is %s, and commands run only in a job that is running", id, job.State.Word())
	}
	return job.Run.Parts, nil
}
