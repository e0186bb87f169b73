package check

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxEvents is how many events a record keeps. One that has so many may have dropped some.
const maxEvents = 32

// trace is what the ledger shows of one job or member.
type trace struct {
	// first and last are line numbers.
	first, last int
	// attempt is the latest to have written, and status its exit status if it got so far.
	attempt int
	status  string
}

// followAttempts finds attempts that started twice or overlap.
func (j *judge) followAttempts() map[string]*trace {
	type beginning struct {
		kind, id, node string
		attempt        int
	}
	traces, begun := map[string]*trace{}, map[beginning]bool{}
	for i, line := range j.Ledger {
		t := traces[line.ID]
		if t == nil {
			t = &trace{first: i + 1}
			traces[line.ID] = t
		}
		t.last = i + 1
		if line.Kind == start || line.Kind == join {
			b := beginning{kind: line.Kind, id: line.ID, attempt: line.Attempt}
			if line.Kind == join {
				b.node = line.Node
			}
			if begun[b] {
				j.report("doubled", line.ID, "attempt %d of job %s has a second %s, at line %d", line.Attempt, line.ID, line.Kind, i+1)
			}
			begun[b] = true
		}
		if line.Attempt < t.attempt {
			j.report("overlap", line.ID, "attempt %d of job %s runs on %s at line %d, after attempt %d began", line.Attempt, line.ID, line.Node, i+1, t.attempt)
			continue
		}
		if line.Attempt > t.attempt {
			t.attempt, t.status = line.Attempt, ""
		}
		if line.Kind == end {
			t.status = line.Data
		}
	}
	return traces
}

// matchSubmissions holds the cluster's jobs against what the clients were told.
func (j *judge) matchSubmissions() {
	made := map[string]map[string]int{}
	for _, job := range j.Jobs {
		if made[job.Name] == nil {
			made[job.Name] = map[string]int{}
		}
		made[job.Name][job.Number()]++
	}
	for _, name := range slices.Sorted(maps.Keys(j.Submissions)) {
		s, numbers := j.Submissions[name], slices.Sorted(maps.Keys(made[name]))
		switch {
		case len(numbers) > 1:
			j.report("doubled", numbers[1], "the one submission %s made the jobs %v", name, numbers)
		case s.Answer == Done && !slices.Contains(numbers, s.ID):
			j.report("lost", s.ID, "%s was acknowledged as job %s, which the cluster does not have", name, s.ID)
		case len(numbers) == 0:
		case s.Answer == Refused:
			j.report("phantom", numbers[0], "%s was refused, and yet is job %s", name, numbers[0])
		case made[name][numbers[0]] != max(1, s.Members):
			j.report("lost", numbers[0], "job %s has %d records, want %d", numbers[0], made[name][numbers[0]], max(1, s.Members))
		}
	}
}

// explainResults holds each job's record against what the job did.
func (j *judge) explainResults(traces map[string]*trace) {
	byName, unrecorded := map[string]Job{}, maps.Clone(traces)
	for _, job := range j.Jobs {
		byName[job.Name] = job
		delete(unrecorded, job.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(unrecorded)) {
		j.report("lost", id, "job %s ran at line %d, and the cluster has no record of it", id, traces[id].first)
	}
	for _, job := range j.Jobs {
		s, t := j.Submissions[job.Name], traces[job.ID]
		if s == nil {
			j.report("phantom", job.ID, "nobody submitted job %s, named %s", job.ID, job.Name)
			continue
		}
		awaited, waits := byName[s.After]
		blocked := waits && awaited.State != "completed"
		if t == nil {
			t = &trace{}
		} else if before := traces[awaited.ID]; blocked || before != nil && before.last > t.first {
			j.report("early", job.ID, "job %s ran at line %d, before job %s had completed", job.ID, t.first, awaited.ID)
		}
		if !explained(job, s, t, blocked) {
			j.report("result", job.ID, "job %s is %s (%s, status %d) in attempt %d; its last in the ledger is %d, with the status %q", job.ID, job.State, job.Reason, job.ExitCode, job.Attempt, t.attempt, t.status)
		}
		if causes := len(job.Causes()); s.NoRerun && t.attempt > 1 || causes < job.Attempt-1 && len(job.Events) < maxEvents {
			j.report("rerun", job.ID, "job %s had %d attempts, with %d recorded causes and --no-rerun=%t", job.ID, job.Attempt, causes, s.NoRerun)
		}
		if job.State == "completed" && !s.OnMount && !strings.Contains(job.Output, fmt.Sprintf("output of attempt %d\n", job.Attempt)) {
			j.report("output", job.ID, "the output of job %s lacks attempt %d: %q", job.ID, job.Attempt, job.Output)
		}
	}
}

// explained reports whether a job ended in a way that it, its owner or a fault gave cause for.
func explained(job Job, s *Submission, t *trace, blocked bool) bool {
	exited := t.attempt == job.Attempt && t.status == strconv.Itoa(job.ExitCode) && job.ExitCode == s.Status
	switch {
	case t.attempt > job.Attempt:
		return false
	case job.State == "completed":
		return exited && job.ExitCode == 0
	case job.State == "cancelled":
		return s.Cancelled || blocked
	case job.State == "failed":
		return job.Reason == "exit" && exited && job.ExitCode != 0 || job.Reason == "node-lost" && s.NoRerun || job.Reason == "start-failed" && s.OnMount
	}
	return false
}

// Causes gives a word for each recorded cause of the job's going back to the queue.
func (j Job) Causes() (causes []string) {
	for _, event := range j.Events {
		for _, cause := range []string{"lost", "preempted", "requeued", "retry"} {
			if event.State == "pending" && strings.Contains(event.Text, cause+" ") {
				causes = append(causes, cause)
				break
			}
		}
	}
	return causes
}
