// Package maui writes what Maui's commands print and reads what they take. Programs
// parse these columns, so their widths and words are Maui's. It does no I/O of its own.
package maui

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	none = "[NONE]"
	// partition is the name of the only one.
	partition = "DEFAULT"
)

// Page is a command's output as of one moment.
type Page struct {
	// Out keeps the first error in writing for whoever flushes it.
	Out *bufio.Writer
	Now time.Time
}

func (p Page) printf(format string, args ...any) { fmt.Fprintf(p.Out, format, args...) }

// date is as Mon Jan  4 13:27:43.
func (p Page) date(t time.Time) string { return t.In(p.Now.Location()).Format("Mon Jan _2 15:04:05") }

// until is the time from now to t.
func (p Page) until(t time.Time) string { return Duration(t.Sub(p.Now).Round(time.Second)) }

func at(ns int64) time.Time { return time.Unix(0, ns) }

// word makes users' text one column.
func word(text string) string { return strings.ReplaceAll(units.Escape(text, ""), " ", "_") }

func plural(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

func percent(part, whole uint64) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

// bracketed writes [a][b].
func bracketed(names []string) string {
	if len(names) == 0 {
		return none
	}
	return "[" + word(strings.Join(names, "][")) + "]"
}

// resources writes PROCS: 8  MEM: 512M.
func resources(cpus, memBytes, gpus uint64) string {
	var parts []string
	if cpus > 0 {
		parts = append(parts, fmt.Sprint("PROCS: ", cpus))
	}
	if mb := memBytes >> 20; mb > 0 {
		parts = append(parts, fmt.Sprintf("MEM: %dM", mb))
	}
	if gpus > 0 {
		parts = append(parts, fmt.Sprint("GPUS: ", gpus))
	}
	return cmp.Or(strings.Join(parts, "  "), none)
}

func stateOf(job *api.Job) string {
	switch job.State {
	case api.Held:
		return "Hold"
	case api.Starting:
		return "Starting"
	case api.Running:
		return "Running"
	case api.Suspended:
		return "Suspended"
	default:
		return "Idle"
	}
}

// walltime is the job's, or for a job without one what Maui gives it.
func walltime(job *api.Job) time.Duration {
	return cmp.Or(time.Duration(job.Spec.Resources.WalltimeSeconds)*time.Second, infinity-time.Second)
}

// procs is the CPUs that a job holds, or else asks for.
func procs(job *api.Job) (n uint64) {
	if !job.State.Placed() || job.Array != nil {
		return job.Spec.Resources.Totals().CPUs
	}
	for _, part := range job.Run.GetParts() {
		n += uint64(part.Cpus)
	}
	return n
}

func startOf(job *api.Job) time.Time {
	if job.State == api.Starting {
		return at(job.Run.GetPlacedAtNs())
	}
	return at(job.StartedAtNs)
}

func (p Page) remaining(job *api.Job) time.Duration { return walltime(job) - job.RunTime(p.Now) }

func qosOf(job *api.Job) string { return word(cmp.Or(job.Spec.Qos, "DEFAULT")) }
