package swarm

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/agent"
	"github.com/batchd/batchd/api"
)

var errLost = errors.New("the link lost a message")

// link is one session of a node's, with the swarm's faults.
type link struct {
	agent.Stream
	*node
	ctx context.Context
	// again is orders that arrive a second time.
	again *api.Orders
}

func (n *node) link(ctx context.Context, stream agent.Stream) agent.Stream {
	return &link{Stream: stream, node: n, ctx: ctx}
}

// pass holds a message up, and gives how many times it arrives.
func (l *link) pass(aboutJob bool) (copies int) {
	select {
	case <-time.After(time.Duration(l.chance() * float64(l.Faults.Delay))):
	case <-l.ctx.Done():
	}
	switch chance := l.chance(); {
	case !aboutJob:
	case chance < l.Faults.Drop:
		l.record(Event{Kind: Dropped})
		_ = l.Close()
		return 0
	case chance < l.Faults.Drop+l.Faults.Repeat:
		l.record(Event{Kind: Repeated})
		return 2
	}
	return 1
}

func (l *link) Send(message *api.AgentMessage) error {
	if l.silent.Load() {
		return nil
	}
	copies := l.pass(len(message.Reports) > 0)
	if copies == 0 {
		return errLost
	}
	for range copies {
		if err := l.Stream.Send(message); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) Receive() (*api.Orders, error) {
	if orders := l.again; orders != nil {
		l.again = nil
		return orders, nil
	}
	orders, err := l.Stream.Receive()
	if err != nil {
		return nil, err
	}
	l.joined()
	if len(orders.Assignments) > 0 && l.Faults.MuteOne && l.muted.CompareAndSwap(false, true) {
		l.silent.Store(true)
		l.record(Event{Kind: Muted})
	}
	if l.silent.Load() {
		<-l.ctx.Done()
		return nil, errLost
	}
	switch l.pass(len(orders.Assignments)+len(orders.Removed) > 0) {
	case 0:
		return nil, errLost
	case 2:
		l.again = proto.CloneOf(orders)
	}
	return orders, nil
}
