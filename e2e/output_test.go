package e2e

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

// follow runs logs -f into the file followed. Its result waits until the command ends by itself.
func follow(t *testing.T, c *rig.Cluster, id string) (ended func()) {
	file, err := os.Create(c.Path("followed"))
	want(t, "error", err, nil)
	defer file.Close()
	cmd := c.User.Command(t.Context(), "batchd", "logs", "-f", id)
	cmd.Stdout = file
	want(t, "error", cmd.Start(), nil)
	return func() { want(t, "the end of logs -f", cmd.Wait(), nil) }
}

// unsharedNode adds a node on which the directory desk, of the submit host, is empty and closed.
func unsharedNode(t *testing.T) *rig.Cluster {
	needIsolation(t)
	c := cluster(t, 1)
	agent := c.Agent("n1", "--cpus", "1")
	agent.Mounts = map[string]string{c.Mkdir("desk"): t.TempDir()}
	agent.Start()
	return c
}

func TestOutputIsLive(t *testing.T) {
	c, _ := oneNode(t, 1)
	gate := c.Gate()
	id := c.User.Submit(script("echo one", gate.Wait(), "echo two >&2"), "--name", "live", "--hold")
	ended := follow(t, c, id)
	c.User.Run("release", id)
	wantLines(t, c.AwaitLines("live.o"+id, 1), "one")
	wantLines(t, c.AwaitLines("followed", 1), "one")
	gate.Open()
	ended()
	wantLines(t, c.Lines("followed"), "one", "two")
	wantLines(t, c.Lines("live.o"+id), "one", "two")
}

func TestSpooledOutputIsShownAndDelivered(t *testing.T) {
	c, agent := oneNode(t, 1)
	gate := c.Gate()
	id := c.User.Via(agent).Submit(script("echo one", gate.Wait(), "echo two"), "--output", "later/out")
	ended := follow(t, c, id)
	wantLines(t, c.AwaitLines("followed", 1), "one")
	c.Mkdir("later")
	gate.Open()
	ended()
	wantLines(t, c.Lines("followed"), "one", "two")
	wantLines(t, c.AwaitLines("later/out", 2), "one", "two")
	want(t, "logs", c.User.Run("logs", id), "one\ntwo")
}

func TestUndeliverableOutputIsKept(t *testing.T) {
	c, agent := oneNode(t, 1)
	id := c.User.Submit("echo precious", "--output", "never/out", "--wait")
	wantText(t, c.User.Run("status", id), "never/out", agent.DataDir)
	agent.Kill()
	agent.Start()
	settle(c)
	want(t, "logs", c.User.Run("logs", id), "precious")
}

func TestOutputReachesASubmitHostThatSharesNoFiles(t *testing.T) {
	c := unsharedNode(t)
	c.User.Submit("seq 200000; echo oops >&2", "--output", "desk/out", "--error", "desk/err", "--wait")
	wantLines(t, c.Lines("desk/out"), numbered("", 1, 200000)...)
	wantLines(t, c.Lines("desk/err"), "oops")
	want(t, "the owner", c.Admin.Exec("stat", "-c", "%u", "desk/out").Stdout, strconv.Itoa(c.User.UID)+"\n")
}

func TestFilesAreStagedInAndOut(t *testing.T) {
	for name, begin := range map[string]func(*testing.T) *rig.Cluster{
		"unshared": unsharedNode,
		"shared": func(t *testing.T) *rig.Cluster {
			c, _ := oneNode(t, 1)
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := begin(t)
			input, scratch := c.Write("desk/input", "data\n"), c.Mkdir("scratch")
			host := map[string]string{"unshared": "@s1:", "shared": "@n1:"}[name]
			c.User.Submit(script("#PBS -W stagein="+scratch+"/in"+host+input, "#PBS -W stageout=$TMPDIR/out"+host+c.Path("desk/result"),
				"tr a-z A-Z <scratch/in >$TMPDIR/out", "echo $TMPDIR >tmpdir"), "--wait")
			wantLines(t, c.Lines("desk/result"), "DATA")
			c.Await("TMPDIR to go", func() bool {
				_, err := os.Stat(c.Lines("tmpdir")[0])
				return os.IsNotExist(err)
			})
		})
	}
}

func TestResultsThatCannotBeStagedOutAreKept(t *testing.T) {
	c, _ := oneNode(t, 1)
	id := c.User.Submit(script("#PBS -W stageout=$TMPDIR/out@n1:"+c.Path("no/such/dir/result"), "echo result >$TMPDIR/out"), "--wait")
	status := c.User.Run("status", id)
	kept := regexp.MustCompile(`TMPDIR is kept on n1 as\s+(\S+)`).FindStringSubmatch(status)
	if kept == nil {
		t.Fatalf("the job does not say where its results are:\n%s", status)
	}
	defer os.RemoveAll(kept[1])
	if data, err := os.ReadFile(kept[1] + "/out"); string(data) != "result\n" {
		t.Errorf("the kept file has %q: %v", data, err)
	}
}

func TestQsubReplacesOutputOnItsFirstAttemptOnly(t *testing.T) {
	c, _ := oneNode(t, 1)
	job := c.Script("job", "echo attempt $BATCHD_ATTEMPT")
	var id string
	for range 2 {
		id = strings.TrimSpace(c.User.Output("qsub", "-d", c.Work, "-o", "log", "-e", "errors", job))
		c.User.Run("wait", id)
	}
	c.User.Run("requeue", id)
	c.User.Run("wait", id)
	// The machine's login profile may print too.
	wantLines(t, slices.DeleteFunc(c.Lines("log"), func(line string) bool { return !strings.HasPrefix(line, "attempt") }), "attempt 1", "attempt 2")
}
