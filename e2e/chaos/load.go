package main

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/batchd/batchd/e2e/chaos/check"
	"github.com/batchd/batchd/e2e/rig"
)

const (
	maxMembers = 1000
	// longTicks, at five a second, outlasts a lease, so that an attempt that was not frozen meets the next.
	longTicks = 110
)

// request is a submission and what its script does.
type request struct {
	check.Submission
	style string
	ticks int
	flags []string
}

// load takes one step of the mixed load.
func (u *user) load() {
	if u.backlog.Load() > maxBacklog {
		return
	}
	r := u.drawRequest()
	switch lot := u.rand.IntN(100); {
	case lot < 25:
		r.Size, r.Members, r.ticks = check.Size{CPUs: 1}, u.membersDue(), 0
		r.flags = append(r.flags, "--array", fmt.Sprintf("1-%d%s", r.Members, pick(u.rand, "", "", "%8")))
	case lot < 31:
		r.CPUs, r.ticks = 1, longTicks
	case lot < 45:
		r.style, r.ticks = "wide", pick(u.rand, 1, 3, 5, 10, 25)
		r.CPUs, r.flags = 1, append(r.flags, "--nodes", pick(u.rand, "2", "2", "3"))
	case lot < 55:
		r = request{style: "plain", ticks: u.rand.IntN(4), flags: []string{"--qos", "urgent", "--nodes", pick(u.rand, "1", "1", "2")}}
		r.CPUs, r.Preemptor = 2+u.rand.IntN(3), true
	case lot < 65:
		u.chain()
		return
	case lot < 75 && len(u.recent) > 0:
		u.interfere()
		return
	case lot < 80:
		r.style = "untidy"
	case lot < 85:
		r.Status, r.flags = 3, append(r.flags, "--retries", "1")
		r.NoRerun = false
	}
	u.request(&r)
}

func (u *user) drawRequest() request {
	r := request{style: "plain", ticks: u.rand.IntN(6)}
	r.Size = check.Size{CPUs: pick(u.rand, 1, 1, 2), MemMiB: pick(u.rand, 0, 0, 256, 512), GPUs: pick(u.rand, 0, 0, 0, 1)}
	// Failed starts of two users would put a node in quarantine for longer than a run waits.
	r.NoRerun, r.OnMount = u.rand.IntN(10) == 0, u.account == rig.Bob && u.rand.IntN(3) == 0
	if qos := pick(u.rand, "", "requeue", "suspend", "checkpoint"); qos != "" {
		r.flags, r.Suspendable = []string{"--qos", qos}, qos == "suspend" || r.NoRerun
	}
	return r
}

// membersDue sizes an array so that the jobs keep pace with the run.
func (u *user) membersDue() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return min(max(int(float64(u.jobs)*u.elapsed().Seconds()/u.duration.Seconds())-u.offered, 2), maxMembers)
}

func (u *user) chain() {
	var flags []string
	after := ""
	for range 3 {
		r := u.drawRequest()
		r.After, r.ticks, r.flags = after, r.ticks/3, append(r.flags, flags...)
		if after = u.request(&r); r.Answer != check.Done {
			return
		}
		flags = []string{"--after-ok", r.ID}
	}
}

// interfere cancels or requeues one of the user's jobs, in whatever state it is.
func (u *user) interfere() {
	if s := pick(u.rand, u.recent...); u.rand.IntN(2) == 0 {
		s.Cancelled = true
		u.ask("cancel", s.ID)
	} else {
		// A job that had completed might run again after one that waited for it.
		u.ask("requeue", "--state", "starting,running,suspended", s.ID)
	}
}

// request submits a job, and gives its name.
func (u *user) request(r *request) string {
	name, dir, output := u.name(&r.Submission), u.Work, u.Path("out")
	if r.OnMount {
		dir, output = pick(u.rand, dir, u.Path(mountDir)), u.Path(mountDir)
	}
	if r.NoRerun {
		r.flags = append(r.flags, "--no-rerun")
	}
	u.count(&u.offered, max(1, r.Members))
	u.submit(name, &r.Submission, slices.Concat(r.flags, sizeFlags(r.Size), []string{
		"--dir", dir, "--output", output + "/" + name,
		"--", "sh", u.script, u.Path("ledger"), name, r.style, strconv.Itoa(r.ticks), strconv.Itoa(r.Status), output + "/file",
	})...)
	if r.Answer == check.Done {
		u.count(&u.accepted, max(1, r.Members))
		u.recent = append(u.recent[max(0, len(u.recent)-3):], &r.Submission)
	} else {
		u.count(&u.offered, -max(1, r.Members))
	}
	return name
}

func (c *clients) count(counter *int, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*counter += n
}
