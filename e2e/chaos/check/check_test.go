package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// soundLedger has a job that is lost and reruns, a suspension, a chain and an array, on nodes that are just full.
const soundLedger = `start a 1 1 n1 0
tick a 1 1 n1 -
start a 1 2 n2 0
start victim 2 1 n2 1
start urgent 3 1 n2 -
end urgent 3 1 n2 0
tick victim 2 1 n2 -
end a 1 2 n2 0
end victim 2 1 n2 3
start next 4 1 n1 -
join next 4 1 n1 -
join next 4 1 n2 -
end next 4 1 n1 0
start array 5[1] 1 n1 -
end array 5[1] 1 n1 0
`

func soundRun(t *testing.T, ledger string) Run {
	t.Helper()
	lines, err := ReadLedger(strings.NewReader(ledger))
	if err != nil {
		t.Fatal(err)
	}
	done := func(id, name string, attempt int) Job {
		return Job{ID: id, Name: name, State: "completed", Attempt: attempt, Output: fmt.Sprintf("output of attempt %d\n", attempt)}
	}
	r := Run{
		Node:   Size{2, 100, 2},
		Ledger: lines,
		Submissions: map[string]*Submission{
			"a":       {Answer: Done, ID: "1", Size: Size{1, 50, 1}},
			"victim":  {Answer: Done, ID: "2", Size: Size{1, 50, 1}, Suspendable: true, Status: 3},
			"urgent":  {Answer: Unknown, Size: Size{1, 0, 0}, Preemptor: true},
			"next":    {Answer: Done, ID: "4", Size: Size{2, 0, 0}, After: "a"},
			"array":   {Answer: Done, ID: "5", Size: Size{1, 0, 0}, Members: 2, Cancelled: true},
			"never":   {Answer: Done, ID: "6", After: "victim"},
			"unheard": {Answer: Unknown},
			"refused": {Answer: Refused},
		},
		Jobs: []Job{
			done("1", "a", 2),
			{ID: "2", Name: "victim", State: "failed", Reason: "exit", ExitCode: 3, Attempt: 1},
			done("3", "urgent", 1), done("4", "next", 1), done("5[1]", "array", 1),
			{ID: "5[2]", Name: "array", State: "cancelled"},
			{ID: "6", Name: "never", State: "cancelled"},
		},
	}
	r.Jobs[0].Events = []Event{{"pending", "submitted"}, {"pending", "n1 lost it: silent for 8s"}}
	return r
}

func wantKinds(t *testing.T, found []Violation, want string) {
	t.Helper()
	var kinds []string
	for _, v := range found {
		kinds = append(kinds, v.Kind)
	}
	if slices.Sort(kinds); strings.Join(slices.Compact(kinds), " ") != want {
		t.Errorf("got %v, want the kinds %q", found, want)
	}
}

func TestSoundRunPasses(t *testing.T) { wantKinds(t, soundRun(t, soundLedger).Violations(), "") }

func TestBadLedgersAreCaught(t *testing.T) {
	for name, c := range map[string]struct{ line, instead, want string }{
		"old attempt runs on":        {"start a 1 2 n2 0\n", "start a 1 2 n2 0\ntick a 1 1 n1 -\n", "overlap"},
		"script starts twice":        {"tick a 1 1 n1 -", "start a 1 1 n3 0", "doubled"},
		"command starts twice":       {"join next 4 1 n2", "join next 4 1 n1", "doubled"},
		"completed without running":  {"start array 5[1] 1 n1 -\nend array 5[1] 1 n1 0\n", "", "result"},
		"completed without ending":   {"end next 4 1 n1 0\n", "", "result"},
		"another exit status":        {"end victim 2 1 n2 3", "end victim 2 1 n2 4", "result"},
		"unrecorded attempt":         {"end array 5[1] 1 n1 0\n", "end array 5[1] 1 n1 0\nstart array 5[1] 2 n1 -\n", "result"},
		"unrecorded job":             {"tick a 1 1 n1 -", "start a 9 1 n3 0", "lost"},
		"one GPU twice":              {"start victim 2 1 n2 1", "start victim 2 1 n2 0", "allocation"},
		"no GPU":                     {"start victim 2 1 n2 1", "start victim 2 1 n2 -", "allocation"},
		"victim runs on":             {"end urgent", "tick victim 2 1 n2 -\nend urgent", "allocation"},
		"process outlives its job":   {"end next", "tick urgent 3 1 n2 -\njoin next 4 1 n3 -\ntick next 4 1 n2 -\nend next", "allocation"},
		"dependent starts too early": {"end a 1 2", "join next 4 1 n3 -\nend a 1 2", "early"},
	} {
		t.Run(name, func(t *testing.T) {
			wantKinds(t, soundRun(t, strings.Replace(soundLedger, c.line, c.instead, 1)).Violations(), c.want)
		})
	}
}

func TestBadRecordsAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*Run)
		want  string
	}{
		"acknowledged job is gone": {func(r *Run) { r.Jobs = r.Jobs[:6] }, "lost"},
		"member is gone":           {func(r *Run) { r.Jobs = slices.Delete(r.Jobs, 5, 6) }, "lost"},
		"retry made a second job":  {func(r *Run) { r.Jobs = append(r.Jobs, Job{ID: "7", Name: "never", State: "cancelled"}) }, "doubled"},
		"refused job exists":       {func(r *Run) { r.Submissions["urgent"].Answer = Refused }, "phantom"},
		"job from nowhere":         {func(r *Run) { delete(r.Submissions, "never") }, "phantom"},
		"cancelled unasked":        {func(r *Run) { r.Submissions["array"].Cancelled = false }, "result"},
		"held after a fault":       {func(r *Run) { r.Jobs[5].State = "held" }, "result"},
		"rerunnable job failed":    {func(r *Run) { r.Jobs[1].Reason = "node-lost" }, "result"},
		"a fault made it fail":     {func(r *Run) { r.Submissions["victim"].Status = 0 }, "result"},
		"rerun without a cause":    {func(r *Run) { r.Jobs[0].Events = r.Jobs[0].Events[:1] }, "rerun"},
		"rerun against its wish":   {func(r *Run) { r.Submissions["a"].NoRerun = true }, "rerun"},
		"ran after a failure":      {func(r *Run) { r.Submissions["next"].After = "victim" }, "early"},
		"output is lost":           {func(r *Run) { r.Jobs[0].Output = "output of attempt 1\n" }, "output"},
		"too much memory":          {func(r *Run) { r.Submissions["urgent"].MemMiB = 1 }, "allocation"},
		"CPUs lent to any job":     {func(r *Run) { r.Submissions["urgent"].Preemptor = false }, "allocation"},
		"CPUs taken from any job":  {func(r *Run) { r.Submissions["victim"].Suspendable = false }, "allocation"},
		"process is left":          {func(r *Run) { r.Processes = []string{"42 sleep"} }, "leftover"},
	} {
		t.Run(name, func(t *testing.T) {
			r := soundRun(t, soundLedger)
			c.spoil(&r)
			wantKinds(t, r.Violations(), c.want)
		})
	}
}

func TestTornLineIsNamed(t *testing.T) {
	if _, err := ReadLedger(strings.NewReader("tick a 1 1 n1 -\ntick a 1\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v, want an error about line 2", err)
	}
}

func TestOrderOfCalls(t *testing.T) {
	call := func(began, end time.Duration, verb string, answer Answer, state string) Call {
		return Call{verb, "1", began, end, answer, state}
	}
	submit := call(0, 10, "submit", Done, "")
	for name, c := range map[string]struct {
		calls []Call
		want  string
	}{
		"reads during a submit":      {[]Call{submit, call(1, 2, "status", Refused, Absent), call(3, 4, "status", Done, "pending")}, ""},
		"unanswered cancel is late":  {[]Call{submit, call(11, 12, "cancel", Unknown, ""), call(13, 14, "status", Done, "pending"), call(15, 16, "hold", Refused, "")}, ""},
		"unanswered cancel is never": {[]Call{submit, call(11, 12, "cancel", Unknown, ""), call(13, 14, "cancel", Done, "")}, ""},
		"acknowledged job is absent": {[]Call{submit, call(11, 12, "status", Refused, Absent)}, "order"},
		"job comes and goes":         {[]Call{submit, call(1, 2, "status", Done, "pending"), call(3, 4, "status", Refused, Absent)}, "order"},
		"stale read":                 {[]Call{submit, call(11, 12, "cancel", Done, ""), call(13, 14, "status", Done, "pending")}, "order"},
		"two cancels succeed":        {[]Call{submit, call(11, 14, "cancel", Done, ""), call(12, 13, "cancel", Done, "")}, "order"},
		"cancel meets its own retry": {[]Call{submit, call(11, 12, "cancel", Refused, "")}, "order"},
		"hold is carried out again":  {[]Call{submit, call(11, 20, "hold", Done, ""), call(12, 13, "status", Done, "held"), call(14, 15, "release", Done, ""), call(21, 22, "status", Done, "held")}, "order"},
		"one number is given twice":  {[]Call{submit, call(11, 12, "submit", Done, "")}, "order"},
	} {
		t.Run(name, func(t *testing.T) { wantKinds(t, Linearize(c.calls), c.want) })
	}
}
