package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func serverNames(c *rig.Cluster) (names []string) {
	for _, server := range c.Status().Servers {
		names = append(names, server.Name)
	}
	return names
}

// elect makes a server of three the leader: of the two that are left running, only it has the newest entry.
func elect(c *rig.Cluster, server *rig.Daemon) {
	for leader := c.Leader(); leader != server; leader = c.Leader() {
		third := c.Servers[slices.IndexFunc(c.Servers, func(d *rig.Daemon) bool { return d != leader && d != server })]
		third.Kill()
		c.User.Submit("true", "--hold")
		leader.Kill()
		third.Start()
		c.Leader()
		leader.Start()
		c.AwaitVoter(leader)
	}
}

func TestEveryDaemonAnswersClients(t *testing.T) {
	c := cluster(t, 3)
	daemons := append(c.AddAgents("n", 2, "--cpus", "1"), c.AddAgent("login", "--cpus", "0"))
	daemons = append(daemons, c.Servers...)
	for _, asked := range daemons {
		id := c.User.Via(asked).Submit(script(recordNode, "echo via "+asked.Name), "--wait")
		for _, other := range daemons {
			want(t, "state via "+other.Name, c.User.Via(other).Job(id).State, "completed")
			want(t, "logs via "+other.Name, c.User.Via(other).Run("logs", id), "via "+asked.Name)
		}
	}
	runs := tally(c.Lines("runs"))
	want(t, "jobs on the workers", runs["n1"]+runs["n2"], len(daemons))
}

func TestRestartNeedsNeitherTheTokenNorTheFirstServer(t *testing.T) {
	c := cluster(t, 3)
	agent := c.AddAgent("n1", "--cpus", "1")
	first := c.User.Submit(recordID, "--wait")
	daemons := []*rig.Daemon{agent, c.Servers[1], c.Servers[2]}
	for _, d := range append(daemons, c.Servers[0]) {
		want(t, "exit status of "+d.Name, d.Terminate(), 0)
	}
	c.Servers[0].Wipe()
	for _, d := range daemons {
		d.Start()
	}
	second := c.User.Via(agent).Submit(recordID, "--wait", "--after-ok", first)
	wantLines(t, c.Lines("runs"), first, second)
}

func TestAgentWaitsForAServerThatIsNotUp(t *testing.T) {
	c := cluster(t, 1)
	id := c.User.Submit(recordID)
	c.Servers[0].Kill()
	c.Agent("n1").Start()
	c.Servers[0].Start()
	wantLines(t, c.AwaitLines("runs", 1), id)
}

func TestServerThatCaughtUpBySnapshotKnowsFinishedJobs(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Servers: 3, ServerFlags: []string{"--snapshot-bytes", "4K"}})
	c.AddAgent("n1", "--cpus", "4")
	late := c.Servers[slices.IndexFunc(c.Servers, func(d *rig.Daemon) bool { return d != c.Leader() })]
	late.Kill()
	failed := c.User.Submit("exit 3", "--name", "long-gone")
	var ids []string
	c.Await("a snapshot that the first job has left", func() bool {
		ids = append(ids, c.User.Submit(recordID, "--name", "later", "--wait"))
		snapshots, _ := filepath.Glob(filepath.Join(c.Leader().DataDir, "raft", "snapshots", "*[0-9]", "state.bin"))
		return slices.ContainsFunc(snapshots, func(path string) bool {
			state, _ := os.ReadFile(path)
			return bytes.Contains(state, []byte("later")) && !bytes.Contains(state, []byte("long-gone"))
		})
	})

	late.Start()
	c.AwaitVoter(late)
	c.Await("the history to be fetched", func() bool { return strings.Contains(late.Log(), "fetched the finished jobs") })
	elect(c, late)

	user := c.User.Via(late)
	want(t, "exit code", user.Job(failed).ExitCode, 3)
	wantText(t, user.Run("status", "--script", failed), "exit 3")
	var listed []string
	for _, job := range user.Jobs("--state", "completed") {
		listed = append(listed, job.ID)
	}
	wantEach(t, listed, ids...)
	last := user.Submit(recordID, "--wait", "--after-fail", failed, "--after-ok", ids[0])
	wantEach(t, c.Lines("runs"), append(ids, last)...)
}

func TestRemovedServersLeaveTheMajority(t *testing.T) {
	c := cluster(t, 3)
	agent := c.AddAgent("n1", "--cpus", "1")
	ids := []string{c.User.Submit(recordID, "--wait")}
	wantRefusal(t, c.Admin.Try("cluster", "remove", "s9"), "s9")

	// One is removed when dead, and the other while it leads.
	elect(c, c.Servers[0])
	admin := c.Admin.Via(c.Servers[2])
	c.Servers[1].Kill()
	admin.Run("cluster", "remove", "s2")
	c.Servers[0].MayExit()
	admin.Run("cluster", "remove", "s1")
	wantLines(t, serverNames(c), "s3")
	wantRefusal(t, admin.Try("cluster", "remove", "s3"), "s3")

	ids = append(ids, c.User.Via(agent).Submit(recordID, "--wait", "--after-ok", ids[0]))
	wantLines(t, c.Lines("runs"), ids...)
}

func TestWipedServerJoinsAgain(t *testing.T) {
	c := cluster(t, 3)
	c.AddAgent("n1", "--cpus", "1")
	first := c.User.Submit(recordID, "--wait")
	wiped := c.Servers[2]
	wiped.Kill()
	wiped.Wipe()
	wiped.Start()
	c.User.Via(wiped).Job(first)
	c.AwaitVoter(wiped)
	wantEach(t, serverNames(c), "s1", "s2", "s3")

	elect(c, wiped)
	second := c.User.Submit(recordID, "--wait", "--after-ok", first)
	wantLines(t, c.Lines("runs"), first, second)
}

func TestWipedAgentJoinsAgain(t *testing.T) {
	c, agent := oneNode(t, 1)
	first := c.User.Submit(recordID, "--wait")
	agent.Kill()
	agent.Wipe()
	c.AwaitNode("n1", "suspect")
	agent.Start()
	c.AwaitNode("n1", "up")
	second := c.User.Submit(recordID, "--wait")
	wantLines(t, c.Lines("runs"), first, second)
}

func TestSecondAgentCannotTakeALiveNodesName(t *testing.T) {
	c, _ := oneNode(t, 1)
	wantText(t, c.Agent("n1").Fail().Stderr, "n1")
	wantLines(t, []string{c.User.Submit(recordID, "--wait")}, c.Lines("runs")...)
}
