package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

// ticking is a script that adds its label to the file ticks about 20 times a second, until the file done exists.
func ticking(label string) string {
	return "until [ -e done ]; do echo " + label + " >>ticks; sleep 0.05; done"
}

// turns is who wrote the ticks, each for as long as nobody else did.
func turns(c *rig.Cluster) []string { return slices.Compact(c.Lines("ticks")) }

// awaitTicks waits for n more ticks of a label.
func awaitTicks(c *rig.Cluster, label string, n int) {
	n += tally(c.Lines("ticks"))[label]
	c.Await("ticks of "+label, func() bool { return tally(c.Lines("ticks"))[label] >= n })
}

// leased begins a parallel test with a short lease, whose hosts can be split.
func leased(t *testing.T, servers, nodes int) (*rig.Cluster, []*rig.Daemon) {
	t.Helper()
	needIsolation(t)
	need.Program(t, "nft")
	t.Parallel()
	c := rig.New(t, rig.Options{Servers: servers, Hosts: true})
	c.Apply(`lost_after = "8s"`)
	agents := c.AddAgents("n", nodes, "--cpus", "1")
	awaitWitnesses(c, nodes-1)
	return c, agents
}

func awaitWitnesses(c *rig.Cluster, n int) {
	type row struct{ Witnesses []string }
	c.Await("each node to have its witnesses", func() bool {
		return !slices.ContainsFunc(rig.JSON[[]row](c.Admin, "nodes"), func(node row) bool { return len(node.Witnesses) != n })
	})
}

func agentOf(c *rig.Cluster, agents []*rig.Daemon, id string, rank int) *rig.Daemon {
	name := c.User.AwaitJob(id, "running").Nodes[rank]
	return agents[slices.IndexFunc(agents, func(d *rig.Daemon) bool { return d.Name == name })]
}

func TestLostNodesJobNeverRunsTwiceAtOnce(t *testing.T) {
	for name, f := range map[string]struct {
		nodes      int
		fail, mend func(*rig.Cluster, *rig.Daemon)
	}{
		"one of two cut off": {2, func(c *rig.Cluster, d *rig.Daemon) { c.Split(d) }, func(c *rig.Cluster, _ *rig.Daemon) { c.Heal() }},
		"agent stopped":      {3, func(_ *rig.Cluster, d *rig.Daemon) { d.Pause() }, func(_ *rig.Cluster, d *rig.Daemon) { d.Continue() }},
		"agent killed":       {2, func(_ *rig.Cluster, d *rig.Daemon) { d.Kill() }, func(_ *rig.Cluster, d *rig.Daemon) { d.Start() }},
	} {
		t.Run(name, func(t *testing.T) {
			c, agents := leased(t, 1, f.nodes)
			id := c.User.Submit(script("echo $$ >>pids", "trap 'echo trapped >>ticks' TERM", ticking("$BATCHD_ATTEMPT")))
			awaitTicks(c, "1", 1)
			lost := agentOf(c, agents, id, 0)
			f.fail(c, lost)
			wantText(t, c.AwaitNode(lost.Name, "down").Reason, "silent for 8s")
			awaitTicks(c, "2", 5)
			f.mend(c, lost)
			first, _ := strconv.Atoi(c.Lines("pids")[0])
			c.Await("the first attempt to die", func() bool { return !rig.Alive(first) })
			c.AwaitNode(lost.Name, "up")
			c.Write("done", "")
			c.User.Run("wait", id)
			wantLines(t, turns(c), "1", "2")
			wantText(t, c.User.Run("status", id), lost.Name+" lost it")
		})
	}
}

func TestSplitJobRerunsAndAnotherFailsAsNodeLost(t *testing.T) {
	c, agents := leased(t, 1, 6)
	once := c.User.Submit("exec sleep 600", "--no-rerun")
	wide := c.User.Submit(script("batchd exec --each-node -- sh -c '"+ticking("$BATCHD_ATTEMPT")+"'"), "--nodes", "2")
	awaitTicks(c, "1", 5)
	c.Split(agentOf(c, agents, once, 0), agentOf(c, agents, wide, 1))
	want(t, "reason", c.User.AwaitJob(once, "failed").Reason, "node-lost")
	awaitTicks(c, "2", 5)
	c.Heal()
	for _, agent := range agents {
		c.AwaitNode(agent.Name, "up")
	}
	c.Write("done", "")
	c.User.Run("wait", wide)
	wantLines(t, turns(c), "1", "2")
}

func TestDeposedLeaderKeepsNoJobRunning(t *testing.T) {
	c, agents := leased(t, 3, 3)
	id := c.User.Submit(ticking("$BATCHD_ATTEMPT"))
	awaitTicks(c, "1", 1)
	c.Split(c.Leader(), agentOf(c, agents, id, 0))
	awaitTicks(c, "2", 5)
	c.Heal()
	for _, agent := range agents {
		c.AwaitNode(agent.Name, "up")
	}
	c.Write("done", "")
	c.User.Run("wait", id)
	wantLines(t, turns(c), "1", "2")
}

func TestJobsRunOnWhenOnlyTheServersAreGone(t *testing.T) {
	for _, nodes := range []int{1, 2, 3} {
		t.Run(strings.Repeat("n", nodes), func(t *testing.T) {
			c, agents := leased(t, 1, nodes)
			id := c.User.Submit(ticking("$BATCHD_ATTEMPT"))
			agent := agentOf(c, agents, id, 0)
			c.Split(c.Servers[0])
			// Each wait is longer than half of lost_after, and a frozen job would never end it.
			awaitTicks(c, "1", 90)
			agent.Kill()
			agent.Start()
			awaitTicks(c, "1", 90)
			wantText(t, c.Node(agent.Name).Reason, "its jobs are not given up", "declare-dead "+agent.Name)
			c.Heal()
			c.Write("done", "")
			c.User.Run("wait", id)
			wantLines(t, turns(c), "1")
		})
	}
}

func TestFrozenJobGoesOnWhenItsNodeReturnsInTime(t *testing.T) {
	c, agents := leased(t, 1, 2)
	id := c.User.Submit(ticking("$BATCHD_ATTEMPT"), "-l", "nodes=n1")
	awaitTicks(c, "1", 1)
	// With its only witness gone too, the node freezes and the leader cannot know that it has.
	agents[1].Kill()
	c.Split(agents[0])
	c.Await("the leader to hesitate", func() bool { return strings.Contains(c.Node("n1").Reason, "only 0 of its 1 witnesses") })
	before := len(c.Lines("ticks"))
	want(t, "state", c.User.Job(id).State, "running")
	want(t, "ticks while frozen", len(c.Lines("ticks")), before)
	c.Heal()
	awaitTicks(c, "1", 1)
	c.Write("done", "")
	c.User.Run("wait", id)
	wantLines(t, turns(c), "1")
	wantText(t, c.User.Run("status", id), "stood frozen for")
}

func TestDeclaredDeadNodeEndsItsJobOnReturn(t *testing.T) {
	c, n1 := oneNode(t, 1)
	c.Apply(`lost_after = "never"`)
	id := c.User.Submit(script("echo $$ >>pids", "[ $BATCHD_ATTEMPT = 2 ] || exec sleep 600"))
	c.User.AwaitJob(id, "running")
	wantRefusal(t, c.Admin.Try("node", "declare-dead", "n1"), "its agent is connected")
	n1.Kill()
	c.Await("the advice", func() bool { return strings.Contains(c.Node("n1").Reason, `lost_after is "never"`) })
	c.Admin.Run("node", "declare-dead", "n1")
	wantText(t, c.AwaitNode("n1", "down").Reason, "declared the node dead")
	c.User.AwaitJob(id, "pending")
	n1.Start()
	c.User.Run("wait", id)
	wantGone(t, c.AwaitLines("pids", 2)...)
}
