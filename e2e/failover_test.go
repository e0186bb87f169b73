package e2e

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

// submitters submits without pause through each daemon until stop, which gives
// "TAG ID" for each acknowledged job. A job writes the same line to runs.
func submitters(t *testing.T, c *rig.Cluster, daemons ...*rig.Daemon) (stop func() []string) {
	var (
		clients sync.WaitGroup
		done    atomic.Bool
		lines   = make([][]string, len(daemons))
	)
	job := c.Script("job", "echo $1 $BATCHD_JOB_ID >>runs")
	for i, daemon := range daemons {
		clients.Go(func() {
			for n := 0; !done.Load(); n++ {
				tag := fmt.Sprintf("client%d-%d", i, n)
				result := c.User.Via(daemon).Try("submit", "--output", "/dev/null", job, tag)
				if result.Exit != 0 {
					t.Errorf("a submission failed: %s", result)
					return
				}
				lines[i] = append(lines[i], tag+" "+result.Stdout[:len(result.Stdout)-1])
			}
		})
	}
	stop = func() []string {
		done.Store(true)
		clients.Wait()
		return slices.Concat(lines...)
	}
	t.Cleanup(func() { stop() })
	return stop
}

func awaitMoreRuns(c *rig.Cluster, n int) { c.AwaitLines("runs", len(c.Lines("runs"))+n) }

func TestEveryJobRunsOnceWhileLeadersAreKilled(t *testing.T) {
	c := cluster(t, 3)
	agents := c.AddAgents("n", 2, "--cpus", "16")
	stop := submitters(t, c, agents[0], agents[1], agents[0], agents[1])
	for range 3 {
		awaitMoreRuns(c, 30)
		leader := c.Leader()
		leader.Kill()
		c.Leader()
		awaitMoreRuns(c, 30)
		leader.Start()
		c.AwaitVoter(leader)
	}
	acknowledged := stop()
	c.User.AwaitIdle()
	wantEach(t, c.Lines("runs"), acknowledged...)
	want(t, "completed jobs", len(c.User.Jobs("--state", "completed")), len(acknowledged))
}

func TestJobOutlivesAllDaemons(t *testing.T) {
	c := cluster(t, 3)
	daemons := append([]*rig.Daemon{c.AddAgent("n1", "--cpus", "1")}, c.Servers...)
	gate := c.Gate()
	running := c.User.Submit(script("echo began >>runs", gate.Wait(), "echo ended >>runs", "exit 7"))
	c.AwaitLines("runs", 1)
	var queued []string
	for range 5 {
		queued = append(queued, c.User.Submit(recordID))
	}
	held := c.User.Submit(recordID, "--hold")

	for _, d := range daemons {
		d.Kill()
	}
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 2), "began", "ended")
	for _, d := range daemons {
		d.Start()
	}

	job := c.User.AwaitJob(running, "failed")
	want(t, "exit code", job.ExitCode, 7)
	want(t, "attempt", job.Attempt, 1)
	c.User.Run(append([]string{"wait"}, queued...)...)
	want(t, "the held job", c.User.Job(held).State, "held")
	c.User.Run("release", held)
	next := c.User.Submit(recordID, "--wait")
	wantLines(t, c.Lines("runs"), slices.Concat([]string{"began", "ended"}, queued, []string{held, next})...)
	want(t, "a new job has a new ID", slices.Contains(append(queued, running, held), next), false)
}

func TestJobOutlivesItsAgentsRestart(t *testing.T) {
	c, agent := oneNode(t, 1)
	gate := c.Gate()
	id := c.User.Submit(script("echo began >>runs", gate.Wait(), "echo ended >>runs"))
	c.AwaitLines("runs", 1)
	c.User.Submit("echo next >>runs")

	want(t, "the agent's exit status", agent.Terminate(), 0)
	c.AwaitNode("n1", "suspect")
	agent.Start()
	want(t, "CPUs in use", c.AwaitNode("n1", "up").CPUsUsed, 1)
	gate.Open()
	c.User.Run("wait", id)
	wantLines(t, c.AwaitLines("runs", 3), "began", "ended", "next")
}

func TestTerminatedLeaderHandsOver(t *testing.T) {
	c := cluster(t, 3)
	agent := c.AddAgent("n1", "--cpus", "16")
	stop := submitters(t, c, agent)
	for range 3 {
		awaitMoreRuns(c, 10)
		leader := c.Leader()
		before := len(leader.Log())
		want(t, "the leader's exit status", leader.Terminate(), 0)
		wantText(t, leader.Log()[before:], "handed")
		awaitMoreRuns(c, 10)
		leader.Start()
		c.AwaitVoter(leader)
	}
	acknowledged := stop()
	c.User.AwaitIdle()
	wantEach(t, c.Lines("runs"), acknowledged...)
}

func TestClientGivesUpWithoutAMajority(t *testing.T) {
	c := cluster(t, 3)
	c.Servers[1].Kill()
	c.Servers[2].Kill()
	result := c.User.Try("submit", "--timeout", "2s", "--", "true")
	want(t, "exit status of "+result.String(), result.Exit, 75)
	want(t, "stdout", result.Stdout, "")
	wantText(t, result.Stderr, "unknown")
}
