package torque

import (
	"context"
	"fmt"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

const qsubUsage = "[options] [script]"

func qsub(ctx context.Context, c *Call) error {
	options, operands, err := pbs.ParseOptions(c.Args)
	if err != nil {
		return usageError{err}
	}
	from, err := steps.Submitter(true)
	if err != nil {
		return err
	}
	d := steps.NewDraft(&api.JobSpec{SubmitDir: from.Dir}, from)
	d.TwoStreams = true
	name, data, err := steps.ReadScriptFile(append(operands, "-")[0])
	if err != nil {
		return err
	}
	if err := d.SetScript(name, data, pbs.DefaultPrefix); err != nil {
		return err
	}
	if err := d.Apply(options); err != nil {
		return usageError{err}
	}
	if err := d.Finish(); err != nil {
		return err
	}
	request, err := d.Submission()
	if err != nil {
		return err
	}
	c.Warn(d.Warnings)
	response, err := Ask(ctx, c, api.BatchClient.Submit, request)
	if err != nil {
		return fmt.Errorf("submit error (%w)", Refusal(err, pbs.ErrUnknownJob))
	}
	c.Warn(response.Warnings)
	_, err = fmt.Fprintf(c.Out, "%s\n", pbs.AppendJobID(nil, api.WholeJob(response.Number), d.Spec.Array != nil, response.Site.Name))
	return err
}
