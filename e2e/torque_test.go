package e2e

import "testing"

func TestQsubRunsAScript(t *testing.T) {
	c, _ := oneNode(t, 1)
	id := c.User.Stdin("echo $PBS_JOBID; echo oops >&2").Output("qsub")
	want(t, "ID", id, "1.s1")
	c.User.Run("wait", id)
	wantLines(t, c.Lines("STDIN.o1"), id)
	wantLines(t, c.Lines("STDIN.e1"), "oops")
}
