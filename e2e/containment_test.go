package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestJobOverItsMemoryIsKilledWithTheNumbers(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 1)
	// tail keeps a line in memory, and this one has no end.
	const hog = "head -c 300M /dev/zero | tail -n 1 >/dev/null"
	id := c.User.Submit(script(hog, "sleep 600"), "--mem", "64M", "--error", "err")
	want(t, "reason", c.User.AwaitJob(id, "failed").Reason, "memory")
	wantText(t, c.Read("err"), "memory", "64")
	wantText(t, c.User.Run("status", id), "memory", "64")

	c.User.Submit(hog+" && echo uncapped >>runs", "--wait")
	wantLines(t, c.Lines("runs"), "uncapped")
}

func TestDaemonisedChildDiesBeforeItsCPUIsReused(t *testing.T) {
	c, _ := oneNode(t, 1)
	// The child leaves the session, loses its parent, ignores TERM and holds a lock.
	daemonise := script("exec 9>>lock", "flock 9", `(setsid sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &)`,
		"until [ -s pids ]; do sleep 0.01; done")
	first := c.User.Submit(daemonise, "--hold")
	next := c.User.Submit("flock -n lock echo free >>runs", "--after-any", first)
	c.User.Run("release", first)
	c.User.Run("wait", first, next)
	wantLines(t, c.Lines("runs"), "free")
	wantGone(t, c.Lines("pids")[0])
}

func TestOneJobsEndSparesAnothersOrphans(t *testing.T) {
	c, _ := oneNode(t, 2)
	gate := c.Gate()
	c.User.Submit(script("(setsid sh -c 'echo began >>runs; "+gate.Wait()+"; echo survived >>runs' &)", "sleep 600"))
	c.AwaitLines("runs", 1)
	settle(c)
	gate.Open()
	wantLines(t, c.AwaitLines("runs", 2), "began", "survived")
}

func TestTMPDIRIsPrivateAndRemoved(t *testing.T) {
	c, _ := oneNode(t, 2)
	c.Write("keep/file", "")
	c.User.Env("TMPDIR=/tmp").Submit(script("set -e", "echo $TMPDIR >>runs", `[ "$(stat -c '%u %a' $TMPDIR)" = "$(id -u) 700" ]`,
		"ln -s $PWD/keep $TMPDIR/link", "mkdir $TMPDIR/closed", "touch $TMPDIR/closed/file", "chmod 0 $TMPDIR/closed"), "--array", "1-2", "--wait")
	dirs := c.Lines("runs")
	want(t, "distinct directories in "+strings.Join(dirs, " "), len(tally(dirs)), 2)
	for _, dir := range dirs {
		c.Await(dir+" to be removed", func() bool {
			_, err := os.Lstat(dir)
			return os.IsNotExist(err)
		})
	}
	want(t, "a file behind a link is kept", c.Exists("keep/file"), true)
}
