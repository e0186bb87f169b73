package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/pbs"
)

// draft is a job on its way to being submitted.
type draft struct {
	*pbs.Request
	from   pbs.Submitter
	script []byte
}

// readScriptRequest reads a script as submit does with no flags, and prints the warnings.
func readScriptRequest(path string) (*api.SubmitRequest, error) {
	d, err := newDraft(true)
	if err != nil {
		return nil, err
	}
	if err := d.readScript(path); err != nil {
		return nil, err
	}
	return d.finish(new(requestFlags))
}

func thisSubmitter(checkPaths bool) (pbs.Submitter, error) {
	dir, err := os.Getwd()
	if err != nil {
		return pbs.Submitter{}, fmt.Errorf("cannot find the current directory (%w): change to one that exists", err)
	}
	// The name only decides whether an output path's host deserves a warning.
	host, _ := os.Hostname()
	from := pbs.Submitter{Now: time.Now(), Host: host, Dir: dir, Env: os.Environ()}
	if checkPaths {
		from.IsDir = func(path string) bool {
			info, err := os.Stat(path)
			return err == nil && info.IsDir()
		}
	}
	return from, nil
}

// newDraft starts a job that inherits this process's directory, environment and umask.
func newDraft(checkPaths bool) (*draft, error) {
	from, err := thisSubmitter(checkPaths)
	if err != nil {
		return nil, err
	}
	// The umask is read by setting it. Meanwhile it is the strictest, for the sake of other goroutines' files.
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	d := &draft{Request: pbs.NewRequest(&api.JobSpec{Dir: from.Dir, SubmitDir: from.Dir, Umask: new(uint32(umask))}, from), from: from}
	d.ExportAll = true
	return d, nil
}

// setCommand makes the job run a command with no script.
func (d *draft) setCommand(args []string) {
	d.Spec.Name, d.Spec.Args = pbs.JobName(filepath.Base(args[0])), args
}

// readScript makes the job run a script, and applies its directives. The path "-" is standard input.
func (d *draft) readScript(path string) error {
	data, err := readScriptFile(path)
	if err != nil {
		return err
	}
	if path == "-" {
		path = "STDIN"
	}
	script, err := pbs.ReadScript(path, data, pbs.DefaultPrefix)
	if errors.Is(err, pbs.ErrNotScript) {
		return fmt.Errorf("%w: run it with batchd submit -- %s", err, path)
	} else if err != nil {
		return err
	}
	d.script, d.Warnings, d.Spec.Name = script.Text, script.Warnings, pbs.JobName(filepath.Base(path))
	if err := d.Apply(script.Options); err != nil {
		return err
	}
	if d.Spec.Interactive {
		return fmt.Errorf("%s asks for a terminal with -I: remove that, or use batchd run", path)
	}
	return nil
}

// readScriptFile reads no further than is needed to see that a script is too large.
func readScriptFile(path string) (data []byte, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("the script %q does not exist: check its path or, for a command, put -- before it", path)
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the script %q: %w", path, errors.Unwrap(err))
		}
		defer file.Close()
	}
	var text bytes.Buffer
	if _, err := text.ReadFrom(io.LimitReader(file, api.MaxScriptBytes+1)); err != nil {
		return nil, fmt.Errorf("cannot read the script %q: %w", path, errors.Unwrap(err))
	}
	return text.Bytes(), nil
}

// finish lays the flags over the draft, prints the warnings and gives what is to be sent.
func (d *draft) finish(flags *requestFlags) (*api.SubmitRequest, error) {
	if err := flags.applyTo(d.Request); err != nil {
		return nil, err
	}
	env, err := d.Environment()
	if err != nil {
		return nil, err
	}
	if dir := d.Spec.Dir; dir != d.from.Dir && d.from.IsDir != nil && !d.from.IsDir(dir) {
		d.Warnings = append(d.Warnings, fmt.Sprintf("the directory %s does not exist here: the job cannot start on a node that lacks it", dir))
	}
	warn(d.Warnings)
	return &api.SubmitRequest{Key: client.NewKey(), Spec: d.Spec, Script: d.script, Env: env}, nil
}

func warn(warnings []string) {
	for _, warning := range warnings {
		notef(os.Stderr, "warning: %s", warning)
	}
}
