package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/cmd/steps"
)

// printable makes users' text one line that a terminal only shows.
func printable(text string) string { return units.Escape(text, "") }

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// printFile writes a user's file: exactly, except to a terminal.
func printFile(w io.Writer, text string) error {
	if isTerminal(w) {
		text = units.Escape(text, "\n\t")
	}
	_, err := io.WriteString(w, text)
	return err
}

const voice steps.Voice = "batchd"

// notef writes one line that is not a result.
func notef(stderr io.Writer, format string, args ...any) {
	voice.Fprintf(stderr, format, args...)
}

func encodeJSON[T any](value T, indent string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	// JSON itself escapes only the controls below the space.
	missed := func(r rune) bool { return r > '~' && units.SteersTerminal(r) }
	if !bytes.ContainsFunc(encoded.Bytes(), missed) {
		return encoded.Bytes(), err
	}
	var out []byte
	for _, r := range encoded.String() {
		if missed(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out, err
}

// printJSON writes one indented value.
func printJSON[T any](w io.Writer, value T) error {
	encoded, err := encodeJSON(value, "  ")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// jsonTime is nanoseconds since 1970, written as RFC 3339 or, for zero, null.
type jsonTime int64

func (t jsonTime) MarshalJSON() ([]byte, error) {
	if t == 0 {
		return []byte("null"), nil
	}
	return time.Unix(0, int64(t)).UTC().AppendFormat(nil, `"2006-01-02T15:04:05.000Z"`), nil
}

// orEmpty makes a list that JSON writes as [], never null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// localTime is empty for zero.
func localTime(ns int64) string {
	if ns == 0 {
		return ""
	}
	return time.Unix(0, ns).Format(time.DateTime)
}

func formatSeconds(seconds int64) string {
	return units.FormatDuration(time.Duration(seconds) * time.Second)
}

// counted is 1 job or 2 jobs.
func counted[N int | uint32 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// joinSet joins the parts that are not empty.
func joinSet(separator string, parts ...string) string {
	var set []string
	for _, part := range parts {
		if part != "" {
			set = append(set, part)
		}
	}
	return strings.Join(set, separator)
}

// textIf is text when the condition holds, else empty.
func textIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
