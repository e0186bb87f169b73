package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

// readScriptRequest reads a script as submit does with no flags, and prints the warnings.
func readScriptRequest(path string) (*api.SubmitRequest, error) {
	d, err := newDraft(true)
	if err != nil {
		return nil, err
	}
	if err := readScript(d, path); err != nil {
		return nil, err
	}
	return finish(d, new(requestFlags))
}

// newDraft starts a job that inherits this process's directory, environment and umask.
func newDraft(checkPaths bool) (*steps.Draft, error) {
	from, err := steps.Submitter(checkPaths)
	if err != nil {
		return nil, err
	}
	d := steps.NewDraft(&api.JobSpec{Dir: from.Dir, SubmitDir: from.Dir}, from)
	d.ExportAll = true
	return d, nil
}

// readScript makes the job run a script, and applies its directives. The path "-" is standard input.
func readScript(d *steps.Draft, path string) error {
	name, data, err := steps.ReadScriptFile(path)
	if err == nil {
		err = d.SetScript(name, data, pbs.DefaultPrefix)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the script %q does not exist: check its path or, for a command, put -- before it", path)
	case errors.Is(err, pbs.ErrNotScript):
		return fmt.Errorf("%w: run it with batchd submit -- %s", err, name)
	case err == nil && d.Spec.Interactive:
		return fmt.Errorf("%s asks for a terminal with -I: remove that, or use batchd run", name)
	}
	return err
}

// finish lays the flags over the draft, prints the warnings and gives what is to be sent.
func finish(d *steps.Draft, flags *requestFlags) (*api.SubmitRequest, error) {
	if err := flags.applyTo(d.Request); err != nil {
		return nil, err
	}
	request, err := d.Submission()
	if err == nil {
		warn(d.Warnings)
	}
	return request, err
}

func warn(warnings []string) { voice.Warn(warnings) }
