package pbs

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// SetVariable gives the job NAME=value, or for a bare NAME the submitter's value.
func (r *Request) SetVariable(variable string) error { return r.setVariable("", variable) }

func (r *Request) setVariable(origin, variable string) error {
	name, value, found := strings.Cut(variable, "=")
	if name == "" || strings.ContainsFunc(name, isBlank) {
		return fmt.Errorf("%s is not a variable: write NAME or NAME=value", show(variable))
	}
	if !found {
		if value, found = r.known()[name]; !found {
			r.Warnings.add(origin, "%s is not set here, so the job does not get it", show(name))
			return nil
		}
	}
	r.variables = append(r.variables, name+"="+value)
	r.known()[name] = value
	return nil
}

// known is the submitter's variables, overlaid with those given to the job.
func (r *Request) known() map[string]string {
	if r.environ == nil {
		r.environ = make(map[string]string, len(r.from.Env))
		for _, variable := range r.from.Env {
			key, value, _ := strings.Cut(variable, "=")
			r.environ[key] = value
		}
	}
	return r.environ
}

// Environment is what the job inherits, with each name once.
func (r *Request) Environment() ([]string, error) {
	var env []string
	if r.ExportAll {
		env = r.from.Env
	}
	if len(r.variables) > 0 {
		env = lastOfEach(slices.Concat(env, r.variables), func(variable string) string {
			name, _, _ := strings.Cut(variable, "=")
			return name
		})
	}
	size := 0
	for _, variable := range env {
		size += len(variable) + 1
	}
	if size > api.MaxEnvBytes {
		return nil, fmt.Errorf("the environment is %d bytes, more than the limit of %d MiB: unset its largest variables", size, api.MaxEnvBytes>>20)
	}
	return env, nil
}

// lastOfEach keeps, in order, the last of the values that share a key.
func lastOfEach[T any](values []T, key func(T) string) []T {
	last := make(map[string]int, len(values))
	for i, value := range values {
		last[key(value)] = i
	}
	kept := make([]T, 0, len(last))
	for i, value := range values {
		if last[key(value)] == i {
			kept = append(kept, value)
		}
	}
	return kept
}

// expand replaces the variables whose values are known at submission, and names the first other one.
func (r *Request) expand(text string) (expanded, unknown string) {
	room := maxPathBytes
	expanded = os.Expand(text, func(name string) string {
		value, found := r.Spec.SubmitDir, true
		if name != "PBS_O_WORKDIR" {
			value, found = r.known()[strings.TrimPrefix(name, "PBS_O_")]
			found = found && (!isJobVariable(name) || strings.HasPrefix(name, "PBS_O_"))
		}
		// Values that no path could hold are not pasted in, which bounds the result.
		if room -= len(value); !found || room < 0 {
			unknown = cmp.Or(unknown, name)
			return ""
		}
		return value
	})
	return expanded, unknown
}

func isJobVariable(name string) bool {
	return strings.HasPrefix(name, "PBS_") || strings.HasPrefix(name, "BATCHD_")
}

// withoutTilde spells a leading ~ as $HOME, since no shell reads a directive.
func withoutTilde(text string) string {
	if text == "~" {
		return "$HOME/"
	}
	if rest, found := strings.CutPrefix(text, "~/"); found {
		return "$HOME/" + rest
	}
	return text
}

// directory makes the value of -d or -w absolute.
func (r *Request) directory(text string) (string, error) {
	dir, unknown := r.expand(withoutTilde(text))
	if unknown != "" {
		return "", fmt.Errorf("$%s has no value at submission: write the directory out", show(unknown))
	}
	return r.absolute(dir), nil
}

// SetDir sets where the job starts.
func (r *Request) SetDir(dir string) { r.Spec.Dir = r.absolute(dir) }

func (r *Request) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(r.from.Dir, name)
}

// RecordOrigin gives the job the PBS_O_ variables that hold the submitter's values, which a job that inherits nothing could not know.
func (r *Request) RecordOrigin() {
	for _, variable := range r.from.Env {
		switch name, _, _ := strings.Cut(variable, "="); name {
		case "HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ":
			r.variables = append(r.variables, "PBS_O_"+variable)
		}
	}
}
