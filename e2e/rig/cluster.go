// Package rig runs real batchd clusters for tests and benchmarks, through the
// binary's command line alone. It uses only loopback or namespaces of its own,
// never alters the machine's accounts, and leaves no process, file or cgroup.
package rig

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// Patience bounds every wait. It is long because only a failing test uses it up.
const Patience = 60 * time.Second

// T is the part of testing.TB that the rig needs, so that a benchmark can supply its own.
// A method of the rig fails T when it cannot do its work, unless it says otherwise.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Options describe a cluster as it begins.
type Options struct {
	// Servers is how many to start, named s1, s2 and so on.
	Servers int
	// ServerFlags are added to each server's command line.
	ServerFlags []string
	// Hosts gives each daemon a network namespace and its name as host name. It needs Isolated.
	Hosts bool
	// Subnet is the first three bytes of the daemons' addresses, within 127.0.0.0/16. Empty takes any that is free.
	Subnet string
}

// Cluster is a set of daemons and the directory that they, their clients and their jobs work in.
type Cluster struct {
	// Dir holds everything. Work is in it, and is where clients run and jobs start; every user can write there.
	Dir, Work string
	// User is an ordinary user and Admin the one that the daemons run as. Without root they are the same.
	User, Admin Client
	Servers     []*Daemon

	t       T
	options Options
	binary  string
	// subnet is the first three bytes of every daemon's address.
	subnet string
	// bridge is the process whose network namespace joins the hosts.
	bridge  int
	daemons []*Daemon
}

// New starts a cluster's servers and waits until all of them vote. The cluster ends with t.
func New(t T, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, options: options, binary: Binary(t)}
	var err error
	c.Dir, err = publicTempDir("batchd")
	c.check(err)
	t.Cleanup(func() { c.check(os.RemoveAll(c.Dir)) })
	c.Work = filepath.Join(c.Dir, "work")
	c.mkdir(c.Work)
	c.check(os.Chmod(c.Mkdir("../tmp"), 0o777|os.ModeSticky))
	c.Admin = Client{Account: self(), cluster: c}
	c.User = c.As(c.makeAccounts())
	if options.Hosts {
		c.makeBridge()
	} else {
		c.reserveSubnet()
	}
	t.Cleanup(c.shutDown)
	for i := range options.Servers {
		c.AddServer("s" + strconv.Itoa(i+1))
	}
	return c
}

// reserveSubnet claims a part of 127.0.0.0/8 by listening in it, so that no other
// cluster, in this process or another, takes the address of a daemon that is down.
func (c *Cluster) reserveSubnet() {
	c.t.Helper()
	c.Await("a free part of the loopback network", func() bool {
		c.subnet = cmp.Or(c.options.Subnet, fmt.Sprintf("127.%d.%d", 1+rand.IntN(254), rand.IntN(256)))
		claim, err := net.Listen("tcp", fmt.Sprintf("%s.254:%d", c.subnet, port))
		if err == nil {
			c.t.Cleanup(func() { _ = claim.Close() })
		}
		return err == nil
	})
}

// Server prepares a server without starting it. All but the first join the first.
func (c *Cluster) Server(name string, flags ...string) *Daemon {
	c.t.Helper()
	return c.newDaemon("server", name, slices.Concat(c.options.ServerFlags, flags))
}

// Agent prepares an agent without starting it.
func (c *Cluster) Agent(name string, flags ...string) *Daemon {
	c.t.Helper()
	return c.newDaemon("agent", name, flags)
}

// AddServer starts a server and waits until it votes.
func (c *Cluster) AddServer(name string, flags ...string) *Daemon {
	c.t.Helper()
	server := c.Server(name, flags...)
	c.Servers = append(c.Servers, server)
	server.Start()
	c.AwaitVoter(server)
	c.Await("the first server's tokens", func() bool { return exists(c.Token("server")) && exists(c.Token("agent")) })
	return server
}

// AddAgent starts an agent and waits until its node is up.
func (c *Cluster) AddAgent(name string, flags ...string) *Daemon {
	c.t.Helper()
	agent := c.Agent(name, flags...)
	agent.Start()
	c.AwaitNode(name, "up")
	return agent
}

// AddAgents starts the agents prefix1 to prefixN together, and waits until their nodes are up.
func (c *Cluster) AddAgents(prefix string, n int, flags ...string) []*Daemon {
	c.t.Helper()
	agents := make([]*Daemon, n)
	for i := range agents {
		agents[i] = c.Agent(prefix+strconv.Itoa(i+1), flags...)
		agents[i].Start()
	}
	for _, agent := range agents {
		c.AwaitNode(agent.Name, "up")
	}
	return agents
}

// Token gives the path of the first server's token for a role.
func (c *Cluster) Token(role string) string {
	return filepath.Join(c.Servers[0].DataDir, role+".token")
}

// Apply makes text the cluster's policy.
func (c *Cluster) Apply(text string) {
	c.t.Helper()
	c.Admin.Run("config", "apply", c.Write("policy.toml", text))
}

// Await waits until the condition holds. It gives up early when a daemon has exited unasked.
func (c *Cluster) Await(what string, holds func() bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	for pause := 5 * time.Millisecond; !holds(); pause = min(pause*3/2, 100*time.Millisecond) {
		for _, d := range c.daemons {
			if d.crashed() {
				c.t.Fatalf("waiting for %s: %s exited by itself (%s)", what, d.Name, d.cmd.ProcessState)
			}
		}
		select {
		case <-ctx.Done():
			c.t.Fatalf("waiting for %s: %v", what, ctx.Err())
		case <-time.After(pause):
		}
	}
}

// environment is all that a daemon or a client inherits.
func (c *Cluster) environment(account Account) []string {
	return []string{
		"PATH=" + filepath.Dir(c.binary) + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin",
		"HOME=" + c.Home(account), "USER=" + account.Name, "LOGNAME=" + account.Name, "LC_ALL=C",
		"TMPDIR=" + c.Path("../tmp"), c.mark(),
	}
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}
