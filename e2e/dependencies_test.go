package e2e

import (
	"slices"
	"testing"
)

func TestDiamondRunsInOrderAcrossALeaderKill(t *testing.T) {
	c := cluster(t, 3)
	user := c.User.Via(c.AddAgents("n", 2, "--cpus", "4")[0])
	gate := c.Gate()
	stage := func(name, work string, flags ...string) string {
		return user.Submit(script("echo "+name+" >>runs", work, "echo "+name+" >>runs"), flags...)
	}
	top := stage("top", "", "--array", "1-10", "--hold")
	left := stage("middle", gate.Wait(), "--array", "1-20", "--after-ok", top)
	right := stage("middle", gate.Wait(), "--after-ok", top)
	bottom := stage("bottom", "", "--array", "1-5", "--after-ok", left, "--after-ok", right)
	last := stage("last", "", "--after-any", bottom)
	user.Run("release", top)

	c.AwaitLines("runs", 2*10+8)
	c.Leader().Kill()
	gate.Open()
	user.Run("wait", last)
	times := func(members int, name string) []string { return slices.Repeat([]string{name}, 2*members) }
	wantLines(t, c.Lines("runs"), slices.Concat(times(10, "top"), times(21, "middle"), times(5, "bottom"), times(1, "last"))...)
}

func TestEachConditionRunsOrCancelsItsDependent(t *testing.T) {
	c, _ := oneNode(t, 4)
	good, bad := c.User.Submit("true", "--hold"), c.User.Submit("false", "--hold")
	mixed := c.User.Submit("[ $BATCHD_ARRAY_INDEX != 2 ]", "--array", "1-3", "--hold")
	conditions := map[string]bool{
		"afterok:" + good: true, "afterok:" + bad: false, "afterok:" + good + ":" + bad: false,
		"afternotok:" + good: false, "afternotok:" + bad: true,
		"afterany:" + good + ":" + bad: true, "after:" + bad: true,
		"afterokarray:" + mixed + "[]": false, "afterokarray:" + mixed + "[][2]": true, "afteranyarray:" + mixed + "[]": true,
		"afterok:" + mixed + "[1]": true, "afterok:" + mixed + "[2]": false,
	}
	// The second round names jobs that finished before a restart, and are only in the history.
	for _, round := range []string{"waiting", "finished"} {
		var wanted, doomed []string
		for condition, holds := range conditions {
			id := c.User.Submit(script("#PBS -W depend="+condition, "echo '"+condition+"' >>"+round))
			if holds {
				wanted = append(wanted, condition)
			} else {
				doomed = append(doomed, id)
			}
		}
		if round == "waiting" {
			settle(c)
			wantLines(t, c.Lines(round))
			c.User.Run("release", good, bad, mixed)
		}
		c.User.AwaitIdle()
		wantEach(t, c.Lines(round), wanted...)
		for _, job := range c.User.Jobs(doomed...) {
			want(t, "job "+job.ID, job.State+" "+job.Reason, "cancelled dependency")
		}
		c.Servers[0].Terminate()
		c.Servers[0].Start()
	}
}

func TestAfterNeedsOnlyAStart(t *testing.T) {
	c, _ := oneNode(t, 2)
	gate := c.Gate()
	first := c.User.Submit(script(gate.Wait(), "echo ended >>runs"))
	c.User.Submit(script("#PBS -W depend=after:"+first, "echo second >>runs"), "--wait")
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 2), "second", "ended")
}

func TestBeforeReleasesAJobThatAwaitsIt(t *testing.T) {
	c, _ := oneNode(t, 1)
	last := c.User.Submit(script("#PBS -W depend=on:2", "echo last >>runs"))
	for range 2 {
		settle(c)
		c.User.Submit(script("#PBS -W depend=beforeok:"+last, "echo earlier >>runs"), "--wait")
	}
	wantLines(t, c.AwaitLines("runs", 3), "earlier", "earlier", "last")
}

func TestCancellationRunsDownAChain(t *testing.T) {
	c, _ := oneNode(t, 1)
	first := c.User.Submit(recordName, "--hold")
	second := c.User.Submit(recordName, "--after-ok", first, "--array", "1-3")
	third := c.User.Submit(recordName, "--after-ok", second)
	c.User.Submit(recordName, "--after-any", third, "--name", "cleanup")
	c.User.Run("cancel", first)
	c.User.AwaitIdle()
	wantLines(t, c.Lines("runs"), "cleanup")
	wantText(t, c.User.Run("status", third), "cancelled", "job "+second)
}
