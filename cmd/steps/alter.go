package steps

import (
	"context"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/pbs"
)

// alterTries bounds the repeats against someone who alters the same job without pause.
const alterTries = 100

// Alterer makes one change to any number of jobs.
type Alterer struct {
	Voice  Voice
	Client *client.Client
	From   pbs.Submitter
	// Edit makes the change, and finishes the request.
	Edit func(*pbs.Request) error

	// warned holds the warnings already printed, so that one for many jobs appears once.
	warned map[string]bool
}

// Alter changes one job, starting again from its new spec if someone else changed it first.
func (a *Alterer) Alter(ctx context.Context, id string) error {
	for try, c := 1, a.Client; ; try++ {
		job, err := c.Job(ctx, id)
		if err != nil {
			return err
		}
		r := pbs.NewRequest(job.Spec, a.From)
		if err := a.Edit(r); err != nil {
			return err
		}
		response, err := client.Call(ctx, c, c.AlterJob, &api.AlterJobRequest{Key: client.NewKey(), Id: id, Revision: job.Revision, Spec: r.Spec})
		if err == nil {
			a.warnOnce(append(r.Warnings, response.Warnings...))
			return nil
		}
		if connect.CodeOf(err) != connect.CodeAborted || try == alterTries {
			return err
		}
	}
}

func (a *Alterer) warnOnce(warnings []string) {
	if a.warned == nil {
		a.warned = map[string]bool{}
	}
	for i, warning := range warnings {
		if !a.warned[warning] {
			a.warned[warning] = true
			a.Voice.Warn(warnings[i : i+1])
		}
	}
}
