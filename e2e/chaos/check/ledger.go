// Package check judges a run of a cluster by what its jobs wrote, what its
// clients were told, and what it says at the end. It shares no code with batchd.
package check

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// The kinds of line. A script writes one start and one end, and a command on one of the job's nodes writes one join.
const (
	start = "start"
	join  = "join"
	tick  = "tick"
	end   = "end"
)

// Line is one append to the ledger. All jobs append to one file, so the order of the lines is that of time, by no clock.
type Line struct {
	Kind string
	// Name is the submission's, and ID the job's or the member's.
	Name, ID string
	Attempt  int
	Node     string
	// Data is the GPUs of a start or a join, and the exit status of an end. A dash is none.
	Data string
}

// ReadLedger reads the lines that jobs wrote.
func ReadLedger(r io.Reader) (lines []Line, err error) {
	scanner := bufio.NewScanner(r)
	for scanner.Scan() {
		var l Line
		if _, err := fmt.Sscanln(scanner.Text(), &l.Kind, &l.Name, &l.ID, &l.Attempt, &l.Node, &l.Data); err != nil {
			return nil, fmt.Errorf("line %d of the ledger, %q: %w", len(lines)+1, scanner.Text(), err)
		}
		lines = append(lines, l)
	}
	return lines, scanner.Err()
}

// Answer is what a client was told.
type Answer int

// The answers. With Unknown the call may take effect at any later time, or never.
const (
	Unknown Answer = iota
	Done
	Refused
)

func (a Answer) String() string { return [...]string{"unanswered", "done", "refused"}[a] }

// Size is what a node has, or what a job asks of each of its nodes.
type Size struct{ CPUs, MemMiB, GPUs int }

// Submission is what a client asked for. Its name is unique.
type Submission struct {
	Size
	Answer Answer
	// ID is set if the answer is Done.
	ID string
	// Members is zero unless it is an array.
	Members int
	// Status is what its script exits with when nothing goes wrong.
	Status int
	// After names the submission that must complete first.
	After string
	// A Suspendable job may lend its CPUs to a Preemptor.
	Preemptor, Suspendable bool
	NoRerun                bool
	// OnMount says that its directory and output are on the mount that may hang.
	OnMount bool
	// Cancelled says that some client tried to cancel it.
	Cancelled bool
}

// Job is what the cluster says of a job or a member once all is over.
type Job struct {
	ID, Name, State, Reason string
	Attempt                 int
	ExitCode                int `json:"exit_code"`
	// Events is needed only past the first attempt.
	Events []Event
	// Output is the text of its output file.
	Output string `json:"-"`
}

// Event is a step in a job's record.
type Event struct{ State, Text string }

// Number is the ID without a member's index.
func (j Job) Number() string {
	number, _, _ := strings.Cut(j.ID, "[")
	return number
}

// Run is all the evidence.
type Run struct {
	// Node is the size of every node.
	Node        Size
	Submissions map[string]*Submission
	Ledger      []Line
	Jobs        []Job
	// Processes describes those of jobs that are alive at the end.
	Processes []string
}

// Violation is a broken promise.
type Violation struct {
	// Kind is one word, such as lost or overlap.
	Kind string
	// ID is the job to look at, if there is one.
	ID   string
	Text string
}

func (v Violation) String() string { return v.Kind + ": " + v.Text }

// Violations gives each way in which the run broke a promise, once for each job.
func (r Run) Violations() []Violation {
	j := &judge{Run: r, seen: map[[2]string]bool{}}
	traces := j.followAttempts()
	j.matchSubmissions()
	j.explainResults(traces)
	j.addUpResources()
	for _, process := range r.Processes {
		j.found = append(j.found, Violation{Kind: "leftover", Text: "a process outlives its job: " + process})
	}
	return j.found
}

type judge struct {
	Run
	found []Violation
	seen  map[[2]string]bool
}

func (j *judge) report(kind, id, format string, args ...any) {
	if key := [2]string{kind, id}; id == "" || !j.seen[key] {
		j.seen[key] = true
		j.found = append(j.found, Violation{kind, id, fmt.Sprintf(format, args...)})
	}
}
