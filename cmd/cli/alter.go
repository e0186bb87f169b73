package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

// alteration is the alter command.
type alteration struct {
	requestFlags
	app    *app
	filter jobFilter
	all    bool
}

func alterCommand(a *app) *cobra.Command {
	al := &alteration{app: a}
	cmd := &cobra.Command{
		Use:     "alter [flags] [ID...]",
		PreRunE: a.ownJobsOnly,
		Short:   "Change jobs that have not ended",
		Long: `Change what the flags name, and leave the rest of each job as it is. --walltime
also takes a change, such as +30m. Most changes need a job that still waits.

Name jobs by ID, by array range or with the filters --user, --in-queue and
--state. Without an ID or --user, only your own jobs are chosen.`,
		Example: `  batchd alter --cpus 16 --mem 32G 42
  batchd alter --walltime +30m 42
  batchd alter --array-limit 100 43
  batchd alter --boost 1 42
  batchd alter --state pending --in-queue short --queue long`,
		RunE: func(cmd *cobra.Command, ids []string) error { return al.run(cmd.Context(), ids) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	al.addResources(flags)
	al.addBatch(flags)
	al.add(flags, "array-limit", "", "run at most `N` of an array's members at once; 0 is no limit", fallibleEdit(&al.requestFlags, countFrom(0, math.MaxUint32), setArrayLimit))
	al.add(flags, "boost", "", "for operators: with `N` above 0 it goes before all other jobs, below 0 after them", edit(&al.requestFlags, parseBoost, func(r *pbs.Request, n int32) { r.Spec.Boost = n }))
	flags.StringArrayVarP(&al.filter.users, "user", "u", nil, "only the jobs of `USER`[,USER...]")
	flags.StringArrayVar(&al.filter.queues, "in-queue", nil, "only the jobs in `QUEUE`[,QUEUE...]")
	flags.StringArrayVar(&al.filter.states, "state", nil, "only the jobs in `STATE`[,STATE...]")
	flags.BoolVar(&al.all, "all", false, "all of your own live jobs")
	return cmd
}

func parseBoost(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, errors.New("write a whole number such as 1 or -1, or 0 for no boost")
	}
	return int32(n), nil
}

func setArrayLimit(r *pbs.Request, limit uint32) error {
	if r.Spec.Array == nil {
		return errors.New("--array-limit needs an array, and this job is not one")
	}
	r.Spec.Array.Limit = limit
	return nil
}

func (al *alteration) run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 0 && !al.filter.isSet() && !al.all:
		return usagef("alter needs job IDs, or one of --user, --in-queue, --state and --all")
	case al.given == 0:
		return usagef("alter needs a flag that says what to change, such as --walltime")
	}
	filter, err := al.filter.build(args)
	if err != nil {
		return err
	}
	from, err := steps.Submitter(true)
	if err != nil {
		return err
	}
	// A resource list that no job could take is named once, before any job changes.
	if err := pbs.NewRequest(new(api.JobSpec), from).Apply(al.lists); err != nil {
		return usageError{err}
	}
	c, err := al.app.dial()
	if err != nil {
		return err
	}
	ids, err := al.choose(ctx, c, filter)
	if err != nil {
		return err
	}
	altered := 0
	alterer := steps.Alterer{Voice: voice, Client: c, From: from, Edit: al.applyTo}
	for _, id := range ids {
		if err := alterer.Alter(ctx, id); isNoAnswer(err) {
			return fmt.Errorf("after %s, at job %s: %w", counted(altered, "altered job"), id, err)
		} else if err != nil {
			notef(os.Stderr, "cannot alter job %s: %s", id, client.Message(err))
			continue
		}
		altered++
	}
	if altered > 0 || len(ids) == 0 {
		notef(os.Stderr, "altered %s", counted(altered, "job"))
	}
	if altered < len(ids) {
		return exitStatus(exitFailure)
	}
	return nil
}

// choose lists each chosen job once, so that a relative change is made once.
func (al *alteration) choose(ctx context.Context, c *client.Client, filter *api.JobFilter) (ids []string, err error) {
	chosen := map[api.JobID]bool{}
	add := func(id api.JobID) {
		if !chosen[id] {
			chosen[id], ids = true, append(ids, id.String())
		}
	}
	if len(filter.Ids)+len(filter.Users) == 0 {
		user, err := account.ByUID(uint32(os.Getuid()))
		if err != nil {
			return nil, err
		}
		filter.Users = []string{user.Name}
	}
	if !al.filter.isSet() && len(filter.Ids) > 0 {
		// A job named by itself needs no listing, and is answered for even if it is unknown or has ended.
		var ranges []string
		for _, text := range filter.Ids {
			if id, err := api.ParseJobID(text); err == nil {
				add(id)
			} else {
				ranges = append(ranges, text)
			}
		}
		if filter.Ids = ranges; len(ranges) == 0 {
			return ids, nil
		}
	}
	err = c.EachJob(ctx, &api.ListJobsRequest{Filter: filter}, func(job *api.Job) error {
		if !job.State.Finished() {
			add(job.ID())
		}
		return nil
	})
	return ids, err
}
