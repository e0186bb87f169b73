package main

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/batchd/batchd/e2e/chaos/check"
	"github.com/batchd/batchd/e2e/rig"
)

// probes are calls about jobs that begin in the far future. Several users make them about the same job at once.
type probes struct {
	calls []check.Call
	// submits is by name, since only the end of the run tells which job an unanswered one made.
	submits map[string]check.Call
	newest  int
}

func (u *user) probe() {
	u.mu.Lock()
	number := u.probes.newest
	u.mu.Unlock()
	verb := pick(u.rand, "submit", "submit", "cancel", "cancel", "hold", "hold", "release", "status", "status", "status", "status")
	if verb == "submit" || number == 0 {
		u.submitProbe()
		return
	}
	args := []string{strconv.Itoa(number)}
	if verb == "status" {
		// The next number may be on its way.
		args = []string{strconv.Itoa(number + pick(u.rand, 0, 0, 0, 1)), "--json"}
	}
	call := check.Call{Verb: verb, ID: args[0], Began: u.elapsed()}
	result := u.ask(verb, args...)
	call.End = u.elapsed()
	var jobs []rig.Job
	switch {
	case result.Exit == 1 && strings.Contains(result.Stderr, "there is no job"):
		call.Answer, call.State = check.Refused, check.Absent
	case result.Exit == 1 && strings.Contains(result.Stderr, "has already finished"):
		call.Answer = check.Refused
	case result.Exit == 0 && verb != "status":
		call.Answer = check.Done
	case result.Exit == 0 && json.Unmarshal([]byte(result.Stdout), &jobs) == nil && len(jobs) == 1:
		call.Answer, call.State = check.Done, jobs[0].State
	case verb == "status":
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.probes.calls = append(u.probes.calls, call)
}

func (u *user) submitProbe() {
	// The end of the run cancels all that are left.
	s := &check.Submission{Cancelled: true}
	name, call := u.name(s), check.Call{Verb: "submit", Began: u.elapsed()}
	u.submit(name, s, "--queue", "probe", "--begin", "+1000h", "--", "true")
	call.End, call.Answer, call.ID = u.elapsed(), s.Answer, s.ID
	number, _ := strconv.Atoi(s.ID)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.probes.submits[name], u.probes.newest = call, max(u.probes.newest, number)
}

// history gives the calls about probes, in the light of the jobs that there are at the end.
func (p probes) history(jobs []check.Job) []check.Call {
	calls, others := slices.Clone(p.calls), map[string]bool{}
	for _, job := range jobs {
		if submit, ok := p.submits[job.Name]; !ok {
			others[job.Number()] = true
		} else if submit.Answer == check.Unknown {
			submit.ID = job.ID
			calls = append(calls, submit)
		}
	}
	for _, submit := range p.submits {
		if submit.Answer == check.Done {
			calls = append(calls, submit)
		}
	}
	return slices.DeleteFunc(calls, func(call check.Call) bool { return others[call.ID] })
}
