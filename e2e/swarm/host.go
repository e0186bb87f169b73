package swarm

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/agent"
	"github.com/batchd/batchd/api/host"
)

const (
	hostCommand = "swarm-host"
	// joining is how many of a process's agents enrol at a time.
	joining = 8
)

// hostConfig is what one process of a swarm is told.
type hostConfig struct {
	Options
	Dir, Socket, IP, Join, Token, Events string
}

// process is one of a swarm's.
type process struct {
	hostConfig
	events *os.File
	// muted is set once a node has fallen silent.
	muted atomic.Bool
}

// Main makes this process one of a swarm's, if Start began it as one. Otherwise it returns.
func Main() {
	if len(os.Args) == 3 && os.Args[1] == hostCommand {
		fmt.Fprintln(os.Stderr, runProcess(os.Args[2]))
		os.Exit(1)
	}
}

func runProcess(configPath string) error {
	p := &process{}
	data, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &p.hostConfig); err != nil {
		return err
	}
	if p.events, err = os.OpenFile(p.Events, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
		return err
	}
	// The rig takes a daemon to have started once its socket listens.
	socket, err := net.Listen("unix", p.Socket)
	if err != nil {
		return err
	}
	defer socket.Close()
	group, ctx := errgroup.WithContext(context.Background())
	turns := make(chan struct{}, joining)
	for i, name := range p.Names {
		n := &node{process: p, name: name, random: rand.New(rand.NewPCG(p.Faults.Seed, uint64(i)<<32|uint64(net.ParseIP(p.IP).To4()[3])))}
		n.joined = sync.OnceFunc(func() {
			n.record(Event{Kind: Joined})
			<-turns
		})
		select {
		case turns <- struct{}{}:
			group.Go(func() error { return fmt.Errorf("the agent %s ended: %w", name, n.run(ctx)) })
		case <-ctx.Done():
		}
	}
	return group.Wait()
}

// node is one agent of a swarm.
type node struct {
	*process
	name   string
	joined func()
	silent atomic.Bool

	mutex  sync.Mutex
	random *rand.Rand
}

func (n *node) run(ctx context.Context) error {
	dir := filepath.Join(n.Dir, n.name)
	stop, err := n.supervise(dir)
	if err != nil {
		return err
	}
	defer stop()
	config := agent.Config{
		// Being private is what turns gossip off.
		Config: host.Config{
			Name: n.name, DataDir: dir, Bind: n.IP + ":0", Join: []string{n.Join}, TokenFile: n.Token, Socket: n.Socket, Private: true,
			Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})).With("node", n.name),
		},
		// All the nodes have one machine's memory and disk to look at.
		GaugeInterval: time.Minute,
		CPUs:          &n.CPUs, Link: n.link,
	}
	return agent.Run(ctx, config)
}

// record appends an event in one write, which the other processes' do not split.
func (n *node) record(event Event) {
	event.Node = n.name
	line, _ := json.Marshal(event)
	_, _ = n.events.Write(append(line, '\n'))
}

func (n *node) chance() float64 {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.random.Float64()
}
