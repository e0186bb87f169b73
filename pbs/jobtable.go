package pbs

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	// The rows' first column is one wider than the heading's, as in Torque.
	briefHeading = "Job ID                    Name             User            Time Use S Queue\n" +
		"------------------------- ---------------- --------------- -------- - -----\n"
	wideHeading = "                                                                                  Req'd       Req'd       Elap\n" +
		"Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   Memory      Time    S   Time\n" +
		"----------------------- ----------- -------- ---------------- ------ ----- ------ --------- --------- - ---------\n"
	nameWidth    = 16
	blank        = " -- "
	unknownState = "?"
)

// TableStyle is what qstat's options ask of its table of jobs.
type TableStyle struct {
	// Wide is the table of -a. Hosts and Comments add to each of its rows: on the same line with OneLine.
	Wide, Hosts, Comments, OneLine bool
	// Gigabytes gives memory in that unit, rounded up.
	Gigabytes bool
}

// JobTable writes qstat's table, with its heading before the first row.
type JobTable struct {
	out   io.Writer
	style TableStyle
	site  *api.Site
	nowNs int64

	begun bool
	row
	scratch []byte
}

// NewJobTable begins a table. Unless it is wide, it needs only a brief listing.
func NewJobTable(out io.Writer, style TableStyle, site *api.Site, now time.Time) *JobTable {
	return &JobTable{out: out, style: style, site: site, nowNs: now.UnixNano()}
}

// row is a line of cells, each followed by a space.
type row []byte

const spaces = "                          "

func (r *row) left(text string, width int) {
	*r = append(append(*r, text...), spaces[:1+max(0, width-utf8.RuneCountInString(text))]...)
}

func (r *row) right(text string, width int) {
	*r = append(append(append(*r, spaces[:max(0, width-len(text))]...), text...), ' ')
}

func (r *row) number(n uint64, width int) { r.right(strconv.FormatUint(n, 10), width) }

// end turns the last cell's space into the end of the line.
func (r *row) end() { (*r)[len(*r)-1] = '\n' }

// field makes text one word of at most width characters, since programs split rows at spaces.
func field(text string, width int) string {
	text = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' && (unicode.IsSpace(r) || unprintable(r)) {
			return '_'
		}
		return r
	}, text)
	if len(text) > width && utf8.RuneCountInString(text) > width {
		return string([]rune(text)[:width])
	}
	return either(text == "", "--", text)
}

// nameTail keeps the end of a long name, which is where names differ.
func nameTail(name string) string {
	if len(name) > nameWidth && utf8.RuneCountInString(name) > nameWidth {
		runes := []rune(name)
		name = "..." + string(runes[len(runes)-nameWidth+len("..."):])
	}
	return field(name, nameWidth)
}

// Job writes a job's row.
func (t *JobTable) Job(job *api.Job) error {
	t.begin()
	t.scratch = AppendJobID(t.scratch[:0], job.ID(), job.Array != nil, t.site.Name)
	state := string(rune(StateLetter(job, t.site.PbsPro)))
	if t.style.Wide {
		t.wideRow(job, state)
		t.addNotes(job)
	} else {
		used := "0"
		if job.Run != nil && job.State.Finished() {
			used = string(appendClock(nil, job.Run.CpuTimeNs))
		}
		t.briefRow(string(t.scratch), jobName(job), job.Spec.User, used, state, job.Spec.Queue)
	}
	_, err := t.out.Write(t.row)
	return err
}

// Unanswered writes the row of a job whose state is not known, because the cluster did not answer.
func (t *JobTable) Unanswered(id string) error {
	t.begin()
	t.briefRow(field(id, len(id)), "", "", "0", unknownState, "")
	_, err := t.out.Write(t.row)
	return err
}

// End completes the table, which needs nothing more.
func (t *JobTable) End() error { return nil }

func (t *JobTable) begin() {
	switch t.row = t.row[:0]; {
	case t.begun:
	case t.style.Wide:
		t.row = append(t.row, "\n"+t.site.Name+": \n"+wideHeading...)
	default:
		t.row = append(t.row, briefHeading...)
	}
	t.begun = true
}

func (t *JobTable) briefRow(id, name, user, used, state, queue string) {
	t.left(id, 26)
	t.left(nameTail(name), nameWidth)
	t.left(field(user, 15), 15)
	t.right(used, 8)
	t.left(state, 1)
	t.left(field(queue, 15), 15)
	t.end()
}

func (t *JobTable) wideRow(job *api.Job, state string) {
	spec, totals := job.Spec, job.Spec.Resources.Totals()
	memory, walltime, elapsed := blank, blank, blank
	if bytes := totals.MemBytes; bytes > 0 && t.style.Gigabytes {
		memory = strconv.FormatUint(divideUp(bytes, 1<<30), 10) + "gb"
	} else if bytes > 0 {
		memory = fittedSize(bytes, 9)
	}
	if seconds := spec.Resources.GetWalltimeSeconds(); seconds > 0 {
		walltime = string(units.AppendClock(nil, seconds))
	}
	if hasRun(job) {
		elapsed = string(units.AppendClock(nil, elapsedSeconds(job, t.nowNs)))
	}
	// Only the server's name is cut, so that what is left still names the job.
	t.left(string(t.scratch[:min(len(t.scratch), max(api.CutIDWidth, bytes.IndexByte(t.scratch, '.')))]), 23)
	t.left(field(spec.User, 11), 11)
	t.left(field(spec.Queue, 8), 8)
	t.left(field(jobName(job), nameWidth), nameWidth)
	t.right(blank, 6)
	t.number(uint64(nodeCount(job)), 5)
	t.number(totals.CPUs, 6)
	t.right(memory, 9)
	t.right(walltime, 9)
	t.left(state, 1)
	t.right(elapsed, 9)
	t.end()
}

// fittedSize rounds a size up until it fits a column.
func fittedSize(bytes uint64, width int) string {
	text := AppendSize(nil, bytes)
	for unit := uint64(1 << 10); len(text) > width && unit <= 1<<40; unit <<= 10 {
		text = AppendSize(text[:0], divideUp(bytes, unit)*unit)
	}
	return string(text)
}

func (t *JobTable) addNotes(job *api.Job) {
	note := func(text string) {
		if t.style.OneLine {
			t.row = t.row[:len(t.row)-1]
		}
		t.row = append(append(append(t.row, "   "...), either(text == "", blank, text)...), '\n')
	}
	if t.style.Hosts {
		hosts := string(appendExecHost(t.scratch[:0], job, t.site.PbsPro))
		for !t.style.OneLine && len(hosts) >= lineSize {
			at := strings.LastIndexByte(hosts[:lineSize], '+')
			if at <= 0 {
				break
			}
			note(hosts[:at])
			hosts = hosts[at:]
		}
		note(hosts)
	}
	if t.style.Comments {
		note(units.Escape(job.Detail, ""))
	}
}
