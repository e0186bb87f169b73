package server

import (
	"context"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const (
	maxEntryBytes = 512 << 10
	maxWaiting    = 4096
	lingerTime    = 5 * time.Millisecond
	maxLingering  = 16
	// commandsField is the number of Entry.commands.
	commandsField = 3
)

var errLeadershipLost = connect.NewError(connect.CodeUnavailable, "the leader changed")

// proposer groups all waiting commands into one Raft entry. What
// arrives while one entry commits makes the next, so an idle cluster pays no delay.
type proposer struct {
	raft    *consensus
	waiting chan proposal
	// term ends when this server stops leading.
	term context.Context
	// follow, if set, may add a last command to an entry, with what to do once that has been applied or has failed.
	follow func(*api.Entry) (*api.Command, func())
	// unhurried reports whether no job is waiting for room.
	unhurried func() bool
	// submitted is when the last submissions came, the oldest first.
	submitted [3]time.Time
}

type proposal struct {
	command *api.Command
	// data is the command as the log holds it.
	data []byte
	// done runs in the proposer's goroutine, and must not block.
	done func(fsm.Answer)
}

// send queues a command behind those already sent. done may never run if the term ends.
func (p *proposer) send(ctx context.Context, command *api.Command, done func(fsm.Answer)) error {
	data, err := proto.Marshal(command)
	if err != nil {
		return err
	}
	select {
	case p.waiting <- proposal{command, data, done}:
		return nil
	case <-p.term.Done():
		return errLeadershipLost
	case <-ctx.Done():
		return ctx.Err()
	}
}

// propose returns once the command is applied here. After an unavailable error its outcome is unknown.
func (p *proposer) propose(ctx context.Context, command *api.Command) (*api.Result, error) {
	answered := make(chan fsm.Answer, 1)
	if err := p.send(ctx, command, func(answer fsm.Answer) { answered <- answer }); err != nil {
		return nil, err
	}
	select {
	case answer := <-answered:
		return answer.Result, answer.Err
	case <-p.term.Done():
		return nil, errLeadershipLost
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *proposer) run() {
	for {
		select {
		case first := <-p.waiting:
			p.commit(p.gather(first, time.Now()))
		case <-p.term.Done():
			return
		}
	}
}

func (p *proposer) gather(first proposal, now time.Time) (batch []proposal, data []byte) {
	entry := &api.Entry{Format: api.Format, TimeNs: now.UnixNano()}
	data, _ = proto.Marshal(entry)
	add := func(next proposal) {
		if next.command.GetSubmit() != nil {
			p.submitted = [...]time.Time{p.submitted[1], p.submitted[2], time.Now()}
		}
		batch, entry.Commands = append(batch, next), append(entry.Commands, next.command)
		data = protowire.AppendBytes(protowire.AppendTag(data, commandsField, protowire.BytesType), next.data)
	}
	add(first)
	p.linger(first, add)
	for len(p.waiting) > 0 && len(data) < maxEntryBytes {
		add(<-p.waiting)
	}
	if p.follow == nil {
		return batch, data
	}
	if command, done := p.follow(entry); command != nil {
		encoded, _ := proto.Marshal(command)
		add(proposal{command, encoded, func(fsm.Answer) { done() }})
	}
	return batch, data
}

// linger lets reports wait for the next of a stream of submissions, and so share its fsync, if no job is waiting for the room that they free.
func (p *proposer) linger(first proposal, add func(proposal)) {
	if first.command.GetReport() == nil || time.Since(p.submitted[0]) > 4*lingerTime || !p.unhurried() {
		return
	}
	timeout := time.NewTimer(lingerTime)
	defer timeout.Stop()
	for range maxLingering {
		select {
		case next := <-p.waiting:
			if add(next); next.command.GetReport() == nil {
				return
			}
		case <-timeout.C:
			return
		}
	}
}

func (p *proposer) commit(batch []proposal, entry []byte) {
	var answers []fsm.Answer
	if future := p.raft.Apply(entry, 0); await(p.term, future) == nil {
		answers, _ = future.Response().([]fsm.Answer)
	}
	answerAll(batch, answers)
}

// answerAll takes nil for an entry whose outcome is unknown.
func answerAll(batch []proposal, answers []fsm.Answer) {
	for i, proposal := range batch {
		if answers == nil {
			proposal.done(fsm.Answer{Err: errLeadershipLost})
		} else {
			proposal.done(answers[i])
		}
	}
}
