// Package pbs reads the text formats of Torque and PBS Pro: job scripts, qsub's
// options and resource lists. It does no I/O and never reads the clock, and it
// never drops a part of a request without a warning or an error.
package pbs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/batchd/batchd/api"
)

// DefaultPrefix starts a directive unless qsub is told otherwise.
const DefaultPrefix = "#PBS"

// ErrNotScript means that a file is a program or some other binary data.
var ErrNotScript = errors.New("not a text script")

// Script is a job script as it is submitted, with what its directives say.
type Script struct {
	// Text is UTF-8 or whatever 8-bit encoding it came in, with Unix line ends.
	Text     []byte
	Options  []Option
	Warnings Warnings
}

// ReadScript cleans a script and reads its directives. Messages call the script
// name. With an empty prefix no line is a directive.
func ReadScript(name string, data []byte, prefix string) (*Script, error) {
	text := data
	if len(text) <= api.MaxScriptBytes {
		text = unixLineEnds(decode(data))
	}
	firstLine, _, _ := bytes.Cut(text, []byte("\n"))
	switch {
	case len(text) > api.MaxScriptBytes:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB for a script: keep its data in a file of its own", name, api.MaxScriptBytes>>20)
	case bytes.HasPrefix(text, []byte("\x7fELF")):
		return nil, fmt.Errorf("%s is an executable, %w", name, ErrNotScript)
	case bytes.IndexByte(firstLine, 0) >= 0 || bytes.HasPrefix(text, []byte(`{\rtf`)):
		return nil, fmt.Errorf("%s is not plain text: save it as UTF-8 text", name)
	case len(bytes.TrimSpace(text)) == 0:
		return nil, fmt.Errorf("%s is empty: a script needs at least one command", name)
	}
	s := &Script{Text: text}
	if prefix == "" {
		return s, nil
	}
	return s, s.readDirectives(name, prefix)
}

// decode drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
func decode(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		order = binary.BigEndian
	}
	if order != nil {
		codes := make([]uint16, len(data)/2)
		for i := range codes {
			codes[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(codes)))
	}
	return bytes.TrimLeft(data, "\ufeff")
}

// unixLineEnds makes each line end LF, up to a binary payload. In a file whose
// lines mostly end otherwise, a lone CR inside a command is that command's data.
func unixLineEnds(data []byte) []byte {
	beforeCR, _, found := bytes.Cut(data, []byte("\r"))
	if !found {
		return data
	}
	end := payloadStart(data)
	// After Unix lines a payload may open with what looks like text, so nothing is changed.
	if end < len(data) && bytes.IndexByte(beforeCR, '\n') >= 0 {
		return data
	}
	text := data[:end]
	mostlyCR := bytes.Count(text, []byte("\r"))-bytes.Count(text, []byte("\r\n")) >= bytes.Count(text, []byte("\n"))
	clean := make([]byte, 0, len(data))
	for line := range bytes.Lines(text) {
		body := bytes.TrimRight(line, "\r\n")
		ended := len(body) < len(line)
		if ended && end < len(data) && !mostlyCR && line[len(line)-1] != '\n' {
			// No line ends here, so these bytes open the payload.
			body, ended = line, false
		} else if mostlyCR || bytes.HasPrefix(body, []byte("#")) {
			body = bytes.ReplaceAll(body, []byte("\r"), []byte("\n"))
		}
		if clean = append(clean, body...); ended {
			clean = append(clean, '\n')
		}
	}
	if end == len(data) {
		// DOS editors mark the end of a file with Ctrl-Z.
		return bytes.TrimSuffix(clean, []byte("\x1a"))
	}
	return append(clean, data[end:]...)
}

// payloadStart is the offset of the first line that is not text, in a script that carries binary data, and otherwise its length.
func payloadStart(data []byte) int {
	control := func(r rune) bool { return r < ' ' && !strings.ContainsRune("\a\b\t\n\v\f\r\x1a\x1b", r) }
	if bytes.IndexByte(data, 0) < 0 && (utf8.Valid(data) || !bytes.ContainsFunc(data, control)) {
		return len(data)
	}
	start := 0
	for i, r := range string(data) {
		switch {
		case r == '\n' || r == '\r':
			start = i + 1
		// A comment in an 8-bit encoding is still text.
		case control(r) || r == utf8.RuneError && data[start] != '#':
			return start
		}
	}
	return len(data)
}

// readDirectives reads up to the first command, and looks beyond it only to warn.
func (s *Script) readDirectives(name, prefix string) error {
	lines := &lineReader{rest: string(s.Text)}
	origin := func() string { return fmt.Sprintf("%s line %d", name, lines.number) }
	firstCommand, warnedOfSlurm := 0, false
	for lines.rest != "" {
		line := lines.next()
		options, isDirective := cutDirective(line, prefix)
		switch {
		case firstCommand > 0:
			if isDirective && trimBlanks(options) != "" {
				s.Warnings.add(origin(), "%s is ignored from here on, because line %d is a command: move directives above it", prefix, firstCommand)
				return nil
			}
		case isDirective:
			if err := s.readDirective(origin(), options, lines, prefix); err != nil {
				return err
			}
		case len(line) > len(prefix) && strings.EqualFold(line[:len(prefix)], prefix) && strings.HasPrefix(trimBlanks(line[len(prefix):]), "-"):
			s.Warnings.add(origin(), "%s is only a comment: write %s", line[:len(prefix)], prefix)
		case strings.HasPrefix(line, "#SBATCH") && !warnedOfSlurm:
			warnedOfSlurm = true
			s.Warnings.add(origin(), "#SBATCH lines are ignored: ask for resources with %s lines or flags", prefix)
		case line != "" && line[0] != '#' && line[0] != ':':
			firstCommand = lines.number
		}
	}
	return nil
}

func (s *Script) readDirective(origin, text string, lines *lineReader, prefix string) error {
	words, err := splitWords(text, func() string {
		line := lines.next()
		if options, isDirective := cutDirective(line, prefix); isDirective {
			return options
		}
		return " "[:lines.indent] + line
	})
	if err != nil {
		return errorAt(origin, err)
	}
	for _, w := range words {
		if w.dash != 0 {
			s.Warnings.add(origin, "%s starts with the dash %q, which is read as a hyphen", show(string(w.dash)+w.text[1:]), w.dash)
		}
	}
	options, stray, err := parseWords(origin, joinLists(words))
	if len(stray) > 0 {
		s.Warnings.add(origin, "%s is ignored: it is neither an option nor an option's value", show(strings.Join(stray, " ")))
	}
	s.Options = append(s.Options, options...)
	return err
}

// cutDirective gives what follows the prefix, unless the prefix only starts a longer word.
func cutDirective(line, prefix string) (string, bool) {
	rest, found := strings.CutPrefix(line, prefix)
	r, size := nextRune(rest)
	return rest, found && (size == 0 || isBlank(r) || r == '-' || isDash(r))
}

// lineReader yields lines without their indentation.
type lineReader struct {
	rest   string
	number int
	// indent is 1 if the last line had any.
	indent int
}

func (l *lineReader) next() string {
	var line string
	line, l.rest, _ = strings.Cut(l.rest, "\n")
	text := trimBlanks(line)
	l.number++
	l.indent = min(len(line)-len(text), 1)
	return text
}
