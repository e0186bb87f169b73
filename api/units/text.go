package units

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// SteersTerminal reports whether a terminal would act on a character, not show it.
func SteersTerminal(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape makes users' text something that a terminal only shows. The controls in kept stay as they are.
func Escape(text, kept string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, SteersTerminal) {
		return text
	}
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError || SteersTerminal(r) && !strings.ContainsRune(kept, r) {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// QuoteWords writes words as a shell would read them.
func QuoteWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || strings.ContainsAny(word, " \t\n'\"\\$`;&|<>()*?!#[]{}~") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
