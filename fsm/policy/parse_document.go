package policy

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2/unstable"
)

// key is a name that a table may hold.
type key struct {
	name string
	setting
}

// setting is what a key stands for. One field is set, or both read and keys where a plain value is short for a table.
type setting struct {
	// read stores a value. Its error says what to write instead.
	read func(*unstable.Node) error
	// keys lists a table's keys.
	keys func() []key
	// member finds or makes a table that the file names, as in [queue.NAME].
	member func(name string) (setting, error)
}

func (s setting) isValue() bool { return s.read != nil && s.keys == nil }

// place is a setting with its dotted path.
type place struct {
	setting
	path string
}

// document walks the TOML parser's expressions itself, because the library's
// decoder takes time quadratic in the number of keys.
type document struct {
	parser unstable.Parser
	text   string
	// defined has the offset at which each path was given.
	defined map[string]uint32
	// mentioned has the first offset of each path, given or only passed through by a dotted key.
	mentioned map[string]uint32
}

func readDocument(text string, keys []key) (*document, error) {
	d := &document{text: text, defined: map[string]uint32{}, mentioned: map[string]uint32{}}
	d.parser.Reset([]byte(text))
	root := place{setting: setting{keys: func() []key { return keys }}}
	current := root
	for d.parser.NextExpression() {
		var err error
		if expression := d.parser.Expression(); expression.Kind == unstable.KeyValue {
			err = d.assign(current, expression)
		} else {
			current, err = d.open(root, expression)
		}
		if err != nil {
			return nil, err
		}
	}
	if bad, ok := errors.AsType[*unstable.ParserError](d.parser.Error()); ok {
		offset := uint32(len(text))
		if len(bad.Highlight) > 0 {
			offset = d.parser.Range(bad.Highlight).Offset
		}
		return nil, d.errorAt(offset, fmt.Errorf("%s is not TOML (%s): write key = value, with text, durations and sizes in \"quotes\"", d.quoteLine(offset), escape(bad.Message)))
	}
	return d, d.parser.Error()
}

// open follows a [header].
func (d *document) open(root place, header *unstable.Node) (place, error) {
	table, offset, err := d.define(root, header)
	if err == nil && header.Kind == unstable.ArrayTable {
		err = d.errorAt(offset, fmt.Errorf("[[%s]] has double brackets: write a table as in [queue.normal]", table.path))
	} else if err == nil && table.isValue() {
		err = d.errorAt(offset, fmt.Errorf("%s is not a table: write it as key = value", table.path))
	}
	return table, err
}

// assign stores one key = value of a table.
func (d *document) assign(table place, pair *unstable.Node) error {
	target, offset, err := d.define(table, pair)
	if err != nil {
		return err
	}
	switch value := pair.Value(); {
	case target.isValue(), target.read != nil && value.Kind != unstable.InlineTable:
		err = target.read(value)
	case value.Kind != unstable.InlineTable:
		err = errors.New("this key takes a table, written { key = value }")
	default:
		for pairs := value.Children(); pairs.Next() && err == nil; {
			err = d.assign(target, pairs.Node())
		}
		return err
	}
	if err != nil {
		_, value, _ := strings.Cut(string(d.parser.Raw(pair.Raw)), "=")
		return d.errorAt(offset, fmt.Errorf("%s = %s: %w", target.path, escape(strings.TrimSpace(value)), err))
	}
	return nil
}

// define follows an expression's dotted key from a table, and refuses one that was given before.
func (d *document) define(at place, expression *unstable.Node) (_ place, offset uint32, err error) {
	for parts := expression.Key(); parts.Next(); {
		offset = parts.Node().Raw.Offset
		if at, err = at.child(string(parts.Node().Data)); err != nil {
			return at, offset, d.errorAt(offset, err)
		}
		if _, ok := d.mentioned[at.path]; !ok {
			d.mentioned[at.path] = offset
		}
	}
	if first, ok := d.defined[at.path]; ok {
		return at, offset, d.errorAt(offset, fmt.Errorf("%s is already given on line %d: keep one of them", at.path, d.line(first)))
	}
	d.defined[at.path] = offset
	return at, offset, nil
}

func (p place) child(name string) (place, error) {
	switch {
	case p.isValue():
		return p, fmt.Errorf("%s is not a table, so it has no key %.60q", p.path, name)
	case p.member != nil:
		member, err := p.member(name)
		return place{member, p.path + "." + pathPart(name)}, err
	}
	keys := p.keys()
	for _, k := range keys {
		if strings.EqualFold(k.name, name) {
			return place{k.setting, strings.TrimPrefix(p.path+"."+k.name, ".")}, nil
		}
	}
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	if p.path == "" {
		return p, fmt.Errorf("unknown key %.60q: the nearest known key is %q", name, nearest(name, names))
	}
	for _, k := range newDraft("").keys() {
		if k.read != nil && strings.EqualFold(k.name, name) {
			return p, fmt.Errorf("unknown key %q in %s: move it above the first [table]", name, p.path)
		}
	}
	return p, fmt.Errorf("unknown key %.60q in %s: the nearest known key is %q", name, p.path, nearest(name, names))
}

// pathPart quotes a name that has a dot, so that each path has one meaning.
func pathPart(name string) string {
	if strings.Contains(name, ".") {
		return `"` + name + `"`
	}
	return name
}

// nearest is the known name that the fewest edits turn name into.
func nearest(name string, known []string) (best string) {
	name = strings.ToLower(fmt.Sprintf("%.60s", name))
	least := math.MaxInt
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate)); distance < least {
			best, least = candidate, distance
		}
	}
	return best
}

func (d *document) line(offset uint32) int { return strings.Count(d.text[:offset], "\n") + 1 }

func (d *document) quoteLine(offset uint32) string {
	line, _, _ := strings.Cut(d.text[strings.LastIndexByte(d.text[:offset], '\n')+1:], "\n")
	return "`" + escape(strings.TrimSpace(line)) + "`"
}

func (d *document) errorAt(offset uint32, err error) error {
	return lineError{error: err, line: d.line(offset)}
}

// lineError is a fault at a place in the file. path is set for one that only the whole file shows.
type lineError struct {
	error
	line int
	path string
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.error) }

func (e lineError) Unwrap() error { return e.error }

func withoutLine(err error) error {
	if fault, ok := errors.AsType[lineError](err); ok {
		return fault.error
	}
	return err
}

func (d *document) has(path string) bool {
	_, ok := d.mentioned[path]
	return ok
}

// errorAtKey adds the line of a path, if the file gives it.
func (d *document) errorAtKey(path string, err error) error {
	if offset, ok := d.mentioned[path]; ok {
		return lineError{err, d.line(offset), path}
	}
	return err
}

// escape shortens a piece of the file to one printable line.
func escape(text string) string {
	quoted := fmt.Sprintf("%.100q", text)
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(quoted[1 : len(quoted)-1])
}
