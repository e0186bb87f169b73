package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

// needHome skips a test whose jobs start at home, if the ordinary user would be one who has none.
func needHome(t *testing.T) {
	t.Helper()
	if os.Geteuid() == 0 {
		needIsolation(t)
	}
}

func TestQsubLogsInWithEachKindOfShell(t *testing.T) {
	needHome(t)
	for shell, profile := range map[string][2]string{
		"bash": {".bash_profile", "export FROM=profile; module() { echo module $1; }; export -f module"},
		"zsh":  {".zprofile", "export FROM=profile"},
		"tcsh": {".login", "setenv FROM profile"},
	} {
		t.Run(shell, func(t *testing.T) {
			path := need.Program(t, shell)
			c, _ := oneNode(t, 1)
			c.Write("../home/"+c.User.Name+"/"+profile[0], profile[1]+"\n")
			result := c.User.Stdin("#!/bin/bash\necho $FROM $PWD \"$1\"\nmodule load 2>/dev/null\ncat\nexit 7\n").Exec("qsub", "-S", path, "-F", `"it's a b!"`, "-W", "block=true")
			want(t, "status", result.Exit, 7)
			// tcsh greets a login that has no terminal.
			wantText(t, c.Read("STDIN.o1"), "profile "+c.Home(c.User.Account)+" it's a b!\n"+map[string]string{"bash": "module load\n"}[shell])
		})
	}
}

func TestQsubGivesATerminal(t *testing.T) {
	needHome(t)
	c, _ := oneNode(t, 2)
	s := openScreenOf(t, c, c.User, "qsub", "-I", "-l", "nodes=1:ppn=2")
	s.await("qsub: waiting for job 1.s1 to start")
	s.await("qsub: job 1.s1 ready")
	want(t, "setting", s.ask("$TERM $PBS_ENVIRONMENT $PBS_NP $PWD"), "vt220 PBS_INTERACTIVE 2 "+c.Home(c.User.Account))
	s.press("exit 4\n")
	s.await("qsub: job 1.s1 completed")
	s.wantExit(4)

	wantText(t, c.User.Output("qsub", "-I", "-x", "echo $PBS_JOBID ran"), "\n2.s1 ran\n")
	// Of a script only the directives count, unless -x runs it.
	job := c.Write("job", "#PBS -I -N named\necho script ran\n")
	out := c.User.Env("SHELL=/bin/sh").Stdin("echo $PBS_JOBNAME typed\n").Output("qsub", job)
	want(t, "what ran", strings.Contains(out, "named typed") && !strings.Contains(out, "script ran"), true)
	wantText(t, c.User.Output("qsub", "-I", "-x", job), "script ran")
}

func TestPbsdshRunsOnSlots(t *testing.T) {
	needHome(t)
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	const show = ` sh -c 'echo $PBS_VNODENUM@$BATCHD_NODE'`
	c.User.Stdin(script(
		"echo $(pbsdsh"+show+" | sort)", "echo $(pbsdsh -s -u"+show+")", "echo $(pbsdsh -s -c 3 --"+show+")", "pbsdsh -n 3"+show, "pbsdsh -h n2"+show,
		"pbsdsh -s sh -c 'exit $PBS_VNODENUM' || echo $?", "pbsdsh -n 4 true || echo $?", "pbsdsh -h n3 true || echo $?",
	)).Output("qsub", "-S", "/bin/sh", "-l", "nodes=n1:ppn=2+n2:ppn=2", "-W", "block=true")
	wantLines(t, c.Lines("STDIN.o1"), "0@n1 1@n1 2@n2 3@n2", "0@n1 2@n2", "0@n1 1@n1 2@n2", "3@n2", "2@n2", "1", "2", "1")
}

func TestTorquesCommandsKeepUsersApart(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "1")
	gate, bob := c.Gate(), c.As(rig.Bob)
	id := c.User.Stdin(gate.Wait()).Output("qsub", "-a", "210001010000", "-v", "TOKEN=secret")
	wantText(t, c.User.Output("qstat", "-f1", id), "TOKEN=secret")
	if seen := bob.Output("qstat", "-f1") + bob.Output("qstat", "-x", id); strings.Contains(seen, "secret") || !strings.Contains(seen, "job_state = W") {
		t.Fatalf("another user sees:\n%s", seen)
	}
	for _, args := range [][]string{{"qdel", id}, {"qhold", id}, {"qalter", "-N", "x", id}, {"qrun", id}, {"pbsnodes", "-o", "n1"}} {
		result := bob.Exec(args[0], args[1:]...)
		want(t, result.String(), result.Exit, 159)
		wantText(t, result.Stderr, "Unauthorized Request")
	}
	bob.Output("qdel", "all")
	want(t, "the owner's qrun", c.User.Exec("qrun", id).Exit, 159)
	c.Admin.Output("qhold", id)
	want(t, "releasing an operator's hold", c.User.Exec("qrls", id).Exit, 159)
	c.Admin.Output("qrls", id)
	c.Admin.Output("qrun", "-H", "n2", id)
	wantText(t, bob.Output("qstat", "-f", id), "job_state = R", "exec_host = n2/0")
}

func TestQstatWithoutALeaderIsNoNewsOfAJob(t *testing.T) {
	c, agent := oneNode(t, 1)
	id := c.User.Stdin("true").Output("qsub", "-h")
	c.Servers[0].Kill()
	result := c.User.Via(agent).Env("BATCHD_TIMEOUT=300ms").Exec("qstat", id)
	want(t, result.String(), result.Exit == 75 && !strings.Contains(result.Stderr, "Unknown") && strings.Contains(result.Stdout, " ? "), true)
	c.Servers[0].Start()
	wantText(t, c.User.Via(agent).Output("qstat", id), " H ")
}
