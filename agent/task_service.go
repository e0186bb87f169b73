package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
)

const maxStartPoll = 50 * time.Millisecond

// taskService runs commands inside this node's parts, for their owners.
type taskService struct{ *agent }

func checkOwner(user string, job *api.Job) error {
	if owner := job.Spec.User; owner != user {
		return connect.Errorf(connect.CodePermissionDenied, "job %s belongs to %s, and only its owner may run commands in it", job.ID(), owner)
	}
	return nil
}

func (s taskService) ownPart(ctx context.Context, user string, job *api.JobRef) (*livePart, error) {
	if job == nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, "the call names no job")
	}
	part, err := s.livePart(ctx, job.ID())
	if err != nil {
		return nil, err
	}
	return part, checkOwner(user, part.Job)
}

func (s taskService) GetParts(ctx context.Context, request *api.GetPartsRequest) (*api.GetPartsResponse, error) {
	user, err := host.AccountOf(ctx, s.daemon.Identity.Host())
	if err != nil {
		return nil, err
	}
	part, err := s.ownPart(ctx, user.Name, request.Job)
	if err != nil {
		return nil, err
	}
	return &api.GetPartsResponse{Parts: part.Job.Run.GetParts(), NodeCount: part.NodeCount}, nil
}

// Attach only passes messages. The task's files are worked by its claim, which a stream that is stuck cannot hold up.
func (s taskService) Attach(ctx context.Context, stream api.TasksAttachServerStream) error {
	user, err := host.AccountOf(ctx, s.daemon.Identity.Host())
	if err != nil {
		return err
	}
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	ctx, broken := context.WithCancel(ctx)
	defer broken()
	visit := &visit{ctx: ctx, first: first, in: make(chan *api.TaskInput), out: make(chan *api.TaskOutput), ended: make(chan error, 1)}
	if err := s.admit(user.Name, visit); err != nil {
		return err
	}
	// Returning closes the stream, which ends this goroutine's Receive.
	go func() {
		input, err := stream.Receive()
		for ; err == nil; input, err = stream.Receive() {
			send(ctx, visit.in, input)
		}
		if errors.Is(err, io.EOF) {
			close(visit.in)
		} else {
			broken()
		}
	}()
	for {
		select {
		case output := <-visit.out:
			if err := stream.Send(output); err != nil {
				return err
			}
		case err := <-visit.ended:
			return err
		}
	}
}

// admit finds the task that a visit is for, and claims it.
func (s taskService) admit(user string, v *visit) error {
	target := v.first.Target
	if target.GetJob() == nil {
		return connect.NewError(connect.CodeInvalidArgument, "the first message names no job")
	}
	placement, id := target.Placement, target.Id
	switch {
	case target.GetScript():
		id = supervisor.ScriptTask
	case !target.Resume:
		part, err := s.ownPart(v.ctx, user, target.Job)
		if err != nil {
			return err
		} else if len(target.GetCommand().GetArgs()) == 0 {
			return connect.NewError(connect.CodeInvalidArgument, "the task has no command")
		}
		placement, v.program = part.Placement, part.task(target.GetCommand(), target.Terminal)
	}
	var refusal error
	if err := s.ask(s.running, func() {
		p := s.node.parts[placement]
		if refusal = s.node.admitTask(p, id, user, target); refusal == nil {
			s.claimTask(p, id, v)
		}
	}); err != nil {
		return err
	}
	return refusal
}

// admitTask needs no word from the leader for a task that has begun. It launches an interactive job's script.
func (n *node) admitTask(p *part, id, user string, target *api.TaskTarget) error {
	job := target.Job.ID()
	over := connect.Errorf(connect.CodeFailedPrecondition, "job %s is not running on %s", job, n.name)
	if p == nil || p.note == nil || p.note.Job.ID() != job {
		return over
	}
	switch err := checkOwner(user, p.note.Job); {
	case err != nil || p.claims[id] != nil:
		return err
	case target.Resume:
		return connect.Errorf(connect.CodeFailedPrecondition, "%s ended the command while its client was out of reach", n.name)
	case p.outcome() != nil || p.unwanted():
		return over
	case !target.GetScript():
		return nil
	case p.assignment != nil && (!p.assignment.Job.Spec.Interactive || p.assignment.Rank > 0):
		return connect.Errorf(connect.CodeFailedPrecondition, "job %s has no interactive command on %s", job, n.name)
	case !n.attach(p.placement, target.Terminal):
		return connect.Errorf(connect.CodeUnavailable, "job %s is not ready on %s", job, n.name)
	}
	return nil
}

// awaitScript returns once a launched script has started, so that one that cannot start uses up none of its client's input.
func (a *agent) awaitScript(ctx context.Context, p *part) error {
	for wait := time.Millisecond; ; wait = min(wait*3/2, maxStartPoll) {
		var report *api.Report
		if err := a.ask(ctx, func() { report = p.state.GetReport() }); err != nil || report.GetStartedAtNs() != 0 {
			return err
		}
		if outcome := report.GetOutcome(); outcome != nil {
			return errors.New("the job did not start: " + outcome.Message)
		}
		pause(ctx, wait)
	}
}
