package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

func TestUserCannotTouchAnothersJob(t *testing.T) {
	needIsolation(t)
	c, agent := oneNode(t, 1)
	gate := c.Gate()
	const secret = "hunter2"
	alice := c.User.Env("PASSWORD=" + secret)
	running := alice.Submit(script("echo $PASSWORD", "chmod 600 *.o$BATCHD_JOB_ID", recordID, gate.Wait(), "echo ended >>runs"))
	waiting := alice.Submit(script("# "+secret, recordID))
	c.AwaitLines("runs", 1)
	wantText(t, alice.Run("status", "--env", waiting), secret)

	for _, bob := range []rig.Client{c.As(rig.Bob), c.As(rig.Bob).Via(agent).Env("USER=alice", "LOGNAME=alice")} {
		for _, args := range [][]string{
			{"cancel", running}, {"requeue", running}, {"signal", "--signal", "KILL", running}, {"logs", running},
			{"cancel", waiting}, {"hold", waiting}, {"alter", "--name", "mine", waiting},
			{"status", "--env", waiting}, {"status", "--script", waiting},
		} {
			wantRefusal(t, bob.Try(args...))
		}
		bob.Try("cancel", "--user", "alice")
		for _, args := range [][]string{{"status", running, waiting}, {"status", "--json", running, waiting}} {
			want(t, "the secret shows in status", strings.Contains(bob.Run(args...), secret), false)
		}
	}
	want(t, "files with the secret that bob can read", c.As(rig.Bob).Exec("grep", "-rls", "-D", "skip", secret, c.Dir).Stdout, "")

	gate.Open()
	wantLines(t, c.AwaitLines("runs", 3), running, "ended", waiting)
}

func TestOnlyOperatorsAdminister(t *testing.T) {
	needIsolation(t)
	c, worker := oneNode(t, 1)
	login := c.AddAgent("login", "--cpus", "0")
	alice, bob := c.As(rig.Alice), c.As(rig.Bob)
	const policy = "operators = [\"alice\"]\nadmin_hosts = [\"login\"]\n"
	other := c.Write("other.toml", "operators = [\"bob\"]\n")
	wantRefusal(t, alice.Try("config", "apply", other), "operator")
	c.Apply(policy)

	held := bob.Submit("true", "--hold")
	for _, u := range []rig.Client{bob, bob.Via(login), alice.Via(worker), c.Admin.Via(worker)} {
		for _, args := range [][]string{
			{"config", "apply", other}, {"node", "drain", "n1"}, {"node", "remove", "n1"},
			{"token", "create", "--role", "server"}, {"token", "list"}, {"cluster", "remove", "s1"},
		} {
			wantRefusal(t, u.Try(args...), "operator")
		}
	}
	wantRefusal(t, c.Admin.Via(worker).Try("cancel", held))
	wantRefusal(t, alice.Via(worker).Try("cancel", held))
	want(t, "the policy", c.Admin.Run("config", "show")+"\n", policy)

	alice.Run("node", "drain", "n1")
	alice.Via(login).Run("node", "resume", "n1")
	alice.Via(login).Run("cancel", held)
	want(t, "state", bob.Job(held).State, "cancelled")
}

func TestJobRunsAsItsOwnerWithTheirGroups(t *testing.T) {
	needIsolation(t)
	c, _ := oneNode(t, 1)
	const report = "id -u; id -gn; id -Gn | tr ' ' '\\n' | sort | xargs; grep CapEff /proc/self/status"
	const noCapabilities = "CapEff:\t0000000000000000"
	c.User.Submit(report, "--output", "alice", "--wait")
	wantLines(t, c.Lines("alice"), strconv.Itoa(rig.Alice.UID), "alice", "alice gpu physics", noCapabilities)
	c.As(rig.Bob).Submit(report, "--output", "bob", "--wait")
	wantLines(t, c.Lines("bob"), strconv.Itoa(rig.Bob.UID), "bob", "bob", noCapabilities)
	want(t, "the output's owner", c.Admin.Exec("stat", "-c", "%u", "bob").Stdout, strconv.Itoa(rig.Bob.UID)+"\n")

	c.User.Submit(script("#PBS -W group_list=physics", "id -gn"), "--output", "physics", "--wait")
	wantLines(t, c.Lines("physics"), "physics")
}

func TestRootJobsAreRefusedUnlessAllowed(t *testing.T) {
	need.Root(t)
	c, agent := oneNode(t, 1)
	for _, root := range []rig.Client{c.Admin, c.Admin.Via(agent)} {
		wantRefusal(t, root.Try("submit", "--", "touch", "ran"), "root")
	}
	settle(c)
	want(t, "root's job ran", c.Exists("ran"), false)

	c.Apply("allow_root = true\n")
	c.Admin.Submit("id -u >>runs", "--wait")
	wantLines(t, c.Lines("runs"), "0")
}

func TestOutputThroughASymlinkHarmsNothing(t *testing.T) {
	need.Root(t)
	c, _ := oneNode(t, 1)
	const precious = "root's own\n"
	target := c.Write("closed/file", precious)
	c.Admin.Exec("chmod", "755", "closed")
	c.User.Exec("ln", "-s", target, "to-file")
	c.User.Exec("ln", "-s", c.Path("closed/new"), "to-new")
	for _, link := range []string{"to-file", "to-new"} {
		id := c.User.Submit("echo out; echo err >&2", "--output", link, "--error", link, "--wait")
		logs := c.User.Try("logs", id)
		wantText(t, logs.Stdout, "out")
	}
	want(t, "root's file", c.Read("closed/file"), precious)
	want(t, "its owner and mode", c.Admin.Exec("stat", "-c", "%u %a", target).Stdout, "0 755\n")
	want(t, "a file was made in root's directory", c.Exists("closed/new"), false)

	// Nor does logs read through a link that is put in the output's place afterwards.
	id := c.User.Submit("echo out", "--output", "swapped", "--wait")
	c.Admin.Exec("chmod", "600", target)
	c.User.Exec("ln", "-sf", target, "swapped")
	want(t, "logs shows root's file", strings.Contains(c.User.Try("logs", id).Stdout, precious), false)
}

func TestWrongTokenIsRefusedOnBothSides(t *testing.T) {
	c := cluster(t, 1)
	text, err := os.ReadFile(c.Token("agent"))
	want(t, "error", err, nil)
	guessed, err := pki.ParseToken(string(text))
	want(t, "error", err, nil)
	guessed.Secret = pki.NewSecret()
	relabelled, _ := pki.ParseToken(string(text))
	relabelled.Role, _ = pki.ParseRole("server")

	for _, d := range []*rig.Daemon{
		c.Agent("guesser", "--token-file", c.Write("guessed.token", guessed.String())),
		c.Server("climber", "--token-file", c.Token("agent")),
		c.Server("forger", "--token-file", c.Write("relabelled.token", relabelled.String())),
	} {
		wantRefusal(t, d.Fail(), "token", "refused")
		wantText(t, c.Servers[0].Log(), d.Name)
	}
	foreign := rig.New(t, rig.Options{Servers: 1}).Token("agent")
	wantRefusal(t, c.Agent("stranger", "--token-file", foreign).Fail(), "token", "cluster")
	wantRefusal(t, c.Agent("typo", "--token-file", c.Write("typo.token", "hello\n")).Fail(), "typo.token")

	want(t, "nodes", len(rig.JSON[[]rig.Node](c.Admin, "nodes")), 0)
	wantLines(t, serverNames(c), "s1")
}

func TestCreatedTokensAdmitDaemons(t *testing.T) {
	c := cluster(t, 1)
	agentToken := c.Admin.Run("token", "create", "--role", "agent")
	serverToken := c.Admin.Run("token", "create", "--role", "server")
	c.AddAgent("n1", "--token-file", c.Write("agent.token", "\ufeff"+agentToken+"\r\n"))
	c.AddServer("s2", "--token-file", c.Write("server.token", serverToken))
	c.User.Submit(recordNode, "--wait")
	wantLines(t, c.Lines("runs"), "n1")

	var roles []string
	for _, token := range rig.JSON[[]struct{ Role string }](c.Admin, "token", "list") {
		roles = append(roles, token.Role)
	}
	wantEach(t, roles, "agent", "agent", "server", "server")
	parsed, err := pki.ParseToken(agentToken)
	want(t, "error", err, nil)
	want(t, "the listing shows a secret", strings.Contains(c.Admin.Run("token", "list", "--json"), parsed.Secret), false)
}
