package torque

import (
	"context"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
)

const qselectUsage = "[-a [op]date_time] [-A account] [-h holds] [-l resource.op.value,...] [-N name] [-p [op]priority]\n\t[-P project] [-q queue] [-r y|n] [-s states] [-u users] [-x | -H] [-J] [-T]"

func qselect(ctx context.Context, c *Call) error {
	list, operands, err := optionList(c.Args, "a:A:eh:HJl:N:p:P:q:r:s:Tu:x", false)
	if err != nil {
		return err
	} else if len(operands) > 0 {
		return Usagef("%q is not an option", operands[0])
	}
	var selection pbs.Selection
	options := lastOfEach(list)
	request := &api.ListJobsRequest{Filter: &api.JobFilter{}, Recent: true, All: options.Has("xH"), Brief: !options.Has("aAhlpPr")}
	for _, o := range list {
		switch o.Flag {
		case 'e', 'H', 'J', 'q', 'T', 'x':
		case 'u':
			request.Filter.Users = append(request.Filter.Users, pbs.UserNames(o.Value)...)
		default:
			if err := selection.Add(o.Flag, o.Value, time.Now()); err != nil {
				return usageError{err}
			}
		}
	}
	if options.Has("q") {
		queues, err := namedQueues(ctx, c, []string{options['q']})
		if len(queues) == 0 {
			return err
		}
		for _, queue := range queues {
			request.Filter.Queues = append(request.Filter.Queues, queue.Name)
		}
	}
	site, err := c.Site(ctx)
	if err != nil {
		return err
	}
	// Torque lists an array's members, and PBS Pro the array.
	selection.Pro, request.Members = site.PbsPro, !site.PbsPro || options.Has("T")
	ended, arrays := options.Has("H"), options.Has("J")
	return c.EachJob(ctx, request, func(job *api.Job) error {
		if !selection.Matches(job) || ended && !job.State.Finished() || arrays && job.Array == nil && job.Index == nil {
			return nil
		}
		_, err := c.Out.Write(append(pbs.AppendJobID(c.Out.AvailableBuffer(), job.ID(), job.Array != nil, site.Name), '\n'))
		return err
	})
}
