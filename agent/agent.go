// Package agent converges one node on the assignments that the leader streams
// to it, and says when the node is busy. It never decides where a job runs, and
// never ends a job because it is itself stopping.
package agent

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/gossip"
)

// Config is an agent's settings. DataDir and Socket must be absolute, since jobs run elsewhere.
type Config struct {
	host.Config
	// CPUs, GPUs and MemBytes are detected when nil.
	CPUs, GPUs *uint32
	MemBytes   *uint64
	Features   []string
	// The node is busy from a load above MaxLoad until one below IdealLoad. Zero is off.
	MaxLoad, IdealLoad float64
	// HealthCheck is a shell command, run every HealthInterval or else every 10 seconds.
	HealthCheck        string
	HealthInterval     time.Duration
	Prologue, Epilogue string
	// GaugeInterval is how often memory, disks and load are looked at. Zero is four times a second.
	GaugeInterval time.Duration
	// ScratchDir holds each job's TMPDIR.
	ScratchDir string
	// Ephemeral makes Run end every job, and the supervisor, before it returns.
	Ephemeral bool
	// Link, if set, stands between the agent and each of its sessions, as a bad network would. ctx ends with the session.
	Link func(ctx context.Context, stream Stream) Stream
}

// agent joins a node, which decides, to the leader, the supervisor and the machine.
type agent struct {
	config Config
	daemon *host.Daemon
	leader *leader
	// gossip is nil for a private agent.
	gossip *gossip.Member
	facts  *api.NodeFacts
	spool  string
	health atomic.Pointer[api.Health]
	// running ends when the agent stops.
	running context.Context
	// inputs carries work to the loop, which alone touches the fields below.
	inputs chan func()

	node       *node
	supervisor *supervisor.Client
	session    *session
	// capacity is that of facts, with the policy's listing laid over it.
	capacity *api.Capacity
	// interrupts ends each part's step in progress.
	interrupts map[uint64]context.CancelFunc
	steps      sync.WaitGroup
}

// Run is the agent. It returns nil when ctx ends, and leaves jobs running.
// The program's main must call supervisor.Main and files.Main when it is called by their names.
func Run(ctx context.Context, config Config) error {
	if err := run(ctx, config); ctx.Err() == nil {
		return err
	}
	return nil
}

func run(ctx context.Context, config Config) error {
	if err := config.checkHooks(); err != nil {
		return err
	}
	daemon, err := host.Open(api.Role_ROLE_AGENT, config.Config)
	if err != nil {
		return err
	}
	defer daemon.Close()
	if err := daemon.Enrol(ctx); err != nil {
		return err
	}
	a := newAgent(config, daemon)
	if !config.Private {
		a.gossip, err = gossip.Start(gossip.Config{
			Host: daemon.Identity.Host(), Bind: daemon.Listener.Addr().String(), Advertise: daemon.Address,
			Key: daemon.Identity.GossipKey, Slowdown: daemon.GossipSlowdown, Seeds: daemon.Servers, Log: config.Log,
		})
		if err != nil {
			return err
		}
		defer a.gossip.Close()
		daemon.HearOfServers(a.gossip.Servers)
	}
	if a.supervisor, err = a.connectSupervisor(ctx); err != nil {
		return err
	}
	defer a.leaveSupervisor()
	a.facts.Containment = a.supervisor.Containment()
	return a.serve(ctx)
}

func newAgent(config Config, daemon *host.Daemon) *agent {
	a := &agent{
		config: config, daemon: daemon, leader: newLeader(daemon), spool: supervisor.SpoolDir(config.DataDir),
		facts:  &api.NodeFacts{Capacity: config.capacity(), Address: daemon.Address, Version: api.Version(), BootId: host.BootID()},
		inputs: make(chan func(), inputBacklog), interrupts: map[uint64]context.CancelFunc{},
	}
	a.capacity = a.facts.Capacity
	a.node = newNode(nodeSettings{
		name: config.Name, socket: config.Socket, version: a.facts.Version, prologue: config.Prologue != "", epilogue: config.Epilogue != "",
		cpus: a.facts.Capacity.Cpus,
	}, a)
	return a
}

func (a *agent) serve(ctx context.Context) error {
	services := connect.NewServer()
	files.RegisterWithSpool(services, a.daemon.Identity.Host(), a.spool)
	api.RegisterTasksHandler(services, taskService{a})
	api.RegisterWitnessingHandler(services, witnessService{a})

	group, ctx := errgroup.WithContext(ctx)
	a.running = ctx
	first := a.supervisor
	a.node.supervised(first, first.Parts())
	a.adoptTasks()
	disks := []string{a.config.DataDir, a.spool, filepath.Dir(first.BinDir())}
	group.Go(func() error { a.loop(ctx); return nil })
	group.Go(func() error { a.followSupervisor(ctx, first); return nil })
	group.Go(func() error { a.keepBeat(ctx); return nil })
	checked := make(chan struct{})
	group.Go(func() error {
		done := sync.OnceFunc(func() { close(checked) })
		watchHealth(ctx, probesFor(a.config, disks), func(busy string) {
			a.post(ctx, func() { a.node.probed(busy); done() })
		})
		return nil
	})
	group.Go(func() error {
		// A quick first check spares the leader a node that arrives busy.
		select {
		case <-checked:
		case <-time.After(firstCheckPatience):
		}
		return a.keepSession(ctx)
	})
	group.Go(func() error {
		return a.daemon.Serve(ctx, host.Routes{Services: services, Leader: a.leader.route, Locate: a.locate})
	})
	return group.Wait()
}

// checkHooks refuses hooks that cannot work, and makes their paths absolute.
func (c *Config) checkHooks() (err error) {
	if c.Prologue, err = checkHook("--prologue", c.Prologue); err == nil {
		c.Epilogue, err = checkHook("--epilogue", c.Epilogue)
	}
	return err
}

func (c *Config) capacity() *api.Capacity {
	capacity := supervisor.Detect()
	capacity.Features = c.Features
	if c.CPUs != nil {
		capacity.Cpus = *c.CPUs
	}
	if c.GPUs != nil {
		capacity.Gpus = *c.GPUs
	}
	if c.MemBytes != nil {
		capacity.MemBytes = *c.MemBytes
	}
	return capacity
}
