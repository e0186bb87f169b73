package site

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/pbs/qmgr"
)

// maui is maui.cfg, read whole before any of it is carried over, since its lines count in any order.
type maui struct {
	*importer
	// hasQueues says that Torque's queues are known, so a class that is none of them is dead.
	hasQueues  bool
	parameters parameters
	// subjects has the users, classes and so on by the parameter that configures them, in the file's order.
	subjects map[string][]*subject
	byName   map[[2]string]*subject
	admins   []parameter
	// targets has the kinds of party of which one has a fairshare target, and the settings that give one.
	targets    map[string][]origin
	partitions bool
	// preemption is what PREEMPTPOLICY does to every preemptee.
	preemption string
}

// subject is what a parameter such as CLASSCFG[long] configures.
type subject struct {
	name       string
	origin     origin
	attributes parameters
	order      []string
}

// statement is a parameter with its value, which may be on several lines.
type statement struct {
	name, index string
	lines       []line
}

func newMaui(m *importer, hasQueues bool) *maui {
	return &maui{
		importer: m, hasQueues: hasQueues, parameters: parameters{},
		subjects: map[string][]*subject{}, byName: map[[2]string]*subject{}, targets: map[string][]origin{},
	}
}

func (m *maui) read(lines []line) {
	var comments prose
	var current *statement
	var statements []*statement
	for _, l := range lines {
		if strings.HasPrefix(l.comment, "INCLUDE ") && l.text == "" {
			m.judge(m.setting(l, "#"+l.comment), errors.New("give the file that it names with another --maui"))
		}
		if l.text == "" || m.hopeless() {
			continue
		}
		next := beginStatement(l)
		word, known := l.firstWord(), isMauiParameter(next.name)
		assigns := strings.Contains(word, "=") && (next.index == "" || !known)
		switch {
		case (assigns || !known && word != strings.ToUpper(word)) && comments.takes(m.importer, l):
		case current != nil && current.goesOnWith(l, assigns, known):
			current.lines = append(current.lines, l)
		default:
			current, statements = next, append(statements, next)
		}
	}
	for _, s := range statements {
		if !m.hopeless() {
			m.take(s)
		}
	}
}

// beginStatement leaves only the value in the line's text.
func beginStatement(l line) *statement {
	end := strings.IndexAny(l.text+" ", " [=")
	s, rest := &statement{name: strings.ToUpper(l.text[:end])}, strings.TrimSpace(l.text[end:])
	if index, after, closed := strings.Cut(rest, "]"); closed && strings.HasPrefix(rest, "[") {
		s.index, rest = strings.TrimSpace(index[1:]), after
	}
	l.text = strings.TrimSpace(rest)
	s.lines = []line{l}
	return s
}

// goesOnWith reports whether a line is the rest of the statement, which a mail program wrapped.
func (s *statement) goesOnWith(l line, assigns, known bool) bool {
	last := s.lines[len(s.lines)-1].text
	switch {
	case assigns && strings.HasSuffix(s.name, "CFG"):
		return true
	case known || l.afterComment || strings.Contains(l.firstWord(), "CFG["):
		return false
	case last == "" || strings.HasSuffix(last, ",") || strings.HasSuffix(last, "="):
		return true
	}
	// Only a list goes on. Anything else is more likely a misspelt parameter.
	return l.wrapped && (strings.HasSuffix(s.name, "CFG") || strings.HasSuffix(s.name, "LIST") || strings.HasPrefix(s.name, "ADMIN")) &&
		(l.firstWord() != strings.ToUpper(l.firstWord()) || qmgr.Likely(l.firstWord(), mauiNames()) == "")
}

func (s *statement) head() string {
	if s.index == "" {
		return s.name
	}
	return s.name + "[" + s.index + "]"
}

func (s *statement) value() string {
	texts := make([]string, len(s.lines))
	for i, l := range s.lines {
		texts[i] = l.text
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.Join(texts, " "), `"`, " ")), " ")
}

func (m *maui) take(s *statement) {
	if mauiAttributes()[s.name] != nil && s.index != "" {
		m.takeAttributes(s)
		return
	} else if parameter, attribute := olderForm(s.name); attribute != "" && s.index != "" {
		m.configure(parameter, s.index, attribute, m.setting(s.lines[0], s.head()+" "+s.value()), s.value())
		return
	}
	carried := slices.Contains(mauiCarried(), s.name)
	verdict := mauiUncarried().Find(s.name)
	switch {
	case mauiAttributes()[s.name] != nil:
		verdict = fmt.Errorf("it names nothing, so it had no effect: write %s[NAME]", s.name)
	case (carried || verdict != nil) && strings.HasPrefix(s.value(), "="):
		verdict = fmt.Errorf("a parameter takes no =, so it did not do what it says: write %s %s", s.name, strings.TrimLeft(s.value(), "= "))
	case carried && s.index != "" && s.index != "0":
		verdict = errors.New("it is set for the whole cluster or not at all")
	case carried:
		p := parameter{m.setting(s.lines[0], s.head()+" "+s.value()), s.value()}
		if strings.HasPrefix(s.name, "ADMIN") {
			m.admins = append(m.admins, p)
		} else {
			m.parameters.put(m.importer, s.name, p)
		}
		return
	case verdict == nil:
		verdict = fmt.Errorf("there is no such parameter in Maui, so it had no effect%s", likelyParameter(s.name))
	}
	for i, l := range s.lines {
		if i == 0 {
			l.text = s.head() + " " + l.text
		}
		m.judge(m.setting(l, l.text), verdict)
	}
}

// takeAttributes reads KEY=value pairs. A word without a key belongs to the value before it.
func (m *maui) takeAttributes(s *statement) {
	var key string
	var value []string
	at := s.lines[0]
	flush := func() {
		text := strings.Trim(strings.Join(value, " "), `' `)
		if o := m.setting(at, s.head()+" "+strings.TrimPrefix(key+"="+text, "=")); key != "" {
			m.configure(s.name, s.index, key, o, text)
		} else if text != "" {
			m.judge(o, errors.New("it is not KEY=value, so it had no effect"))
		} else {
			m.configure(s.name, s.index, "", o, "")
		}
	}
	for _, l := range s.lines {
		for _, word := range assignments(strings.ReplaceAll(l.text, `"`, " ")) {
			name, rest, assigns := strings.Cut(word, "=")
			if !assigns || name == "" || strings.Count(strings.Join(value[:min(1, len(value))], ""), "'") == 1 && !strings.HasSuffix(value[len(value)-1], "'") {
				value = append(value, word)
				continue
			}
			if key != "" || len(value) > 0 {
				flush()
			}
			// The name in a key such as MAXPROC[USER:bob] keeps its case.
			head, qualifier, _ := strings.Cut(name, ":")
			key, value, at = strings.TrimSuffix(strings.ToUpper(head)+":"+qualifier, ":"), []string{rest}, l
		}
	}
	flush()
}

func (m *maui) configure(kind, name, key string, o origin, value string) {
	s := m.byName[[2]string{kind, name}]
	if s == nil {
		s = &subject{name: name, origin: o, attributes: parameters{}}
		m.byName[[2]string{kind, name}], m.subjects[kind] = s, append(m.subjects[kind], s)
	}
	if key == "" {
		return
	}
	if counted, ok := strings.CutSuffix(key, "PERUSER"); ok && (kind == "CLASSCFG" || kind == "QOSCFG") {
		key = counted + "[USER]"
	}
	if _, again := s.attributes[key]; !again {
		s.order = append(s.order, key)
	}
	s.attributes.put(m.importer, key, parameter{o, value})
}

// judgeAll gives each of a subject's settings one verdict.
func (m *maui) judgeAll(s *subject, err error) {
	m.judge(s.origin, err)
	for _, key := range s.order {
		m.judge(s.attributes[key].origin, err)
	}
}

// list splits a value at any of the separators that Maui's lists have.
func list(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" ,:|", r) })
}
