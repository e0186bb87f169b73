package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

func TestJobHasItsDirectoryArgumentsAndEnvironment(t *testing.T) {
	c, _ := oneNode(t, 2)
	job := c.Script("job.pbs", script("#PBS -N fromheader", "#PBS -l nodes=1:ppn=2,walltime=10:00",
		`printf '%s\n' "$PWD" "$@" "$INHERITED" "$ADDED" "$PBS_O_WORKDIR" "$PBS_JOBNAME $PBS_QUEUE $PBS_NP $PBS_WALLTIME"`,
		"echo $BATCHD_JOB_ID $BATCHD_ATTEMPT $BATCHD_NODE >&2", `batchd status --json $BATCHD_JOB_ID >seen`))
	id := c.User.Env("INHERITED=a b").Run("submit", "--wait", "--walltime", "1h", "--env", "ADDED=$x", job, "two words", "--flag")
	wantLines(t, c.Lines("fromheader.o"+id), c.Work, "two words", "--flag", "a b", "$x", c.Work, "fromheader batch 2 3600", id+" 1 n1")
	wantText(t, c.Read("seen"), "fromheader")

	c.User.Run("submit", "--wait", "--dir", c.Mkdir("elsewhere"), "--output", "out", "--error", "err", "--", "sh", "-c", "pwd; echo oops >&2")
	wantLines(t, c.Lines("out"), c.Path("elsewhere"))
	wantLines(t, c.Lines("err"), "oops")
}

func TestScriptFromWindowsRunsLikeACleanOne(t *testing.T) {
	c, _ := oneNode(t, 1)
	id := c.User.Run("submit", "--wait", c.Write("job.pbs", "\ufeff#!/bin/sh\r\n#PBS\t-N windows\r\n\r\necho one\r\necho two\r\n"))
	wantLines(t, c.Lines("windows.o"+id), "one", "two")
}

func TestWaitGivesTheJobsStatus(t *testing.T) {
	c, _ := oneNode(t, 1)
	want(t, "submit --wait", c.User.Try("submit", "--wait", "--", "sh", "-c", "exit 42").Exit, 42)
	want(t, "submit --wait, killed", c.User.Try("submit", "--wait", "--", "sh", "-c", "kill -9 $$").Exit, 137)
	good, bad := c.User.Submit("true"), c.User.Submit("false")
	want(t, "wait for a failed job", c.User.Try("wait", good, bad).Exit, 1)
	want(t, "wait for a completed job", c.User.Try("wait", good).Exit, 0)
}

func TestCPUsAndMemoryAreNeverGivenTwice(t *testing.T) {
	c, _ := oneNode(t, 4, "--mem", "2G")
	job := script("echo + >>runs", "sleep 0.1", "echo - >>runs")
	for _, request := range [][]string{{"--cpus", "2"}, {"--mem", "800M"}} {
		c.User.Submit(job, append(request, "--array", "1-8", "--wait")...)
	}
	want(t, "lines", len(c.Lines("runs")), 32)
	if most := mostAtOnce(c.Lines("runs")); most > 2 {
		t.Fatalf("%d jobs ran at once where two fit", most)
	}
}

// mostAtOnce reads the lines + and - that jobs write as they begin and end.
func mostAtOnce(lines []string) (most int) {
	now := 0
	for _, line := range lines {
		now += map[string]int{"+": 1, "-": -1}[line]
		most = max(most, now)
	}
	return most
}

func TestHoldAndRelease(t *testing.T) {
	c, _ := oneNode(t, 1)
	gate := c.Gate()
	c.User.Submit(gate.Wait())
	born, later := c.User.Submit(recordID, "--hold"), c.User.Submit(recordID)
	c.User.Run("hold", later)
	gate.Open()
	settle(c)
	wantLines(t, c.Lines("runs"))
	want(t, "held jobs", len(c.User.Jobs("--state", "held")), 2)

	c.User.Run("release", later)
	c.AwaitLines("runs", 1)
	c.User.Run("release", born)
	wantLines(t, c.AwaitLines("runs", 2), later, born)
}

func TestBeginWakesTheSchedulerAcrossARestart(t *testing.T) {
	c, _ := oneNode(t, 1)
	begin := time.Now().Add(4 * time.Second).Truncate(time.Second)
	c.User.Submit("date +%s >>runs", "--begin", begin.Format(time.RFC3339))
	c.Servers[0].Kill()
	c.Servers[0].Start()
	if began, _ := strconv.ParseInt(c.AwaitLines("runs", 1)[0], 10, 64); began < begin.Unix() {
		t.Fatalf("the job began at %d, before %d", began, begin.Unix())
	}
}

func TestWalltimeSendsTermThenKill(t *testing.T) {
	c, _ := oneNode(t, 1)
	id := c.User.Submit(script("trap 'echo TERM >>runs' TERM", "echo $$ >pid", "while :; do sleep 1; done"),
		"--walltime", "2s", "--error", "err")
	want(t, "reason", c.User.AwaitJob(id, "failed").Reason, "walltime")
	wantLines(t, c.Lines("runs"), "TERM")
	wantGone(t, c.Lines("pid")[0])
	wantText(t, c.Read("err"), "walltime", "2s")
	wantText(t, c.User.Run("status", id), "walltime", "2s")
}

func TestWalltimeHoldsWithoutAnyDaemon(t *testing.T) {
	c, agent := oneNode(t, 1)
	id := c.User.Submit(script("echo $$ >pid", "exec sleep 600"), "--walltime", "2s")
	pid, _ := strconv.Atoi(c.AwaitLines("pid", 1)[0])
	agent.Kill()
	c.Await("the job to be killed", func() bool { return !rig.Alive(pid) })
	agent.Start()
	want(t, "reason", c.User.AwaitJob(id, "failed").Reason, "walltime")
}

func TestPathsStayText(t *testing.T) {
	c, _ := oneNode(t, 1)
	const dir, output = "a b;$(touch ran)'\"", "o u;t`touch ran`"
	id := c.User.Submit("pwd", "--wait", "--dir", c.Mkdir(dir), "--output", output)
	wantLines(t, c.Lines(output), c.Path(dir))
	want(t, "logs", c.User.Run("logs", id), c.Path(dir))
	want(t, "a path was run", c.Exists("ran") || c.Exists(dir+"/ran"), false)
}
