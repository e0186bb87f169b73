package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/rig"
)

// maui runs a command line that must succeed, and checks that each pattern matches a line, in the order given.
func maui(t *testing.T, u rig.Client, line string, patterns ...string) {
	t.Helper()
	result := u.Exec("sh", "-c", line)
	if result.Exit != 0 || !regexp.MustCompile("(?m)^"+strings.Join(patterns, "$(?s:.*)^")+"$").MatchString(result.Stdout) {
		t.Fatalf("want the lines %q from %s", patterns, result)
	}
}

func TestMauiShowsJobsAndNodes(t *testing.T) {
	c, _ := oneNode(t, 4, "--feature", "ib")
	u := c.User
	c.Apply("[queue.batch]\nusers = ['" + u.Name + "']\n[queue.high]\npriority = 9\nqos = 'q'\n[qos.q]\nlimit.cpus = { soft = 4, hard = 8 }\n")
	occupy(c, u, "--cpus", "3", "--walltime", "1h")
	u.Submit("true", "--cpus", "4", "--walltime", "2h", "--array", "1-3%2")
	u.Submit("true", "--cpus", "4", "--walltime", "1h", "-q", "high")
	u.Submit("true", "--hold")
	u.Submit("true", "--after-ok", "1")

	maui(t, u, "showq", `ACTIVE JOBS-+`, `1 +\S+ +Running +3 +(00:5\d:\d\d|1:00:00)  .*`, ` +1 Active Job +3 of +4 Processors Active \(75.00%\)`,
		`3 +\S+ +Idle +4 +1:00:00 .*`, `2\[1\] .*`, `2\[2\] .*`, `3 Idle Jobs`, `2\[3\] .*`, `4 +\S+ +Hold .*`, `5 +\S+ +Idle .*`,
		`Total Jobs: 7   Active Jobs: 1   Idle Jobs: 3   Blocked Jobs: 3`)
	maui(t, u, "showq -u somebody-else", `Total Jobs: 0 .*`)
	maui(t, u, "showq -r", ` +1  R DEF .* n1 +3 .*`)
	maui(t, u, "showq -i", ` +3 +\d+ .* high .*`, `Jobs: 3  Total Backlog:  20.00 ProcHours  \(5.00 Hours\)`)
	maui(t, u, "showq -b", ` +2\[3\] .*limit.*`, ` +5 .*job 1.*`)
	maui(t, u, "checkjob 1.s1 3", `State: Running`, `\[n1:3\]`, `checking job 3`, `Creds: .* class:high  qos:q`, `Reservation '3' .*`, `job cannot run .*4 CPUs.*`)
	maui(t, u, "showstart 3", `job 3 requires 4 procs for 1:00:00`, `Earliest start in +(00:5\d:\d\d|1:00:00) on .*`)
	maui(t, u, "showbf", `  1 proc available for +(00:5\d:\d\d|1:00:00)`)
	maui(t, u, "showbf -A -d 2:00:00", `no procs available`)
	maui(t, u, "showres", `1 +Job R .* 1/3 .*`, `3 +Job I .*`, `\d reservations located`)
	maui(t, u, "checknode n1", `State: +Running`, `Dedicated  Resources: PROCS: 3`, `Features:   \[ib\]`, `  Job '1'\(x3\) .*`, `JobList:  1`)
	maui(t, u, "diagnose -p", `Job +PRIORITY\* .*queue.*`, `3 +\d+ .*`, `2\[1\] .*`)
	maui(t, u, "diagnose -f", `USER`, u.Name+` +100.00 +100.00 +100.00`)
	maui(t, u, "diagnose -q", `job 4 +has the following hold\(s\) in place:  User`)
	maui(t, u, "diagnose -n", `n1 +Running +1:4 .*`, `Total Nodes: 1  \(Active: 1  Idle: 0  Down: 0\)`)
	maui(t, u, "diagnose -j 3", `3 +Idle DEF +4 .*`)
	maui(t, u, "diagnose -Q", `q .* MAXPROC=4,8`)

	maui(t, u, "canceljob 3.s1 '2[1]'", `job '3' cancelled`, `job '2\[1\]' cancelled`)
	for _, line := range []string{"checkjob 3", "checkjob 99", "showstart x", "canceljob 3", "releasehold 99"} {
		wantRefusal(t, u.Exec("sh", "-c", line), "ERROR:  cannot locate job '"+strings.Fields(line)[1]+"'")
	}
	wantRefusal(t, u.Exec("sh", "-c", "showstart 4"), "cannot determine earliest start time for job '4'")
	wantRefusal(t, u.Exec("sh", "-c", "checknode n2"), "cannot locate node 'n2'")
	wantRefusal(t, u.Exec("sh", "-c", "releasehold -b 4"), "such a hold")
	maui(t, u, "releasehold '[3-4]'", `job holds adjusted`)
	want(t, "the released job is held", u.Job("4").State == "held", false)
	want(t, "the exit status of wrong usage", u.Exec("sh", "-c", "showq -r -i").Exit, 2)

	outage := u.Env("BATCHD_SOCKET="+c.Path("absent")).Exec("sh", "-c", "checkjob 1")
	if outage.Exit != 75 || strings.Contains(outage.Stderr, "locate") {
		t.Fatalf("an outage looks like an unknown job: %s", outage)
	}
}

func TestMauiMakesAndReleasesReservations(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2")
	maui(t, c.Admin, "setres -s +1:00:00 -d 2:00:00 n2", `reservation 'SYSTEM.0' created on 1 node \(1 tasks\)`, `n2:1`)
	maui(t, c.User, "showbf", `  4 procs available for +(00:5\d:\d\d|1:00:00)`, `  2 procs available with no timelimit`)
	maui(t, c.Admin, "setres -n ours -x BYNAME -u "+c.User.Name+" TASKS==1", `reservation 'ours.0' created on 1 node .*`, `n1:1`)
	maui(t, c.User, "showres", `SYSTEM.0 +User - .* 2:00:00 +1/2 .*`, `ours.0 +User - .* INFINITY .*`, `2 reservations located`)
	maui(t, c.User, "showres -n SYSTEM.0", ` +n2 +User +SYSTEM.0 +N/A +1 .*`, `1 nodes reserved`)
	maui(t, c.User, "diagnose -r ours.0", ` +ACL: .*USER==`+c.User.Name, ` +Flags: BYNAME`)
	wantLines(t, c.User.Job(c.User.Submit("true", "-l", "advres=ours.0,walltime=60", "--wait")).Nodes, "n1")
	maui(t, c.Admin, "releaseres SYSTEM.0 ours.0", `released User reservation 'SYSTEM.0'`, `released User reservation 'ours.0'`)
	wantRefusal(t, c.Admin.Exec("sh", "-c", "releaseres ours.0"), "cannot locate reservation 'ours.0'")
	wantRefusal(t, c.Admin.Exec("sh", "-c", "setres n9"), "no node matches")
}
