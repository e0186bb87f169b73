package site

import (
	"fmt"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs/qmgr"
)

// narrowestMail is the fewest columns at which a mail program is taken to have wrapped a file.
const narrowestMail = 60

// line is one that is not blank.
type line struct {
	file   string
	number int
	// text is without the comment, which is all from the first #.
	text, comment string
	// wrapped means that the first word would not have fitted on the line above, so a mail program may have moved it here.
	wrapped bool
	// afterComment means that the line above ends in a comment.
	afterComment bool
}

func (l line) firstWord() string {
	word, _, _ := strings.Cut(l.text, " ")
	return word
}

// readLines drops the marks with which mail quotes a line, and joins a line that ends in a backslash with the next.
func readLines(input Input) (lines []line, _ error) {
	if len(input.Data) > api.MaxPolicyBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", input.Name, api.MaxPolicyBytes>>20)
	}
	text, _, err := transform.String(encoding.BOMOverride(encoding.UTF8.NewDecoder()), string(input.Data))
	if err != nil || strings.Contains(text, "\x00") || strings.HasPrefix(text, `{\rtf`) {
		return nil, fmt.Errorf("%s is not plain text: save it as UTF-8 text", input.Name)
	}
	rows := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	width := narrowestMail
	for _, row := range rows {
		if row = strings.TrimSpace(row); strings.Contains(row, " ") {
			width = max(width, len(row))
		}
	}
	for i := 0; i < len(rows); i++ {
		l, first := line{file: input.Name, number: i + 1}, i
		var joined strings.Builder
		for more := true; more && i < len(rows); i++ {
			var piece string
			piece, l.comment, _ = strings.Cut(tidy(rows[i]), "#")
			piece, more = strings.CutSuffix(strings.TrimSpace(piece), `\`)
			joined.WriteString(piece + " ")
		}
		i--
		if l.text = strings.Join(strings.Fields(joined.String()), " "); first > 0 {
			above := rows[first-1]
			l.wrapped = strings.TrimSpace(above) != "" && len(above)+1+len(l.firstWord()) > width
			l.afterComment = strings.Contains(above, "#")
		}
		if l.text != "" || l.comment != "" {
			lines = append(lines, l)
		}
	}
	return lines, nil
}

// tidy undoes what mail and word processors do to blanks and quotation marks.
func tidy(row string) string {
	return strings.TrimLeft(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' || r == '\x1a':
			return ' '
		case r == '“' || r == '”':
			return '"'
		case r == '‘' || r == '’':
			return '\''
		}
		return r
	}, row), "> ")
}

// prose tells the wrapped end of a comment from a setting. It is for lines that make no sense as one.
type prose struct {
	// last is the number of the latest line that was taken for a comment.
	last int
}

func (p *prose) takes(m *importer, l line) bool {
	if !l.wrapped || !l.afterComment && p.last != l.number-1 {
		return false
	}
	p.last = l.number
	m.judge(m.setting(l, l.text), qmgr.Unneeded.Because("it is read as the rest of the comment above"))
	return true
}
