package torque

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/console"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

const pbsdshUsage = "[-c copies | -n slot | -h host] [-u] [-s] [-v] [--] program [argument...]"

func pbsdsh(ctx context.Context, c *Call) error {
	list, args, err := optionList(c.Args, "c:e:Eh:n:osuv", true)
	options := lastOfEach(list)
	switch {
	case err != nil:
		return err
	case len(args) == 0:
		return Usagef("a program is missing")
	case options.Has("c") && options.Has("nh"), options.Has("n") && options.Has("h"):
		return Usagef("give only one of -c, -n and -h")
	}
	c.ignore(options, "e", "a task has all of pbsdsh's variables")
	job, node, err := console.OwnJob()
	if err != nil {
		return fmt.Errorf("not executing under PBS: %w", err)
	}
	daemon, err := console.DialInJob(os.Getenv("BATCHD_SOCKET"), client.DefaultPatience)
	if err != nil {
		return err
	}
	allocation := console.Allocation{Job: job}
	if allocation.Parts, err = daemon.Parts(ctx, job, node); err != nil {
		return err
	}
	tasks, err := chooseSlots(allocation, &api.TaskCommand{Args: args, Env: os.Environ()}, options)
	if err != nil {
		return err
	}
	together := len(tasks)
	if options.Has("s") {
		together = 1
	}
	var first *api.Outcome
	for batch := range slices.Chunk(tasks, together) {
		for _, task := range batch {
			if options.Has("v") {
				c.Notef("spawning task %d on %s", task.Target.GetCommand().CpuIndex, task.Node)
			}
		}
		outcome, err := (&console.Console{NoInput: true, Notef: c.Notef}).Run(ctx, daemon, batch)
		// A task that a signal ended may be passing on the user's wish to stop.
		if err != nil || outcome.Signal != 0 {
			return steps.ExitWithTask(outcome, err)
		}
		if first.GetExitCode() == 0 {
			first = outcome
		}
	}
	return steps.ExitWithTask(first, nil)
}

// chooseSlots makes a task for each line of the node file that the options choose.
func chooseSlots(a console.Allocation, command *api.TaskCommand, options Options) ([]console.Command, error) {
	if options.Has("h") {
		return a.On(options['h'], command)
	}
	tasks := a.Spread(command, func(i int) uint32 { return cmp.Or(a.Parts[i].Slots, a.Parts[i].Cpus) })
	for slot, task := range tasks {
		task.Target.GetCommand().CpuIndex = uint32(slot)
	}
	if options.Has("u") {
		tasks = slices.CompactFunc(tasks, func(a, b console.Command) bool { return a.Node == b.Node })
	}
	switch {
	case options.Has("n"):
		n, err := pbs.ParseCount(options['n'], 0, uint32(len(tasks)-1))
		if err != nil {
			return nil, Usagef("-n: %w", err)
		}
		return tasks[n : n+1], nil
	case options.Has("c"):
		n, err := pbs.ParseCount(options['c'], 1, uint32(len(tasks)))
		if err != nil {
			return nil, Usagef("-c: %w", err)
		}
		return tasks[:n], nil
	}
	return tasks, nil
}
