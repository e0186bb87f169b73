package site

import (
	"slices"
	"strings"

	"github.com/batchd/batchd/pbs/qmgr"
)

// readNodes reads the server's nodes file: host [np=N] [gpus=N] [feature ...].
func (m *importer) readNodes(lines []line) {
	var comments prose
	var host string
	counted := slices.ContainsFunc(lines, func(l line) bool { return strings.Contains(l.text, "np=") })
	for _, l := range lines {
		if l.text == "" || m.hopeless() {
			continue
		}
		words := assignments(l.text)
		hasCount := slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(strings.ToLower(word), "np=") })
		// Where the other lines give np, one without it whose first word is unlike the last host is not a node's.
		stray := counted && !hasCount && stem(words[0]) != stem(host)
		switch {
		case (stray || strings.Contains(words[0], "=") || host == "" && !hasCount && len(words) > 2) && comments.takes(m, l):
			continue
		case host != "" && strings.Contains(words[0], "="):
		case host != "" && stray && l.wrapped:
			m.judge(m.setting(l, l.text), qmgr.Changed.Because("it is read as more features of %s, on a wrapped line", host))
		default:
			if host = m.beginNode(l, words[0], hasCount); host == "" {
				continue
			}
			words = words[1:]
		}
		for _, word := range words {
			a := qmgr.Assignment{Path: []string{"properties"}, Op: "+=", Values: qmgr.Values(word)}
			if name, value, assigns := strings.Cut(word, "="); assigns {
				a = qmgr.Assignment{Path: []string{name}, Op: "=", Values: qmgr.Values(value)}
			}
			m.command(l, "", qmgr.Command{Verb: qmgr.Set, Object: qmgr.Node, Names: []string{host}, Assignments: []qmgr.Assignment{a}})
		}
	}
}

// beginNode gives the node's name, or nothing if it cannot have that one.
func (m *importer) beginNode(l line, word string, hasCount bool) string {
	name, timeShared := strings.CutSuffix(word, ":ts")
	c := qmgr.Command{Verb: qmgr.Create, Object: qmgr.Node, Names: []string{name}}
	if !hasCount && !m.editor.DetectsCPUs() && m.editor.Listed(name).GetCpus() == 0 {
		c.Assignments = []qmgr.Assignment{{Path: []string{"np"}, Op: "=", Values: []string{"1"}}}
	}
	o := m.setting(l, l.text)
	if err := m.editor.Apply(int(o), c); err != nil {
		m.judge(o, err)
		return ""
	} else if timeShared {
		m.judge(o, qmgr.Changed.Because("a node is not time-shared: each job has CPUs of its own"))
	}
	return name
}

// assignments splits a line into words, of which "np = 4" is one.
func assignments(text string) []string {
	return strings.Fields(strings.NewReplacer(" = ", "=", "= ", "=", " =", "=").Replace(text))
}

// stem is a host's name up to its first digit.
func stem(name string) string {
	return name[:strings.IndexAny(name+"0", "0123456789")]
}
