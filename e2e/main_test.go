// Package e2e holds scenarios that run the real binary. They judge by the files
// that jobs write wherever they can, and never look inside a daemon.
package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
	"github.com/batchd/batchd/e2e/swarm"
)

func TestMain(m *testing.M) {
	swarm.Main()
	defer rig.RemoveBinary()
	m.Run()
}

// Script lines that leave a trace in the file runs.
const (
	recordID      = "echo $BATCHD_JOB_ID >>runs"
	recordName    = "echo $PBS_JOBNAME >>runs"
	recordNode    = "echo $BATCHD_NODE >>runs"
	recordIndex   = "echo $BATCHD_ARRAY_INDEX >>runs"
	recordAttempt = "echo $BATCHD_ATTEMPT >>runs"
)

// cluster begins a parallel test with that many servers and no agent.
func cluster(t *testing.T, servers int) *rig.Cluster {
	t.Helper()
	t.Parallel()
	return rig.New(t, rig.Options{Servers: servers})
}

// oneNode begins a parallel test with one server and the node n1.
func oneNode(t *testing.T, cpus int, flags ...string) (*rig.Cluster, *rig.Daemon) {
	t.Helper()
	c := cluster(t, 1)
	return c, c.AddAgent("n1", append(flags, "--cpus", strconv.Itoa(cpus))...)
}

func needIsolation(t *testing.T) {
	t.Helper()
	if !rig.Isolated() {
		need.Missing(t, "needs root, with the right to make namespaces")
	}
}

// script joins shell commands.
func script(commands ...string) string { return strings.Join(commands, "\n") }

// settle runs a job to its end. On a node with one CPU, any earlier job that could run has then run.
func settle(c *rig.Cluster, flags ...string) {
	c.User.Submit("true", append(flags, "--wait")...)
}

func want[V comparable](t *testing.T, what string, got, wanted V) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: got %+v, want %+v", what, got, wanted)
	}
}

// wantLines checks lines in their order.
func wantLines(t *testing.T, got []string, wanted ...string) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Fatalf("got the lines %q, want %q", got, wanted)
	}
}

// wantEach checks lines in any order, each as often as it is wanted.
func wantEach(t *testing.T, got []string, wanted ...string) {
	t.Helper()
	surplus := tally(got)
	for _, line := range wanted {
		if surplus[line]--; surplus[line] == 0 {
			delete(surplus, line)
		}
	}
	if len(surplus) > 0 {
		t.Fatalf("got %d lines, want %d; too many (+) or too few (-) of: %v", len(got), len(wanted), surplus)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// wantRefusal checks that a command failed with one line, which has all the parts.
func wantRefusal(t *testing.T, result rig.Result, parts ...string) {
	t.Helper()
	if result.Exit != 1 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
		t.Fatalf("want exit 1 and one line on stderr, got %s", result)
	}
	wantText(t, result.Stderr, parts...)
}

// wantGone checks that the processes whose pids are given have exited.
func wantGone(t *testing.T, pids ...string) {
	t.Helper()
	for _, text := range pids {
		if pid, err := strconv.Atoi(text); err != nil || rig.Alive(pid) {
			t.Fatalf("the process %q is still alive", text)
		}
	}
}

func tally(lines []string) map[string]int {
	counts := map[string]int{}
	for _, line := range lines {
		counts[line]++
	}
	return counts
}

// numbered gives prefix+first up to prefix+last.
func numbered(prefix string, first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}
