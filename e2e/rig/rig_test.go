package rig_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

func TestMain(m *testing.M) {
	defer rig.RemoveBinary()
	m.Run()
}

func TestHostsHaveTheirOwnNamesAndNetwork(t *testing.T) {
	if !rig.Isolated() {
		need.Missing(t, "needs root, with the right to make namespaces")
	}
	need.Program(t, "ip")
	c := rig.New(t, rig.Options{Servers: 1, Hosts: true})
	c.AddAgents("n", 2, "--cpus", "1")
	c.User.Submit("echo $(hostname) $(getent hosts n1) $(ip -o -4 address show scope global | cut -d' ' -f7) >facts", "-l", "nodes=n2", "--wait")
	if got, want := c.Read("facts"), "n2 10.74.30.2 n1 10.74.30.3/24\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestClusterLeavesNothingBehind(t *testing.T) {
	var dir string
	var pids []string
	t.Run("cluster", func(t *testing.T) {
		c := rig.New(t, rig.Options{Servers: 1})
		agent := c.AddAgent("n1", "--cpus", "1")
		c.User.Submit("setsid sleep 600 & printf '%s\\n' $! $$ $PPID >pids; wait")
		dir, pids = c.Dir, c.AwaitLines("pids", 3)
		agent.Pause()
	})
	for _, text := range pids {
		if pid, _ := strconv.Atoi(text); rig.Alive(pid) {
			t.Errorf("the process %d is left", pid)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is left", dir)
	}
}
