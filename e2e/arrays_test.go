package e2e

import "testing"

func TestArrayRunsEachIndexOnceWithinItsLimit(t *testing.T) {
	c, _ := oneNode(t, 8)
	gate := c.Gate()
	id := c.User.Submit(script("echo + >>load", recordIndex, "echo $PBS_ARRAYID $PBS_ARRAY_INDEX", gate.Wait(), "echo - >>load"),
		"--array", "0-3,10-20:5,99%3", "--name", "sweep")
	c.AwaitLines("runs", 3)
	settle(c)
	wantEach(t, c.Lines("runs"), "0", "1", "2")
	rows := c.User.Jobs()
	want(t, "rows", len(rows), 1)
	want(t, "size", rows[0].ArraySize, 8)

	gate.Open()
	c.User.Run("wait", id)
	wantEach(t, c.Lines("runs"), "0", "1", "2", "3", "10", "15", "20", "99")
	want(t, "members at once", mostAtOnce(c.Lines("load")), 3)
	want(t, "a member's output", c.User.Run("logs", id+"_15"), "15 15")
}

func TestArrayMembersAndRangesAreControlled(t *testing.T) {
	c, _ := oneNode(t, 1)
	id := c.User.Submit(recordIndex, "--array", "1-10", "--hold")
	c.User.Run("cancel", id+"[2-4]", id+"_9")
	c.User.Run("release", id+"[6-8]")
	c.AwaitLines("runs", 3)
	settle(c)
	wantLines(t, c.Lines("runs"), "6", "7", "8")

	c.User.Run("release", id)
	c.User.AwaitIdle()
	wantLines(t, c.Lines("runs"), "6", "7", "8", "1", "5", "10")
	want(t, "a cancelled member", c.User.Job(id+"[3]").State, "cancelled")
	want(t, "a completed member", c.User.Job(id+"[7]").State, "completed")
}

func TestRequeueRerunsOnlyFailedMembers(t *testing.T) {
	c, _ := oneNode(t, 4)
	id := c.User.Submit(script(recordIndex, "[ -e fixed ] || [ $((BATCHD_ARRAY_INDEX % 3)) != 0 ]"), "--array", "1-10")
	want(t, "wait", c.User.Try("wait", id).Exit, 1)
	c.Remove("runs")
	c.Write("fixed", "")
	c.User.Run("requeue", id)
	c.User.Run("wait", id)
	wantEach(t, c.Lines("runs"), "3", "6", "9")
}

func TestMillionMembersCostOneRecord(t *testing.T) {
	c, _ := oneNode(t, 1)
	gate := c.Gate()
	id := c.User.Submit(script(recordIndex, gate.Wait()), "--array", "1-1000000")
	c.AwaitLines("runs", 1)
	want(t, "size", c.User.Job(id).ArraySize, 1000000)
	c.User.Run("cancel", id+"[2-999999]")
	c.Servers[0].Kill()
	c.Servers[0].Start()
	gate.Open()
	c.User.AwaitIdle()
	wantLines(t, c.Lines("runs"), "1", "1000000")
	want(t, "a member in the middle", c.User.Job(id+"[500000]").State, "cancelled")
	want(t, "files over 4 MiB", c.Admin.Exec("find", c.Servers[0].DataDir, "-size", "+4M").Stdout, "")
}
