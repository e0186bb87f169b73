package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

// explanation is why --json.
type explanation struct {
	Reason, Detail string
	Reserved       bool
	ExpectedStart  time.Time `json:"expected_start"`
}

func why(u rig.Client, id string) explanation { return rig.JSON[explanation](u, "why", id) }

// occupy starts a job that runs until the gate that it gives is opened.
func occupy(c *rig.Cluster, u rig.Client, flags ...string) (rig.Job, rig.Gate) {
	gate := c.Gate()
	return u.AwaitJob(u.Submit(gate.Wait(), flags...), "running"), gate
}

func TestFairshareLetsASecondUserPastAPileAndSurvivesAFailover(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 3)
	c.AddAgent("n1", "--cpus", "1")
	alice, bob := c.As(rig.Alice), c.As(rig.Bob)
	const recordUser = "umask 0; id -un >>runs"
	used := func() float64 {
		return rig.JSON[[]struct {
			CPUSeconds float64 `json:"cpu_seconds"`
		}](bob, "shares", "alice")[0].CPUSeconds
	}
	first, gate := occupy(c, alice, "--walltime", "1h")
	c.Await("alice to have had some of the cluster", func() bool { return used() > 2 })
	// Her use must be in the past, so that only the record of it can put bob first.
	gate.Open()
	alice.AwaitJob(first.ID, "completed")
	c.Admin.Run("node", "drain", "n1")
	alice.Submit(recordUser, "--walltime", "1h", "--array", "1-10000")
	alice.Submit(recordUser, "--walltime", "1h")
	bob.Submit(recordUser, "--walltime", "1h")

	before := used()
	c.Leader().Kill()
	c.Leader()
	if after := used(); after < 0.99*before || after > before {
		t.Fatalf("alice's use went from %g to %g CPU-seconds", before, after)
	}
	c.Admin.Run("node", "resume", "n1")
	wantLines(t, c.AwaitLines("runs", 2)[:2], "bob", "alice")
}

func TestSoftLimitsShareAndHardLimitsHold(t *testing.T) {
	c, _ := oneNode(t, 4)
	policy := func(hard int) string {
		return "[queue.batch]\n[queue.greedy]\npriority = 100\nlimit = { cpus = { soft = 1, hard = " + strconv.Itoa(hard) + " } }\n"
	}
	c.Apply(policy(3))
	gate := c.Gate()
	c.User.Submit(script(recordIndex, gate.Wait()), "-q", "greedy", "--array", "1-3")
	fourth := c.User.Submit(script("echo 4 >>runs", gate.Wait()), "-q", "greedy")
	c.AwaitLines("runs", 3)
	settle(c)
	want(t, "the reason", why(c.User, fourth).Reason, "limit")
	wantText(t, why(c.User, fourth).Detail, "queue greedy", "3")
	c.Apply(policy(4))
	c.AwaitLines("runs", 4)
	gate.Open()
	c.User.AwaitIdle()

	// Where the queues compete, the higher one gets its soft limit and the other the rest.
	c.Remove("runs")
	c.Admin.Run("node", "drain", "n1")
	gate = c.Gate()
	for _, queue := range []string{"greedy", "batch"} {
		c.User.Submit(script("echo $PBS_QUEUE >>runs", gate.Wait()), "-q", queue, "--array", "1-5")
	}
	c.Admin.Run("node", "resume", "n1")
	wantEach(t, c.AwaitLines("runs", 4), "greedy", "batch", "batch", "batch")
}

func TestBackfillKeepsRoomForAWideJob(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	c.Apply("[priority]\nwait = 1\nslowdown = 0\n[backfill]\norder = 'none'\n")
	running, gate := occupy(c, c.User, "--cpus", "2", "--walltime", "1h")
	wide := c.User.Submit(recordName, "--name", "wide", "--nodes", "2", "--cpus", "2", "--walltime", "1h")
	wantText(t, c.User.Run("why", wide), "batchd alter --nodes 1 "+wide)
	long := c.User.Submit(recordName, "--name", "long", "--walltime", "2h")
	short := c.User.Submit(recordName, "--name", "short", "--walltime", "30m")
	want(t, "the short job's reason without backfill", why(c.User, short).Reason, "priority")

	c.Apply("[priority]\nwait = 1\nslowdown = 0\n[backfill]\npredict = false\n")
	c.User.AwaitJob(short, "completed")
	e := why(c.User, wide)
	want(t, "the wide job's reason", e.Reason, "resources")
	want(t, "room is reserved", e.Reserved, true)
	want(t, "its start after the running job's", e.ExpectedStart.Sub(running.StartedAt).Round(time.Minute), time.Hour)
	wantText(t, e.Detail, "2 nodes")
	wantText(t, why(c.User, long).Detail, "job "+wide)
	wantText(t, c.User.Run("why", long), "batchd alter --walltime ")
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 3), "short", "wide", "long")
}

func TestMaintenanceDrainsWhileShortJobsRun(t *testing.T) {
	c, _ := oneNode(t, 1)
	c.Admin.Run("reserve", "create", "repair", "--start", "+1h", "--duration", "1h")
	long := c.User.Submit(recordName, "--name", "long", "--walltime", "2h")
	c.User.Submit(recordName, "--name", "short", "--walltime", "30m", "--wait")
	e := why(c.User, long)
	want(t, "the reason", e.Reason, "reservation")
	wantText(t, e.Detail, "repair")
	want(t, "the wait", time.Until(e.ExpectedStart).Round(30*time.Minute), 2*time.Hour)

	// The end of a window wakes the scheduler by itself.
	c.Admin.Run("reserve", "create", "brief", "--duration", "5s")
	brief := rig.JSON[[]struct{ End time.Time }](c.User, "reserve", "list")[0]
	c.Admin.Run("reserve", "delete", "repair")
	if started := c.User.AwaitJob(long, "completed").StartedAt; started.Before(brief.End) && brief.End.Sub(started) < time.Hour {
		t.Fatalf("the job started at %v, in a window that ends at %v", started, brief.End)
	}
	wantLines(t, c.Lines("runs"), "short", "long")
	wantRefusal(t, c.User.Try("submit", "--reservation", "brief", "--", "true"), "brief")
}

func TestReservationAdmitsOnlyItsGroup(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 1)
	alice, bob := c.As(rig.Alice), c.As(rig.Bob)
	wantRefusal(t, alice.Try("reserve", "create", "ours", "--duration", "1h", "--group", "physics"), "operator")
	c.Admin.Run("reserve", "create", "ours", "--duration", "1h", "--group", "physics")
	wantRefusal(t, alice.Try("reserve", "delete", "ours"), "operator")
	his := bob.Submit("true", "--walltime", "1m")
	alice.Submit("true", "--walltime", "1m", "--wait")
	want(t, "bob's reason", bob.Job(his).Reason, "reservation")
	wantRefusal(t, bob.Try("alter", "--reservation", "ours", his), "only for group physics")
}

func TestOwnersOrderTheirJobsAndOperatorsOverride(t *testing.T) {
	c, _ := oneNode(t, 1)
	c.Apply("[qos.paid]\npriority = 5\nusers = ['+']\n")
	_, gate := occupy(c, c.User)
	c.Admin.Run("alter", "--boost", "-1", c.User.Submit(recordName, "--name", "last", "--qos", "paid"))
	c.User.Submit(recordName, "--name", "plain", "--walltime", "1h")
	c.User.Submit(recordName, "--name", "preferred", "--walltime", "2h", "--priority", "5")
	c.User.Submit(recordName, "--name", "paid", "--qos", "paid")
	c.Admin.Run("alter", "--boost", "1", c.User.Submit(recordName, "--name", "boosted"))
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 5), "boosted", "paid", "preferred", "plain", "last")
}

func TestSingleUserJobKeepsOthersOffItsNode(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 3)
	alice, bob := c.As(rig.Alice), c.As(rig.Bob)
	_, gate := occupy(c, alice, "--single-user", "--walltime", "1h")
	his := bob.Submit("true")
	alice.Submit("true", "--wait", "--walltime", "1m")
	want(t, "bob's job", bob.Job(his).State, "pending")
	gate.Open()
	bob.AwaitJob(his, "completed")
}

func TestNodeSetKeepsAJobOnOneSwitch(t *testing.T) {
	c := cluster(t, 1)
	for _, node := range [][2]string{{"n1", "a"}, {"n2", "b"}, {"n3", "b"}} {
		c.AddAgent(node[0], "--cpus", "1", "--feature", "switch="+node[1])
	}
	wantEach(t, c.User.Job(c.User.Submit("true", "--nodes", "2", "--node-set", "switch", "--wait")).Nodes, "n2", "n3")
	wantRefusal(t, c.User.Try("submit", "--nodes", "3", "--node-set", "switch", "--", "true"), "switch")
	wantRefusal(t, c.User.Try("alter", "--node-set", "switch", c.User.Submit("true", "--nodes", "3", "--hold")), "switch")
}
