package e2e

import (
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestQueuePriorityOrdersJobs(t *testing.T) {
	c, _ := oneNode(t, 1)
	c.Apply(`default_queue = "low"
[queue.low]
priority = 1
[queue.high]
priority = 1000
`)
	gate := c.Gate()
	c.User.Submit(script("echo first >>runs", gate.Wait()))
	c.AwaitLines("runs", 1)
	for _, job := range [][2]string{{"low1", "low"}, {"high1", "high"}, {"low2", "low"}, {"high2", "high"}} {
		id := c.User.Submit(recordName, "--name", job[0], "--queue", job[1])
		want(t, "a waiting job has no reason", c.User.Job(id).Reason == "", false)
	}
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 5), "first", "high1", "high2", "low1", "low2")
}

func TestQueueFeaturesDefaultsAndMaxima(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgent("plain", "--cpus", "8")
	c.AddAgent("opteron", "--cpus", "8", "--feature", "opteron")
	c.Apply(`default_queue = "normal"
[queue.normal]
features = ["opteron"]
default = { walltime = "1h", cpus = 2 }
max = { walltime = "2h", cpus = 4 }
[queue.capped]
features = ["opteron"]
max = { walltime = "3h", nodes = 1 }
`)
	const report = "echo $BATCHD_NODE $PBS_QUEUE $PBS_NP $PBS_WALLTIME >>runs"
	c.User.Submit(report, "--wait")
	c.User.Submit(report, "--wait", "-l", "nodes=1:ppn=3,walltime=90:00")
	c.User.Submit(report, "--wait", "--queue", "capped")
	wantLines(t, c.Lines("runs"), "opteron normal 2 3600", "opteron normal 3 5400", "opteron capped 1 10800")

	c.Remove("runs")
	c.User.Submit(recordNode, "--wait", "--array", "1-12", "--cpus", "4")
	want(t, "members on the node with the feature", tally(c.Lines("runs"))["opteron"], 12)

	wantRefusal(t, c.User.Try("submit", "--walltime", "5h", "--", "true"), "normal", "5h", "2h")
	wantRefusal(t, c.User.Try("submit", "--cpus", "5", "--", "true"), "normal", "5", "4")
	wantRefusal(t, c.User.Try("submit", "--queue", "capped", "--nodes", "2", "--", "true"), "capped", "2", "1")
}

func TestPolicyIsAppliedWholeOrNotAtAll(t *testing.T) {
	c := cluster(t, 1)
	const policy = "# Ours.\ndefault_queue = \"normal\"\n[queue.normal]\npriority = 5\n"
	file := c.Write("new.toml", policy)
	wantText(t, c.Admin.Try("config", "diff", file).Stdout, "+[queue.normal]")
	c.Admin.Run("config", "check", file)
	c.Admin.Run("config", "apply", file)
	want(t, "the difference after applying", c.Admin.Run("config", "diff", file), "")

	bad := c.Write("bad.toml", policy+"[queue.extra]\nprioritty = 9\n")
	wantRefusal(t, c.Admin.Try("config", "apply", bad), "6", "prioritty", "priority")
	c.Servers[0].Kill()
	c.Servers[0].Start()
	want(t, "the policy", c.User.Run("config", "show")+"\n", policy)
	queues := rig.JSON[[]struct{ Name string }](c.User, "queues")
	want(t, "queues", len(queues), 1)
	want(t, "the queue", queues[0].Name, "normal")
}
