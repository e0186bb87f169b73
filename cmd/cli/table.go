package cli

import (
	"bufio"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"
	"golang.org/x/term"
)

const columnGap = 2

// column is a table's heading and how it gives way on a narrow terminal.
type column struct {
	title string
	// least is the width that the column may be cut to. Zero never cuts it.
	least int
	// optional columns are left out, last first, before any other is cut near to its least.
	optional bool
	// sparse columns are left out when all their cells are empty.
	sparse bool
	right  bool
	// state columns take the colour of their word.
	state bool
}

// table is rows of users' text, made safe and lined up.
type table struct {
	columns []column
	rows    [][]string
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.rows = append(t.rows, cells)
}

// print fits the table to a terminal. Anything else gets every cell whole, with no colour.
func (t *table) print(w io.Writer) error {
	if !isTerminal(w) {
		return t.render(w, 0, false)
	}
	width, _, _ := term.GetSize(int(w.(*os.File).Fd()))
	return t.render(w, width, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

// widths gives each column's width within a total, which is unlimited if zero. A width of zero hides its column.
func (t *table) widths(total int) []int {
	widths := make([]int, len(t.columns))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], displaywidth.String(cell))
		}
	}
	// slack is what can be cut while each column keeps half as much again as its least.
	excess, slack := -columnGap-total, 0
	for i, c := range t.columns {
		if widths[i] > 0 || !c.sparse {
			widths[i] = max(widths[i], len(c.title))
			if total > 0 && c.least > 0 {
				widths[i] = min(widths[i], max(total, c.least))
				slack += max(0, widths[i]-c.least*3/2)
			}
			excess += widths[i] + columnGap
		}
	}
	if total == 0 {
		return widths
	}
	for i, c := range slices.Backward(t.columns) {
		if excess > slack && c.optional && widths[i] > 0 {
			excess -= widths[i] + columnGap
			widths[i] = 0
		}
	}
	// Columns shrink in proportion to their least widths, so that the telling ones stay widest.
	for ; excess > 0; excess-- {
		roomiest := -1
		for i, c := range t.columns {
			if c.least > 0 && widths[i] > c.least && (roomiest < 0 || widths[i]*t.columns[roomiest].least > widths[roomiest]*c.least) {
				roomiest = i
			}
		}
		if roomiest < 0 {
			break
		}
		widths[roomiest]--
	}
	return widths
}

func (t *table) render(w io.Writer, total int, colour bool) error {
	widths := t.widths(total)
	titles := make([]string, len(t.columns))
	for i, c := range t.columns {
		titles[i] = c.title
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for n, row := range slices.Concat([][]string{titles}, t.rows) {
		// Space is written only before a cell, so that no line ends in it.
		space := 0
		for i, cell := range row {
			if widths[i] == 0 {
				continue
			}
			if cell == "" && i < len(row)-1 {
				// A script that splits on spaces finds every column.
				cell = "-"
			}
			width := displaywidth.String(cell)
			if width > widths[i] {
				cell = displaywidth.TruncateString(cell, widths[i], "…")
				width = displaywidth.String(cell)
			}
			after := widths[i] - width
			if t.columns[i].right {
				space, after = space+after, 0
			}
			if colour && n == 0 {
				cell = paint("1", cell)
			} else if colour && t.columns[i].state {
				cell = paint(stateColour(cell), cell)
			}
			if cell != "" {
				_, _ = out.WriteString(strings.Repeat(" ", space))
				_, _ = out.WriteString(cell)
			}
			space = after + columnGap
		}
		_ = out.WriteByte('\n')
	}
	return out.Flush()
}

func paint(code, text string) string { return "\x1b[" + code + "m" + text + "\x1b[0m" }

// stateColour is the ANSI colour of a job's, node's or server's state.
func stateColour(state string) string {
	switch state {
	case "running", "starting", "up", "healthy":
		return "32"
	case "pending", "held", "suspended", "busy", "draining":
		return "33"
	case "failed", "quarantined", "suspect", "down", "unreachable":
		return "31"
	}
	return "39"
}
