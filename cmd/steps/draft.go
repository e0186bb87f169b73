package steps

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/pbs"
)

// Submitter describes this process to the reader of a request.
func Submitter(checkPaths bool) (pbs.Submitter, error) {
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

// Draft is a job on its way to being submitted.
type Draft struct {
	*pbs.Request
	from   pbs.Submitter
	script []byte
}

// NewDraft starts a job from a command's defaults, with this process's umask.
func NewDraft(defaults *api.JobSpec, from pbs.Submitter) *Draft {
	// The umask is read by setting it. Meanwhile it is the strictest, for the sake of other goroutines' files.
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	defaults.Umask = new(uint32(umask))
	return &Draft{Request: pbs.NewRequest(defaults, from), from: from}
}

// SetCommand makes the job run a command with no script.
func (d *Draft) SetCommand(args []string) {
	d.Spec.Name, d.Spec.Args = pbs.JobName(filepath.Base(args[0])), args
}

// ReplaceScript makes the job run a command, and keeps what the script's directives said.
func (d *Draft) ReplaceScript(args []string) { d.script, d.Spec.Args = nil, args }

// SetScript makes the job run a script, and applies the directives that start with prefix.
func (d *Draft) SetScript(name string, data []byte, prefix string) error {
	script, err := pbs.ReadScript(name, data, prefix)
	if err != nil {
		return err
	}
	d.script, d.Warnings, d.Spec.Name = script.Text, script.Warnings, pbs.JobName(filepath.Base(name))
	return d.Apply(script.Options)
}

// ReadScriptFile reads no further than is needed to see that a script is too large. The path "-" is standard input.
func ReadScriptFile(path string) (name string, data []byte, err error) {
	name, file := "STDIN", os.Stdin
	if path != "-" {
		name = path
		if file, err = os.Open(path); err != nil {
			return name, nil, fmt.Errorf("cannot read the script %q: %w", path, errors.Unwrap(err))
		}
		defer file.Close()
	}
	var text bytes.Buffer
	if _, err := text.ReadFrom(io.LimitReader(file, api.MaxScriptBytes+1)); err != nil {
		return name, nil, fmt.Errorf("cannot read the script %q: %w", path, errors.Unwrap(err))
	}
	return name, text.Bytes(), nil
}

// Submission gives what is to be sent, once the request is finished. It may add to the warnings.
func (d *Draft) Submission() (*api.SubmitRequest, error) {
	env, err := d.Environment()
	if err != nil {
		return nil, err
	}
	if dir := d.Spec.Dir; dir != "" && dir != d.from.Dir && d.from.IsDir != nil && !d.from.IsDir(dir) {
		d.Warnings = append(d.Warnings, fmt.Sprintf("the directory %s does not exist here: the job cannot start on a node that lacks it", dir))
	}
	return &api.SubmitRequest{Key: client.NewKey(), Spec: d.Spec, Script: d.script, Env: env}, nil
}
