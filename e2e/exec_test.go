package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

// twoNodes is the request for two CPUs on n1 and one on n2.
const twoNodes = "nodes=n1:ppn=2+n2:ppn=1"

// holdNodes starts a job that only keeps its nodes.
func holdNodes(c *rig.Cluster, request string) string {
	id := c.User.Env("FROM=submit").Submit("exec sleep 600", "-l", request)
	c.User.AwaitJob(id, "running")
	return id
}

// runInJob runs a script, which must succeed, and gives its output.
func runInJob(t *testing.T, c *rig.Cluster, user rig.Client, request string, commands ...string) []string {
	t.Helper()
	output := "out" + strconv.Itoa(rand.Int())
	result := user.Stdin("#!/bin/sh -e\n"+script(commands...)+"\n").Try("submit", "-l", request, "--output", output, "--wait", "-")
	if result.Exit != 0 {
		t.Fatalf("%s\noutput:\n%s", result, c.Read(output))
	}
	// Open MPI warns when a launcher's exec wins a race with its own setpgid, whichever the launcher is.
	return slices.DeleteFunc(c.Lines(output), func(line string) bool { return strings.Contains(line, "plm:rsh: Warning: setpgid") })
}

// begin starts a client that the test ends, or waits for.
func begin(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	want(t, "error", cmd.Start(), nil)
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd
}

func exitOf(c *rig.Cluster, cmd *exec.Cmd) int {
	c.Await("the client to exit", func() bool { return !rig.Alive(cmd.Process.Pid) })
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func awaitGone(c *rig.Cluster, pid string) {
	number, _ := strconv.Atoi(pid)
	c.Await("process "+pid+" to end", func() bool { return number > 0 && !rig.Alive(number) })
}

func TestExecInsideAJob(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 3, "--cpus", "2")
	const facts = ` -- sh -c 'echo $BATCHD_NODE $PBS_NODENUM $PBS_VNODENUM $PBS_TASKNUM $NCPUS'`
	run := func(commands ...string) []string { return runInJob(t, c, c.User, twoNodes, commands...) }
	wantLines(t, run("batchd exec"+facts, "batchd exec --node n2"+facts), "n1 0 0 2 2", "n2 1 2 2 1")
	wantEach(t, run("batchd exec --each-node"+facts), "n1 0 0 2 2", "n2 1 2 3 1")
	wantEach(t, run("batchd exec --each-cpu"+facts), "n1 0 0 2 2", "n1 0 1 3 2", "n2 1 2 4 1")
	wantEach(t, run("batchd exec --node n2 -- batchd exec --each-node -- printenv BATCHD_NODE"), "n1", "n2")
	c.Mkdir("sub")
	wantLines(t, run("cd sub; export MINE='a b'", `batchd exec --node n2 -- sh -c 'echo "$MINE"; pwd'`), "a b", c.Path("sub"))
	wantLines(t, run("cd $TMPDIR; touch here", `batchd exec --node n2 -- sh -c '[ "$(pwd)" = $TMPDIR ] && touch there && ls'`, "ls"), "there", "here")
	wantLines(t, run(`batchd exec --each-cpu -- sh -c 'exit $((PBS_VNODENUM * 3))' || echo $?`), "3")
	wantText(t, run("batchd exec --node n3 -- true || true")[0], `"n3" is not a node`, "n1, n2")
}

func TestExecCarriesInputOutputAndStatus(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	id := holdNodes(c, twoNodes)
	got := c.User.Env("FROM=exec").Stdin("in\n").Try("exec", "--job", id, "--node", "n2", "--", "sh", "-c", "cat; echo $FROM >&2; exit 7")
	want(t, "result", fmt.Sprint(got.Exit, got.Stdout, got.Stderr), "7in\nsubmit\n")
	want(t, "status of a missing command", c.User.Try("exec", "--job", id, "--", "./no-such-command").Exit, 127)

	// Each line is written in pieces, and the last has no end.
	const pieces = `for i in $(seq 300); do printf $PBS_VNODENUM; printf -- -; echo $PBS_VNODENUM; done; printf end`
	lines := strings.Split(c.User.Run("exec", "--job", id, "--each-cpu", "--", "sh", "-c", pieces), "\n")
	wantEach(t, lines, append(slices.Repeat([]string{"0-0", "1-1", "2-2"}, 300), "end", "end", "end")...)
}

func TestExecRefusals(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 1)
	agents := c.AddAgents("n", 2, "--cpus", "2")
	id, touch := holdNodes(c, twoNodes), []string{"--", "touch", "ran"}
	try := func(user rig.Client, flags ...string) rig.Result {
		return user.Try(slices.Concat([]string{"exec"}, flags, touch)...)
	}
	for _, other := range []rig.Client{c.As(rig.Bob), c.Admin} {
		wantRefusal(t, try(other, "--job", id), "belongs to alice")
		wantRefusal(t, try(other.Via(agents[0]).Env("BATCHD_JOB_ID="+id, "BATCHD_NODE=n1")), "belongs to alice")
	}
	wantRefusal(t, try(c.User, "--job", id, "--node", "n9"), "n9", "n1, n2")
	wantRefusal(t, try(c.User, "--job", c.User.Submit("true", "--hold")), "is held")
	wantRefusal(t, try(c.User, "--job", c.User.Submit("true", "--hold", "--array", "1-2")), "is an array")
	wantRefusal(t, try(c.User, "--job", "999"), "999")
	want(t, "status with no job", try(c.User).Exit, 2)
	want(t, "status with two modes", try(c.User, "--job", id, "--each-node", "--node", "n1").Exit, 2)
	c.User.Run("cancel", id)
	c.User.AwaitJob(id, "cancelled")
	wantRefusal(t, try(c.User, "--job", id), "is cancelled")
	wantRefusal(t, try(c.User.Env("BATCHD_JOB_ID="+id, "BATCHD_NODE=n1")), "not running on n1")
	want(t, "a refused command ran", c.Exists("ran"), false)
}

func TestExecForwardsSignalsAndEndsWithItsClient(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	id := holdNodes(c, twoNodes)
	start := func(body string) *exec.Cmd {
		return begin(t, c.User.Command(t.Context(), "batchd", "exec", "--job", id, "--each-node", "--", "sh", "-c", body))
	}
	client := start(`trap 'echo $BATCHD_NODE >>got; exit 5' USR1; echo >>ready; sleep 600 >/dev/null 2>&1 & wait`)
	c.AwaitLines("ready", 2)
	want(t, "error", client.Process.Signal(syscall.SIGUSR1), nil)
	want(t, "status", exitOf(c, client), 5)
	wantEach(t, c.Lines("got"), "n1", "n2")

	// What is left of these commands keeps their output open, and is out of a signal's reach.
	client = start(`setsid sh -c 'echo >>left; exec sleep 600' & exit 6`)
	c.AwaitLines("left", 2)
	want(t, "error", client.Process.Signal(syscall.SIGTERM), nil)
	want(t, "a signal ends the wait", slices.Contains([]int{6, 143}, exitOf(c, client)), true)

	client = start(`trap '' HUP TERM; echo $$ >>pids; exec sleep 600`)
	pids := c.AwaitLines("pids", 2)
	want(t, "error", client.Process.Kill(), nil)
	awaitGone(c, pids[0])
	awaitGone(c, pids[1])
	want(t, "state", c.User.Job(id).State, "running")
}

func TestTaskLosesNoByteWhenAgentsRestart(t *testing.T) {
	c := cluster(t, 1)
	agents := c.AddAgents("n", 2, "--cpus", "2")
	id := holdNodes(c, twoNodes)
	client := c.User.Via(agents[0]).Command(t.Context(), "batchd", "exec", "--job", id, "--node", "n2", "--", "sh", "-c", "echo >>runs; cat; exit 4")
	sent, received := sha256.New(), sha256.New()
	input, err := client.StdinPipe()
	want(t, "error", err, nil)
	echo, err := os.Create(c.Path("echo"))
	want(t, "error", err, nil)
	defer echo.Close()
	client.Stdout = io.MultiWriter(received, echo)
	begin(t, client)
	enough, written := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		defer input.Close()
		for source := rand.NewChaCha8([32]byte{}); ; {
			select {
			case <-enough:
				return
			default:
				if _, err := io.CopyN(io.MultiWriter(input, sent), source, 100_000); err != nil {
					return
				}
			}
		}
	}()
	size := func() int64 { info, _ := echo.Stat(); return info.Size() }
	for round := range 6 {
		before := size()
		c.Await("the data to flow", func() bool { return size() > before+3<<20 })
		if agent := agents[round%2]; round < 4 {
			agent.Kill()
		} else {
			agent.Terminate()
		}
		agents[round%2].Start()
	}
	close(enough)
	want(t, "status", exitOf(c, client), 4)
	<-written
	want(t, "checksum", fmt.Sprintf("%x", received.Sum(nil)), fmt.Sprintf("%x", sent.Sum(nil)))
	want(t, "starts", len(c.Lines("runs")), 1)
}

func TestTaskOutlastsALongAbsenceOfItsClientsAgent(t *testing.T) {
	c := cluster(t, 1)
	agents := c.AddAgents("n", 2, "--cpus", "2")
	// The ticks are the task's own measure of time: together they are well past the grace of a client that has gone.
	gate := c.Gate()
	id := c.User.Submit(`batchd exec --node n2 -- sh -c 'echo >>ticks; `+gate.Wait()+`; for i in 1 2 3 4 5; do sleep 1; echo >>ticks; done; echo done' >>runs`, "-l", twoNodes)
	c.AwaitLines("ticks", 1)
	agents[0].Terminate()
	gate.Open()
	c.AwaitLines("ticks", 6)
	agents[0].Start()
	c.User.AwaitJob(id, "completed")
	wantLines(t, c.Lines("runs"), "done")
}

func TestExecNeedsNoServer(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	gate := c.Gate()
	id := c.User.Submit(script(gate.Wait(), "batchd exec --each-node -- printenv BATCHD_NODE >>runs"), "-l", twoNodes)
	c.User.AwaitJob(id, "running")
	c.Servers[0].Terminate()
	gate.Open()
	wantEach(t, c.AwaitLines("runs", 2), "n1", "n2")
}

func TestRshActsAsSsh(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgent("n1", "--cpus", "2")
	c.AddAgent("n2.example.org", "--cpus", "2")
	lines := runInJob(t, c, c.User, "nodes=n1+n2.example.org",
		`batchd-rsh -x -o BatchMode=yes -p22 -qT $(id -un)@n2 -n echo '$BATCHD_NODE' '|' tr n N`,
		`echo in | batchd-rsh n1.example.org 'cat; exit 3' || echo $?`,
		`batchd-rsh n9 true 2>/dev/null || echo $?`,
		`batchd-rsh -l no-such-user n1 true 2>/dev/null || echo $?`,
		`batchd-rsh n1 2>/dev/null || echo $?`)
	wantLines(t, lines, "N2.example.org", "in", "3", "255", "255", "255")
}
