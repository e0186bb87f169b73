package e2e

import (
	"archive/zip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/rig"
)

// Each directory testdata/format-N holds a server's data directory and a backup, as a batchd of that format wrote
// them. Their keys protect nothing. Once a format is released its files never change. Until then, remake them:
//
//	sudo go test ./e2e -run TestStoredFormats -remake
var remake = flag.Bool("remake", false, "write testdata/format-N for the present format")

// fixtureSubnet holds the addresses that the stored servers remember, and go on calling.
const fixtureSubnet = "127.0.74"

const fixturePolicy = `# Kept through every upgrade.
default_queue = "short"
operators = ["bob"]

[queue.short]
max = { walltime = "1h" }
`

func makeFixture(t *testing.T, dir string) {
	needIsolation(t)
	c := rig.New(t, rig.Options{Servers: 1, Subnet: fixtureSubnet})
	server, user := c.Servers[0], c.User.Env("PATH=/usr/bin:/bin", "COLOUR=green")
	submit := func(script string, flags ...string) string {
		return user.Submit(script, append(flags, "--dir", "/", "--output", "/dev/null")...)
	}
	c.Apply(fixturePolicy)
	c.AddAgent("n1", "--cpus", "2", "--mem", "1G", "--feature", "old")
	submit("echo the first", "--name", "first", "--wait")
	user.AwaitJob(submit("exit 3"), "failed")
	submit("true", "--array", "1-3", "--wait")
	awaitArchived(t, c, 6)
	user.AwaitJob(submit(c.Gate().Wait(), "--name", "running"), "running")
	c.Admin.Run("node", "drain", "--reason", "for the fixture", "n1")

	// Part of the state is in a snapshot, and the rest in the log after it.
	restart := func(snapshotBytes string) {
		server.Terminate()
		server.Args = append(server.Args, "--snapshot-bytes", snapshotBytes)
		server.Start()
	}
	restart("1")
	c.Await("a snapshot", func() bool {
		found, _ := filepath.Glob(filepath.Join(server.DataDir, "raft/snapshots/*[0-9]/state.bin"))
		return len(found) > 0
	})
	restart("16M")
	held := submit(`test "$COLOUR" = green`, "--name", "held", "--hold")
	submit("true", "--array", "1-5", "--after-ok", held)

	want(t, "error", os.MkdirAll(dir, 0o755), nil)
	c.Admin.Run("cluster", "backup", filepath.Join(dir, "cluster.backup"))
	want(t, "error", os.Chmod(filepath.Join(dir, "cluster.backup"), 0o644), nil)
	server.Terminate()
	file, err := os.Create(filepath.Join(dir, "server.zip"))
	want(t, "error", err, nil)
	archive := zip.NewWriter(file)
	want(t, "error", archive.AddFS(os.DirFS(server.DataDir)), nil)
	want(t, "error", archive.Close(), nil)
	want(t, "error", file.Close(), nil)
}

// checkFixture starts the server, finds all that makeFixture stored, and has the cluster go on.
func checkFixture(t *testing.T, c *rig.Cluster, server *rig.Daemon) {
	c.Servers = append(c.Servers, server)
	server.Start()
	var jobs []string
	for _, job := range c.Admin.Jobs("--all") {
		jobs = append(jobs, fmt.Sprintf("%s %s %s %s exit=%d size=%d", job.ID, job.User, job.Queue, job.State, job.ExitCode, job.ArraySize))
	}
	wantLines(t, jobs,
		"1 alice short completed exit=0 size=0", "2 alice short failed exit=3 size=0", "3 alice short completed exit=0 size=3",
		"4 alice short running exit=0 size=0", "5 alice short held exit=0 size=0", "6 alice short pending exit=0 size=5")
	want(t, "a member's state", c.Admin.Job("3[2]").State, "completed")
	wantText(t, c.Admin.Run("status", "--script", "1"), "echo the first")
	wantText(t, c.Admin.Run("status", "--env", "5"), "COLOUR=green")
	want(t, "the policy", c.Admin.Run("config", "show")+"\n", fixturePolicy)
	wantText(t, c.Admin.Run("nodes", "--json"), "for the fixture", `"old"`)
	want(t, "tokens", strings.Count(c.Admin.Run("token", "list"), "never"), 2)

	c.Admin.Run("cancel", "4")
	c.Admin.Run("node", "declare-dead", "n1")
	c.Admin.Run("cluster", "resume")
	c.AddAgent("n2", "--cpus", "2", "--token-file", c.Write("agent.token", c.Admin.Run("token", "create")))
	c.User.Submit("true", "--wait", "--after-ok", "1")
	if rig.Isolated() {
		c.User.Run("release", "5")
		c.User.Run("wait", "5", "6")
	}
}

func TestStoredFormats(t *testing.T) {
	t.Parallel()
	for format := 1; format <= api.Format; format++ {
		dir, err := filepath.Abs(fmt.Sprint("testdata/format-", format))
		want(t, "error", err, nil)
		if *remake && format == api.Format {
			t.Run("remake", func(t *testing.T) { makeFixture(t, dir) })
		}
		t.Run(fmt.Sprint("directory-", format), func(t *testing.T) {
			c := rig.New(t, rig.Options{Subnet: fixtureSubnet})
			server := c.Server("s1")
			archive, err := zip.OpenReader(filepath.Join(dir, "server.zip"))
			want(t, "error", err, nil)
			defer archive.Close()
			want(t, "error", os.CopyFS(server.DataDir, archive), nil)
			checkFixture(t, c, server)
		})
		t.Run(fmt.Sprint("backup-", format), func(t *testing.T) {
			c := rig.New(t, rig.Options{Subnet: fixtureSubnet})
			server := c.Server("s1")
			c.Admin.Run("cluster", "restore", "--name", "s1", "--data-dir", server.DataDir, filepath.Join(dir, "cluster.backup"))
			checkFixture(t, c, server)
		})
	}
}
