package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

// The sections of docs/recovery.md that have commands. Each is followed by some test.
const (
	toPause   = "Pause and resume"
	toResume  = "Resume"
	toBackUp  = "Take a backup"
	toRestart = "Restart or upgrade the servers"
	toReplace = "Replace a server"
	toGiveUp  = "Give up a server"
	toMove    = "Move a server"
	toRecover = "Recover from one server"
	toRestore = "Restore a backup"
	toGoOn    = "After a recovery or a restore"
)

// pageCommands gives the commands of docs/recovery.md, prompts included, by section.
func pageCommands(t *testing.T) (sections []string, commands map[string][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/recovery.md")
	want(t, "error", err, nil)
	commands = map[string][]string{}
	section, inBlock := "", false
	for line := range strings.SplitSeq(string(page), "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			inBlock = !inBlock
		case inBlock:
			sections, commands[section] = append(sections, section), append(commands[section], line)
		case strings.HasPrefix(line, "#"):
			section = strings.TrimLeft(line, "# ")
		}
	}
	return slices.Compact(sections), commands
}

func TestEverySectionOfTheRecoveryPageIsFollowed(t *testing.T) {
	sections, _ := pageCommands(t)
	wantEach(t, sections, toPause, toResume, toBackUp, toRestart, toReplace, toGiveUp, toMove, toRecover, toRestore, toGoOn)
}

// heads begins a parallel test with the servers of the recovery page.
func heads(t *testing.T, n int, flags ...string) *rig.Cluster {
	t.Helper()
	t.Parallel()
	c := rig.New(t, rig.Options{ServerFlags: flags})
	for _, name := range numbered("head", 1, n) {
		c.AddServer(name)
	}
	return c
}

// doAsPageSays runs the commands of one section, each on the server that its prompt names, and gives all that they
// printed. The test stands in for systemd, and its own directories for /root and the default data directory.
func doAsPageSays(t *testing.T, c *rig.Cluster, section string) (printed string) {
	t.Helper()
	server := func(name string) *rig.Daemon {
		return c.Servers[slices.IndexFunc(c.Servers, func(d *rig.Daemon) bool { return d.Name == name })]
	}
	_, commands := pageCommands(t)
	for _, line := range commands[section] {
		prompt, command, _ := strings.Cut(line, "# ")
		d := server(prompt)
		command = strings.NewReplacer("/var/lib/batchd/server", d.DataDir, "/root/", c.Work+"/").Replace(command)
		verb, unit := strings.CutSuffix(strings.TrimPrefix(command, "systemctl "), " batchd-server")
		switch flags, starts := strings.CutPrefix(command, "batchd server"); {
		case starts:
			flags = regexp.MustCompile(`\bhead\d\b`).ReplaceAllStringFunc(flags, func(name string) string { return server(name).Address })
			d.Args = append(d.Args, strings.Fields(flags)...)
			d.Start()
		case unit:
			if verb != "start" && d.Running() {
				want(t, "the exit status of "+d.Name, d.Terminate(), 0)
			}
			if verb != "stop" {
				d.Start()
				c.AwaitVoter(d)
			}
		default:
			result := c.Admin.Via(d).Env("BATCHD_DATA_DIR="+d.DataDir, "BATCHD_NAME="+d.Name).Exec("sh", "-c", command)
			want(t, "the exit status of "+result.String(), result.Exit, 0)
			printed += result.Stdout + result.Stderr
		}
	}
	return printed
}

func TestPausedClusterStartsNothing(t *testing.T) {
	c := heads(t, 1)
	c.AddAgent("n1", "--cpus", "2")
	gate := c.Gate()
	running := c.User.Submit(script(recordID, gate.Wait()))
	c.AwaitLines("runs", 1)
	doAsPageSays(t, c, toPause)
	waiting := c.User.Submit(recordID)
	c.Servers[0].Kill()
	c.Servers[0].Start()
	gate.Open()
	c.User.Run("wait", running)
	want(t, "reason", c.User.Job(waiting).Reason, "paused")
	wantText(t, c.User.Run("status", waiting), "file server upgrade")
	wantText(t, c.User.Run("cluster", "status"), "file server upgrade")
	wantLines(t, c.Lines("runs"), running)

	doAsPageSays(t, c, toResume)
	wantLines(t, c.AwaitLines("runs", 2), running, waiting)
}

func TestRollingRestartDisturbsNoJobAndNoClient(t *testing.T) {
	c := heads(t, 3)
	agent := c.AddAgent("n1", "--cpus", "8")
	gate := c.Gate()
	long := c.User.Submit(script("echo began >>long", gate.Wait(), "echo ended >>long"))
	c.AwaitLines("long", 1)
	waited := make(chan rig.Result, 1)
	go func() { waited <- c.User.Via(agent).Try("wait", long) }()
	stop := submitters(t, c, agent)
	awaitMoreRuns(c, 5)
	doAsPageSays(t, c, toRestart)
	awaitMoreRuns(c, 5)
	acknowledged := stop()
	gate.Open()
	result := <-waited
	want(t, "the exit status of "+result.String(), result.Exit, 0)
	c.User.AwaitIdle()
	wantLines(t, c.Lines("long"), "began", "ended")
	wantEach(t, c.Lines("runs"), acknowledged...)
}

func TestServerIsReplacedAndGivenUp(t *testing.T) {
	c := heads(t, 3)
	c.AddAgent("n1", "--cpus", "1")
	first := c.User.Submit(recordID, "--wait")
	doAsPageSays(t, c, toReplace)
	third := c.Servers[2]
	c.User.Via(third).Job(first)
	c.AwaitVoter(third)
	elect(c, third)
	want(t, "state", c.User.Job(first).State, "completed")

	third.Kill()
	doAsPageSays(t, c, toGiveUp)
	wantLines(t, serverNames(c), "head1", "head2")
	wantText(t, third.Fail().Stderr, "head3 was removed")
}

func TestEveryServerMovesAtOnce(t *testing.T) {
	c := heads(t, 3)
	agent := c.AddAgent("n1", "--cpus", "1")
	gate := c.Gate()
	id := c.User.Submit(script(recordID, gate.Wait()))
	c.AwaitLines("runs", 1)
	for _, server := range c.Servers {
		server.Terminate()
		server.Move()
	}
	c.Servers[0].Start()
	doAsPageSays(t, c, toMove)
	c.Servers[2].Start()
	gate.Open()
	c.User.Via(agent).Run("wait", id)
	for _, server := range c.Servers {
		c.AwaitVoter(server)
		wantText(t, c.Admin.Run("cluster", "status", "--json"), server.Address)
	}
}

func TestAgentsFindTheOnlyServerAfterItMoves(t *testing.T) {
	c, agent := oneNode(t, 1)
	c.Servers[0].Kill()
	c.Servers[0].Move()
	c.Servers[0].Start()
	id := c.User.Via(agent).Submit(recordID, "--wait")
	want(t, "the agent's exit status", agent.Terminate(), 0)
	agent.Start()
	want(t, "state", c.User.Via(agent).Job(id).State, "completed")
}
