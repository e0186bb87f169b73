package e2e

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

// clientPatience is long because every job of these workflows starts an interpreter.
const clientPatience = 5 * time.Minute

// workflowCluster has two nodes, and the files of testdata/clients in its work directory.
func workflowCluster(t *testing.T) *rig.Cluster {
	t.Helper()
	needHome(t)
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "2", "--mem", "4G")
	files, err := os.ReadDir("testdata/clients")
	want(t, "error", err, nil)
	for _, file := range files {
		text, err := os.ReadFile("testdata/clients/" + file.Name())
		want(t, "error", err, nil)
		c.Write(file.Name(), string(text))
	}
	return c
}

// runWorkflow gives the lines that a client prints, once it has succeeded and left no job behind.
func runWorkflow(t *testing.T, c *rig.Cluster, program string, args ...string) []string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), clientPatience)
	defer cancel()
	var stderr strings.Builder
	// With CI set, Snakemake polls every second, not every ten.
	cmd := c.User.Env("CI=true").Command(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s\n%s", program, err, out, &stderr, c.User.Output("qstat", "-as"))
	}
	c.User.AwaitIdle()
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func workflowPython(t *testing.T) string {
	t.Helper()
	python := os.Getenv("BATCHD_TEST_PYTHON")
	if python == "" {
		need.Missing(t, "needs BATCHD_TEST_PYTHON, a Python that has dask-jobqueue and Parsl")
	}
	return python
}

func TestClientDask(t *testing.T) {
	python := workflowPython(t)
	wantLines(t, runWorkflow(t, workflowCluster(t), python, "run_dask.py"), "328350", "1.s1 2.s1")
}

func TestClientParsl(t *testing.T) {
	python := workflowPython(t)
	t.Parallel()
	// Both providers work under the default dialect.
	for _, provider := range []string{"torque", "pbspro"} {
		t.Run(provider, func(t *testing.T) {
			wantLines(t, runWorkflow(t, workflowCluster(t), python, "run_parsl.py", provider), "328350", "1.s1 RUNNING", "True")
		})
	}
}

func TestClientSnakemake(t *testing.T) {
	snakemake := need.Program(t, "snakemake")
	c := workflowCluster(t)
	runWorkflow(t, c, snakemake, "--jobs", "50", "--max-status-checks-per-second", "100",
		"--cluster", "qsub -j oe -l nodes=1:ppn={threads},walltime=10:00", "--cluster-status", "./snakemake-status", "--cluster-cancel", "qdel")
	wantLines(t, c.Lines("total"), "23821")
	want(t, "completed jobs", len(c.User.Jobs("--state", "completed")), 50)
}

func TestClientBatchtools(t *testing.T) {
	r := need.Program(t, "Rscript")
	if exec.Command(r, "-e", "quit(status = !nzchar(system.file(package = 'batchtools')))").Run() != nil {
		need.Missing(t, "needs R's package batchtools")
	}
	wantLines(t, runWorkflow(t, workflowCluster(t), r, "run_batchtools.R"), "30", "4.s1 TRUE")
}
