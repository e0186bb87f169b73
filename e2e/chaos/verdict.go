package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/batchd/batchd/e2e/chaos/check"
	"github.com/batchd/batchd/e2e/rig"
)

// maxShown is how many violations of each kind are shown with their job's record.
const maxShown = 3

// drain waits for as long as jobs make progress, and finds those that never end although all faults are mended.
func (w *world) drain() (stuck []check.Violation) {
	w.logf("waiting for the last jobs")
	w.awaitHealth()
	var live []rig.Job
	for lines, changed := 0, time.Now(); time.Since(changed) < rig.Patience; w.wait(300 * time.Millisecond) {
		// A submission that was never answered may arrive late.
		w.Admin.Try("cancel", "--queue", "probe", "--user", rig.Alice.Name)
		if live = w.Admin.Jobs(); len(live) == 0 {
			break
		}
		if now := strings.Count(w.Read("ledger"), "\nend "); now != lines {
			lines, changed = now, time.Now()
		}
	}
	for _, job := range live {
		stuck = append(stuck, check.Violation{Kind: "stuck", ID: job.ID, Text: fmt.Sprintf("job %s stays %s with no fault left", job.ID, job.State)})
	}
	return stuck
}

func (w *world) gather(c *clients) (check.Run, []check.Call) {
	// A node that has just returned may still be killing what the cluster gave up.
	w.awaitHealth()
	run := check.Run{Node: nodeSize, Submissions: c.submissions}
	for _, pid := range w.JobProcesses() {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		run.Processes = append(run.Processes, fmt.Sprintf("%d %q", pid, command))
	}
	var err error
	run.Ledger, err = check.ReadLedger(strings.NewReader(w.Read("ledger")))
	w.check(err)
	run.Jobs = rig.JSON[[]check.Job](w.Admin, "status", "--all", "--members")
	for i := range run.Jobs {
		job := &run.Jobs[i]
		if job.Attempt > 1 {
			job.Events = rig.JSON[[]check.Job](w.Admin, "status", job.ID)[0].Events
		}
		index := strings.TrimPrefix(job.ID, job.Number())
		job.Output = w.Read("out/" + job.Name + strings.TrimSuffix(strings.Replace(index, "[", "-", 1), "]"))
	}
	return run, c.probes.history(run.Jobs)
}

func (w *world) judge(violations []check.Violation) {
	counts := map[string]int{}
	for _, v := range violations {
		if counts[v.Kind]++; counts[v.Kind] <= maxShown {
			fmt.Fprintf(w.report, "\n%s\n", v)
			if v.ID != "" {
				fmt.Fprint(w.report, w.Admin.Try("status", v.ID).Stdout, w.Admin.Try("logs", v.ID).Stdout)
			}
		}
	}
	if len(violations) > 0 {
		w.t.Fatalf("violations with the seed %d: %s", w.seed, counted(counts))
	}
	fmt.Fprintln(w.report, "No violation.")
}

// summary counts what a run exercised.
type summary struct {
	faults, submissions, results, reruns, calls map[string]int
}

func summarize(run check.Run, calls []check.Call, faults map[string]int) summary {
	s := summary{faults, map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}}
	for _, submission := range run.Submissions {
		s.submissions[submission.Answer.String()]++
	}
	for _, job := range run.Jobs {
		if submission := run.Submissions[job.Name]; submission != nil && submission.CPUs > 0 {
			s.results[strings.TrimSuffix(job.State+"/"+job.Reason, "/")]++
		}
		for _, cause := range job.Causes() {
			s.reruns[cause]++
		}
	}
	for _, call := range calls {
		s.calls[call.Verb]++
	}
	return s
}

func (s summary) print(w *world) {
	fmt.Fprintf(w.report, "\nSeed %d, %v\nFaults: %s\nSubmissions: %s\nJobs and members: %s\nReruns: %s\nCalls checked for order: %s\n", w.seed,
		w.elapsed().Round(time.Second), counted(s.faults), counted(s.submissions), counted(s.results), counted(s.reruns), counted(s.calls))
}

func counted(counts map[string]int) string {
	return fmt.Sprintf("%d (%s)", sum(counts), strings.Trim(strings.TrimPrefix(fmt.Sprint(counts), "map"), "[]"))
}

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
