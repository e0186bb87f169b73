// Package sim replays a workload through the real admission, state machine and
// scheduler, with made agents and a made clock, and measures how long jobs wait.
// It holds no rule of scheduling, and opens no file or connection.
package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	// MaxJobs bounds a workload.
	MaxJobs = 10_000_000
	// ampleMemBytes is the memory of a node whose memory is unknown. It neither refuses nor delays a job.
	ampleMemBytes = 1 << 60
	// endOfTime is the start of 2100. It leaves room for the longest walltime in the nanoseconds that the state machine counts.
	endOfTime = 4_102_444_800 * int64(time.Second)
)

// Job is a job or an array's member, as it once ran.
type Job struct {
	ID api.JobID
	// Spec is what was asked for. The members of an array that are submitted together share one, with its Array set.
	Spec      *api.JobSpec
	ArrivalNs int64
	Run       time.Duration
	// Background jobs take room, and are left out of the figures.
	Background bool
}

// Node is a node's name and what it offers.
type Node struct {
	Name     string
	Capacity *api.Capacity
}

// Workload is a cluster and the jobs that come to it. A replay does not change it.
type Workload struct {
	Nodes []Node
	// Jobs is in order of arrival.
	Jobs []Job
	// Skipped counts the records that make no job.
	Skipped Causes

	// pool means that the one node stands for a whole machine, of which nothing is known but its processors.
	pool bool
	// zoneName is the machine's time zone, if known, and queueNames the names of its numbered queues.
	zoneName   string
	queueNames map[string]string
}

// CPUs is the size of the cluster.
func (w *Workload) CPUs() (n uint64) {
	for _, node := range w.Nodes {
		n += uint64(node.Capacity.Cpus)
	}
	return n
}

func (w *Workload) sort() {
	slices.SortStableFunc(w.Jobs, func(a, b Job) int { return cmp.Compare(a.ArrivalNs, b.ArrivalNs) })
}

// ScaleArrivals multiplies the times between arrivals by a positive factor. Below 1 it raises the load.
func (w *Workload) ScaleArrivals(factor float64) error {
	if len(w.Jobs) == 0 || factor == 1 {
		return nil
	}
	first := w.Jobs[0].ArrivalNs
	if float64(w.Jobs[len(w.Jobs)-1].ArrivalNs-first)*factor > float64(endOfTime-first) {
		return fmt.Errorf("with arrivals scaled by %g the last job comes after the year 2099", factor)
	}
	for i := range w.Jobs {
		job := &w.Jobs[i]
		// Rounding keeps an arrival that falls on a completion from missing it by a floating-point error.
		job.ArrivalNs = first + int64(time.Duration(float64(job.ArrivalNs-first)*factor).Round(time.Microsecond))
	}
	return nil
}
