package qmgr

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

func open(t *testing.T, text string) (*Editor, *policy.File) {
	t.Helper()
	p, err := policy.Parse(text)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	file, err := policy.ReadFile(p.Text)
	if err != nil {
		t.Fatal(err)
	}
	return NewEditor(file, p, nil), file
}

// run gives a policy's text after some commands, and their notes and errors.
func run(t *testing.T, text, script string) (after, said string) {
	t.Helper()
	e, file := open(t, text)
	for line := range strings.Lines(script) {
		for _, text := range Split(line) {
			c, err := Parse(text)
			if err == nil && c.Changes() {
				err = e.Apply(1, c)
			}
			if err != nil {
				said += "error: " + err.Error() + "\n"
			}
		}
	}
	if err := cmp.Or(e.Finish(), e.FinishNodes()); err != nil {
		said += "error: " + err.Error() + "\n"
	}
	for _, note := range e.Notes {
		said += note.Error() + "\n"
	}
	return file.String(), said
}

func same(t *testing.T, a, b string) bool {
	t.Helper()
	var read [2]*api.Policy
	for i, text := range []string{a, b} {
		e, _ := open(t, text)
		read[i], e.policy.Text = e.policy, ""
	}
	return proto.Equal(read[0], read[1])
}

func TestCommandsChangeThePolicy(t *testing.T) {
	const batch = "[queue.batch]\n"
	for _, test := range []struct{ before, script, after, said string }{
		{"", "s q batch Priority=5, max_running = 8; s q batch max_running -= 3 # less", batch + "priority = 5\nlimit.jobs = 5", ""},
		{"", "create queue batch queue_type=e", "", ""},
		{"", "c q long", "[queue.batch]\n[queue.long]\nenabled = false", "qenable long"},
		{"", "c q long enabled=t; s s default_queue=long", "[queue.long]", ""},
		{"[queue.a]", "c q batch enabled=y", "default_queue = 'a'\n[queue.a]\n" + batch, ""},
		{batch + "[queue.a]", "d q a", "", ""},
		{batch + "limit.jobs = { soft = 2, hard = 4 }", "set queue batch max_running = 9", batch + "limit.jobs = { soft = 2, hard = 9 }", ""},
		{batch + "limit.jobs = 4\nmax.cpus = 2", "unset queue batch max_running,resources_max.ncpus", "", ""},
		{"", "s q @default resources_default.nodes = 2:ppn=4, resources_max.walltime=24:00:00", batch + "default = { nodes = 2, cpus = 4 }\nmax.walltime = '1d'", ""},
		{"", "s s resources_default.mem = 1536MB", "default.mem = '1.5G'", ""},
		{"", "s q batch acl_groups = +; s q batch acl_groups += -ecu", batch + "groups = ['-ecu', '+']", ""},
		{"", "s q batch acl_user_enable = True", batch + "users = ['-']", "admits nobody"},
		{batch + "users = ['-']", `s q batch acl_users += "ann@*,bob"; s q batch acl_users -= ann`, batch + "users = ['bob']", ""},
		{"", "s q batch acl_user_enable = False; s q batch acl_users = ann", "", "acl_user_enable is not True"},
		{"", "s q batch acl_user_enable=1,acl_group_enable=1,acl_users=-bob,+,acl_groups=staff", batch + "users = ['-bob']\ngroups = ['staff']", ""},
		{"", "s q batch acl_user_enable=1,acl_group_enable=1,acl_users=bob,acl_groups=staff", batch + "users = ['bob']", "on both lists"},
		{"", "s q batch acl_logic_or=1,acl_user_enable=1,acl_group_enable=1,acl_users=bob,acl_groups=staff", batch + "users = ['bob']\ngroups = ['staff']", ""},
		{"", "s s managers = ann@login1; s s operators = root@head; s s operators += bob@*", "operators = ['ann', 'bob']\nadmin_hosts = ['login1']", "root on a server"},
		{"", "s s managers = *@head", "", "one by one"},
		{"", "s s qos.low.preemptee = suspend, priority.wait = 0.5; s q batch qos = low", "priority.wait = 0.5\nqos.low.preemptee = 'suspend'\n" + batch + "qos = 'low'", ""},
		{"", "c n n[1-3] np=4,properties=a,b; s n n2 properties -= a, np += 4; d n n3", "node.n1 = { cpus = 4, features = ['a', 'b'] }\nnode.n2 = { cpus = 8, features = ['b'] }", ""},
		{"[node.n1]\n[node.n2]", "s q batch acl_hosts = n1.example.org", "node.n1.features = ['queue-batch']\n[node.n2]\n" + batch + "features = ['queue-batch']", ""},
		{"", "s q nope enabled = 1", "", "Unknown queue nope"},
		{"", "s n nope np = 1", "", "Unknown node nope"},
		{"", "s q batch max_runing = 1", "", "did you mean max_running?"},
		{"", "s q batch resources_max.waltime = 1", "", "did you mean resources_max.walltime?"},
		{"", "s q batch max_running = many", "", "write a whole number"},
		{"", "s q batch resources_max.walltime += 1:00", "", "works only on a list or a whole number"},
		{"", "s s log_events = 511", "", "no longer needed"},
		{"", "s s comment = \"a; b", "", "not closed"},
		{"", "d q batch", "", "the only queue"},
	} {
		after, said := run(t, test.before, test.script)
		if !same(t, after, test.after) || !strings.Contains(said, test.said) || test.said == "" && said != "" {
			t.Errorf("%s: got\n%s\n%s\nwant\n%s\n%s", test.script, after, said, test.after, test.said)
		}
	}
}

const everyKind = `
default_queue = "in"
operators = ["root", "ann@ad.example", "o'b\"#;"]
admin_hosts = ["login1"]
dialect = "pbspro"
keep_completed = "0s"
max_queued_per_user = 5_000
max = { walltime = "100d" }
priority = { wait = 1e-3, fairshare = 7 }
account."*".users = ["+"]
account.open.users = []
user."*".limit = { jobs = 2, cpus = 9 }
user."first.last".limit.jobs = "none"
group."domain users" = {}
qos.low = {}
qos.high = { preemptor = true, checkpoint_signal = 12 }
reservation.r- = { nodes = "n[1-2,4],g1", days = "mon,fri", from = 18:00:00 }
reservation.once = { start = "2027-07-01 02:00", end = 2027-07-01T09:00:00Z }
[queue.in]
route = ["z.z"]
users = ["+", "-dead"]
[queue."z.z"]
route_only = true
started = false
enabled = false
features = ["7", "a:b", "k=v"]
limit = { jobs = 0, cpus = { soft = 3, hard = 8 }, queued = { soft = 1 } }
max = { gpus = 0, mem = "1.5G" }
users = ["ann", "-"]
groups = ["domain users"]
[node."n[1-4]"]
cpus = 0
features = ["ib"]
[node."n4,g1"]
mem = "1T"
[node.bare]
`

func replay(t *testing.T, text string) {
	t.Helper()
	e, _ := open(t, text)
	printed, err := e.Show(Command{Verb: Print, Object: Server}, Cluster{})
	if after, said := run(t, "", printed); err != nil || strings.Contains(said, "error: ") || !same(t, after, text) {
		t.Fatalf("%v\n%s\nprinted:\n%s\nreplayed:\n%s", err, said, printed, after)
	}
}

func TestReplayingPrintServerGivesTheSameSettings(t *testing.T) {
	replay(t, "")
	replay(t, everyKind)
	examples, _ := filepath.Glob("../../docs/examples/*.toml")
	for _, path := range examples {
		text, _ := os.ReadFile(path)
		replay(t, string(text))
	}
}

func TestPrintAndListUseTorquesWords(t *testing.T) {
	e, _ := open(t, "[queue.q]\nfeatures = ['a', 'b']\ngroups = ['-ecu', '+']\nlimit = { jobs = 80, cpus.soft = 3 }\nmax.walltime = '2d'")
	for command, want := range map[string]string{
		"p q q": `#
# Create queues and set their attributes.
#
#
# Create and define queue q
#
create queue q
set queue q queue_type = Execution
set queue q max_running = 80
set queue q acl_group_enable = True
set queue q acl_groups = -ecu
set queue q acl_groups += +
set queue q resources_default.neednodes = a:b
set queue q resources_max.walltime = 48:00:00
set queue q limit.cpus.soft = 3
set queue q enabled = True
set queue q started = True
`,
		"l q q acl_groups,resources_max,max_user_run": "Queue q\n\tacl_groups = -ecu,+\n\tresources_max.walltime = 48:00:00\n\n",
		"l s default_queue":                           "Server head\n\tdefault_queue = q\n\n",
	} {
		c, _ := Parse(command)
		if got, err := e.Show(c, Cluster{Name: "head"}); err != nil || got != want {
			t.Errorf("%s: got %v and\n%s", command, err, got)
		}
	}
}

// FuzzCommands checks that commands never leave text that is not TOML, and that whatever policy they make can be replayed.
func FuzzCommands(f *testing.F) {
	f.Add("s q z.z limit.cpus.hard += 1, acl_users -= ann; u s priority.fairshare.user\nd n n[2-3]; c q a enabled=1")
	f.Add(`s s user."a b".limit.jobs.soft = 1; u q in route; s q in acl_hosts = "n1,n2"; s n @active properties += x`)
	f.Fuzz(func(t *testing.T, script string) {
		after, _ := run(t, everyKind, script)
		if _, err := policy.Parse(after); err == nil {
			replay(t, after)
		} else if text := err.Error(); strings.Contains(text, "is not TOML") || strings.Contains(text, "already given") {
			t.Fatalf("%v in:\n%s", err, after)
		}
	})
}
