package sim

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// shortestRun keeps a job that fails at once from swamping the mean slowdown.
	shortestRun = 10 * time.Second
	// timelineSteps is about as many as a plot can show.
	timelineSteps = 120
)

// fate is what became of a job.
type fate struct {
	ran   bool
	endNs int64
	// wait is all the time from arrival to end that is not run: in the queue, suspended, or on work that preemption undid.
	run, wait time.Duration
	// saved is the work that a checkpoint has kept.
	saved time.Duration
}

// Figures describes how some jobs fared.
type Figures struct {
	Jobs int
	// MeanSlowdown is the mean of max(1, (wait + run) / max(run, 10 s)).
	MeanSlowdown float64
	MeanWait     time.Duration
	// Waits has, for each percentage from 0 to 100, the shortest wait that so many of the jobs did not exceed.
	Waits      [101]time.Duration
	CPUSeconds float64
}

// MaxWait is the longest wait.
func (f *Figures) MaxWait() time.Duration { return f.Waits[100] }

// UserFigures is how one user's jobs fared.
type UserFigures struct {
	User string
	Figures
}

// WidthFigures is how the jobs with from Least to Most CPUs fared.
type WidthFigures struct {
	Least, Most uint64
	Figures
}

// Step has the means over one stretch of time.
type Step struct {
	Middle            time.Time
	BusyCPUs, Waiting float64
}

// Result is how a workload fared.
type Result struct {
	Figures
	// CPUs is the size of the cluster.
	CPUs uint64
	// Utilization is the part of the CPUs that did useful work, from the first arrival to the last end.
	Utilization float64
	// Users has the heaviest first, and Widths the narrowest.
	Users    []UserFigures
	Widths   []WidthFigures
	Timeline []Step
	// Refused and Unfinished count the jobs that the figures lack. Changed counts those that the policy could not take as they were.
	Refused, Unfinished, Changed Causes
}

// tally gathers Figures.
type tally struct {
	waits                         []time.Duration
	slowdowns, waited, cpuSeconds float64
}

func (t *tally) add(f fate, cpus uint64) {
	t.waits = append(t.waits, f.wait)
	t.slowdowns += max(1, float64(f.wait+f.run)/float64(max(f.run, shortestRun)))
	t.waited += float64(f.wait)
	t.cpuSeconds += float64(cpus) * f.run.Seconds()
}

func (t *tally) figures() Figures {
	n := len(t.waits)
	if n == 0 {
		return Figures{}
	}
	f := Figures{Jobs: n, MeanSlowdown: t.slowdowns / float64(n), MeanWait: time.Duration(t.waited / float64(n)), CPUSeconds: t.cpuSeconds}
	slices.Sort(t.waits)
	for percent := range f.Waits {
		f.Waits[percent] = t.waits[max(0, (n*percent+99)/100-1)]
	}
	return f
}

// widthClasses gives the fewest CPUs of each class: 1, 2, 5, 17 and so on, and last a quarter of the cluster.
func widthClasses(cpus uint64) []uint64 {
	least, quarter := []uint64{1}, (cpus+3)/4
	for most := uint64(1); most+1 < quarter; most *= 4 {
		least = append(least, most+1)
	}
	return slices.Compact(append(least, max(quarter, 1)))
}

func measure(w *Workload, fates []fate, clusterCPUs uint64) *Result {
	var all tally
	classes := widthClasses(w.CPUs())
	users, widths := map[string]*tally{}, make([]tally, len(classes))
	from, to := int64(math.MaxInt64), int64(0)
	for i, job := range w.Jobs {
		f, cpus := fates[i], job.Spec.Resources.Totals().CPUs
		if !f.ran || job.Background {
			continue
		}
		if users[job.Spec.User] == nil {
			users[job.Spec.User] = &tally{}
		}
		above, _ := slices.BinarySearch(classes, cpus+1)
		for _, t := range [...]*tally{&all, users[job.Spec.User], &widths[above-1]} {
			t.add(f, cpus)
		}
		from, to = min(from, job.ArrivalNs), max(to, f.endNs)
	}
	result := &Result{Figures: all.figures(), CPUs: clusterCPUs}
	for _, user := range slices.Sorted(maps.Keys(users)) {
		result.Users = append(result.Users, UserFigures{user, users[user].figures()})
	}
	slices.SortStableFunc(result.Users, func(a, b UserFigures) int { return cmp.Compare(b.CPUSeconds, a.CPUSeconds) })
	for i, next := range append(classes[1:], max(w.CPUs(), clusterCPUs)+1) {
		if len(widths[i].waits) > 0 {
			result.Widths = append(result.Widths, WidthFigures{classes[i], next - 1, widths[i].figures()})
		}
	}
	if from < to && clusterCPUs > 0 {
		result.Timeline = timeline(w, fates, from, to)
		for _, step := range result.Timeline {
			result.Utilization += step.BusyCPUs
		}
		result.Utilization /= timelineSteps * float64(clusterCPUs)
	}
	return result
}

// timeline takes each job's work to be done in one piece, just before its end.
func timeline(w *Workload, fates []fate, from, to int64) []Step {
	length := float64(to-from) / timelineSteps
	// spread passes on how much of each step a stretch of time covers.
	spread := func(begin, end int64, add func(step int, part float64)) {
		low, high := float64(max(begin, from)-from)/length, float64(min(end, to)-from)/length
		for step := int(low); step < timelineSteps && float64(step) < high && low < high; step++ {
			add(step, min(high, float64(step+1))-max(low, float64(step)))
		}
	}
	steps := make([]Step, timelineSteps)
	for i := range steps {
		steps[i].Middle = time.Unix(0, from+int64(length*(float64(i)+0.5)))
	}
	for i, f := range fates {
		if f.ran {
			start, cpus := f.endNs-int64(f.run), float64(w.Jobs[i].Spec.Resources.Totals().CPUs)
			spread(start-int64(f.wait), start, func(step int, part float64) { steps[step].Waiting += part })
			spread(start, f.endNs, func(step int, part float64) { steps[step].BusyCPUs += part * cpus })
		}
	}
	return steps
}
