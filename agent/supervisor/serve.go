package supervisor

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/cgroup"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
)

const helloTimeout = 5 * time.Second

// supervisor routes an agent's orders to parts, and their states back.
type supervisor struct {
	home     *os.File
	journal  *journal
	scratch  *scratch
	tree     *cgroup.Tree
	cores    *cgroup.Cores
	children *children
	// node is the latest agent's hello.
	node atomic.Pointer[api.SupervisorHello]
	// changed wakes serve when it may be time to exit.
	changed chan struct{}

	mu    sync.Mutex
	agent *link
	parts map[uint64]*part
	// working counts the parts that are alive, and the goroutines that run parts' steps.
	working int
	// lapsed is what the parts have been told of the lease.
	lease      lease.Lease
	lapsed     bool
	leaseTimer *time.Timer
}

type arrival struct {
	link  *link
	hello *api.SupervisorHello
	// binary is the agent's, if it sent it.
	binary *os.File
}

// acceptAgent leaves the hello empty if the agent has gone again.
func acceptAgent(listener net.Listener) (arrival, error) {
	conn, err := listener.Accept()
	if err != nil {
		return arrival{}, err
	}
	a := arrival{link: newLink(conn.(*net.UnixConn)), hello: &api.SupervisorHello{}}
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	if a.link.receive(a.hello) != nil {
		a.hello.Reset()
	}
	_ = conn.SetReadDeadline(time.Time{})
	for _, file := range a.link.takeFiles(1) {
		a.binary = file
	}
	return a, nil
}

// serve returns when there is no agent and no part is alive. An agent that arrives
// just then finds its connection closed, and starts another supervisor.
func (s *supervisor) serve(listener *net.UnixListener, first arrival, terminated <-chan os.Signal) {
	arrivals := make(chan arrival)
	go acceptAgents(listener, arrivals)
	defer listener.Close()
	current := first.link
	var reading <-chan struct{}
	// After an upgrade the agent has yet to connect again.
	if current != nil {
		reading = s.attach(first, nil)
	}
	check := time.NewTicker(time.Second)
	defer check.Stop()
	for ending := false; ; {
		select {
		case a := <-arrivals:
			if ending {
				a.link.close()
				continue
			}
			if reading != nil {
				// Orders that the last agent has sent take effect first.
				_ = current.conn.CloseRead()
				<-reading
			}
			current, reading = a.link, s.attach(a, s.upgrade(listener, a))
		case <-reading:
			reading = nil
		case <-terminated:
			ending = true
			if reading != nil {
				_ = current.conn.CloseRead()
				<-reading
				reading = nil
			}
			s.loseAll("the node's supervisor was told to end")
		case <-check.C:
			// A timer does not count the time that the machine sleeps.
			s.checkLease()
			var stat unix.Stat_t
			if reading == nil && unix.Fstat(homeFD, &stat) == nil && stat.Nlink == 0 {
				// No agent can ever reach these jobs again.
				s.loseAll("the node's data directory was removed")
			}
		case <-s.changed:
		}
		s.mu.Lock()
		idle := reading == nil && s.working == 0
		s.mu.Unlock()
		if idle {
			return
		}
	}
}

// acceptAgents ends with the process.
func acceptAgents(listener net.Listener, arrivals chan<- arrival) {
	for {
		a, err := acceptAgent(listener)
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Descriptors have run out, which passes.
			time.Sleep(100 * time.Millisecond)
		case a.hello.Format == 0:
			a.link.close()
		default:
			arrivals <- a
		}
	}
}

// attach greets an agent and follows its orders. The channel closes when it has gone.
func (s *supervisor) attach(a arrival, upgradeErr error) <-chan struct{} {
	closeFiles(a.binary)
	s.node.Store(a.hello)
	greeting := &api.SupervisorGreeting{
		Format: api.Format, Pid: int32(os.Getpid()), Containment: string(s.tree.Kind), Scratch: s.scratch.path, Warnings: s.warnings(a.hello),
	}
	if upgradeErr != nil {
		greeting.Warnings = append(greeting.Warnings, "the supervisor keeps its binary until the agent next starts: "+upgradeErr.Error())
	}
	s.mu.Lock()
	greeting.Terms = s.lease.Terms
	for _, p := range s.parts {
		if p.published != nil {
			greeting.Parts = append(greeting.Parts, p.published)
		}
	}
	a.link.send(greeting)
	s.agent = a.link
	s.mu.Unlock()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		for order := new(api.SupervisorOrder); a.link.receive(order) == nil; order = new(api.SupervisorOrder) {
			s.dispatch(order, a.link)
		}
		s.mu.Lock()
		s.agent = nil
		s.mu.Unlock()
		a.link.close()
	}()
	return gone
}

func (s *supervisor) warnings(node *api.SupervisorHello) (warnings []string) {
	if s.tree.Kind != cgroup.ProcessGroup && !s.tree.CanLimit {
		warnings = append(warnings, "jobs' memory is not limited, because the memory cgroup controller is not available")
	}
	if !s.tree.CanHide && node.Gpus > 0 && len(node.DetectedGpus) > 0 {
		warnings = append(warnings, "only CUDA_VISIBLE_DEVICES keeps jobs off each other's GPUs, because there is no device cgroup")
	}
	return warnings
}

func (s *supervisor) dispatch(order *api.SupervisorOrder, from *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if capacity := order.GetCapacity(); capacity != nil {
		node := api.Shallow(s.node.Load())
		node.Cpus, node.Gpus = capacity.Cpus, capacity.Gpus
		s.node.Store(node)
		return
	}
	if renewal := order.GetRenewal(); renewal != nil {
		s.renew(renewal)
		return
	}
	if order.GetStart() != nil {
		// A process that was itself held up may come here before the lease's timer does.
		s.judgeLease()
	}
	p := s.parts[order.Placement]
	if p == nil && (order.GetStart() != nil || order.GetStop() != nil) {
		p = s.addPart(order.Placement, nil)
	}
	if p != nil {
		p.post(func() { p.obey(order, from) })
	} else if task := order.GetTask(); task != nil {
		call{from, task.Call}.fail("the job is not on this node")
	}
}

func (s *supervisor) loseAll(cause string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.parts {
		p.post(func() { p.stop(&api.Outcome{Ending: api.Ending_ENDING_LOST, Message: cause}) })
	}
}
