package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func smallServers(t *testing.T, n int) (*rig.Cluster, []rig.Disk) {
	needIsolation(t)
	c := cluster(t, 0)
	var disks []rig.Disk
	for _, name := range numbered("s", 1, n) {
		server := c.Server(name)
		disks = append(disks, server.SmallDisk("128m"))
		if len(c.Servers) > 0 {
			server.Args = append(server.Args, "--token-file", c.Write("server.token", c.Admin.Run("token", "create", "--role", "server")))
		}
		c.Servers = append(c.Servers, server)
		server.Start()
		c.AwaitVoter(server)
	}
	c.AddAgent("n1", "--cpus", "1", "--token-file", c.Write("agent.token", c.Admin.Run("token", "create")))
	return c, disks
}

// submitUntilRefused gives the jobs that were acknowledged before the cluster noticed a full disk.
func submitUntilRefused(t *testing.T, c *rig.Cluster) (ids []string) {
	t.Helper()
	var result rig.Result
	c.Await("a refusal", func() bool {
		if result = c.User.Try("submit", "--", "sh", "-c", recordID); result.Exit == 0 {
			ids = append(ids, strings.TrimSpace(result.Stdout))
		}
		return result.Exit != 0
	})
	wantRefusal(t, result, "the disk of the server", "is full")
	return ids
}

func TestFullDiskRefusesNewWorkAndLosesNone(t *testing.T) {
	c, disks := smallServers(t, 1)
	server, gate := c.Servers[0], c.Gate()
	running := c.User.Submit(script(recordID, gate.Wait(), "exit 7"))
	c.AwaitLines("runs", 1)
	acknowledged := []string{running, c.User.Submit(recordID)}
	disks[0].Fill()
	acknowledged = append(acknowledged, submitUntilRefused(t, c)...)
	c.Await("the pause", func() bool { return c.Status().Paused != "" })
	wantText(t, c.User.Run("status", acknowledged[1]), server.DataDir)
	wantText(t, c.User.Run("cluster", "status"), "disk-full")

	server.Kill()
	disks[0].Fill()
	server.Start()
	gate.Open()
	want(t, "exit code", c.User.AwaitJob(running, "failed").ExitCode, 7)
	wantLines(t, c.Lines("runs"), running)

	disks[0].Free()
	c.User.AwaitIdle()
	acknowledged = append(acknowledged, c.User.Submit(recordID, "--wait"))
	wantEach(t, c.Lines("runs"), acknowledged...)
	awaitArchived(t, c, uint64(len(acknowledged)))
}

func TestServerOutlivesALogThatCannotGrow(t *testing.T) {
	c, disks := smallServers(t, 1)
	first := c.User.Submit(recordID, "--hold")
	disks[0].Fill()
	// Nothing holds back a policy, and this one is larger than the room that the log has set aside.
	large := c.Write("large.toml", strings.Repeat("# "+strings.Repeat("x", 1000)+"\n", 12<<10))
	want(t, "exit status", c.Admin.Try("config", "apply", "--timeout", "3s", large).Exit, 75)
	disks[0].Free()
	c.Admin.Run("config", "apply", large)
	c.Servers[0].Kill()
	c.Servers[0].Start()
	c.User.Run("release", first)
	wantLines(t, c.AwaitLines("runs", 1), first)
}

func TestFullDiskOfAMinorityCostsNoService(t *testing.T) {
	c, disks := smallServers(t, 3)
	full := c.Leader()
	disks[slices.Index(c.Servers, full)].Fill()
	c.Await("another server to lead", func() bool { return c.Leader() != full })
	acknowledged := []string{c.User.Via(full).Submit(recordID, "--wait")}

	follower := slices.IndexFunc(c.Servers, func(d *rig.Daemon) bool { return d != full && d != c.Leader() })
	disks[follower].Fill()
	acknowledged = append(acknowledged, submitUntilRefused(t, c)...)
	disks[follower].Free()
	c.Await("the pause to end", func() bool { return c.User.Try("submit", "--", "true").Exit == 0 })
	c.User.AwaitIdle()
	wantEach(t, c.Lines("runs"), acknowledged...)
}
