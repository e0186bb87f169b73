package rig

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// makeBridge makes the switch between the hosts. It lives in a namespace of its own, so nothing leads to the machine's network.
func (c *Cluster) makeBridge() {
	c.t.Helper()
	c.subnet, c.bridge = "10.74.30", c.holdNamespaces()
	c.Write("../etc/hosts", "127.0.0.1 localhost\n")
	c.inside(c.bridge, "ip link add switch type bridge && ip link set switch up")
}

// makeHost plugs a new host into the bridge, and names it in every host's /etc/hosts.
func (c *Cluster) makeHost(name, ip string, number int) int {
	c.t.Helper()
	host := c.holdNamespaces()
	c.inside(c.bridge, fmt.Sprintf("ip link add port%[1]d type veth peer name eth0 netns %[2]d && ip link set port%[1]d master switch up", number, host))
	c.inside(host, fmt.Sprintf("hostname %s && ip address add %s/24 dev eth0 && ip link set eth0 up && ip link set lo up", name, ip))
	c.Write("../etc/hosts", c.Read("../etc/hosts")+ip+" "+name+"\n")
	return host
}

// holdNamespaces gives a process that keeps new network and host name namespaces until the cluster ends.
func (c *Cluster) holdNamespaces() int {
	c.t.Helper()
	return c.hold("true", "--net", "--uts")
}

// hold gives a process that has run a command in new namespaces, and keeps them until the cluster ends.
func (c *Cluster) hold(command string, namespaces ...string) int {
	c.t.Helper()
	holder := exec.Command("unshare", append(namespaces, "sh", "-c", command+" && echo && exec cat")...)
	holder.SysProcAttr = c.Admin.attributes()
	stdin, err := holder.StdinPipe()
	c.check(err)
	stdout, err := holder.StdoutPipe()
	c.check(err)
	c.check(holder.Start())
	c.t.Cleanup(func() {
		_ = stdin.Close()
		_ = holder.Wait()
	})
	// Until the line comes, the process may still be in the machine's own namespaces.
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		c.t.Fatalf("make a namespace: %v", err)
	}
	return holder.Process.Pid
}

func enter(holder int) []string {
	return []string{"nsenter", "--target", strconv.Itoa(holder), "--net", "--uts"}
}

func (c *Cluster) inside(holder int, script string) {
	c.t.Helper()
	args := slices.Concat(enter(holder), []string{"sh", "-c", script})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), c.environment(c.Admin.Account)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// Split drops every packet between these daemons' hosts and all others, until Heal. It needs Options.Hosts and nft.
func (c *Cluster) Split(side ...*Daemon) {
	c.t.Helper()
	rest := slices.DeleteFunc(slices.Clone(c.daemons), func(d *Daemon) bool { return slices.Contains(side, d) })
	c.Drop(side, rest)
	c.Drop(rest, side)
}

// Drop is a Split in one direction. Packets are dropped as they arrive, which gives no sender an error.
func (c *Cluster) Drop(from, to []*Daemon) {
	c.t.Helper()
	var senders []string
	for _, d := range from {
		ip, _, _ := strings.Cut(d.Address, ":")
		senders = append(senders, ip)
	}
	for _, d := range to {
		c.inside(d.host, fmt.Sprintf("nft 'table ip split { chain in { type filter hook input priority 0; iifname eth0 ip saddr { %s } drop; }; }'", strings.Join(senders, ", ")))
	}
}

// Heal undoes every Split and Drop.
func (c *Cluster) Heal() {
	c.t.Helper()
	for _, d := range c.daemons {
		c.inside(d.host, "nft flush ruleset")
	}
}
