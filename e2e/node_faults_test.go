package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAgentAndSupervisorAreUpgradedUnderRunningJobs(t *testing.T) {
	c := cluster(t, 1)
	agents, gate := c.AddAgents("n", 2, "--cpus", "1"), c.Gate()
	id := c.User.Submit(script("batchd exec --each-node -- sh -c '"+recordNode+"; "+gate.Wait()+"; echo on' >said", "exit 7"), "--nodes", "2")
	c.AwaitLines("runs", 2)
	for _, agent := range agents {
		agent.Upgrade()
	}
	gate.Open()
	want(t, "exit code", c.User.AwaitJob(id, "failed").ExitCode, 7)
	wantLines(t, c.Lines("said"), "on", "on")
	wantEach(t, c.Lines("runs"), "n1", "n2")
	settle(c, "--nodes", "2")
}

func TestFullDiskOnANodeLosesNothing(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 1)
	n1, gate := c.Agent("n1", "--cpus", "2"), c.Gate()
	want(t, "mkdir", os.Mkdir(n1.DataDir, 0o711), nil)
	want(t, "mount", syscall.Mount("tmpfs", n1.DataDir, "tmpfs", 0, "size=4m"), nil)
	t.Cleanup(func() { _ = syscall.Unmount(n1.DataDir, syscall.MNT_DETACH) })
	n1.Start()
	running := c.User.Submit(script("echo $$ >pid", gate.Wait(), "exit 7"))
	c.AwaitLines("pid", 1)
	filler := filepath.Join(n1.DataDir, "filler")
	want(t, "the disk is full", os.WriteFile(filler, make([]byte, 4<<20), 0o600) != nil, true)
	c.Await("the node to be full", func() bool { return strings.Contains(c.Node("n1").Reason, "is full") })
	waiting := c.User.Submit(recordAttempt)

	n1.Kill()
	gate.Open()
	n1.AwaitNoSupervisor()
	n1.Start()
	want(t, "exit code", c.User.AwaitJob(running, "failed").ExitCode, 7)
	want(t, "state", c.User.Job(waiting).State, "pending")
	want(t, "remove", os.Remove(filler), nil)
	c.User.Run("wait", waiting)
	wantLines(t, c.Lines("runs"), "1")
}

func TestDamagedJournalIsNamedWithAWayOut(t *testing.T) {
	c, n1 := oneNode(t, 1)
	id := c.User.Submit(script(recordAttempt, "echo $$ >>pids", "[ $BATCHD_ATTEMPT = 2 ] || exec sleep 600"))
	c.User.AwaitJob(id, "running")
	pid := c.AwaitLines("pids", 1)[0]
	n1.Kill()
	n1.KillSupervisor()
	journals, _ := filepath.Glob(filepath.Join(n1.DataDir, "supervisor", "journal.*"))
	data, err := os.ReadFile(journals[1])
	want(t, "read", err, nil)
	// The owner's name is in the record of its launch.
	data[strings.Index(string(data), c.User.Name)] ^= 1
	want(t, "write", os.WriteFile(journals[1], data, 0o600), nil)

	wantText(t, n1.Fail().Stderr, journals[1]+" is damaged", "batchd node declare-dead n1", "journal.*")
	wantGone(t, pid)
	c.Admin.Run("node", "declare-dead", "n1")
	for _, journal := range journals {
		want(t, "remove", os.Remove(journal), nil)
	}
	n1.Start()
	c.User.Run("wait", id)
	wantLines(t, c.Lines("runs"), "1", "2")
}
