package swarm

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/batchd/batchd/api"
)

// supervisor answers an agent as the real one does, from memory and without processes.
type supervisor struct {
	*node
	conn net.Conn

	lock  sync.Mutex
	parts map[uint64]*part
}

type part struct {
	state    *api.PartState
	nodeFile []string
}

// supervise takes the real supervisor's lock and socket in a data directory, so that the agent starts none.
func (n *node) supervise(dataDir string) (stop func(), _ error) {
	dir := filepath.Join(dataDir, "supervisor")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	home, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(home.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		conn, err := listener.Accept()
		if _ = listener.Close(); err == nil {
			defer conn.Close()
			(&supervisor{node: n, conn: conn, parts: map[uint64]*part{}}).serve(dir)
		}
	})
	return func() {
		_ = listener.Close()
		serving.Wait()
		_ = home.Close()
	}, nil
}

func (s *supervisor) serve(scratch string) {
	reader, options := bufio.NewReader(s.conn), protodelim.UnmarshalOptions{MaxSize: api.MaxMessageBytes}
	if options.UnmarshalFrom(reader, &api.SupervisorHello{}) != nil {
		return
	}
	_, _ = protodelim.MarshalTo(s.conn, &api.SupervisorGreeting{Format: api.Format, Containment: "none", Scratch: scratch})
	var version int64
	for {
		order := &api.SupervisorOrder{}
		if options.UnmarshalFrom(reader, order) != nil {
			return
		}
		s.lock.Lock()
		if terms := order.GetRenewal().GetTerms(); terms != nil && terms.Version != version {
			version = terms.Version
			_, _ = protodelim.MarshalTo(s.conn, &api.SupervisorEvent{Event: &api.SupervisorEvent_Terms{Terms: terms}})
		}
		s.obey(order)
		s.lock.Unlock()
	}
}

func (s *supervisor) obey(order *api.SupervisorOrder) {
	p := s.parts[order.Placement]
	if p == nil && order.GetStart() == nil && order.GetStop() == nil {
		return
	} else if p == nil {
		p = &part{state: &api.PartState{Report: &api.Report{Placement: order.Placement}}}
		s.parts[order.Placement] = p
	}
	switch o := order.Order.(type) {
	case *api.SupervisorOrder_Start:
		if p.state.Report.Outcome == nil {
			s.start(p, o.Start)
		}
	case *api.SupervisorOrder_Stop:
		outcome := o.Stop.Outcome
		if outcome == nil && p.state.Launched {
			outcome = &api.Outcome{Ending: api.Ending_ENDING_EXITED, ExitCode: new(128 + int32(syscall.SIGTERM)), Signal: uint32(syscall.SIGTERM)}
		} else if outcome == nil {
			outcome = &api.Outcome{Ending: api.Ending_ENDING_STOPPED}
		}
		p.end(outcome)
	case *api.SupervisorOrder_Suspension:
		p.state.Suspension, p.state.Frozen, p.state.Report.Frozen = o.Suspension, o.Suspension != 0, o.Suspension
	case *api.SupervisorOrder_Note:
		p.state.Note = o.Note
	case *api.SupervisorOrder_Forget:
		delete(s.parts, order.Placement)
		return
	default:
		return
	}
	s.tell(p)
}

func (s *supervisor) tell(p *part) {
	_, _ = protodelim.MarshalTo(s.conn, &api.SupervisorEvent{Event: &api.SupervisorEvent_Part{Part: p.state}})
}

func (s *supervisor) start(p *part, order *api.StartOrder) {
	if spec := order.Spec; spec != nil && !p.state.Report.Ready {
		p.state.Report.Ready, p.state.Note, p.nodeFile = true, spec.Note, strings.Fields(string(spec.Files[0].Data))
	}
	if order.Launch == nil || p.state.Launched {
		return
	}
	p.state.Launched, p.state.Report.StartedAtNs = true, time.Now().UnixNano()
	const idVariable = "BATCHD_JOB_ID="
	env := order.Launch.Program.Env
	id := env[slices.IndexFunc(env, func(variable string) bool { return strings.HasPrefix(variable, idVariable) })]
	s.record(Event{Kind: Launched, Job: strings.TrimPrefix(id, idVariable), NodeFile: p.nodeFile})

	var seconds float64
	_, after, _ := bytes.Cut(append(order.Launch.Script, strings.Join(order.Launch.Program.Args, " ")...), []byte("sleep "))
	_, _ = fmt.Sscan(string(after), &seconds)
	time.AfterFunc(time.Duration(seconds*float64(time.Second)), func() {
		s.lock.Lock()
		defer s.lock.Unlock()
		if p.end(&api.Outcome{Ending: api.Ending_ENDING_EXITED, ExitCode: new(int32(0)), Undisturbed: true}) {
			s.tell(p)
		}
	})
}

// end reports false for a part that has ended already.
func (p *part) end(outcome *api.Outcome) bool {
	if p.state.Report.Outcome != nil {
		return false
	}
	p.state.Report.Outcome, outcome.EndedAtNs = outcome, time.Now().UnixNano()
	return true
}
