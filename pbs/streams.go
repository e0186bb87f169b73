package pbs

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

const (
	maxPathBytes = 4096
	indexMark    = "^array_index^"
)

// streams is what -o, -e, -j and -k said. An option with no Flag was not given.
type streams struct {
	output, error Option
	join, keep    string
}

// yieldTo lets a path in a new layer beat the -j and -k of earlier ones.
func (s *streams) yieldTo(options []Option) {
	for _, o := range options {
		if o.Flag == 'o' || o.Flag == 'e' {
			s.keep = strings.ReplaceAll(s.keep, string(o.Flag), "")
		}
		if o.Flag == 'e' || o.Flag == 'o' && s.join == "eo" {
			s.join = ""
		}
	}
}

// SetOutput names the file or directory for the job's output.
func (r *Request) SetOutput(path string) {
	r.streams.output = Option{Flag: 'o', Value: withoutTilde(path)}
	if r.streams.join == "eo" {
		r.streams.join = "oe"
	}
	r.streams.yieldTo([]Option{r.streams.output})
}

// SetError names a file or directory for the job's errors.
func (r *Request) SetError(path string) {
	r.streams.error = Option{Flag: 'e', Value: withoutTilde(path)}
	r.streams.yieldTo([]Option{r.streams.error})
}

func (r *Request) setStreams(o Option) error {
	s, letters := &r.streams, strings.ToLower(o.Value)
	switch o.Flag {
	case 'o':
		s.output = r.withoutHost(o)
	case 'e':
		s.error = r.withoutHost(o)
	case 'j':
		if s.join = letters; !slices.Contains([]string{"oe", "eo", "n"}, letters) {
			return errors.New("write oe, eo or n")
		}
	case 'k':
		if s.keep = letters; strings.Trim(letters, "oedn") != "" || len(letters) > len("oed") {
			return errors.New("write o, e, oe or n")
		}
	}
	return nil
}

// withoutHost reads [host:]path, where a relative path after a host starts at home.
func (r *Request) withoutHost(o Option) Option {
	host, rest, found := strings.Cut(o.Value, ":")
	if !found || api.CheckName("host", strings.Trim(host, "${}")) != nil {
		o.Value = withoutTilde(o.Value)
		return o
	}
	if !r.isSubmitHost(host) {
		r.Warnings.add(o.Origin, "%v: the host is ignored, and the file is written where the job runs or on the submit host", o)
	}
	if o.Value = withoutTilde(rest); isRelative(o.Value) {
		o.Value = "$HOME/" + o.Value
	}
	return o
}

// isRelative reports whether a path is relative whatever its variables hold.
func isRelative(name string) bool {
	if !strings.HasPrefix(name, "$") {
		return !path.IsAbs(name)
	}
	bare := strings.NewReplacer("{", "", "}", "").Replace(name)
	for _, relative := range []string{"$PBS_JOB", "$PBS_ARRAY", "$BATCHD_", "$USER"} {
		if strings.HasPrefix(bare, relative) {
			return true
		}
	}
	return false
}

func (r *Request) finishStreams() {
	s, spec := &r.streams, r.Spec
	// PBS Pro's d keeps the streams at their final paths, which is where batchd writes them.
	if !strings.Contains(s.keep, "d") {
		r.keepAtHome(&s.output, 'o')
		r.keepAtHome(&s.error, 'e')
	}
	if s.join != "eo" && s.output.Flag != 0 {
		spec.Output = r.settlePath(s.output)
	}
	if s.join != "oe" && s.error.Flag != 0 {
		spec.Error = r.settlePath(s.error)
	}
	switch {
	case s.join == "eo":
		spec.Output, spec.Error, spec.JoinToError = spec.Error, "", true
	case s.join == "oe", !isDirPath(spec.Error) && r.samePath(spec.Output, spec.Error):
		spec.Error = ""
	case s.join == "n" || r.TwoStreams:
		spec.Error = cmp.Or(spec.Error, "./")
	}
}

func (r *Request) keepAtHome(o *Option, flag byte) {
	if strings.IndexByte(r.streams.keep, flag) < 0 {
		return
	}
	if o.Flag != 0 {
		r.Warnings.add(o.Origin, "%v is ignored, because -k %s keeps that stream in the home directory", *o, r.streams.keep)
	}
	*o = Option{Flag: flag, Value: "$HOME/"}
}

func isDirPath(name string) bool { return name == "" || strings.HasSuffix(name, "/") }

func (r *Request) samePath(a, b string) bool { return !isDirPath(a) && r.absolute(a) == r.absolute(b) }

// settlePath marks a directory with a final slash, and keeps a relative path at the submitter's directory.
func (r *Request) settlePath(o Option) string {
	name := o.Value
	if name == "." || name == ".." || name == "$HOME" || name == "$PBS_O_WORKDIR" {
		name += "/"
	}
	if r.from.IsDir != nil {
		name = r.checkPath(o.Origin, name)
	}
	if r.from.Dir != r.Spec.SubmitDir && name != "" && isRelative(name) {
		name = strings.TrimSuffix(r.from.Dir, "/") + "/" + name
	}
	return name
}

func (r *Request) checkPath(origin, name string) string {
	file, unknown := r.expand(name)
	if unknown == "" && !isDirPath(name) && r.from.IsDir(r.absolute(file)) {
		return name + "/"
	}
	if unknown != "" && !isJobVariable(unknown) {
		r.Warnings.add(origin, "$%s in %s is not set: see batchd status for where the output goes", show(unknown), show(name))
		return name
	}
	parent, _ := path.Split(name)
	if dir, unknown := r.expand(parent); unknown == "" && dir != "" && !strings.Contains(dir, indexMark) && !r.from.IsDir(r.absolute(dir)) {
		r.Warnings.add(origin, "the directory %s does not exist: make it before the job starts, or read the output with batchd logs", show(r.absolute(dir)))
	}
	return name
}
