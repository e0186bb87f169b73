package e2e

import "testing"

func TestBadSubmissionsGetOneClearLine(t *testing.T) {
	c, _ := oneNode(t, 4, "--mem", "8G")
	job := c.Script("job", recordID)
	wantRefusal(t, c.User.Try("submit", "--queue", "bacth", job), "queue", "bacth", "batch")
	wantRefusal(t, c.User.Try("submit", "--cpus", "64", job), "64", "4")
	wantRefusal(t, c.User.Try("submit", "--mem", "100G", job), "100", "8")
	wantRefusal(t, c.User.Try("submit", "--nodes", "6", job), "6", "1")
	wantRefusal(t, c.User.Try("submit", "--gpus", "2", job), "GPU")
	wantRefusal(t, c.User.Try("submit", "--feature", "opteron", job), "opteron")
	wantRefusal(t, c.User.Try("submit", "--after-ok", "999", job), "999")
	wantRefusal(t, c.User.Try("submit", "missing.pbs"), "missing.pbs")
	wantRefusal(t, c.User.Try("status", "999"), "999")
	want(t, "exit status for an unknown flag", c.User.Try("submit", "--cups", "1", job).Exit, 2)
	want(t, "jobs", len(c.User.Jobs("--all")), 0)
}

func TestDaemonThatCannotStartGivesOneClearLine(t *testing.T) {
	c, agent := oneNode(t, 1)
	server := c.Servers[0]
	wantRefusal(t, c.Server("s2", "--bind", server.Address).Fail(), server.Address, "in use")
	wantRefusal(t, c.Agent("n2", "--bind", agent.Address).Fail(), agent.Address, "in use")
	wantRefusal(t, c.Server("s1", "--data-dir", server.DataDir).Fail(), server.DataDir, "locked")
	wantRefusal(t, c.Agent("n1", "--data-dir", agent.DataDir).Fail(), agent.DataDir, "locked")
	wantRefusal(t, c.Agent("n3", "--socket", agent.Socket).Fail(), agent.Socket)

	id := c.User.Via(agent).Submit(recordID, "--wait")
	wantLines(t, c.Lines("runs"), id)
}

func TestNoDaemonGivesOneClearLine(t *testing.T) {
	c := cluster(t, 1)
	wantRefusal(t, c.User.Try("status", "--socket", c.Path("never.sock")), "no batchd daemon", "never.sock")
	server := c.Servers[0]
	server.Kill()
	wantRefusal(t, c.User.Via(server).Try("submit", "--", "true"), "no batchd daemon", server.Socket)
}
