package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/batchd/batchd/e2e/chaos/check"
	"github.com/batchd/batchd/e2e/rig"
)

const (
	serverCount = 3
	nodeCount   = 5
	// lostAfter is short, so that nodes are given up, and yet leaves a starved supervisor four seconds to freeze its jobs.
	lostAfter = 8 * time.Second
	// mountDir is the directory that hangs.
	mountDir = "mount"
)

var nodeSize = check.Size{CPUs: 4, MemMiB: 1024, GPUs: 2}

const policy = `
lost_after = %q
default_queue = "work"
[queue.work]
default = { walltime = "10m" }
[queue.probe]
[qos.urgent]
priority = 1000
preemptor = true
users = ["+"]
[qos.requeue]
preemptee = "requeue"
[qos.suspend]
preemptee = "suspend"
[qos.checkpoint]
preemptee = "checkpoint"
checkpoint_grace = "1s"
`

// options describe a run, which goes on until it has reached duration, jobs and faults.
type options struct {
	duration     time.Duration
	jobs, faults int
	kinds        []string
	seed         uint64
	keep         string
	report       io.Writer
}

// world is the cluster under test. Only the goroutine that made it starts, stops or asks after a daemon.
type world struct {
	*rig.Cluster
	options
	t      rig.T
	agents []*rig.Daemon
	// daemons is the servers, then the agents.
	daemons []*rig.Daemon
	disks   map[*rig.Daemon]rig.Disk
	began   time.Time
}

// run fails t if the cluster breaks a promise.
func run(t rig.T, o options) summary {
	w := newWorld(t, o)
	clients, faults, gauges := newClients(w), newNemesis(w), newSampler(w)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	clients.start(ctx, &running)
	for w.elapsed() < o.duration || sum(faults.counts) < o.faults || clients.acknowledged() < o.jobs {
		faults.round()
		gauges.sample(clients.acknowledged(), sum(faults.counts))
	}
	stop()
	running.Wait()
	unfinished := w.drain()
	gauges.sample(clients.acknowledged(), sum(faults.counts))
	evidence, calls := w.gather(clients)
	violations := slices.Concat(unfinished, evidence.Violations(), check.Linearize(calls), gauges.leftovers())
	s := summarize(evidence, calls, faults.counts)
	gauges.print()
	s.print(w)
	w.judge(violations)
	return s
}

func newWorld(t rig.T, o options) *world {
	w := &world{Cluster: rig.New(t, rig.Options{Hosts: true}), options: o, t: t, disks: map[*rig.Daemon]rig.Disk{}}
	if o.keep != "" {
		t.Cleanup(w.keepEvidence)
	}
	add := func(d *rig.Daemon, diskMiB int) {
		w.daemons, w.disks[d] = append(w.daemons, d), d.SmallDisk(strconv.Itoa(diskMiB)+"m")
		if first := w.daemons[0]; d != first {
			d.Args = append(d.Args, "--token-file", w.Write(d.Name+".token", w.Admin.Run("token", "create", "--role", d.Args[0])))
		}
		d.Start()
	}
	for i := range serverCount {
		server := w.Server("s" + strconv.Itoa(i+1))
		// The history needs room that grows with the jobs.
		add(server, 192+o.jobs/250)
		w.Servers = append(w.Servers, server)
		w.AwaitVoter(server)
	}
	w.Apply(fmt.Sprintf(policy, lostAfter))
	for i := range nodeCount {
		add(w.Agent("n"+strconv.Itoa(i+1), sizeFlags(nodeSize)...), 32)
	}
	w.agents = w.daemons[serverCount:]
	w.awaitHealth()
	w.Mkdir(mountDir)
	w.Mkdir("out")
	w.check(os.Chmod(w.Write("ledger", ""), 0o666))
	w.began = time.Now()
	return w
}

func sizeFlags(size check.Size) []string {
	flags := []string{"--cpus", strconv.Itoa(size.CPUs), "--gpus", strconv.Itoa(size.GPUs)}
	if size.MemMiB > 0 {
		flags = append(flags, "--mem", strconv.Itoa(size.MemMiB)+"M")
	}
	return flags
}

func (w *world) awaitHealth() {
	for _, server := range w.Servers {
		w.AwaitVoter(server)
	}
	for _, agent := range w.agents {
		w.AwaitNode(agent.Name, "up")
	}
}

func (w *world) elapsed() time.Duration { return time.Since(w.began) }

// random gives each of a run's streams of choices its own generator.
func (w *world) random(stream int) *rand.Rand { return rand.New(rand.NewPCG(w.seed, uint64(stream))) }

func (w *world) logf(format string, args ...any) {
	fmt.Fprintf(w.report, "%s %6.1fs  %s\n", time.Now().Format("15:04:05.0"), w.elapsed().Seconds(), fmt.Sprintf(format, args...))
}

// wait passes time, and fails if a daemon exits unasked meanwhile.
func (w *world) wait(d time.Duration) {
	until := time.Now().Add(d)
	w.Await("time to pass", func() bool { return time.Now().After(until) })
}

func (w *world) check(err error) {
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) keepEvidence() {
	w.check(os.MkdirAll(w.keep, 0o755))
	w.check(os.WriteFile(filepath.Join(w.keep, "ledger"), []byte(w.Read("ledger")), 0o644))
	for _, d := range w.daemons {
		own, _ := os.ReadFile(w.disks[d].Path("supervisor/log"))
		w.check(os.WriteFile(filepath.Join(w.keep, d.Name+".log"), append([]byte(d.Log()), own...), 0o644))
	}
}
