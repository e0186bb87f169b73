package main

import (
	"fmt"
	"strings"
)

// unit is what a workload's figure counts.
type unit int

const (
	seconds unit = iota
	jobsPerSecond
	times
)

// figure is a measurement. The zero figure was not asked for.
type figure struct {
	value            float64
	measured, failed bool
}

func (u unit) format(f figure) string {
	switch {
	case f.failed:
		return "failed"
	case !f.measured:
		return ""
	case u == jobsPerSecond:
		return fmt.Sprintf("%.0f jobs/s", f.value)
	case u == times:
		return fmt.Sprintf("%.1f×", f.value)
	case f.value < 1:
		return fmt.Sprintf("%.1f ms", f.value*1000)
	}
	return fmt.Sprintf("%.2f s", f.value)
}

// row is a line of the table. A ratio above 1 is in batchd's favour.
func (w workload) row(ours, theirs figure) string {
	var ratio, target, met string
	verdict := map[bool]string{true: "yes", false: "no"}
	switch {
	case w.timesSlurm > 0:
		target = fmt.Sprintf("%g× Slurm", w.timesSlurm)
		if ours.measured && theirs.measured {
			lead := theirs.value / ours.value
			if w.unit == jobsPerSecond {
				lead = 1 / lead
			}
			ratio, met = fmt.Sprintf("%.1f×", lead), verdict[lead >= w.timesSlurm]
		}
	case w.under > 0:
		target = "under " + w.unit.format(figure{value: w.under, measured: true})
		if ours.measured {
			met = verdict[ours.value < w.under]
		}
	}
	return "| " + strings.Join([]string{w.title, w.unit.format(ours), w.unit.format(theirs), ratio, target, met}, " | ") + " |"
}
