package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func strays(c *rig.Cluster) (ids []string) {
	for _, stray := range c.Status().Strays {
		ids = append(ids, stray.ID)
	}
	return ids
}

func awaitAllHeard(c *rig.Cluster) {
	c.Await("every node to report", func() bool { return len(c.Status().Unheard) == 0 })
}

func wantAfterTheGap(t *testing.T, id string) {
	t.Helper()
	number, _ := strconv.Atoi(id)
	want(t, "job "+id+" is past the gap", number > 1_000_000, true)
}

func TestRestoreKeepsRunningJobsAndRerunsNothingUnasked(t *testing.T) {
	c := heads(t, 1)
	agent := c.AddAgent("n1", "--cpus", "4")
	early, gate, never := c.Gate(), c.Gate(), c.Gate()
	run := func(name string, gate rig.Gate, flags ...string) string {
		return c.User.Submit(script(recordName, gate.Wait(), "echo $PBS_JOBNAME >>ends", "exit 3"), append(flags, "--name", name)...)
	}
	done := c.User.Submit("echo the script of old", "--wait")
	known, ended := run("known", gate), run("ended", early)
	c.User.AwaitJob(known, "running")
	c.User.AwaitJob(ended, "running")
	adopted := run("adopted", gate, "--after-fail", ended)
	doAsPageSays(t, c, toBackUp)
	info, err := os.Stat(c.Path("batchd.backup"))
	want(t, "error", err, nil)
	want(t, "the backup's mode", info.Mode().Perm(), 0o600)

	early.Open()
	stray, doomed := run("stray", gate), run("doomed", never)
	c.AwaitLines("runs", 5)
	c.User.AwaitJob(ended, "failed")
	wantRefusal(t, c.Admin.Try("cluster", "restore", "--data-dir", c.Path("rehearsal"), c.Path("batchd.backup")), "is running at")
	// What the node runs must outlast its agent too.
	agent.Kill()
	doAsPageSays(t, c, toRestore)
	wantRefusal(t, c.Admin.Try("cluster", "resume"), "n1", "declare-dead")
	agent.Start()

	want(t, "attempt", c.User.AwaitJob(adopted, "running").Attempt, 1)
	want(t, "reason", c.User.AwaitJob(ended, "pending").Reason, "paused")
	want(t, "the known job", c.User.Job(known).State, "running")
	wantText(t, c.User.Run("status", "--script", done), "the script of old")
	wantLines(t, strays(c), stray, doomed)
	want(t, "CPUs in use", c.AwaitNode("n1", "up").CPUsUsed, 4)
	wantRefusal(t, c.User.Try("status", stray), "restored from a backup", "still runs on n1")

	c.User.Run("cancel", ended)
	next := c.User.Submit(recordName, "--name", "next")
	wantAfterTheGap(t, next)
	doAsPageSays(t, c, toGoOn)
	want(t, "why the next job waits", c.User.Job(next).Reason, "resources")
	c.User.Run("cancel", doomed)
	c.User.Run("wait", next)

	gate.Open()
	want(t, "exit code", c.User.AwaitJob(adopted, "failed").ExitCode, 3)
	want(t, "exit code", c.User.AwaitJob(known, "failed").ExitCode, 3)
	c.Await("the stray to end", func() bool { return len(strays(c)) == 0 })
	want(t, "CPUs in use", c.Node("n1").CPUsUsed, 0)
	wantEach(t, c.Lines("runs"), "known", "ended", "adopted", "stray", "doomed", "next")
	wantEach(t, c.Lines("ends"), "known", "ended", "adopted", "stray")
}

func TestRestoreElsewhereTakesBackLaterNodesAndTheirJobs(t *testing.T) {
	c := heads(t, 1)
	c.AddAgent("n1", "--cpus", "1")
	doAsPageSays(t, c, toPause)
	c.AddAgent("n2", "--cpus", "1")
	gate := c.Gate()
	wide := c.User.Submit(script(recordID, gate.Wait(), "batchd exec --each-node -- true"), "--nodes", "2")
	c.Admin.Run("node", "drain", "n2")
	doAsPageSays(t, c, toBackUp)
	c.AddAgent("n3", "--cpus", "1")
	doAsPageSays(t, c, toResume)
	c.AwaitLines("runs", 1)

	c.Servers[0].Kill()
	c.Servers[0].Move()
	doAsPageSays(t, c, toRestore)
	c.AwaitNode("n3", "up")
	awaitAllHeard(c)
	wantEach(t, c.User.AwaitJob(wide, "running").Nodes, "n1", "n3")
	doAsPageSays(t, c, toGoOn)
	gate.Open()
	c.User.Run("wait", wide)
	wantLines(t, c.Lines("runs"), wide)
}

func TestRecoveryGoesOnFromOneServerAndStopsTheOld(t *testing.T) {
	c := heads(t, 3)
	agent := c.AddAgent("n1", "--cpus", "1")
	done := c.User.Submit(recordID, "--wait")
	gate := c.Gate()
	running := c.User.Submit(script(recordID, gate.Wait()))
	waiting := c.User.Submit(recordID)
	c.AwaitLines("runs", 2)
	elect(c, c.Servers[0])
	c.User.Run("alter", "--name", "last", waiting)
	first := c.Servers[0]
	wantRefusal(t, c.Admin.Try("cluster", "recover", "--data-dir", first.DataDir), "locked")
	c.Servers[1].Kill()
	first.Kill()
	wantRefusal(t, c.Admin.Try("cluster", "recover", "--data-dir", first.DataDir), "is running at "+c.Servers[2].Address)
	c.Servers[2].Kill()

	doAsPageSays(t, c, toRecover)
	awaitAllHeard(c)
	wantLines(t, serverNames(c), "head1")
	want(t, "the last change", c.User.Job(waiting).Name, "last")
	want(t, "the running job", c.User.Job(running).State, "running")
	doAsPageSays(t, c, toGoOn)

	// The old majority comes back while the recovered server is away, and the node must not follow it.
	first.Kill()
	for _, old := range c.Servers[1:] {
		old.Start()
	}
	c.Leader()
	gate.Open()
	want(t, "exit status", c.User.Via(agent).Try("status", "--timeout", "2s").Exit, 75)
	wantLines(t, c.Lines("runs"), done, running)
	for _, old := range c.Servers[1:] {
		old.MayExit()
	}
	first.Start()
	for _, old := range c.Servers[1:] {
		want(t, "the exit status of "+old.Name, old.AwaitExit(), 1)
		wantText(t, old.Log(), "restored or recovered without it")
	}

	doAsPageSays(t, c, toReplace)
	c.User.Via(c.Servers[2]).Run("wait", waiting)
	c.AwaitVoter(c.Servers[2])
	next := c.User.Submit(recordID, "--wait", "--after-ok", done)
	wantAfterTheGap(t, next)
	wantLines(t, c.Lines("runs"), done, running, waiting, next)
}

func TestBadBackupsAreRefusedAndLeaveNothing(t *testing.T) {
	c := heads(t, 1)
	c.User.Submit("true", "--hold")
	whole := c.Admin.Try("cluster", "backup", "-").Stdout
	flipped := []byte(whole)
	flipped[len(flipped)/2] ^= 1
	dir := c.Path("restored")
	for text, cause := range map[string]string{whole[:len(whole)-9]: "cut short", string(flipped): "damaged", "hello\n": "not a file that", "": "not a file that"} {
		wantRefusal(t, c.Admin.Try("cluster", "restore", "--data-dir", dir, c.Write("bad.backup", text)), "bad.backup", cause)
		left, _ := os.ReadDir(dir)
		want(t, "more than the lock is left", slices.ContainsFunc(left, func(e os.DirEntry) bool { return e.Name() != "lock" }), false)
	}
	wantRefusal(t, c.Admin.Try("cluster", "backup", c.Work), "not a plain file")
	wantRefusal(t, c.Admin.Try("cluster", "backup", "nowhere/backup"), "nowhere/backup", "no such")

	c.Servers[0].Kill()
	good := c.Write("good.backup", whole)
	wantRefusal(t, c.Admin.Try("cluster", "restore", "--data-dir", c.Servers[0].DataDir, good), "never replaces")
	want(t, "the backup is read", strings.HasSuffix(c.Admin.Run("cluster", "restore", "--data-dir", dir, good), "last job 1"), true)
}
