package server

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func foundCommand() *api.Command {
	op := &api.FoundOp{Founding: &api.Founding{}, Server: &api.Server{}, Policy: must(policy.Parse(""))}
	return &api.Command{Op: &api.Command_Found{Found: op}}
}

func submitCommand(spec *api.JobSpec) *api.Command {
	spec.User, spec.Queue, spec.Resources = "ann", "batch", &api.Resources{}
	return &api.Command{Op: &api.Command_Submit{Submit: &api.SubmitOp{Spec: spec}}}
}

// loneLeader gives a proposer, not yet running, on a Raft of one in memory.
func loneLeader(t *testing.T, term context.Context) *proposer {
	const quick = 5 * time.Millisecond
	config, store, snapshots := raft.DefaultConfig(), raft.NewInmemStore(), raft.NewInmemSnapshotStore()
	config.LocalID, config.LogOutput = "s", io.Discard
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = quick, quick, quick
	address, transport := raft.NewInmemTransport("")
	if err := raft.BootstrapCluster(config, store, store, snapshots, transport, raft.Configuration{Servers: []raft.Server{{ID: "s", Address: address}}}); err != nil {
		t.Fatal(err)
	}
	r := must(raft.NewRaft(config, newReplica(func(fsm.Effects) {}, defaultSnapshotBytes), store, store, snapshots, transport))
	t.Cleanup(func() { _ = r.Shutdown().Error() })
	<-r.LeaderCh()
	if err := r.Barrier(0).Error(); err != nil {
		t.Fatal(err)
	}
	return &proposer{raft: &consensus{Raft: r}, waiting: make(chan proposal, maxWaiting), term: term}
}

func TestWaitingCommandsShareAnEntryOfBoundedSize(t *testing.T) {
	p := loneLeader(t, t.Context())
	refused := &api.Command{Op: &api.Command_ControlNodes{ControlNodes: &api.ControlNodesRequest{Names: []string{"nowhere"}}}}
	large := submitCommand(&api.JobSpec{Args: []string{string(make([]byte, maxEntryBytes))}})
	commands := []*api.Command{foundCommand(), submitCommand(&api.JobSpec{}), refused, large, submitCommand(&api.JobSpec{})}
	answers, before := make(chan fsm.Answer, len(commands)), p.raft.LastIndex()
	for _, command := range commands {
		if err := p.send(t.Context(), command, func(answer fsm.Answer) { answers <- answer }); err != nil {
			t.Fatal(err)
		}
	}
	go p.run()
	var numbers []uint64
	for _, command := range commands {
		answer := <-answers
		if numbers = append(numbers, answer.Result.GetNumber()); (answer.Err != nil) != (command == refused) {
			t.Errorf("command %d is answered with %v", len(numbers), answer.Err)
		}
	}
	if entries := p.raft.LastIndex() - before; entries != 2 || !slices.Equal(numbers, []uint64{0, 1, 0, 2, 3}) {
		t.Errorf("%d entries made the jobs %v", entries, numbers)
	}
}

func TestAProposalThatCannotCommitIsToBeRepeated(t *testing.T) {
	term, end := context.WithCancel(t.Context())
	defer end()
	p := loneLeader(t, term)
	_ = p.raft.Shutdown().Error()
	go p.run()
	for _, when := range []string{"Raft refuses it", "the term is over"} {
		if _, err := p.propose(t.Context(), foundCommand()); !errors.Is(err, errLeadershipLost) {
			t.Errorf("when %s: %v", when, err)
		}
		end()
	}
}
