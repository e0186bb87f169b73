package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
)

type statusOptions struct {
	jobFilter
	all, members, json, script, env bool
}

func statusCommand(a *app) *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [ID...]",
		Short: "List jobs, or show some in detail",
		Long: `List the live jobs and why each waits, with an array as one row. An ID gives
detail and events, also for a finished job.

States: pending, held, starting, running, suspended, completed, failed and
cancelled.`,
		Example: `  batchd status
  batchd status 42
  batchd status --all --user alice
  batchd status --members --state failed 42     which members failed
  batchd status --json | jq -r '.[].id'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := o.build(args)
			if err != nil {
				return err
			}
			if o.script || o.env {
				return o.showContents(cmd.Context(), a, args)
			}
			c, err := a.dial()
			if err != nil {
				return err
			}
			return o.show(cmd.Context(), c, filter)
		},
	}
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&o.all, "all", "a", false, "include finished jobs")
	flags.BoolVarP(&o.members, "members", "m", false, "list an array's members one by one")
	flags.BoolVar(&o.script, "script", false, "print the script of one of your jobs")
	flags.BoolVar(&o.env, "env", false, "print the environment of one of your jobs")
	jsonFlag(cmd, &o.json)
	return cmd
}

func (o *statusOptions) showContents(ctx context.Context, a *app, ids []string) error {
	if len(ids) != 1 || o.script == o.env || o.isSet() || o.json || o.members {
		return usagef("--script and --env each take one job ID and no other flag")
	}
	id, err := api.ParseJobID(ids[0])
	if err != nil {
		return usageError{err}
	}
	response, err := ask(ctx, a, api.BatchClient.GetJob, &api.GetJobRequest{Id: id.String(), Contents: true})
	if err != nil {
		return err
	}
	text := bytes.NewBuffer(response.Script)
	if o.env {
		text.Reset()
		for _, variable := range response.Env {
			text.WriteString(variable + "\n")
		}
	} else if text.Len() == 0 {
		text.WriteString(units.QuoteWords(response.Job.GetSpec().GetArgs()) + "\n")
	}
	return printFile(os.Stdout, text.String())
}

// jobView is one of the forms in which status prints.
type jobView interface {
	// row takes a job of a listing, and detail one that was named.
	row(*api.Job) error
	detail(*api.Job) error
	finish() error
}

func (o *statusOptions) show(ctx context.Context, c *client.Client, filter *api.JobFilter) (err error) {
	var view jobView = newTextView()
	if o.json {
		view = &jsonView{out: bufio.NewWriterSize(os.Stdout, 64<<10)}
	}
	var result error
	if len(filter.Ids) > 0 && !o.isSet() && !o.members {
		for _, id := range filter.Ids {
			if err = showNamed(ctx, c, id, view); isNoAnswer(err) {
				return err
			} else if err != nil {
				notef(os.Stderr, "%s", client.Message(err))
				result = exitStatus(exitFailure)
			}
		}
	} else if err = c.EachJob(ctx, &api.ListJobsRequest{Filter: filter, All: o.all, Members: o.members}, view.row); err != nil {
		return err
	} else if text, ok := view.(*textView); ok && len(text.rows) == 0 {
		notef(os.Stderr, "no jobs%s%s", textIf(o.isSet(), " of that kind"), textIf(!o.all && len(filter.States)+len(filter.Ids) == 0, " are waiting or running; --all lists finished ones"))
	}
	if err := view.finish(); err != nil {
		return err
	}
	return result
}

func showNamed(ctx context.Context, c *client.Client, id string, view jobView) error {
	if _, err := api.ParseJobID(id); err != nil {
		return c.EachJob(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Ids: []string{id}}}, view.row)
	}
	job, err := c.Job(ctx, id)
	if err != nil {
		return err
	}
	return view.detail(job)
}

// jsonView streams an array with one job on each line.
type jsonView struct {
	out   *bufio.Writer
	begun bool
}

func (v *jsonView) row(job *api.Job) error {
	encoded, err := encodeJSON(newJobJSON(job), "")
	if err != nil {
		return err
	}
	separator := ",\n"
	if !v.begun {
		separator, v.begun = "[\n", true
	}
	_, _ = v.out.WriteString(separator)
	_, err = v.out.Write(bytes.TrimSpace(encoded))
	return err
}

func (v *jsonView) detail(job *api.Job) error { return v.row(job) }

func (v *jsonView) finish() error {
	end := "\n]\n"
	if !v.begun {
		end = "[]\n"
	}
	_, _ = v.out.WriteString(end)
	return v.out.Flush()
}

// textView prints details as they come, and then one table.
type textView struct {
	table
	now   time.Time
	begun bool
}

func newTextView() *textView {
	return &textView{now: time.Now(), table: table{columns: []column{
		{title: "ID"},
		{title: "NAME", least: 8},
		{title: "USER", least: 8},
		{title: "QUEUE", optional: true},
		{title: "STATE", state: true},
		{title: "CPUS", right: true, optional: true},
		{title: "TIME", right: true},
		{title: "WHERE OR WHY", least: 20},
	}}}
}

func (v *textView) row(job *api.Job) error {
	id, about := job.ID().String(), reasonText(job)
	switch {
	case job.Array != nil:
		id, about = id+"[]", joinSet("; ", job.Array.Summary(), textIf(!job.State.Finished(), about))
	case job.State.Placed() || job.State == api.Completed:
		about = joinSet("; ", units.FoldNames(jobNodes(job)), textIf(job.State != api.Completed, about))
	}
	spec := job.GetSpec()
	v.add(id, spec.GetName(), spec.GetUser(), spec.GetQueue(), job.State.Word(),
		strconv.FormatUint(spec.GetResources().Totals().CPUs, 10), runTime(job, v.now), about)
	return nil
}

func (v *textView) detail(job *api.Job) error {
	v.separate()
	printJobDetail(os.Stdout, job)
	return nil
}

func (v *textView) separate() {
	if v.begun {
		fmt.Println()
	}
	v.begun = true
}

func (v *textView) finish() error {
	if len(v.rows) == 0 {
		return nil
	}
	v.separate()
	return v.print(os.Stdout)
}
