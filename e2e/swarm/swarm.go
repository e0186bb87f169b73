// Package swarm joins thousands of agents to a rig's cluster from a few processes. Each runs
// the real agent code over its own connection, without gossip, and with a stand-in for the
// supervisor that starts no process. It is for tests and benchmarks of the servers.
package swarm

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

// Options describe a swarm.
type Options struct {
	// Names are the nodes'. What each offers is what the policy lists, else CPUs and this machine's memory.
	Names []string
	CPUs  uint32
	// Processes share the nodes. Each node takes some ten of its process's open files.
	Processes int
	Faults    Faults
}

// Faults are what the link between each agent and the leader does to messages, in both directions.
type Faults struct {
	// Delay is the longest that a message is held up.
	Delay time.Duration
	// Repeat and Drop are the chances for a message about a job. As on any stream, one that is lost takes the connection with it.
	Repeat, Drop float64
	// MuteOne makes one node fall silent for good at its first assignment.
	MuteOne bool
	Seed    uint64
}

// Kind is what an event tells of.
type Kind string

// The kinds of event.
const (
	Joined   Kind = "joined"
	Launched Kind = "launched"
	Dropped  Kind = "dropped"
	Repeated Kind = "repeated"
	Muted    Kind = "muted"
)

// Event is something that happened on a node.
type Event struct {
	Kind Kind
	Node string
	// Job and NodeFile come with a launch.
	Job      string   `json:",omitempty"`
	NodeFile []string `json:",omitempty"`
}

// Swarm is a set of running agents. It ends with its cluster.
type Swarm struct {
	t       rig.T
	cluster *rig.Cluster
}

const eventsFile = "swarm.events"

// Start runs the agents and waits until each has been connected. The program's main, or TestMain, must begin with Main.
// A job's script is not run: it takes as long as its first "sleep SECONDS" says, and exits with 0.
func Start(t rig.T, c *rig.Cluster, options Options) *Swarm {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("%v", err)
	}
	s := &Swarm{t, c}
	for i := range options.Processes {
		d := c.Agent(fmt.Sprint("swarm", i+1))
		ip, _, _ := net.SplitHostPort(d.Address)
		h := hostConfig{
			Options: options, Dir: d.DataDir, Socket: d.Socket, IP: ip, Join: c.Servers[0].Address, Token: c.Token("agent"), Events: c.Path(eventsFile),
		}
		h.Names, h.Faults.MuteOne = nil, options.Faults.MuteOne && i == 0
		for n := i; n < len(options.Names); n += options.Processes {
			h.Names = append(h.Names, options.Names[n])
		}
		data, _ := json.Marshal(h)
		d.Program, d.Args = self, []string{hostCommand, c.Write(d.Name+".json", string(data))}
		d.Start()
	}
	// Each wait is for progress only, so that a large swarm on a slow machine has the time that it needs.
	for joined := 0; joined < len(options.Names); {
		before := joined
		c.Await(fmt.Sprintf("more than %d agents to join", before), func() bool {
			joined = strings.Count(c.Read(eventsFile), `"Kind":"`+string(Joined))
			return joined == len(options.Names) || joined > before+before/10
		})
	}
	return s
}

// Events gives those of one kind so far.
func (s *Swarm) Events(kind Kind) (events []Event) {
	s.t.Helper()
	for _, line := range s.cluster.Lines(eventsFile) {
		var event Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			s.t.Fatalf("%v in the event %s", err, line)
		}
		if event.Kind == kind {
			events = append(events, event)
		}
	}
	return events
}
