package agent

import (
	"path"
	"strings"

	"github.com/batchd/batchd/api"
)

// stream is one of a script's two outputs.
type stream string

const (
	outputStream stream = "output"
	errorStream  stream = "error output"
)

var streams = [...]stream{outputStream, errorStream}

func (s stream) location(report *api.Report) **api.Location {
	if s == errorStream {
		return &report.Error
	}
	return &report.Output
}

func (s stream) delivery(note *api.PartNote) **api.Delivery {
	if s == errorStream {
		return &note.Error
	}
	return &note.Output
}

// wanted is the path on the submit host of a spooled stream.
func (s stream) wanted(note *api.PartNote, spooled *api.Location) string {
	if (*s.delivery(note)).GetInDirectory() {
		return under(spooled.Wanted, note.Job.OutputName(s[0]))
	}
	return spooled.Wanted
}

// under resolves a path from dir. It leaves ".." to the kernel, which knows the links.
func under(dir, relative string) string {
	if path.IsAbs(relative) {
		return relative
	}
	return strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(relative, "./")
}

func (s *setting) outputPath(stream stream, written string) *api.OutputPath {
	name := s.Job.OutputName(stream[0])
	expanded, varies := s.expand(written)
	full := under(s.submitDir(), s.fromHome(expanded))
	_, last := path.Split(full)
	device := strings.HasPrefix(full, "/dev/") && !strings.HasPrefix(full, "/dev/shm/")
	switch {
	case last == "" || last == "." || last == "..":
		full = under(strings.TrimSuffix(full, "/."), name)
	case !varies && !device:
		full += s.Job.IndexSuffix()
	}
	return &api.OutputPath{Path: full, DefaultName: name, Replace: s.spec.ReplaceOutput && !device && s.Job.Run.GetAttempt() == 1}
}

// staging expands the paths of a list. A relative one starts at the job's directory on the node, and at home on the other host.
func (s *setting) staging(list []*api.Staging) (expanded []*api.Staging) {
	if s.Rank > 0 {
		return nil
	}
	for _, item := range list {
		nodePath, _ := s.expand(item.NodePath)
		hostPath, _ := s.expand(item.HostPath)
		expanded = append(expanded, &api.Staging{
			NodePath: under(s.dir(), s.fromHome(nodePath)), Host: item.Host, HostPath: strings.TrimPrefix(hostPath, "~/"),
		})
	}
	return expanded
}

func (s *setting) fromHome(written string) string {
	if rest, ok := strings.CutPrefix(written, "~/"); ok {
		return under(s.owner.Home, rest)
	}
	return written
}

// expand replaces $NAME, ${NAME} and ^array_index^, and says whether the result
// differs between an array's members. What it does not know stays as written.
func (s *setting) expand(text string) (expanded string, varies bool) {
	var out strings.Builder
	for text != "" {
		name, length := variableAt(text)
		value, known := s.env[name]
		if !known {
			value, length = text[:1], 1
		}
		switch name {
		case "PBS_JOBNAME":
			value, varies = s.spec.FileName()+s.Job.NameSuffix(), !s.spec.DottedIndex
		case "PBS_JOBID", "PBS_ARRAYID", "PBS_ARRAY_INDEX", "BATCHD_JOB_ID", "BATCHD_ARRAY_INDEX":
			varies = true
		}
		out.WriteString(value)
		text = text[length:]
	}
	return out.String(), varies
}

// variableAt gives the name and length of the reference that text starts with, or no name.
func variableAt(text string) (name string, length int) {
	const arrayIndex = "^array_index^"
	if strings.HasPrefix(text, arrayIndex) {
		return "PBS_ARRAY_INDEX", len(arrayIndex)
	} else if text[0] != '$' {
		return "", 0
	}
	rest, braced := strings.CutPrefix(text[1:], "{")
	end := strings.IndexFunc(rest, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
	if end < 0 {
		end = len(rest)
	}
	switch {
	case !braced:
		return rest[:end], len("$") + end
	case strings.HasPrefix(rest[end:], "}"):
		return rest[:end], len("${}") + end
	}
	return "", 0
}
