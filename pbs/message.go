package pbs

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxWarnings   = 50
	maxShownBytes = 80
)

// Warnings are lines for the submitter, each naming something that is not done as written.
type Warnings []string

func (w *Warnings) add(origin, format string, args ...any) {
	switch {
	case len(*w) < maxWarnings:
		*w = append(*w, errorAt(origin, fmt.Errorf(format, args...)).Error())
	case len(*w) == maxWarnings:
		*w = append(*w, "there are more warnings than these")
	}
}

func errorAt(origin string, err error) error {
	if origin == "" || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", origin, err)
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }

// show makes the user's text short and safe for a message.
func show(text string) string {
	if len(text) > maxShownBytes {
		text = strings.ToValidUTF8(text[:maxShownBytes], "") + "..."
	}
	if text == "" || strings.Contains(text, " ") || strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}
