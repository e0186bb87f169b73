package torque

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

const qsubUsage = `[-a date_time] [-A account] [-C prefix] [-d dir] [-e path] [-F arguments] [-h] [-I [-x]] [-j oe|eo|n]
	[-J range] [-k keep] [-l resources] [-m points] [-M users] [-n] [-N name] [-o path] [-p priority] [-P project]
	[-q queue] [-r y|n] [-S shell] [-t range] [-v variables] [-V] [-w dir] [-W attributes] [-z] [script | -- command...]`

// submission is one run of qsub.
type submission struct {
	*steps.Draft
	call *Call
	// prefix starts a directive.
	prefix string
	// command is what runs in place of a script. It is empty for a script, and for a shell on the terminal.
	command []string
	// terminal and terminalCommand are the command line's -I and -x.
	terminal, terminalCommand bool
}

func qsub(ctx context.Context, c *Call) error {
	options, operands, err := pbs.ParseOptions(c.Args)
	if err != nil {
		return usageError{err}
	}
	from, err := steps.Submitter(true)
	if err != nil {
		return err
	}
	s := &submission{Draft: steps.NewDraft(&api.JobSpec{SubmitDir: from.Dir, Login: true, ReplaceOutput: true}, from), call: c, prefix: pbs.DefaultPrefix}
	s.TwoStreams = true
	s.RecordOrigin()
	if prefix, set := os.LookupEnv("PBS_DPREFIX"); set {
		s.prefix = prefix
	}
	options = slices.DeleteFunc(options, s.takeOwn)
	if err := s.read(ctx, operands); err != nil {
		return err
	}
	if err := s.Apply(options); err != nil {
		return usageError{err}
	}
	if err := s.Finish(); err != nil {
		return err
	}
	s.chooseCommand()
	return s.submit(ctx)
}

// takeOwn takes the options that are about reading the script, not about the job.
func (s *submission) takeOwn(o pbs.Option) bool {
	switch o.Flag {
	case 'C':
		s.prefix = o.Value
	case 'x':
		s.terminalCommand = true
	case 'I':
		s.terminal = true
	}
	return o.Flag == 'C' || o.Flag == 'x'
}

// read takes in the script, through the site's filter. A job without one still passes the filter, which may refuse it or add directives.
func (s *submission) read(ctx context.Context, operands []string) error {
	name, data, err := s.source(operands)
	if err != nil {
		return err
	}
	if data, err = filtered(ctx, s.call.Args, name, data); err != nil {
		return err
	}
	err = s.SetScript(name, data, s.prefix)
	if errors.Is(err, pbs.ErrNotScript) {
		return fmt.Errorf("%w: run it with qsub -- %s", err, name)
	}
	return err
}

func (s *submission) source(operands []string) (name string, data []byte, err error) {
	const noScript = "#!/bin/sh\n"
	dashes := slices.Contains(s.call.Args, "--")
	switch {
	case s.terminalCommand && (!s.terminal || len(operands) == 0):
		return "", nil, Usagef("-x needs -I and a command")
	case len(operands) == 0 && s.terminal:
		return "STDIN", []byte(noScript), nil
	case len(operands) == 0:
		return steps.ReadScriptFile("-")
	case len(operands) > 1 && !dashes && !s.terminalCommand:
		return "", nil, Usagef("%q is one operand too many: give a script's arguments with -F", operands[1])
	case len(operands) == 1:
		name, data, err = steps.ReadScriptFile(operands[0])
		if !dashes && !s.terminalCommand {
			if errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("script file '%s' cannot be loaded - No such file or directory", name)
			}
			return name, data, err
		}
		if _, notScript := pbs.ReadScript(name, data, ""); err == nil && notScript == nil {
			return name, data, nil
		}
	}
	if s.command = operands; !dashes {
		s.command = []string{"/bin/sh", "-c", strings.Join(operands, " ")}
	}
	return "STDIN", []byte(noScript), nil
}

// chooseCommand drops the script if only its directives count.
func (s *submission) chooseCommand() {
	switch {
	case s.command != nil:
		s.ReplaceScript(s.command)
	case s.Spec.Interactive && !s.terminalCommand:
		s.Spec.Login = false
		s.ReplaceScript([]string{cmp.Or(s.Spec.Shell, os.Getenv("SHELL"), "/bin/sh"), "-l"})
	}
}

func (s *submission) submit(ctx context.Context) error {
	c := s.call
	if _, set := os.LookupEnv("TERM"); set && s.Spec.Interactive {
		if err := s.SetVariable("TERM"); err != nil {
			return err
		}
	}
	request, err := s.Submission()
	if err != nil {
		return err
	}
	c.Warn(s.Warnings)
	response, err := Ask(ctx, c, api.BatchClient.Submit, request)
	if err != nil {
		return submitError(err)
	}
	c.Warn(response.Warnings)
	id := api.WholeJob(response.Number)
	name := pbs.AppendJobID(nil, id, s.Spec.Array != nil, response.Site.Name)
	if s.Spec.Interactive {
		// The command writes to the terminal itself, so these lines bypass the buffer.
		fmt.Printf("qsub: waiting for job %s to start\n", name)
		err := c.Attend(ctx, c.client, id, func() { fmt.Printf("qsub: job %s ready\n\n", name) })
		if _, ended := errors.AsType[steps.ExitStatus](err); ended {
			fmt.Printf("\nqsub: job %s completed\n", name)
		}
		return err
	}
	if !s.Quiet {
		if _, err := os.Stdout.Write(append(name, '\n')); err != nil {
			return fmt.Errorf("job %s is submitted, but its ID could not be printed: %w", name, err)
		}
	}
	if s.Block {
		return c.ExitWithJob(ctx, c.client, id.String())
	}
	return nil
}

func submitError(err error) error {
	if _, nothingSent := errors.AsType[unreachable](err); nothingSent {
		return err
	} else if IsOutage(err) {
		return fmt.Errorf("%w; the job may or may not be submitted", err)
	}
	return fmt.Errorf("submit error (%w)", Refusal(err, pbs.ErrBadDependency))
}
