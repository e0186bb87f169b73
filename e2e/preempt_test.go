package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

const preemptionPolicy = `
[qos.urgent]
preemptor = true
users = ["+"]
[qos.requeue]
preemptee = "requeue"
[qos.suspend]
preemptee = "suspend"
[qos.checkpoint]
preemptee = "checkpoint"
checkpoint_signal = "USR1"
[qos.brief]
preemptee = "checkpoint"
checkpoint_grace = "1s"
`

func preemptible(t *testing.T, nodes int, flags ...string) (*rig.Cluster, []*rig.Daemon) {
	t.Helper()
	c := cluster(t, 1)
	c.Apply(preemptionPolicy)
	return c, c.AddAgents("n", nodes, append(flags, "--cpus", "1")...)
}

// intrude starts a preemptor that ticks until it is told to leave.
func intrude(c *rig.Cluster, flags ...string) (leave func()) {
	id := c.User.Submit("until [ -e leave ]; do echo urgent >>ticks; sleep 0.05; done; rm leave", append(flags, "--qos", "urgent")...)
	awaitTicks(c, "urgent", 5)
	return func() {
		c.Write("leave", "")
		c.User.Run("wait", id)
	}
}

func TestVictimMakesWayAndKeepsItsPlace(t *testing.T) {
	const save = "trap 'sleep 0.2; echo saved >>ticks; exit 0' USR1"
	for name, f := range map[string]struct {
		flags       []string
		trap, turns string
	}{
		"requeue":                {[]string{"--qos", "requeue"}, "trap 'sleep 0.2; echo term >>ticks; exit 0' TERM", "1 term urgent 2 next"},
		"suspend":                {[]string{"--qos", "suspend"}, "", "1 urgent 1 next"},
		"not rerunnable":         {[]string{"--qos", "requeue", "--no-rerun"}, "", "1 urgent 1 next"},
		"checkpoint":             {[]string{"--qos", "checkpoint"}, save, "1 saved urgent 2 next"},
		"checkpoint is too slow": {[]string{"--qos", "brief"}, "trap '' USR1", "1 urgent 2 next"},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := preemptible(t, 1)
			victim := c.User.Submit(script(f.trap, ticking("$BATCHD_ATTEMPT")), f.flags...)
			awaitTicks(c, "1", 1)
			next := c.User.Submit("echo next >>ticks", f.flags...)
			intrude(c)()
			wanted := strings.Fields(f.turns)
			awaitTicks(c, wanted[len(wanted)-2], 2)
			c.Write("done", "")
			c.User.Run("wait", victim, next)
			wantLines(t, turns(c), wanted...)
		})
	}
}

func TestSuspendedJobUsesNoWalltimeEvenAcrossRestarts(t *testing.T) {
	const walltime = 8 * time.Second
	c, agents := preemptible(t, 1, "--gpus", "1")
	victim := c.User.Submit(ticking("victim"), "--qos", "suspend", "--walltime", walltime.String(), "--gpus", "1")
	started := c.User.AwaitJob(victim, "running").StartedAt
	awaitTicks(c, "victim", 1)
	leave := intrude(c)
	want(t, "reason", c.User.AwaitJob(victim, "suspended").Reason, "preempted")
	runTime := func() string {
		_, rest, _ := strings.Cut(c.User.Run("status", victim), "Run time")
		line, _, _ := strings.Cut(rest, "\n")
		return line
	}
	ran := runTime()
	wantRefusal(t, c.User.Try("signal", "USR1", victim), "suspended")
	wantText(t, c.User.Try("exec", "--job", victim, "true").Stderr, "is suspended")
	gpu := c.User.Submit("echo gpu >>ticks", "--qos", "urgent", "--gpus", "1")
	agents[0].Kill()
	agents[0].Start()
	agents[0].Upgrade()
	c.Await("the walltime to pass on the clock", func() bool { return time.Since(started) > walltime+time.Second })
	want(t, "run time", runTime(), ran)
	leave()
	awaitTicks(c, "victim", 2)
	want(t, "reason", c.User.AwaitJob(victim, "failed").Reason, "walltime")
	c.User.Run("wait", gpu)
	wantLines(t, turns(c), "victim", "urgent", "victim", "gpu")
}

func TestWideVictimIsSuspendedOnAllItsNodes(t *testing.T) {
	c, _ := preemptible(t, 2)
	victim := c.User.Submit("batchd exec --each-node -- sh -c 'echo >>began; "+ticking("victim")+"'", "--qos", "suspend", "--nodes", "2")
	c.AwaitLines("began", 2)
	for range 2 {
		awaitTicks(c, "victim", 4)
		intrude(c, "--nodes", "2")()
	}
	awaitTicks(c, "victim", 4)
	c.Write("done", "")
	c.User.Run("wait", victim)
	wantLines(t, turns(c), "victim", "urgent", "victim", "urgent", "victim")
}

func TestSuspendedJobEndsWithoutRunningAgain(t *testing.T) {
	for name, state := range map[string]string{"cancel": "cancelled", "lost part": "failed"} {
		t.Run(name, func(t *testing.T) {
			c, agents := preemptible(t, 2)
			victim := c.User.Submit(script("echo $$ >pid; trap 'echo trapped >>ticks' TERM", ticking("victim")), "--qos", "suspend", "-l", "nodes=n1+n2", "--no-rerun")
			awaitTicks(c, "victim", 1)
			leave := intrude(c, "-l", "nodes=n1")
			if c.User.AwaitJob(victim, "suspended"); name == "cancel" {
				c.User.Run("cancel", victim)
			} else {
				agents[1].KillSupervisor()
			}
			c.User.AwaitJob(victim, state)
			wantGone(t, c.Lines("pid")...)
			leave()
			settle(c, "--nodes", "2")
			wantLines(t, turns(c), "victim", "urgent")
		})
	}
}
