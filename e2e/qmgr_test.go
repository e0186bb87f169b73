package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestQmgrReplaysIntoAnEmptyCluster(t *testing.T) {
	from, to := cluster(t, 1), rig.New(t, rig.Options{Servers: 1})
	from.Apply(`default_queue = "all" # for everyone
backfill.depth = 3

[queue.all]
route = ["wide"]

# Bought in spring.
[queue.wide]
limit.cpus = { soft = 30, hard = 80 }
qos = "low"

[qos.low]

[node."n[01-20]"]
cpus = 4
`)
	from.Admin.Output("qmgr", "-c", "s q wide resources_max.walltime=48:00:00; s n n20 properties += big")
	wantText(t, from.Admin.Run("config", "show"), `"all" # for everyone`, "# Bought in spring.\n[queue.wide]\n", `max = { walltime = "2d" }`)

	to.Admin.Stdin(strings.ReplaceAll(from.User.Output("qmgr", "-c", "p s"), "\n", "\r\n")).Output("qmgr")
	want(t, "the policy", to.Admin.Run("config", "show", "--json"), from.Admin.Run("config", "show", "--json"))
	wantText(t, to.User.Output("qmgr", "-c", "list node n20"), "Node n20\n\tstate = down\n\tnp = 4\n\tproperties = big")
}

func TestQmgrLosesNoChangeToAnotherOperator(t *testing.T) {
	c := cluster(t, 1)
	var operators sync.WaitGroup
	results := make([]rig.Result, 8)
	for i := range results {
		operators.Go(func() {
			results[i] = c.Admin.Via(c.Servers[0]).Exec("qmgr", "-c", fmt.Sprintf("set queue batch Priority += 1, features += f%d", i))
		})
	}
	operators.Wait()
	for _, result := range results {
		want(t, result.String(), result.Exit, 0)
	}
	wantText(t, c.User.Output("qmgr", "-c", "l q batch"), append(numbered("f", 0, 7), "Priority = 8\n")...)
}

func TestQmgrLeavesOutOnlyTheCommandAtFault(t *testing.T) {
	c := cluster(t, 1)
	result := c.Admin.Stdin("s q batch max_running = 3\ns q batch Priority = 1, nonsense = 2\ns s default_queue = nope\ns q gone enabled = 1\n").Exec("qmgr")
	want(t, result.String(), result.Exit, 172)
	wantText(t, result.Stderr, "no attribute nonsense", `default_queue "nope" is not a queue`, "Unknown queue gone")
	want(t, "the policy", c.Admin.Run("config", "show"), "[queue.batch]\nlimit = { jobs = 3 }")
	if c.User.Name != c.Admin.Name {
		wantText(t, c.User.Exec("qmgr", "-c", "s q batch max_running = 3").Stderr, "Unauthorized Request")
	}
}

func TestQueuesAreDisabledAndStopped(t *testing.T) {
	c, _ := oneNode(t, 1)
	c.Apply("[queue.batch]\n[queue.other]")
	c.Admin.Output("qdisable", "batch")
	wantText(t, c.User.Stdin("true").Exec("qsub").Stderr, "queue batch is not enabled")
	c.Admin.Output("qenable", "batch@s1")

	c.Admin.Output("qstop", "batch")
	id := c.User.Submit("true")
	settle(c, "--queue", "other")
	want(t, "the state in a stopped queue", c.User.Job(id).State, "pending")
	c.Admin.Output("qstart", "@s1")
	c.User.AwaitJob(id, "completed")
}

func TestAListedNodeCountsBeforeItsAgentJoinsAndOverridesIt(t *testing.T) {
	c := cluster(t, 1)
	c.Admin.Output("qmgr", "-c", "create node n1 np=6, gpus=2, properties=ib")
	wantText(t, c.AwaitNode("n1", "down").Reason, "its agent has not joined")
	wantRefusal(t, c.User.Try("submit", "--cpus", "7", "--", "true"), "more than 6 CPUs")
	id := c.User.Submit("echo $PBS_NP $CUDA_VISIBLE_DEVICES >runs", "--cpus", "6", "--gpus", "2", "--mem", "64M", "--feature", "ib")

	agent := c.AddAgent("n1", "--cpus", "1", "--feature", "ssd")
	c.User.AwaitJob(id, "completed")
	wantLines(t, c.Lines("runs"), "6 0,1")
	wantText(t, agent.Log(), "overrides --cpus")
	wantText(t, c.User.Output("qmgr", "-c", "l n n1"), "properties = ib,ssd")

	c.Admin.Output("qmgr", "-c", "set node n1 np = 9, state = offline, note = fan")
	wantText(t, c.AwaitNode("n1", "draining").Reason, "fan")
	c.Admin.Output("qmgr", "-c", "set node n1 state = free")
	settle(c, "--cpus", "9")
}
