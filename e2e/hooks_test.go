package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestNodeThatFailsEveryStartFailsNoJob(t *testing.T) {
	c := cluster(t, 1)
	// It has the most room and frees it the fastest, so it attracts the burst.
	c.AddAgent("broken", "--cpus", "16", "--prologue", c.Script("prologue", script("echo >>"+c.Path("tried"), "exit 2")))
	c.AddAgents("n", 2, "--cpus", "2")
	job := c.Script("job", "echo $BATCHD_JOB_ID $BATCHD_ATTEMPT >>runs")
	var ids, wanted []string
	for range 500 {
		id := c.User.Run("submit", "--hold", "--output", "/dev/null", job)
		ids, wanted = append(ids, id), append(wanted, id+" 1")
	}
	c.User.Run(append([]string{"release"}, ids...)...)
	c.User.Run(append([]string{"wait"}, ids...)...)
	wantEach(t, c.Lines("runs"), wanted...)
	if tries := len(c.Lines("tried")); tries == 0 || tries > 250 {
		t.Fatalf("the broken node was tried %d times: want some, and then the jobs steered away", tries)
	}
}

func TestOnlyTwoUsersStrikesQuarantineANode(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 1)
	prologue := c.Script("prologue", script("echo $2 >>"+c.Path("tried"), "exit 2"))
	// Being the smaller and the first by name, it is chosen whenever it may be.
	c.AddAgent("broken", "--cpus", "1", "--prologue", prologue)
	c.AddAgent("n1", "--cpus", "4")
	for range 5 {
		c.User.Submit(recordNode, "--wait")
	}
	wantLines(t, c.Lines("tried")[:1], "alice")
	want(t, "state after one user's strikes", c.Node("broken").State, "up")

	c.As(rig.Bob).Submit("true", "--wait")
	wantText(t, c.AwaitNode("broken", "quarantined").Reason, "prologue")
	c.Script("prologue", "true")
	c.Admin.Run("node", "resume", "broken")
	c.User.Submit(recordNode, "--wait", "-l", "nodes=broken")
	wantLines(t, c.Lines("runs"), "n1", "n1", "n1", "n1", "n1", "broken")
}

func TestHooksRunAroundTheJobOnEachNode(t *testing.T) {
	c := cluster(t, 1)
	c.User.Exec("touch", "runs")
	for _, node := range []string{"n1", "n2"} {
		record := func(hook, arguments string) string {
			return c.Script(hook+node, "echo "+hook+" "+node+" $(id -u) ${FROM_JOB:-clean} ${1%%.*} "+arguments+" >>"+c.Path("runs"))
		}
		c.AddAgent(node, "--cpus", "1", "--prologue", record("prologue", "$2 $4 $6"), "--epilogue", record("epilogue", "$2 $4 $8"))
	}
	id := c.User.Env("FROM_JOB=leaked").Submit("echo job >>runs", "--nodes", "2", "--name", "work", "--wait")
	facts := strings.Join([]string{"", strconv.Itoa(c.Admin.UID), "clean", id, c.User.Name, "work", "batch"}, " ")
	runs := c.AwaitLines("runs", 5)
	wantEach(t, runs[:2], "prologue n1"+facts, "prologue n2"+facts)
	wantEach(t, runs[2:3], "job")
	wantEach(t, runs[3:], "epilogue n1"+facts, "epilogue n2"+facts)
}

func TestPrologueExitOneAbortsTheJob(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "1", "--prologue", c.Script("prologue", `[ "$4" != banned ] || { echo no licence; exit 1; }`))
	id := c.User.Submit(recordName, "--name", "banned")
	c.User.AwaitJob(id, "failed")
	wantText(t, c.User.Run("status", id), "prologue", "no licence")
	c.User.Submit(recordName, "--name", "fine", "--nodes", "2", "--wait")
	wantLines(t, c.Lines("runs"), "fine")
}

func TestJobsWaitOutAMissingDirectory(t *testing.T) {
	c, _ := oneNode(t, 2)
	id := c.User.Submit(recordAttempt, "--dir", c.Mkdir("nfs"), "--hold")
	c.Remove("nfs")
	c.User.Run("release", id)
	c.Await("the failed start", func() bool { return c.User.Job(id).Reason == "start-failed" })
	wantText(t, c.User.Run("status", id), "n1", c.Path("nfs"))
	c.Mkdir("nfs")
	c.User.Run("wait", id)
	wantLines(t, c.Lines("nfs/runs"), "1")
}
