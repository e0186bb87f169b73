package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

// Each test here is a site at which Torque and Maui failed, as its administrator told their users' lists.

// siteFiles are a site's settings, by the flag of import that takes each.
type siteFiles map[string]string

// migrate imports a site's settings and puts them in force.
func migrate(t *testing.T, c *rig.Cluster, files siteFiles) rig.Result {
	t.Helper()
	args := []string{"import"}
	for flag, text := range files {
		args = append(args, "--"+flag, c.Write("site/"+flag, text))
	}
	result := c.User.Try(args...)
	want(t, result.String(), result.Exit, 0)
	c.Apply(result.Stdout)
	return result
}

// qsubIn submits a script that runs in the work directory, and gives the job's number.
func qsubIn(c *rig.Cluster, text string, flags ...string) string {
	number, _, _ := strings.Cut(c.User.Stdin(text).Output("qsub", append(flags, "-d", c.Work, "-j", "oe", "-o", "/dev/null")...), ".")
	return strings.TrimSuffix(number, "[]")
}

func burstSite() siteFiles {
	files := siteFiles{
		"nodes": "ath1 np=50 ath\nopt1 np=50 opt\nopt2 np=50 opt\n",
		"maui":  "CLASSWEIGHT 1\nCLASSCFG[high] MAXPROC=40,80\nCLASSCFG[normal] MAXPROC=30,80\nCLASSCFG[low] MAXPROC=20,80\n",
		"qmgr":  "set server default_queue = normal\n",
	}
	for priority, queue := range []string{"low", "normal", "high"} {
		for _, setting := range []string{
			fmt.Sprint("Priority = ", 250*(priority+1)), "resources_default.neednodes = opt", "acl_group_enable = True", "acl_groups = -ecu", "acl_groups += +",
		} {
			files["qmgr"] += "set queue " + queue + " " + setting + "\n"
		}
	}
	return files
}

func TestSiteBurstRunsEveryJobOnceUpToTheHardLimit(t *testing.T) {
	c := cluster(t, 1)
	migrate(t, c, burstSite())
	c.AddAgent("ath1")
	c.AddAgents("opt", 2)
	gate := c.Gate()
	var ids []string
	for range 200 {
		ids = append(ids, qsubIn(c, script("echo begin $BATCHD_JOB_ID $BATCHD_NODE >>runs", gate.Wait(), "echo end >>runs")))
	}
	c.AwaitLines("runs", 80)
	want(t, "why the next waits", why(c.User, ids[80]).Reason, "limit")
	gate.Open()
	c.AwaitLines("runs", 240)
	c.User.AwaitIdle()

	var begun []string
	running, most := 0, 0
	for _, line := range c.Lines("runs") {
		if fields := strings.Fields(line); fields[0] == "end" {
			running--
		} else {
			running, most, begun = running+1, max(most, running+1), append(begun, fields[1])
			wantText(t, fields[2], "opt")
		}
	}
	want(t, "the most that ran at once", most, 80)
	wantEach(t, begun, ids...)
	want(t, "completed jobs", len(c.User.Jobs("--state", "completed")), 200)
}

func TestSiteBurstGivesEachQueueItsSoftLimitFirst(t *testing.T) {
	c := cluster(t, 1)
	migrate(t, c, burstSite())
	c.Admin.Output("qmgr", "-c", "set server scheduling = False")
	c.AddAgents("opt", 2)
	gate := c.Gate()
	for _, queue := range []string{"high", "normal", "low"} {
		qsubIn(c, script("echo $PBS_QUEUE >>runs", gate.Wait()), "-q", queue, "-t", "1-100")
	}
	c.Admin.Output("qmgr", "-c", "set server scheduling = True")
	// The ten CPUs that the soft limits leave go to the highest queue.
	want(t, "jobs by queue", fmt.Sprint(tally(c.AwaitLines("runs", 100))), "map[high:50 low:20 normal:30]")
}

func TestSiteBurstRefusesAGroupWithTheReason(t *testing.T) {
	needIsolation(t)
	c := cluster(t, 0)
	c.Write("../etc/group", c.Read("../etc/group")+"ecu:x:61199:bob\n")
	c.AddServer("s1")
	migrate(t, c, burstSite())
	qsubIn(c, "true")
	refusal := c.As(rig.Bob).Stdin("true").Exec("qsub")
	want(t, refusal.String(), refusal.Exit, 159)
	wantText(t, refusal.Stderr, "group ecu may not use queue normal")
}

func TestSitePreemptLetsTheVictimContinue(t *testing.T) {
	for mode, runs := range map[string][]string{
		"PREEMPTOIONPOLICY REQUEUE": {"long 1", "short", "long 2", "done"},
		"PREEMPTPOLICY SUSPEND":     {"long 1", "short", "done"},
		"PREEMPTPOLICY CHECKPOINT":  {"long 1", "saved", "short", "long 2", "done"},
	} {
		t.Run(mode, func(t *testing.T) {
			c := cluster(t, 1)
			said := migrate(t, c, siteFiles{
				"nodes": "n1 np=2\n",
				"qmgr":  "set queue long Priority = 100\nset queue short Priority = 1000\nset server default_queue = long\n",
				"maui": "RMCFG[base] TYPE=PBS HOST=head\nNMPORT=12321 TIMEOUT=15\nQOSWEIGHT 1\n" + mode + "\n" +
					"QOSCFG[hi] PRIORITY=1000 QFLAGS=PREEMPTOR\nQOSCFG[low] PRIORITY=-100 QFLAGS=PREEMPTEE\nCLASSCFG[long] QDEF=low\nCLASSCFG[short] QDEF=hi\n",
			}).Stderr
			wantText(t, said, "maui:2: no longer needed: NMPORT=12321")
			if strings.HasPrefix(mode, "PREEMPTOION") {
				wantText(t, said, "maui:4: not supported: PREEMPTOIONPOLICY", "did you mean PREEMPTPOLICY?")
			}
			c.AddAgent("n1")
			longGate, shortGate := c.Gate(), c.Gate()
			long := qsubIn(c, script("trap 'echo saved >>runs; exit 1' USR1", "echo long $BATCHD_ATTEMPT >>runs",
				"(trap '' USR1; "+longGate.Wait()+") & wait", "echo done >>runs"), "-l", "nodes=1:ppn=2")
			c.AwaitLines("runs", 1)
			short := qsubIn(c, script("echo short >>runs", shortGate.Wait()), "-q", "short", "-l", "nodes=1:ppn=2")
			c.Await("the short job", func() bool { return slices.Contains(c.Lines("runs"), "short") })
			want(t, "the victim runs", c.User.Job(long).State == "running", false)
			longGate.Open()
			shortGate.Open()
			c.User.AwaitJob(short, "completed")
			c.User.AwaitJob(long, "completed")
			wantLines(t, c.Lines("runs"), runs...)
		})
	}
}

func TestSiteSupernodesRunsTheJobAndNamesANodeThatCannot(t *testing.T) {
	c := cluster(t, 1)
	files := siteFiles{"qmgr": "set queue supernodes resources_available.nodes = 5\nset queue supernodes resources_default.neednodes = supernode\n"}
	for n := 1; n <= 70; n++ {
		files["nodes"] += fmt.Sprintf("node%03d np=16 ib\n", n)
	}
	files["nodes"] += strings.Join(numbered("node", 101, 105), " np=16 supernode\n") + " np=16 supernode\n"
	migrate(t, c, files)
	refusal := c.User.Stdin("true").Exec("qsub", "-l", "nodes=6")
	want(t, refusal.String(), refusal.Exit, 190)
	wantText(t, refusal.Stderr, "6 nodes", "supernode", "only 5")

	c.AddAgent("node001")
	c.AddAgent("node101", "--prologue", c.Script("prologue", "echo scratch is not mounted; exit 2"))
	c.AddAgent("node102")
	gate := c.Gate()
	id := qsubIn(c, script("cat $PBS_NODEFILE >>runs", gate.Wait()), "-l", "nodes=2:ppn=5")
	c.Await("the job to name the node and the cause", func() bool {
		status := c.User.Run("status", id)
		return strings.Contains(status, "node101") && strings.Contains(status, "scratch is not mounted")
	})
	want(t, "starts of the script", c.User.Job(id).Attempt, 0)

	c.AddAgent("node103")
	want(t, "the attempt", c.User.AwaitJob(id, "running").Attempt, 1)
	want(t, "the node file", fmt.Sprint(tally(c.AwaitLines("runs", 10))), "map[node102:5 node103:5]")
	wantText(t, c.User.Output("qstat", "-f", "-1", id), "job_state = R", "node102/0-4", "node103/0-4")
	used := func() string {
		busy := map[string]int{}
		for _, node := range rig.JSON[[]rig.Node](c.User, "nodes") {
			busy[node.Name] = node.CPUsUsed
		}
		maps.DeleteFunc(busy, func(_ string, cpus int) bool { return cpus == 0 })
		return fmt.Sprint(busy)
	}
	want(t, "the CPUs in use", used(), "map[node102:5 node103:5]")
	want(t, "the nodes that pbsnodes shows it on", strings.Count(c.User.Output("pbsnodes", "-a"), "jobs = 0-4/"+id+"."), 2)
	gate.Open()
	c.User.AwaitJob(id, "completed")
	c.Await("the nodes to be free", func() bool { return used() == "map[]" })
}

// importedFlags gives the words that import wrote after the token, as a shell reads them.
func importedFlags(c *rig.Cluster, policy string) []string {
	_, rest, _ := strings.Cut(policy, "--token-file agent.token ")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Split(c.User.Output("sh", "-c", `printf '%s\n' `+line), "\n")
}

func TestSiteBusyNodeTakesNothingWhileTheOthersFill(t *testing.T) {
	for _, cause := range []string{"load", "script"} {
		t.Run(cause, func(t *testing.T) {
			if cause == "load" {
				needIsolation(t)
			}
			c := cluster(t, 1)
			mom := "$ideal_load 7.0\n$max_load 8.5\n"
			if cause == "script" {
				check := c.Script("check", "if grep -q ^9 "+c.Path("loadavg")+"; then echo ERROR the load is high; fi")
				mom = "$node_check_script " + check + "\n$node_check_interval 1\n$status_update_time 1\n"
			}
			flaky := c.Agent("flaky", importedFlags(c, migrate(t, c, siteFiles{"mom": mom, "nodes": "flaky np=2\nn1 np=2\nn2 np=2\n"}).Stdout)...)
			if loadavg := c.Write("loadavg", "1.00 1.00 1.00 1/100 1000\n"); cause == "load" {
				flaky.Mounts = map[string]string{"/proc/loadavg": loadavg}
			}
			setLoad := func(load string) { c.Admin.Stdin(load).Output("dd", "of=loadavg", "conv=notrunc") }
			flaky.Start()
			c.AddAgents("n", 2)
			array := qsubIn(c, script(recordNode, "echo $BATCHD_ATTEMPT >>attempts", "sleep 0.05"), "-t", "1-100000")
			awaitRuns(c, 0, 3, "flaky", "n1", "n2")

			setLoad("9.00")
			wantText(t, c.AwaitNode("flaky", "busy").Reason, "load")
			c.Await("its jobs to end", func() bool { return c.Node("flaky").CPUsUsed == 0 })
			from, until := len(c.Lines("runs")), time.Now().Add(3*time.Second)
			c.Await("the busy spell to pass", func() bool { return time.Now().After(until) })
			want(t, "jobs on the busy node", awaitRuns(c, from, 10, "n1", "n2")["flaky"], 0)

			setLoad("1.00")
			awaitRuns(c, from, 3, "flaky")
			want(t, "failed jobs", len(c.User.Jobs("--state", "failed")), 0)
			c.User.Output("qdel", array+"[]")
			c.User.AwaitIdle()
			wantLines(t, slices.Compact(c.Lines("attempts")), "1")
		})
	}
}

// TestTheSitesOwnFiles needs the directory that has them, a folder for each site, in BATCHD_TEST_SITES.
func TestTheSitesOwnFiles(t *testing.T) {
	dir := os.Getenv("BATCHD_TEST_SITES")
	if dir == "" {
		t.Skip("BATCHD_TEST_SITES is not set")
	}
	for site, test := range map[string]struct {
		unsupported, policy []string
		// fits is the widest request that is accepted, and over one that is not.
		fits, over string
	}{
		"burst":      {nil, []string{"cpus = { soft = 20, hard = 80 }", `groups = ["-ecu", "+"]`, `features = ["linux-opt32"]`}, "nodes=2:ppn=50", "nodes=3"},
		"wide":       {nil, []string{`[node."p4n[001-520]"]`}, "nodes=600:ppn=4", "nodes=601"},
		"preempt":    {[]string{"PREEMPTOIONPOLICY"}, []string{"preemptor = true", `preemptee = "requeue"`, `order = "best-fit"`, "qos = 1\n"}, "nodes=1", ""},
		"supernodes": {[]string{"mail_from"}, []string{`walltime = "10m"`, "next_job_number = "}, "nodes=5:ppn=16", "nodes=6"},
		"busy-node":  {nil, []string{"--max-load 8.5 --ideal-load 7"}, "nodes=1", ""},
	} {
		t.Run(site, func(t *testing.T) {
			c, files := cluster(t, 1), siteFiles{}
			for flag, name := range map[string]string{"qmgr": "qmgr.txt", "maui": "maui.cfg", "nodes": "nodes", "mom": "mom_priv.config"} {
				if data, err := os.ReadFile(filepath.Join(dir, site, name)); err == nil {
					files[flag] = string(data)
				}
			}
			result := migrate(t, c, files)
			wantText(t, result.Stdout, test.policy...)
			wantText(t, result.Stderr, test.unsupported...)
			want(t, "unsupported settings in\n"+result.Stderr, strings.Count(result.Stderr, ": not supported: "), len(test.unsupported))
			qsubIn(c, "true", "-l", test.fits)
			if test.over != "" {
				want(t, "the status for "+test.over, c.User.Stdin("true").Exec("qsub", "-l", test.over).Exit, 190)
			}
		})
	}
}
