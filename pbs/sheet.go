package pbs

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Format is a way to write records of attributes.
type Format int

// Unwrapped is Wrapped with each value on one line. XML is Torque's, and JSON is PBS Pro's.
const (
	Wrapped Format = iota
	Unwrapped
	XML
	JSON
)

// Subject is what a sheet's records describe, as each format names it.
type Subject struct{ title, indent, element, nameElement, member string }

// The subjects of qstat -f, qstat -Q -f, qstat -B -f and pbsnodes.
var (
	Jobs    = Subject{"Job Id: ", "    ", "Job", "Job_Id", "Jobs"}
	Queues  = Subject{"Queue: ", "    ", "Queue", "name", "Queue"}
	Servers = Subject{"Server: ", "    ", "Server", "name", "Server"}
	Nodes   = Subject{"", "     ", "Node", "name", "nodes"}
)

const (
	// lineSize is the column past which Torque breaks a value, with a newline and a tab.
	lineSize  = 77
	tabColumn = 8
)

// Sheet writes records of attributes, one record to a Write. Whatever a value holds, it stays one value.
type Sheet struct {
	out     io.Writer
	subject Subject
	format  Format
	site    *api.Site
	nowNs   int64

	record, scratch []byte
	// group is the open element or object, as Resource_List is for Resource_List.nodes.
	group string
}

// NewSheet begins a sheet. It writes nothing before the first Close or End.
func NewSheet(out io.Writer, subject Subject, format Format, site *api.Site, now time.Time) *Sheet {
	s := &Sheet{out: out, subject: subject, format: format, site: site, nowNs: now.UnixNano()}
	switch {
	case format == XML && subject == Jobs:
		s.add("<?xml version=\"1.0\"?>\n<Data>")
	case format == XML:
		s.add("<Data>")
	case format == JSON:
		s.add("{\n    \"timestamp\":", strconv.FormatInt(now.Unix(), 10), ",\n    \"pbs_version\":\"", Version(), "\",\n    \"pbs_server\":\"", site.Name, "\",\n    \"", subject.member, "\":{")
	}
	return s
}

// Version is what Torque's commands call this binary's version.
func Version() string { return "batchd-" + api.Version() }

func (s *Sheet) add(texts ...string) {
	for _, text := range texts {
		s.record = append(s.record, text...)
	}
}

// Open begins the record of that name.
func (s *Sheet) Open(name string) {
	switch s.format {
	case XML:
		s.add("<", s.subject.element, ">")
		s.Text(s.subject.nameElement, name)
	case JSON:
		s.openMember(2, name)
		s.add("{")
	default:
		s.add(s.subject.title, name, "\n")
	}
}

// Close ends a record and writes it.
func (s *Sheet) Close() error {
	s.enter("")
	switch s.format {
	case XML:
		s.add("</", s.subject.element, ">")
	case JSON:
		s.add("\n        }")
	default:
		s.add("\n")
	}
	return s.flush()
}

// End completes the document. One that is cut short is left invalid, so that no reader takes it for whole.
func (s *Sheet) End() error {
	switch s.format {
	case XML:
		s.add("</Data>\n")
	case JSON:
		s.add("\n    }\n}\n")
	}
	return s.flush()
}

func (s *Sheet) flush() error {
	_, err := s.out.Write(s.record)
	s.record = s.record[:0]
	return err
}

// Text adds an attribute, unless its value is empty. The keys of a group, such as Resource_List.nodes, must come together.
func (s *Sheet) Text(key, value string) { s.text(key, append(s.scratch[:0], value...)) }

// Number adds an attribute that JSON does not quote.
func (s *Sheet) Number(key string, value int64) {
	s.put(key, strconv.AppendInt(s.scratch[:0], value, 10), true)
}

// date adds a time, unless it is zero. Torque's XML has seconds since 1970.
func (s *Sheet) date(key string, ns int64) {
	switch {
	case ns == 0:
	case s.format == XML:
		s.Number(key, ns/int64(time.Second))
	default:
		s.text(key, time.Unix(0, ns).AppendFormat(s.scratch[:0], time.ANSIC))
	}
}

func (s *Sheet) text(key string, value []byte) {
	if len(value) > 0 {
		s.put(key, value, false)
	}
}

// put takes a value that was built in scratch, and keeps the room for the next.
func (s *Sheet) put(key string, value []byte, number bool) {
	s.scratch = value
	if s.format == Wrapped || s.format == Unwrapped {
		s.add(s.subject.indent, key, " = ")
		s.addLines(len(s.subject.indent)+len(key)+len(" = "), value)
		return
	}
	group, name, grouped := strings.Cut(key, ".")
	if !grouped {
		group, name = "", key
	}
	s.enter(group)
	switch {
	case s.format == XML:
		s.add("<", name, ">")
		s.record = appendXML(s.record, value)
		s.add("</", name, ">")
	case number:
		s.openMember(3+min(len(group), 1), name)
		s.record = append(s.record, value...)
	default:
		s.openMember(3+min(len(group), 1), name)
		s.record = appendJSON(s.record, value)
	}
}

// enter closes the open group and opens another, either of which may be none.
func (s *Sheet) enter(group string) {
	if group == s.group {
		return
	}
	switch {
	case s.group != "" && s.format == XML:
		s.add("</", s.group, ">")
	case s.group != "":
		s.add("\n            }")
	}
	switch s.group = group; {
	case group != "" && s.format == XML:
		s.add("<", group, ">")
	case group != "":
		s.openMember(3, group)
		s.add("{")
	}
}

// openMember starts a member of a JSON object, at a depth.
func (s *Sheet) openMember(depth int, name string) {
	const indents = "\n                "
	if !bytes.HasSuffix(s.record, []byte("{")) {
		s.add(",")
	}
	s.add(indents[:1+4*depth])
	s.record = append(appendJSON(s.record, []byte(name)), ':')
}

// addLines breaks a value after a comma where it can. Taking out each newline and tab gives it back.
func (s *Sheet) addLines(column int, value []byte) {
	if !isPlain(value) {
		value = []byte(units.Escape(string(value), ""))
	}
	for s.format == Wrapped && column+len(value) > lineSize {
		room := max(lineSize-column, utf8.UTFMax)
		if room >= len(value) {
			break
		}
		end := bytes.LastIndexByte(value[:room], ',') + 1
		if end == 0 {
			for end = room; !utf8.RuneStart(value[end]); end-- {
			}
		}
		s.record = append(append(s.record, value[:end]...), "\n\t"...)
		column, value = tabColumn, value[end:]
	}
	s.record = append(append(s.record, value...), '\n')
}

// isPlain reports whether text is printable ASCII that no format escapes.
func isPlain(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c > '~' || c == '"' || c == '\\' || c == '&' || c == '<' || c == '>' {
			return false
		}
	}
	return true
}

// appendXML keeps the document on one line, which is how programs find it. What XML cannot hold becomes U+FFFD.
func appendXML(to, value []byte) []byte {
	if isPlain(value) {
		return append(to, value...)
	}
	for _, r := range string(value) {
		switch {
		case r < ' ' && r != '\t' && r != '\n' && r != '\r', r == 0xfffe, r == 0xffff:
			to = utf8.AppendRune(to, utf8.RuneError)
		case r == '&':
			to = append(to, "&amp;"...)
		case r == '<':
			to = append(to, "&lt;"...)
		case r == '>':
			to = append(to, "&gt;"...)
		case units.SteersTerminal(r):
			to = append(strconv.AppendInt(append(to, "&#"...), int64(r), 10), ';')
		default:
			to = utf8.AppendRune(to, r)
		}
	}
	return to
}

func appendJSON(to, value []byte) []byte {
	const hex = "0123456789abcdef"
	if to = append(to, '"'); isPlain(value) {
		return append(append(to, value...), '"')
	}
	for _, r := range string(value) {
		switch {
		case r == '"' || r == '\\':
			to = append(to, '\\', byte(r))
		case units.SteersTerminal(r):
			to = append(to, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		default:
			to = utf8.AppendRune(to, r)
		}
	}
	return append(to, '"')
}
