package torque

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

// namedQueues gives the queues that queue[@server] or @server name, or all if there are no destinations. It reports each that is unknown.
func namedQueues(ctx context.Context, c *Call, destinations []string) ([]*api.Queue, error) {
	policy, err := Ask(ctx, c, api.BatchClient.GetPolicy, &api.GetPolicyRequest{})
	if err != nil {
		return nil, err
	}
	all, named := len(destinations) == 0, map[string]bool{}
	for _, destination := range destinations {
		switch name, _, _ := strings.Cut(destination, "@"); {
		case name == "" && destination != "":
			all = true
		case slices.ContainsFunc(policy.Queues, func(q *api.Queue) bool { return q.Name == name }):
			named[name] = true
		case name == "" || name[0] >= '0' && name[0] <= '9':
			c.Fail(illegalID(destination))
		default:
			c.Fail(fmt.Errorf("%w MSG=cannot locate queue %s", pbs.ErrUnknownQueue, name))
		}
	}
	return slices.DeleteFunc(policy.Queues, func(q *api.Queue) bool { return !all && !named[q.Name] }), nil
}

func countJobs(ctx context.Context, c *Call, counts func(queue string) *pbs.Counts) error {
	return c.EachJob(ctx, &api.ListJobsRequest{Brief: true, Recent: true}, func(job *api.Job) error {
		if of := counts(job.Spec.Queue); of != nil {
			of.Add(job)
		}
		return nil
	})
}

// editor has the policy under Torque's names.
func (c *Call) editor(ctx context.Context) (*qmgr.Editor, error) {
	now, err := c.read(ctx, false)
	if err != nil {
		return nil, err
	}
	editor, _, err := now.edit()
	return editor, err
}

// addFields brings the attributes of each group together, as a sheet needs them.
func addFields(sheet *pbs.Sheet, fields []qmgr.Field) {
	group := func(field qmgr.Field) string { return field.Name[:strings.IndexByte(field.Name, '.')+1] }
	slices.SortStableFunc(fields, func(a, b qmgr.Field) int { return strings.Compare(group(a), group(b)) })
	for _, field := range fields {
		sheet.Text(field.Name, strings.Join(field.Values, ","))
	}
}

func showQueues(ctx context.Context, c *Call, options Options, format pbs.Format, destinations []string) error {
	queues, err := namedQueues(ctx, c, destinations)
	if err != nil {
		return err
	}
	rows, counts := make([]pbs.QueueRow, len(queues)), map[string]*pbs.Counts{}
	for i, queue := range queues {
		rows[i].Queue, counts[queue.Name] = queue, &rows[i].Counts
	}
	if err := countJobs(ctx, c, func(queue string) *pbs.Counts { return counts[queue] }); err != nil {
		return err
	}
	switch {
	case options.Has("q"):
		pbs.WriteQueueLimits(c.Out, c.site.Name, rows)
	case !options.Has("f"):
		pbs.WriteQueues(c.Out, rows)
	default:
		editor, err := c.editor(ctx)
		if err != nil {
			return err
		}
		sheet := pbs.NewSheet(c.Out, pbs.Queues, format, c.site, time.Now())
		for _, row := range rows {
			sheet.Open(row.Name)
			sheet.Counts(row.Counts)
			addFields(sheet, editor.QueueFields(row.Name))
			if err := sheet.Close(); err != nil {
				return err
			}
		}
		return sheet.End()
	}
	return nil
}

func showServer(ctx context.Context, c *Call, full bool, format pbs.Format) error {
	cluster, err := Ask(ctx, c, api.BatchClient.GetCluster, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	var counts pbs.Counts
	if err := countJobs(ctx, c, func(string) *pbs.Counts { return &counts }); err != nil {
		return err
	}
	if !full {
		pbs.WriteServer(c.Out, c.site.Name, counts, cluster.Paused != "")
		return nil
	}
	editor, err := c.editor(ctx)
	if err != nil {
		return err
	}
	sheet := pbs.NewSheet(c.Out, pbs.Servers, format, c.site, time.Now())
	sheet.Open(c.site.Name)
	sheet.Text("server_state", pbs.ServerState(cluster.Paused != ""))
	sheet.Counts(counts)
	addFields(sheet, editor.ServerFields(cluster.Paused == ""))
	sheet.Text("pbs_version", pbs.Version())
	if err := sheet.Close(); err != nil {
		return err
	}
	return sheet.End()
}
