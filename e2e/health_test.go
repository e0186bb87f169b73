package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

// fillQueue submits more short jobs than a test can finish.
func fillQueue(c *rig.Cluster) string {
	return c.User.Submit(script(recordNode, "echo $BATCHD_ARRAY_INDEX $BATCHD_ATTEMPT >>attempts", "sleep 0.05"),
		"--array", "1-100000", "--output", "/dev/null")
}

// awaitRuns waits until each node has begun n jobs after the line from of runs, and counts the lines from there on.
func awaitRuns(c *rig.Cluster, from, n int, nodes ...string) (runs map[string]int) {
	c.Await("jobs on "+strings.Join(nodes, " and "), func() bool {
		runs = tally(c.Lines("runs")[from:])
		return !slices.ContainsFunc(nodes, func(node string) bool { return runs[node] < n })
	})
	return runs
}

// At a site that ran Torque and Maui, a node was busy for 3 or 4 seconds now and
// then. Every job of the cycle was aimed at it and failed, so nothing else started.
func TestBusyNodeTakesNothingAndReturns(t *testing.T) {
	const cpus = 2
	c := cluster(t, 3)
	check := c.Script("check", script("cd "+c.Work, "[ -e busy ] || exit 0", "echo check >>runs", "echo scratch is slow", "exit 1"))
	c.AddAgent("flaky", "--cpus", "2", "--health-check", check, "--health-interval", "100ms")
	c.AddAgents("n", 2, "--cpus", "2")
	array := fillQueue(c)
	awaitRuns(c, 0, 5, "flaky", "n1", "n2")

	c.Write("busy", "")
	until := time.Now().Add(3 * time.Second)
	// The second failing check shows that the agent has had the result of the first.
	awaitRuns(c, 0, 2, "check")
	from := len(c.Lines("runs"))
	wantText(t, c.AwaitNode("flaky", "busy").Reason, "scratch is slow")
	c.Await("the busy spell to pass", func() bool { return time.Now().After(until) })
	if runs := awaitRuns(c, from, 20, "n1", "n2"); runs["flaky"] > cpus {
		t.Fatalf("the busy node began %d jobs, more than it can have accepted before", runs["flaky"])
	}

	c.Remove("busy")
	awaitRuns(c, len(c.Lines("runs")), 5, "flaky")
	want(t, "failed jobs", len(c.User.Jobs("--state", "failed")), 0)
	c.User.Run("cancel", array)
	c.User.AwaitIdle()
	for line, count := range tally(c.Lines("attempts")) {
		if count != 1 || !strings.HasSuffix(line, " 1") {
			t.Fatalf("the member and attempt %q ran %d times", line, count)
		}
	}
}

// The limits are those of the same site: $max_load 8.5 and $ideal_load 7.0.
func TestLoadLimitHasHysteresis(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 1)
	// The file is changed in place, so that the agent never finds it empty.
	setLoad := func(load string) { c.Admin.Stdin(load).Exec("dd", "of=loadavg", "conv=notrunc") }
	loaded := c.Agent("loaded", "--cpus", "2", "--max-load", "8.5", "--ideal-load", "7.0")
	loaded.Mounts = map[string]string{"/proc/loadavg": c.Write("loadavg", "8.00 1.00 1.00 1/100 1000\n")}
	loaded.Start()
	c.AddAgent("n1", "--cpus", "1")
	fillQueue(c)
	awaitRuns(c, 0, 5, "loaded")

	setLoad("9.00")
	wantText(t, c.AwaitNode("loaded", "busy").Reason, "load", "8.5")
	c.Await("the loaded node to empty", func() bool { return c.Node("loaded").CPUsUsed == 0 })
	setLoad("8.00")
	// Sixty jobs in a row take three seconds, in which a node without hysteresis is back.
	want(t, "jobs begun between the limits", awaitRuns(c, len(c.Lines("runs")), 60, "n1")["loaded"], 0)

	setLoad("6.50")
	awaitRuns(c, len(c.Lines("runs")), 5, "loaded")
}

func TestHangingHealthCheckMeansBusy(t *testing.T) {
	c := cluster(t, 1)
	gate := c.Gate()
	c.AddAgent("n1", "--cpus", "1", "--health-interval", "200ms",
		"--health-check", c.Script("check", "[ ! -e "+c.Path("hang")+" ] || "+gate.Wait()))
	c.Write("hang", "")
	c.AwaitNode("n1", "busy")
	id := c.User.Submit(recordID)
	want(t, "state", c.User.Job(id).State, "pending")
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 1), id)
}

func TestSilentAgentGetsNoMoreWork(t *testing.T) {
	for name, fault := range map[string]struct{ begin, end func(*rig.Daemon) }{
		"stopped": {(*rig.Daemon).Pause, (*rig.Daemon).Continue},
		"killed":  {(*rig.Daemon).Kill, (*rig.Daemon).Start},
	} {
		t.Run(name, func(t *testing.T) {
			c := cluster(t, 1)
			silent := c.AddAgent("silent", "--cpus", "8")
			c.AddAgents("n", 2, "--cpus", "1")
			fault.begin(silent)
			c.AwaitNode("silent", "suspect")

			// A job that is placed on the silent node waits for it, so these end only if none is.
			c.User.Submit(recordNode, "--array", "1-30", "--wait")
			runs := tally(c.Lines("runs"))
			want(t, "jobs on the other nodes", runs["n1"]+runs["n2"], 30)

			wide := c.User.Submit(recordNode, "--cpus", "8")
			want(t, "state of a job that fits only there", c.User.Job(wide).State, "pending")
			fault.end(silent)
			wantLines(t, c.AwaitLines("runs", 31)[30:], "silent")
		})
	}
}

func TestJobPlacedOnAStoppedAgentRunsOnce(t *testing.T) {
	c, agent := oneNode(t, 1)
	agent.Pause()
	id := c.User.Submit(recordAttempt)
	c.AwaitNode("n1", "suspect")
	c.AddAgent("n2", "--cpus", "1")
	settle(c)
	agent.Continue()
	c.User.Run("wait", id)
	c.AwaitNode("n1", "up")
	settle(c, "--nodes", "2")
	wantLines(t, c.Lines("runs"), "1")
}

func TestDrainResumeAndRemove(t *testing.T) {
	c := cluster(t, 1)
	agents := c.AddAgents("n", 3, "--cpus", "2")
	gate := c.Gate()
	running := c.User.Submit(script(recordNode, gate.Wait()), "-l", "nodes=n1")
	c.AwaitLines("runs", 1)

	c.Admin.Run("node", "drain", "n[1-2]")
	want(t, "state", c.Node("n1").State, "draining")
	c.User.Submit(recordNode, "--array", "1-6", "--wait")
	wantLines(t, c.Lines("runs"), "n1", "n3", "n3", "n3", "n3", "n3", "n3")
	wantRefusal(t, c.Admin.Try("node", "remove", "n1"), "n1")
	gate.Open()
	c.User.Run("wait", running)

	c.User.Submit(recordNode, "-l", "nodes=n1")
	c.Admin.Run("node", "resume", "n1")
	wantLines(t, c.AwaitLines("runs", 8)[7:], "n1")

	agents[1].MayExit()
	c.Admin.Run("node", "remove", "n2")
	want(t, "the removed node", c.Node("n2"), rig.Node{})
	wantRefusal(t, c.User.Try("submit", "--nodes", "3", "--", "true"), "3", "2")
	wantRefusal(t, c.Admin.Try("node", "drain", "n2"), "n2")
}
