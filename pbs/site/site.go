// Package site turns a Torque and Maui site's settings into one policy, and says what became
// of each line. What Torque's attributes mean is qmgr's to say. It does no I/O.
package site

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs/qmgr"
)

const (
	// maxUnsupported stops the search for likely intents in a file that is not what it was given as.
	maxUnsupported = 10_000
	// maxConflicts bounds the settings that are taken out, one by one, to make a valid policy.
	maxConflicts = 200
)

// Input is one file.
type Input struct {
	Name string
	Data []byte
}

// Inputs are a site's files, by kind.
type Inputs struct{ Qmgr, Maui, Nodes, Mom []Input }

// Remark says what became of a setting. A line has one for each setting on it.
type Remark struct {
	File    string
	Line    int
	Setting string
	qmgr.Verdict
}

// Result is a valid policy, with the remarks in the order of the files.
type Result struct {
	Text    string
	Remarks []Remark
	// Warnings are about the policy as a whole.
	Warnings []string
}

// origin numbers a setting, from 1.
type origin int

type importer struct {
	file   qmgr.File
	editor *qmgr.Editor
	// settings has each one's place, by origin, and verdicts those on the ones that were not simply carried over.
	settings    []Remark
	verdicts    map[origin][]qmgr.Verdict
	unsupported int
	warnings    []string
	// priorities has the settings that give a queue its priority, and flags the agent's.
	priorities []origin
	flags      []agentFlags
}

// Import fills an empty policy file.
func Import(file qmgr.File, in Inputs) (*Result, error) {
	m := &importer{file: file, editor: qmgr.NewImporter(file), verdicts: map[origin][]qmgr.Verdict{}}
	maui := newMaui(m, len(in.Qmgr) > 0)
	for _, step := range []func() error{
		maui.begin,
		func() error { return m.readEach(in.Qmgr, m.readQmgr) },
		func() error { return m.readEach(in.Nodes, m.readNodes) },
		m.editor.Finish,
		func() error { return m.readEach(in.Mom, m.readMom) },
		func() error { return m.readEach(in.Maui, maui.read) },
		func() error { maui.carry(); return m.editor.FinishNodes() },
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if len(in.Maui) == 0 {
		m.warn("with no maui.cfg, the priority rules are those of Maui out of the box")
	}
	maui.explain()
	file.Comment(m.heading())
	return m.settle(in)
}

func (m *importer) readEach(inputs []Input, read func([]line)) error {
	for _, input := range inputs {
		lines, err := readLines(input)
		if err != nil {
			return err
		}
		if read(lines); m.hopeless() {
			return fmt.Errorf("%s has more than %d settings that are not supported: check that it is the kind of file that its flag names", input.Name, maxUnsupported)
		}
	}
	return nil
}

func (m *importer) hopeless() bool { return m.unsupported > maxUnsupported }

// setting records a setting, which counts as carried over until it gets another verdict.
func (m *importer) setting(at line, text string) origin {
	m.settings = append(m.settings, Remark{File: at.file, Line: at.number, Setting: strings.Join(strings.Fields(text), " ")})
	return origin(len(m.settings))
}

// judge records a verdict, if err is not nil. Any other error means that the setting is not supported.
func (m *importer) judge(o origin, err error) {
	if err == nil || o == 0 {
		return
	}
	verdict, ok := errors.AsType[qmgr.Verdict](err)
	if !ok {
		verdict = qmgr.Verdict{Fate: qmgr.Unsupported, Why: err.Error()}
	}
	const most = 10
	if earlier := m.verdicts[o]; len(earlier) < most && !slices.Contains(earlier, verdict) {
		if m.verdicts[o] = append(earlier, verdict); verdict.Fate == qmgr.Unsupported {
			m.unsupported++
		}
	}
}

// do makes a change on behalf of a setting.
func (m *importer) do(o origin, change func() error) {
	m.editor.At(int(o))
	m.judge(o, change())
}

func (m *importer) warn(format string, args ...any) {
	m.warnings = append(m.warnings, fmt.Sprintf(format, args...))
}

func (m *importer) heading() string {
	paragraphs := []string{"Made by batchd import. Check it with batchd config check FILE, and put it in force\nwith batchd config apply FILE."}
	for _, flags := range m.flags {
		if len(flags.words)+len(flags.join) > 0 {
			paragraphs = append(paragraphs, "Start the agent of each node that had "+flags.from+" like this:\n  batchd agent "+units.QuoteWords(flags.commandLine()))
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

// settle takes out the settings that conflict with others, until the policy is valid.
func (m *importer) settle(in Inputs) (*Result, error) {
	for range maxConflicts {
		if err := m.chooseDefaultQueue(); err != nil {
			return nil, err
		}
		p, warnings, at, path, err := m.file.Check()
		if err == nil {
			return &Result{Text: p.Text, Remarks: m.remarks(in), Warnings: append(m.warnings, warnings...)}, nil
		} else if path == nil {
			return nil, fmt.Errorf("these settings make no valid policy: %w", err)
		}
		m.judge(origin(at), err)
		m.file.Unset(path...)
		if len(path) == 3 && path[0] == "queue" && path[2] == "route" {
			// Without its route the queue would run any job itself.
			m.judge(origin(at), cmp.Or(m.file.Set([]string{"queue", path[1], "enabled"}, "false"), qmgr.Changed.Because("queue %s is not enabled", path[1])))
		}
	}
	return nil, fmt.Errorf("more than %d settings conflict with others", maxConflicts)
}

func (m *importer) chooseDefaultQueue() error {
	queues := m.file.Names("queue")
	if m.file.Has("default_queue") || len(queues) < 2 || m.file.Has("queue", "batch") {
		return nil
	}
	name := queues[max(0, slices.IndexFunc(queues, func(name string) bool {
		return !m.file.Has("queue", name, "route_only") && !m.file.Has("queue", name, "enabled")
	}))]
	m.warn("the server has no default_queue, so a job that names none goes to %s", name)
	return m.file.Set([]string{"default_queue"}, name)
}

func (m *importer) remarks(in Inputs) (remarks []Remark) {
	for _, note := range m.editor.Notes {
		m.judge(origin(note.Origin), note.Verdict)
	}
	for i, setting := range m.settings {
		verdicts := m.verdicts[origin(i+1)]
		if len(verdicts) == 0 {
			verdicts = []qmgr.Verdict{{Fate: qmgr.Carried}}
		}
		for _, setting.Verdict = range verdicts {
			remarks = append(remarks, setting)
		}
	}
	order := map[string]int{}
	for i, input := range slices.Concat(in.Qmgr, in.Maui, in.Nodes, in.Mom) {
		order[input.Name] = i
	}
	slices.SortStableFunc(remarks, func(a, b Remark) int { return cmp.Or(order[a.File]-order[b.File], a.Line-b.Line) })
	return remarks
}
