package site

import (
	"slices"
	"strings"

	"github.com/batchd/batchd/pbs/qmgr"
)

// maxWraps bounds the lines that one command is looked for in.
const maxWraps = 8

// readQmgr reads what qmgr's print and list write, and scripts of qmgr -c lines.
func (m *importer) readQmgr(lines []line) {
	var listed qmgr.Command
	var comments prose
	lines = slices.DeleteFunc(lines, func(l line) bool { return l.text == "" })
	for len(lines) > 0 && !m.hopeless() {
		l, used := lines[0], 1
		if heading, ok := listingHeading(l.text); ok && len(lines) > 1 && isListed(lines[1].text) {
			listed = heading
			m.command(l, l.text, qmgr.Command{Verb: heading.Verb, Object: heading.Object, Names: heading.Names})
			listed.Verb = qmgr.Set
		} else if listed.Verb != "" && isListed(l.text) {
			used = m.readListed(listed, lines)
		} else if commands, n, err := readCommands(lines); err == nil {
			for _, c := range commands {
				m.command(l, "", c)
			}
			listed, used = qmgr.Command{}, n
		} else if !comments.takes(m, l) {
			m.judge(m.setting(l, l.text), strayVerdict(l.text, err))
		}
		lines = lines[used:]
	}
}

func strayVerdict(text string, err error) error {
	if strings.HasPrefix(text, "Max open servers") || text == "Qmgr:" {
		return qmgr.Unneeded.Because("it is qmgr's greeting")
	}
	return err
}

// readCommands reads the first line, with as many more as it was wrapped into.
func readCommands(lines []line) (commands []qmgr.Command, used int, firstErr error) {
	text := ""
	for used < min(len(lines), maxWraps) {
		text = strings.TrimSpace(text + " " + lines[used].text)
		used++
		next := ""
		if used < len(lines) {
			next = lines[used].text
		}
		commands, err := parseLine(text)
		if firstErr == nil {
			firstErr = err
		}
		_, nextErr := parseLine(next)
		goesOn := strings.HasPrefix(strings.TrimLeft(next, "+-"), "=") || strings.HasPrefix(next, ",") ||
			err == nil && nextErr != nil && lines[used].wrapped && !lines[used].afterComment && strings.HasPrefix(text, "create") && strings.Contains(next, "=")
		switch {
		case err == nil && !goesOn:
			return commands, used, nil
		case nextErr == nil && len(next) > len("set server"):
			return nil, 0, firstErr
		}
	}
	if firstErr == nil {
		commands, firstErr = parseLine(lines[0].text)
	}
	return commands, 1, firstErr
}

func parseLine(text string) (commands []qmgr.Command, _ error) {
	text = strings.TrimPrefix(text, "Qmgr: ")
	if _, quoted, ok := strings.Cut(text, "qmgr -c "); ok && len(quoted) > 1 && quoted[0] == quoted[len(quoted)-1] {
		text = strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	}
	for _, piece := range qmgr.Split(text) {
		c, err := qmgr.Parse(piece)
		if err == nil && c.Changes() && c.Object != qmgr.Server && len(c.Names) == 0 && !c.All {
			err = qmgr.Unsupported.Because("it names no %s", c.Object)
		}
		if err != nil {
			return nil, err
		}
		commands = append(commands, c)
	}
	if len(commands) == 0 {
		return []qmgr.Command{{Verb: qmgr.Help}}, nil
	}
	return commands, nil
}

// command carries out each of a command's attributes alone, so that one that fails takes no other with it.
func (m *importer) command(at line, text string, c qmgr.Command) {
	subject := strings.Join(append([]string{string(c.Object)}, c.Names[:min(1, len(c.Names))]...), " ")
	apply := func(text string, c qmgr.Command) origin {
		o := m.setting(at, text)
		m.judge(o, m.editor.Apply(int(o), c))
		return o
	}
	switch {
	case !c.Changes():
		m.judge(m.setting(at, at.text), qmgr.Unneeded.Because("it changes nothing"))
	case len(c.Assignments) == 0 || c.Verb == qmgr.Create:
		apply(strings.TrimSpace(text+" "+subject), qmgr.Command{Verb: c.Verb, Object: c.Object, Names: c.Names, All: c.All})
		c.Verb = qmgr.Set
	}
	for _, a := range c.Assignments {
		if one := c; c.Changes() {
			one.Assignments = []qmgr.Assignment{a}
			if o := apply(subject+" "+a.String(), one); c.Object == qmgr.Queue && strings.EqualFold(a.Name(), "priority") {
				m.priorities = append(m.priorities, o)
			}
		}
	}
}

// listingHeading reads "Queue batch", and "Queue: batch" as qstat writes it.
func listingHeading(text string) (c qmgr.Command, ok bool) {
	kind, name, _ := strings.Cut(text, " ")
	c.Object, c.Verb, c.Names = qmgr.Object(strings.ToLower(strings.TrimSuffix(kind, ":"))), qmgr.Create, []string{name}
	if c.Object == qmgr.Server {
		c.Verb, c.Names = qmgr.Set, nil
	}
	return c, slices.Contains([]qmgr.Object{qmgr.Server, qmgr.Queue, qmgr.Node}, c.Object) && name != "" && !strings.Contains(name, " ")
}

// isListed reports whether a line has the form "attribute = value".
func isListed(text string) bool {
	name, _, ok := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	return ok && name != "" && !strings.ContainsAny(name, " ,")
}

// readListed reads one attribute of a listing, whose value may go on over the lines that follow.
func (m *importer) readListed(c qmgr.Command, lines []line) (used int) {
	name, first, _ := strings.Cut(lines[0].text, "=")
	pieces := []string{strings.TrimSpace(first)}
	for used = 1; used < len(lines); used++ {
		next, last := lines[used], pieces[len(pieces)-1]
		_, isHeading := listingHeading(next.text)
		begins := isListed(next.text) && (strings.Contains(next.text+" ", " = ") || !strings.HasSuffix(last, ","))
		if isHeading || begins || last != "" && !strings.HasSuffix(last, ",") && !next.wrapped {
			break
		}
		pieces = append(pieces, next.text)
	}
	c.Assignments = []qmgr.Assignment{{Path: strings.Split(strings.TrimSpace(name), "."), Op: "=", Values: qmgr.Values(strings.Join(pieces, " "))}}
	m.command(lines[0], "", c)
	return used
}
