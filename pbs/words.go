package pbs

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// word is one argument in a directive.
type word struct {
	text string
	// list is text with the quoting that protects a comma kept, as splitList reads it.
	list string
	// dash is the typographic dash that stood for the leading hyphen, if one did.
	dash rune
}

// nextRune decodes UTF-8, and the bytes that Windows-1252 has for typographic blanks, quotes and dashes.
func nextRune(text string) (rune, int) {
	r, size := utf8.DecodeRuneInString(text)
	if r == utf8.RuneError && size == 1 {
		if i := strings.IndexByte("\xa0\x91\x92\x93\x94\x96\x97", text[0]); i >= 0 {
			r = []rune("\u00a0‘’“”–—")[i]
		}
	}
	return r, size
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' }

func isDash(r rune) bool { return r >= '\u2010' && r <= '\u2015' || r == '\u2212' }

// trimBlanks drops leading blanks.
func trimBlanks(text string) string {
	for {
		r, size := nextRune(text)
		if !isBlank(r) {
			return text
		}
		text = text[size:]
	}
}

// closers are the marks that end a quotation which r opens.
func closers(r rune) string {
	switch r {
	case '"', '\'':
		return string(r)
	case '“', '”', '„':
		return `“”"`
	case '‘', '’':
		return "‘’'"
	}
	return ""
}

// splitWords splits a line as a shell would, but expands nothing. more gives the line after a final backslash.
func splitWords(line string, more func() string) ([]word, error) {
	var words []word
	for {
		if line = trimBlanks(line); line == "" || line[0] == '#' {
			return words, nil
		}
		if line[0] == '\\' && trimBlanks(line[1:]) == "" {
			line = more()
			continue
		}
		w, rest, err := cutWord(line, more)
		if err != nil {
			return nil, err
		}
		words, line = append(words, w), rest
	}
}

func cutWord(line string, more func() string) (w word, rest string, err error) {
	var text, list strings.Builder
	write := func(s string) {
		text.WriteString(s)
		list.WriteString(s)
	}
	if r, size := nextRune(line); isDash(r) {
		w.dash, line = r, line[size:]
		write("-")
	}
	closing, kept := "", ""
	for line != "" {
		r, size := nextRune(line)
		if closing == "" && isBlank(r) {
			break
		}
		char := line[:size]
		line = line[size:]
		switch {
		case r == '\\' && trimBlanks(line) == "":
			line = more()
		case r == '\\' && (closing == "" || closing == `"` && (line[0] == '"' || line[0] == '\\')):
			if line[0] == ',' {
				list.WriteByte('\\')
			}
			write(line[:1])
			line = line[1:]
		case closing == "" && closers(r) != "":
			if closing, kept = closers(r), ""; text.Len() > 1 && strings.HasSuffix(text.String(), "=") {
				kept = closing[len(closing)-1:]
			}
			list.WriteString(kept)
		case strings.ContainsRune(closing, r):
			closing = ""
			list.WriteString(kept)
		default:
			write(char)
		}
	}
	if closing != "" {
		return w, "", errors.New("a quotation mark is not closed: close it, or put a backslash before it")
	}
	w.text, w.list = text.String(), list.String()
	return w, line, nil
}

// joinLists mends a list that was typed with blanks beside its commas.
func joinLists(words []word) []word {
	var joined []word
	for len(words) > 0 {
		var text, list strings.Builder
		for n := 0; n == 0 || len(words) > 0 && continuesList(text.String(), words[0].text); n++ {
			text.WriteString(words[0].text)
			list.WriteString(words[0].list)
			words = words[1:]
		}
		joined = append(joined, word{text: text.String(), list: list.String()})
	}
	return joined
}

func continuesList(text, next string) bool {
	return strings.HasPrefix(next, ",") || strings.HasSuffix(text, ",") && !strings.HasPrefix(next, "-")
}

// splitList splits a=1,b="2,3" at its commas, dropping empty fields, the quotes around a value and the backslash before a comma.
func splitList(text string) []string {
	var fields []string
	var field strings.Builder
	unclosed := ""
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == ',':
			if strings.TrimSpace(field.String()) != "" {
				fields = append(fields, strings.TrimLeft(field.String(), " \t"))
			}
			field.Reset()
		case strings.HasPrefix(text[i:], `\,`):
			field.WriteByte(',')
			i++
		case (text[i] == '"' || text[i] == '\'') && i > 0 && text[i-1] == '=' && !strings.Contains(unclosed, text[i:i+1]):
			if n := closingQuote(text[i+1:], text[i]); n >= 0 {
				field.WriteString(text[i+1 : i+1+n])
				i += n + 1
				break
			}
			unclosed += text[i : i+1]
			fallthrough
		default:
			field.WriteByte(text[i])
		}
	}
	return fields
}

// closingQuote finds the quote that ends a value, or else the last one.
func closingQuote(text string, quote byte) int {
	last := -1
	for i := range len(text) {
		if text[i] == quote {
			if last = i; i+1 == len(text) || strings.IndexByte(",:+", text[i+1]) >= 0 {
				break
			}
		}
	}
	return last
}

// splitOutsideBrackets splits text at each separator that is not within [ ].
func splitOutsideBrackets(text string, separator rune) []string {
	inside := false
	var fields []string
	start := 0
	for i, r := range text {
		if inside = r == '[' || inside && r != ']'; r == separator && !inside {
			fields, start = append(fields, text[start:i]), i+1
		}
	}
	return append(fields, text[start:])
}
