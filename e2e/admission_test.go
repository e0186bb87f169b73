package e2e

import (
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestAccessListsHoldAtSubmissionAndAfter(t *testing.T) {
	needIsolation(t)
	c, n1 := oneNode(t, 1)
	const policy = `default_queue = "open"
[queue.open]
[queue.closed]
groups = ["-physics", "+"]
[qos.paid]
priority = 10
groups = ["gpu"]
[group.physics]
account = "lab"
[account.lab]
groups = ["physics"]
`
	c.Apply(policy)
	// The groups are those that the agent's host knows, and reach the leader through it.
	alice, bob := c.As(rig.Alice).Via(n1), c.As(rig.Bob).Via(n1)
	wantRefusal(t, alice.Try("submit", "-q", "closed", "--", "true"), `group physics may not use queue closed (its groups list has "-physics")`)
	hers, his := alice.Submit("true", "--hold", "--qos", "paid"), bob.Submit("true", "--hold", "-q", "closed")
	job := rig.JSON[[]struct{ QOS, Account, Group string }](alice, "status", hers)[0]
	want(t, "her QOS, account and group", job.QOS+" "+job.Account+" "+job.Group, "paid lab physics")
	wantRefusal(t, alice.Try("alter", "-q", "closed", hers), "group physics")
	wantRefusal(t, bob.Try("alter", "--qos", "paid", his), "only for group gpu")
	wantRefusal(t, bob.Try("alter", "-l", "qos=paid", his), "only for group gpu")
	wantRefusal(t, bob.Try("alter", "--account", "lab", his), "only for group physics")
	wantRefusal(t, bob.Try("alter", "--boost", "1", his), "only an operator")

	bob.Run("cancel", his)
	c.Apply(policy + "[queue.closed.max]\nwalltime = '1h'\n[queue.closed.min]\ncpus = 2\n")
	wantRefusal(t, bob.Try("requeue", his), "cannot wait again", "at least 2 CPUs")
	c.Admin.Run("requeue", his)
	bob.AwaitJob(his, "completed")
}

func TestQueuedLimitHoldsForSubmitAlterAndRequeue(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 1)
	c.Apply("[queue.batch]\n[queue.small]\nuser_limit = { queued = 1 }\n")
	ended := c.User.Submit("true", "-q", "small", "--wait")
	c.User.Submit("true", "-q", "small", "--hold", "--array", "1-5")
	const full = "user alice in queue small is at its limit of queued jobs, 1"
	wantRefusal(t, c.User.Try("submit", "-q", "small", "--", "true"), full)
	wantRefusal(t, c.User.Try("alter", "-q", "small", c.User.Submit("true", "--hold")), full)
	wantRefusal(t, c.User.Try("requeue", ended), full)
	c.As(rig.Bob).Submit("true", "-q", "small", "--wait")
}

func TestRoutingQueueSendsEachJobToTheFirstThatTakesIt(t *testing.T) {
	c, _ := oneNode(t, 4)
	c.Apply(`[queue.batch]
route = ["short", "big", "long"]
[queue.short]
route_only = true
max = { walltime = "1h", cpus = 2 }
[queue.big]
min = { cpus = 3 }
[queue.long]
max = { walltime = "1d" }
`)
	for _, flags := range [][]string{{}, {"--cpus", "3"}, {"--walltime", "2h"}} {
		c.User.Submit("echo $PBS_QUEUE >>runs", append(flags, "--wait")...)
	}
	wantLines(t, c.Lines("runs"), "short", "big", "long")
	wantRefusal(t, c.User.Try("submit", "--walltime", "2d", "--", "true"), "[short]", "[big]", "at least 3 CPUs", "[long]", "at most 1d")
	wantRefusal(t, c.User.Try("submit", "-q", "short", "--", "true"), "routing queue, such as batch")
	wantText(t, c.User.Run("queues"), "to short,big,long", "(routed only)", "cpus=3")
}
