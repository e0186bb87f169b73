package policy

import (
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// entry is a piece of a policy's text: a [section], or a key with a value or an inline table.
// One that no edit touches is written again byte for byte.
type entry struct {
	branch *branch
	// within is the section or inline table that holds a key.
	within *entry
	// The text is lead, key, value and tail. lead is the comments above, and tail the rest of the line.
	// A section's key is its whole header line, and its tail the comments after its last key.
	lead, key, value, tail string
	// items is a plain value, or those of a list. members is the keys of a table.
	items   []string
	members []*entry
	isTable bool
	// edited marks an inline table whose value is out of date.
	edited, removed bool
	// next is the section after this one.
	next *entry
}

func (e *entry) isSection() bool { return e.within == nil }

// ReadFile makes a policy's text ready for editing. The text must be that of a parsed policy.
func ReadFile(text string) (*File, error) {
	f := &File{top: &branch{}, lastOfKind: map[string]*entry{}}
	f.last = &entry{branch: f.top, isTable: true}
	f.top.entry, f.top.home = f.last, f.last
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	var parser unstable.Parser
	parser.Reset([]byte(text))
	done := 0
	for parser.NextExpression() {
		expression := parser.Expression()
		names, from, to := keyOf(expression)
		start := strings.LastIndexByte(text[:from], '\n') + 1
		if expression.Kind == unstable.KeyValue {
			e, err := f.readPair(text, f.last, expression)
			if err != nil {
				return nil, err
			}
			to = int(expression.Raw.Offset + expression.Raw.Length)
			e.lead, e.key, e.tail = text[done:start], text[start:from]+e.key, text[to:lineEnd(text, to)]
		} else {
			path, err := canonical(names)
			if err != nil {
				return nil, err
			}
			section := &entry{key: text[start:lineEnd(text, to)], isTable: true}
			f.last.tail, section.lead = splitComments(text[done:start])
			f.link(section, path, f.last)
		}
		done = lineEnd(text, to)
	}
	f.last.tail = text[done:]
	return f, parser.Error()
}

func lineEnd(text string, offset int) int { return offset + strings.IndexByte(text[offset:], '\n') + 1 }

// splitComments parts the text between two sections at its last blank line.
func splitComments(between string) (above, below string) {
	at := max(strings.LastIndex("\n"+between, "\n\n"), 0)
	return between[:at], between[at:]
}

func keyOf(expression *unstable.Node) (names []string, from, to int) {
	for parts := expression.Key(); parts.Next(); {
		raw := parts.Node().Raw
		if names == nil {
			from = int(raw.Offset)
		}
		names, to = append(names, string(parts.Node().Data)), int(raw.Offset+raw.Length)
	}
	return names, from, to
}

func (f *File) readPair(text string, within *entry, pair *unstable.Node) (*entry, error) {
	names, from, to := keyOf(pair)
	path, err := canonical(append(within.branch.path(), names...))
	if err != nil {
		return nil, err
	}
	end := int(pair.Raw.Offset + pair.Raw.Length)
	value := strings.TrimLeft(text[to:end], " \t=")
	e := f.attach(within, path, pair.Value().Kind == unstable.InlineTable)
	e.key, e.value = text[from:end-len(value)], value
	if !e.isTable && pair.Value().Kind != unstable.Array {
		e.items = []string{string(pair.Value().Data)}
	}
	for children := pair.Value().Children(); children.Next() && err == nil; {
		if e.isTable {
			_, err = f.readPair(text, e, children.Node())
		} else {
			e.items = append(e.items, string(children.Node().Data))
		}
	}
	return e, err
}

// String is the text as it stands.
func (f *File) String() string {
	var text strings.Builder
	for section := f.top.entry; section != nil; section = section.next {
		if section.removed {
			continue
		}
		if text.Len() == 0 && section.edited {
			text.WriteString(strings.TrimPrefix(section.lead, "\n"))
		} else {
			text.WriteString(section.lead)
		}
		text.WriteString(section.key)
		for _, e := range section.members {
			if text.WriteString(e.lead); !e.removed {
				text.WriteString(e.pair() + e.tail)
			}
		}
		text.WriteString(section.tail)
	}
	return text.String()
}

func (e *entry) pair() string {
	if !e.edited {
		return e.key + e.value
	}
	var pairs []string
	for _, member := range e.members {
		if !member.removed {
			pairs = append(pairs, member.pair())
		}
	}
	if len(pairs) == 0 {
		return e.key + "{}"
	}
	return e.key + "{ " + strings.Join(pairs, ", ") + " }"
}

// touch readies a key for a new value. Comments inside the old one move above its line.
func (e *entry) touch() {
	for ; !e.isSection(); e = e.within {
		if e.edited = e.isTable; !e.within.isSection() {
			continue
		}
		var parser unstable.Parser
		parser.KeepComments = true
		if parser.Reset([]byte("key = " + e.value)); strings.Contains(e.value, "#") && parser.NextExpression() {
			e.lead += commentsIn(parser.Expression())
		}
		e.value = ""
	}
}

func commentsIn(n *unstable.Node) string {
	var text strings.Builder
	if n.Kind == unstable.Comment {
		text.WriteString(string(n.Data) + "\n")
	}
	for children := n.Children(); children.Next(); {
		text.WriteString(commentsIn(children.Node()))
	}
	return text.String()
}

func isBare(text, more string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_-"+more, r)
	})
}

// dotted writes a path as a TOML key.
func dotted(path []string) string {
	parts := make([]string, len(path))
	for i, name := range path {
		if parts[i] = name; !isBare(name, "") {
			parts[i] = quoted(name)
		}
	}
	return strings.Join(parts, ".")
}

// quoted differs from strconv.Quote in using only escapes that TOML has.
func quoted(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case r < ' ' || r == 0x7f:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return `"` + out.String() + `"`
}

// literal writes items in the form that the key at path takes: a number or truth value, a text, or a list.
func literal(path, items []string) (string, error) {
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = quoted(item)
	}
	forms := []string{"[" + strings.Join(list, ", ") + "]"}
	if len(items) == 1 {
		forms = []string{list[0], forms[0]}
		if isBare(items[0], ".+") {
			forms = append([]string{strings.ToLower(items[0])}, forms...)
		}
	}
	var fault error
	for _, form := range forms {
		_, err := readDocument(dotted(path)+" = "+form, newDraft("").keys())
		if err == nil {
			return form, nil
		}
		// A complaint about the value says more than one about a form that was only tried.
		if text := err.Error(); fault == nil || strings.Contains(fault.Error(), "is not TOML") || strings.Contains(fault.Error(), `write text in "quotes"`) ||
			strings.Contains(fault.Error(), "write a list such as") && !strings.Contains(text, "is not TOML") {
			fault = withoutLine(err)
		}
	}
	return "", fault
}
