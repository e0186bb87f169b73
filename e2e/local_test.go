package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

func TestLocalRunsScriptsAndLeavesNothing(t *testing.T) {
	c := cluster(t, 0)
	user := c.User
	hello := c.Script("hello.pbs", script("#PBS -N hello", "id -u >>runs", "setsid sleep 600 & echo $! >pid", "echo from $PBS_JOBNAME"))
	want(t, "output", user.Run("local", hello), "from hello")
	wantLines(t, c.Lines("runs"), strconv.Itoa(user.UID))
	wantGone(t, c.Lines("pid")[0])

	result := user.Try("local", hello, c.Script("bad.pbs", "echo broken; exit 9"))
	want(t, "exit status", result.Exit, 9)
	wantText(t, result.Stdout, "from hello", "broken")
	want(t, "what is left", c.Admin.Exec("find", "../tmp", c.Home(user.Account), "-mindepth", "1").Stdout, "")
}

func TestLocalRunsTheExample(t *testing.T) {
	c := cluster(t, 0)
	root, err := rig.ModuleRoot()
	want(t, "error", err, nil)
	example := c.Admin.Exec("cat", filepath.Join(root, "docs", "examples", "hello.pbs")).Stdout
	want(t, "the example prints nothing", c.Admin.Run("local", c.Write("hello.pbs", example)) == "", false)
}

func TestLocalRunsUnderATemporaryDirectoryTooLongForASocket(t *testing.T) {
	c := cluster(t, 0)
	long := c.Mkdir(strings.Repeat("d", 100))
	want(t, "output", c.User.Exec("env", "TMPDIR="+long, "batchd", "local", c.Script("job", "echo ran")).Stdout, "ran\n")
}

func TestLocalKeepsItsQueue(t *testing.T) {
	c := cluster(t, 0)
	local := c.Local("--cpus", "1")
	local.Start()
	user, gate := c.User.Via(local), c.Gate()
	running := user.Submit(script("echo began >>runs", gate.Wait(), "exit 5"))
	queued := user.Submit(recordID)
	c.AwaitLines("runs", 1)

	local.Kill()
	local.Start()
	want(t, "exit status", local.Terminate(), 0)
	local.Start()
	gate.Open()
	want(t, "exit code", user.AwaitJob(running, "failed").ExitCode, 5)
	wantLines(t, c.AwaitLines("runs", 2), "began", queued)
}

func TestLocalServesOnlyItsOwner(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 0)
	local := c.Local()
	local.Start()
	for _, other := range []rig.Client{c.As(rig.Bob), c.Admin} {
		wantRefusal(t, other.Via(local).Try("submit", "--", "touch", "ran"))
	}
	want(t, "jobs", len(c.User.Via(local).Jobs("--all")), 0)
}
