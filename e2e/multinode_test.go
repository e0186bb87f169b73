package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestWideJobStartsOnceDespiteTwoBadNodes(t *testing.T) {
	c := cluster(t, 1)
	// The bad nodes are in the middle, so the first placement has both whichever end the scheduler begins at.
	var good []string
	var silent *rig.Daemon
	for _, name := range numbered("n", 101, 126) {
		switch name {
		case "n113":
			silent = c.AddAgent(name, "--cpus", "1")
		case "n114":
			c.AddAgent(name, "--cpus", "1", "--prologue", c.Script("prologue", script("touch "+c.Path("tried"), "echo no scratch", "exit 2")))
		default:
			good = append(good, c.AddAgent(name, "--cpus", "1").Name)
		}
	}

	silent.Pause()
	id := c.User.Submit(script(recordAttempt, "cp $PBS_NODEFILE nodefile"), "--nodes", "24", "--wait")
	wantLines(t, c.Lines("runs"), "1")
	wantEach(t, c.Lines("nodefile"), good...)
	want(t, "the broken node was tried", c.Exists("tried"), true)
	want(t, "CPUs that the silent node has yet to give back", c.Node(silent.Name).CPUsUsed, 1)
	wantText(t, c.User.Run("status", id), "n114", "no scratch")

	silent.Continue()
	c.Await("the silent node to be up and free", func() bool {
		node := c.Node(silent.Name)
		return node.State == "up" && node.CPUsUsed == 0
	})
	wantLines(t, c.Lines("runs"), "1")
}

func TestNodeThatNeverPreparesIsNamedAndLeftOut(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 3, "--cpus", "1")[1].Pause()
	id := c.User.Submit(script(recordAttempt, "cp $PBS_NODEFILE nodefile"), "--nodes", "2", "--wait")
	wantLines(t, c.Lines("runs"), "1")
	wantEach(t, c.Lines("nodefile"), "n1", "n3")
	wantText(t, c.User.Run("status", id), "n2")
}

func TestNodeFileMatchesTheRequest(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "4")
	c.AddAgents("big", 2, "--cpus", "8", "--feature", "big")
	// A layout gives each host's lines in the node file, the script's host first and without the hosts' numbers.
	for request, layout := range map[string]string{
		"nodes=2:ppn=5":                                "bbbbb bbbbb",
		"nodes=1:ppn=1:big+n2:ppn=3":                   "b nnn",
		"nodes=n1:ppn=2+2:ppn=3:big":                   "nn bbb bbb",
		"select=2:ncpus=8:mpiprocs=2+1:ncpus=2":        "bb bb n",
		"select=2:ncpus=3:mpiprocs=3,place=pack":       "bbbbbb",
		"select=1:ncpus=1:host=n2+1:ncpus=1:host=big1": "n b",
	} {
		id := c.User.Submit("cp $PBS_NODEFILE nodefile; chmod u+w nodefile; echo $BATCHD_NODE $PBS_NUM_NODES >facts", "-l", request, "--wait")
		lines := c.Lines("nodefile")
		hosts, counts := slices.Compact(slices.Clone(lines)), tally(lines)
		var got []string
		for _, host := range hosts {
			got = append(got, strings.Repeat(host[:1], counts[host]))
		}
		want(t, request, strings.Join(got, " "), layout)
		wantLines(t, c.Lines("facts"), hosts[0]+" "+strconv.Itoa(len(hosts)))
		wantLines(t, c.User.Job(id).Nodes, hosts...)
	}

	c.User.Submit("cp $PBS_NODEFILE nodefile", "-l", "procs=24", "--wait")
	want(t, "lines for procs=24", len(c.Lines("nodefile")), 24)
}

func TestMultiNodeJobHoldsAllItsNodes(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 3, "--cpus", "1")
	gate := c.Gate()
	c.User.Submit(script("cat $PBS_NODEFILE >>runs", gate.Wait()), "--nodes", "2")
	c.AwaitLines("runs", 2)
	c.User.Submit(recordNode, "--array", "1-5", "--wait")
	runs := c.Lines("runs")
	wantEach(t, slices.Compact(runs), "n1", "n2", "n3")
}

func TestLostPartEndsTheAttemptOnAllNodes(t *testing.T) {
	for lost, name := range []string{"first node", "second node"} {
		t.Run(name, func(t *testing.T) {
			c := cluster(t, 1)
			agents := c.AddAgents("n", 2, "--cpus", "1")
			// The lock is held by all processes of an attempt, so the next can take it only when they are gone.
			id := c.User.Submit(script("exec 9>>lock", "flock -n 9 || echo overlap >>runs", recordAttempt,
				"[ $BATCHD_ATTEMPT = 2 ] || sleep 600"), "-l", "nodes=n1+n2")
			c.AwaitLines("runs", 1)
			c.User.AwaitJob(id, "running")
			agents[lost].KillSupervisor()
			c.User.Run("wait", id)
			wantLines(t, c.Lines("runs"), "1", "2")
			wantText(t, c.User.Run("status", id), "lost")

			once := c.User.Submit("echo $$ >pid; exec sleep 600", "-l", "nodes=n1+n2", "--no-rerun")
			pid := c.AwaitLines("pid", 1)[0]
			agents[lost].KillSupervisor()
			want(t, "reason", c.User.AwaitJob(once, "failed").Reason, "node-lost")
			wantGone(t, pid)
			settle(c, "--nodes", "2")
		})
	}
}
