package e2e

import (
	"testing"
	"time"
)

func TestCancelEndsRunningAndWaitingJobs(t *testing.T) {
	c, _ := oneNode(t, 1)
	running := c.User.Submit(script("sleep 600 & echo $! >>pids", "echo $$ >>pids", "wait"))
	waiting := c.User.Submit(recordID)
	pids := c.AwaitLines("pids", 2)
	c.User.Run("cancel", waiting, running)
	c.User.AwaitJob(running, "cancelled")
	wantGone(t, pids...)
	settle(c)
	wantLines(t, c.Lines("runs"))
}

func TestCancelTakesEffectWhenTheNodeReturns(t *testing.T) {
	c, agent := oneNode(t, 1)
	id := c.User.Submit(script("exec 9>>lock", "flock 9", "echo $$ >pid", "exec sleep 600"))
	pid := c.AwaitLines("pid", 1)[0]
	agent.Kill()
	c.AwaitNode("n1", "suspect")
	c.User.Run("cancel", id)
	next := c.User.Submit("flock -n lock echo free >>runs")
	agent.Start()
	c.User.AwaitJob(id, "cancelled")
	wantGone(t, pid)
	c.User.Run("wait", next)
	wantLines(t, c.Lines("runs"), "free")
}

func TestAlterChangesAWaitingJob(t *testing.T) {
	c, _ := oneNode(t, 4)
	c.Apply("default_queue = \"batch\"\n[queue.batch]\n[queue.long]\n")
	id := c.User.Submit("echo $PBS_JOBNAME $PBS_QUEUE $PBS_NP $PBS_WALLTIME >>runs", "--hold", "--walltime", "1h")
	c.User.Run("alter", "--name", "renamed", "--queue", "long", id)
	c.User.Run("alter", "--cpus", "3", id)
	wantRefusal(t, c.User.Try("alter", "--cpus", "64", id), "64")
	c.User.Run("release", id)
	wantLines(t, c.AwaitLines("runs", 1), "renamed long 3 3600")
}

func TestOperatorExtendsARunningJobsWalltime(t *testing.T) {
	c, _ := oneNode(t, 2)
	gate := c.Gate()
	const walltime = 6 * time.Second
	extended := c.User.Submit(script("echo began >>runs", gate.Wait(), "echo ended >>runs"), "--walltime", walltime.String())
	c.AwaitLines("runs", 1)
	if c.User.UID != c.Admin.UID {
		wantRefusal(t, c.User.Try("alter", "--walltime", "1h", extended), "operator")
	}
	c.Admin.Run("alter", "--walltime", "1h", extended)

	// This one begins later with the same limit, so its death shows that the first limit has passed.
	c.User.AwaitJob(c.User.Submit("sleep 600", "--walltime", walltime.String()), "failed")
	gate.Open()
	c.User.Run("wait", extended)
	wantLines(t, c.Lines("runs"), "began", "ended")
}

func TestRequeueEndsOneAttemptBeforeTheNext(t *testing.T) {
	c, _ := oneNode(t, 2)
	id := c.User.Submit(script("exec 9>>lock", "flock -n 9 || echo overlap", "echo $BATCHD_ATTEMPT", "[ $BATCHD_ATTEMPT != 1 ] || exec sleep 600"), "--output", "out")
	c.AwaitLines("out", 1)
	c.User.Run("requeue", id)
	c.User.Run("wait", id)
	wantLines(t, c.Lines("out"), "1", "2")

	c.User.Run("requeue", id)
	c.User.Run("wait", id)
	wantLines(t, c.Lines("out"), "1", "2", "3")
}

func TestSignalReachesTheScriptOnce(t *testing.T) {
	c, agent := oneNode(t, 1)
	id := c.User.Submit(script("trap 'echo USR1 >>runs' USR1", "trap 'echo USR2 >>runs; exit 0' USR2", "echo ready >>runs", "while :; do sleep 0.05; done"))
	c.User.AwaitJob(id, "running")
	c.AwaitLines("runs", 1)
	c.User.Run("signal", "--signal", "USR1", id)
	c.AwaitLines("runs", 2)
	agent.Kill()
	agent.Start()
	c.AwaitNode("n1", "up")
	c.User.Run("signal", "--signal", "USR2", id)
	c.User.Run("wait", id)
	wantLines(t, c.Lines("runs"), "ready", "USR1", "USR2")
}

func TestRetriesRerunUntilSuccessOrTheLimit(t *testing.T) {
	c, _ := oneNode(t, 1)
	c.User.Submit(script(recordAttempt, "[ $BATCHD_ATTEMPT = 2 ]"), "--retries", "5", "--wait")
	wantLines(t, c.Lines("runs"), "1", "2")
	id := c.User.Submit(script(recordAttempt, "exit 4"), "--retries", "2")
	want(t, "exit code", c.User.AwaitJob(id, "failed").ExitCode, 4)
	wantLines(t, c.Lines("runs"), "1", "2", "1", "2", "3")
}
