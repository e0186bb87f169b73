package maui

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/cmd/torque"
	"github.com/batchd/batchd/fsm/policy"
)

func diagnose(ctx context.Context, c call) error {
	mode, err := c.mode("pfqjnrQ")
	switch {
	case err != nil:
		return err
	case mode == 0:
		return torque.Usagef("an option must say what to diagnose")
	case len(c.operands) > 0 && strings.IndexByte("pfq", mode) >= 0:
		return torque.Usagef("-%c takes no operand", mode)
	}
	return map[byte]func(context.Context, call) error{
		'p': diagnosePriority, 'f': diagnoseFairshare, 'q': diagnoseBlocked, 'j': diagnoseJobs, 'n': diagnoseNodes, 'r': diagnoseReservations, 'Q': diagnoseQOS,
	}[mode](ctx, c)
}

func diagnosePriority(ctx context.Context, c call) error {
	line, err := c.line(ctx, &api.ListLineRequest{Parts: true})
	if err == nil {
		c.page().DiagnosePriority(line)
	}
	return err
}

func diagnoseFairshare(ctx context.Context, c call) error {
	p, err := c.policy(ctx)
	if err != nil {
		return err
	}
	response, err := torque.Ask(ctx, c.Call, api.BatchClient.ListShares, &api.ListSharesRequest{})
	if err == nil {
		c.page().DiagnoseFairshare(p.Fairshare, response.Shares)
	}
	return err
}

func diagnoseBlocked(ctx context.Context, c call) error {
	line, err := c.line(ctx, &api.ListLineRequest{Reasons: true})
	if err == nil {
		c.page().DiagnoseBlocked(line)
	}
	return err
}

func diagnoseJobs(ctx context.Context, c call) error {
	if len(c.operands) > 0 {
		e, err := c.explain(ctx, c.operands[0])
		if err == nil {
			c.page().DiagnoseJobs([]*api.LineEntry{{Job: e.Job}})
		}
		return err
	}
	line, err := c.line(ctx, &api.ListLineRequest{})
	if err == nil {
		c.page().DiagnoseJobs(slices.Concat(line.Active, line.Idle, line.Blocked))
	}
	return err
}

func diagnoseNodes(ctx context.Context, c call) error {
	f, err := c.nodeFacts(ctx)
	if err == nil && len(c.operands) > 0 {
		var node *api.NodeStatus
		node, err = f.named(c.operands[0])
		f.nodes = []*api.NodeStatus{node}
	}
	if err == nil {
		c.page().DiagnoseNodes(f.nodes, f.queues, f.bookings)
	}
	return err
}

func diagnoseReservations(ctx context.Context, c call) error {
	bookings, err := c.namedBookings(ctx)
	if err == nil {
		c.page().ShowReservations(bookings, true)
	}
	return err
}

func diagnoseQOS(ctx context.Context, c call) error {
	p, err := c.policy(ctx)
	if err != nil {
		return err
	}
	if len(c.operands) > 0 {
		if p.Qos = []*api.Qos{policy.Named(p.Qos, c.operands[0])}; p.Qos[0] == nil {
			return fmt.Errorf("cannot locate QOS '%s'", c.operands[0])
		}
	}
	c.page().DiagnoseQOS(p.Qos)
	return nil
}
