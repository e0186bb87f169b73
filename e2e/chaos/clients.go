package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batchd/batchd/e2e/chaos/check"
	"github.com/batchd/batchd/e2e/rig"
)

//go:embed job.sh
var jobScript string

const (
	submitters = 4
	probers    = 4
	// maxBacklog is the live jobs and arrays past which the submitters wait.
	maxBacklog = 40
)

// clients are the cluster's users. They note all that they ask and are told.
type clients struct {
	*world
	script  string
	backlog atomic.Int64

	mu          sync.Mutex
	submissions map[string]*check.Submission
	// offered and accepted count jobs and members.
	offered, accepted int
	probes            probes
}

func newClients(w *world) *clients {
	return &clients{world: w, script: w.Write("job.sh", jobScript), submissions: map[string]*check.Submission{}, probes: probes{submits: map[string]check.Call{}}}
}

// user is one goroutine's way to the cluster.
type user struct {
	*clients
	rand    *rand.Rand
	account rig.Account
	// recent is the last of its jobs that were acknowledged.
	recent []*check.Submission
}

func (c *clients) start(ctx context.Context, running *sync.WaitGroup) {
	streams := 0
	repeat := func(account rig.Account, meanPause time.Duration, act func(*user)) {
		streams++
		u := &user{clients: c, rand: c.random(streams), account: account}
		running.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(time.Duration(u.rand.Int64N(int64(2 * meanPause)))):
					act(u)
				}
			}
		})
	}
	for i := range submitters {
		repeat([]rig.Account{rig.Alice, rig.Bob}[i%2], 400*time.Millisecond, (*user).load)
	}
	for range probers {
		repeat(rig.Alice, 100*time.Millisecond, (*user).probe)
	}
	repeat(rig.Alice, 500*time.Millisecond, (*user).measureBacklog)
}

// ask runs a command on any host, sound or not. Some give up soon, and some outlast the fault.
func (u *user) ask(verb string, args ...string) rig.Result {
	timeout := pick(u.rand, "1s", "1s", "3s", "15s")
	return u.As(u.account).Via(pick(u.rand, u.daemons...)).Try(slices.Concat([]string{verb, "--timeout", timeout}, args)...)
}

func pick[V any](r *rand.Rand, choices ...V) V { return choices[r.IntN(len(choices))] }

func (u *user) measureBacklog() {
	var rows []struct{}
	if json.Unmarshal([]byte(u.ask("status", "--queue", "work", "--json").Stdout), &rows) == nil {
		u.backlog.Store(int64(len(rows)))
	}
}

// name notes a submission that is about to be made.
func (c *clients) name(s *check.Submission) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := "j" + strconv.Itoa(len(c.submissions)+1)
	c.submissions[name] = s
	return name
}

// submit makes the submission of that name, and notes the answer.
func (u *user) submit(name string, s *check.Submission, args ...string) {
	switch result := u.ask("submit", append([]string{"--name", name}, args...)...); result.Exit {
	case 0:
		s.Answer, s.ID = check.Done, strings.TrimSpace(result.Stdout)
	case 1:
		s.Answer = check.Refused
	}
}

func (c *clients) acknowledged() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.accepted
}
