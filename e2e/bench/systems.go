package main

import (
	_ "embed"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/batchd/batchd/e2e/rig"
)

//go:embed slurm-up
var slurmUp string

// system is a running scheduler. The workloads that compare use nothing but what both have.
type system struct {
	*rig.Cluster
	t    *rig.Trial
	user rig.Client
	// submitCommand takes --array, --nodes and --output, which both spell alike.
	submitCommand []string
	// afterOK is a flag that lacks only a job's ID.
	afterOK string
	// onEachNode is a shell command that runs true on every node of its job.
	onEachNode string
	// qstat and showq are the commands that list all jobs, and qstatOne the one that lacks only a job's ID.
	qstat, showq string
	qstatOne     []string
	idle         func() bool
	// agents is batchd's.
	agents []*rig.Daemon
}

func startBatchd(t *rig.Trial, w workload) *system {
	servers := 3
	if w.nodes == 0 {
		servers = 0
	}
	c := rig.New(t, rig.Options{Servers: servers})
	s := &system{Cluster: c, t: t, user: c.As(rig.Nobody), submitCommand: []string{"batchd", "submit"},
		afterOK: "--after-ok=", onEachNode: "batchd exec --each-node -- true", qstat: "qstat", showq: "showq", qstatOne: []string{"qstat"}}
	s.idle = func() bool { return len(s.user.Jobs()) == 0 }
	if s.agents = c.AddAgents("n", w.nodes, "--cpus", strconv.Itoa(w.cpus)); w.nodes > 0 {
		// Clients use an agent, as on a login node, so each call crosses the network as Slurm's do.
		s.user = s.user.Via(s.agents[0])
		if containment := c.Node("n1").Containment; !strings.HasPrefix(containment, "cgroup") {
			t.Fatalf("jobs are held by %q: the figures are for cgroups", containment)
		}
	}
	return s
}

// startSlurm leaves Slurm's orphans to init. A harness that adopts them and does not reap them halves its throughput.
func startSlurm(t *rig.Trial, w workload) *system {
	c := rig.New(t, rig.Options{})
	script, dir := c.Write("slurm-up", slurmUp), filepath.Join(c.Dir, "slurm")
	s := &system{Cluster: c, t: t, user: c.As(rig.Nobody).Env("SLURM_CONF=" + filepath.Join(dir, "slurm.conf")),
		submitCommand: []string{"sbatch", "--parsable"}, afterOK: "--dependency=afterok:", onEachNode: "srun true",
		qstat: "squeue", showq: "squeue", qstatOne: []string{"squeue", "-j"}}
	s.idle = func() bool { return s.must(s.user.Exec("squeue", "--noheader")) == "" }
	t.Cleanup(func() { s.must(c.Admin.Exec(script, dir, "--down")) })
	s.must(c.Admin.Exec(script, dir, "--nodes", strconv.Itoa(w.nodes), "--cpus", strconv.Itoa(w.cpus)))
	return s
}

// warm runs a job on all nodes, since Slurm takes a few seconds over the first after it starts.
func (s *system) warm(nodes int) *system {
	if nodes > 0 {
		s.latency("--nodes=" + strconv.Itoa(nodes))
		s.rest()
	}
	return s
}

// submit queues a script and gives the job's ID.
func (s *system) submit(script string, flags ...string) string {
	return s.must(s.user.Exec(s.submitCommand[0], slices.Concat(s.submitCommand[1:], []string{"--output=/dev/null"}, flags, []string{script})...))
}

func (s *system) must(result rig.Result) string {
	if result.Exit != 0 {
		s.t.Fatalf("%s", result)
	}
	return strings.TrimSpace(result.Stdout)
}
