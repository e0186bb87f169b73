package torque

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/pbs"
)

const pbsnodesUsage = `[-a] [-x | -F json [-S -j]] [node | :feature]...
       pbsnodes -l [-n] [state] [node | :feature]...
       pbsnodes {-o [-N note] | -c | -r | -N note} {node | :feature}...`

func pbsnodes(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("aC:cF:jlnN:oqrs:Svx")
	if options.Has("C") {
		options['N'] = options['C']
	}
	switch {
	case err != nil:
		return err
	case options.Has("F") && !strings.EqualFold(options['F'], "json"):
		return Usagef("-F takes only json")
	case options.Has("Sj") && !options.Has("F"):
		return Usagef("-S and -j need -F json: batchd nodes gives a table")
	case options.Has("o") && options.Has("cr"), options.Has("l") && options.Has("ocrN"), options.Has("n") && !options.Has("l"):
		return Usagef("conflicting options")
	case options.Has("ocrN") && len(operands) == 0:
		return Usagef("a node's name is missing")
	}
	c.ignore(options, "qs", "batchd does not act on it")
	inState := pbs.NodeFilter("")
	if options.Has("l") && len(operands) > 0 && pbs.NodeFilter(operands[0]) != nil {
		inState, operands = pbs.NodeFilter(operands[0]), operands[1:]
	}
	nodes, err := namedNodes(ctx, c, operands)
	switch {
	case err != nil:
		return err
	case options.Has("ocrN"):
		return markNodes(ctx, c, options, nodes)
	case !options.Has("l"):
		return showNodes(ctx, c, options, nodes)
	}
	for _, node := range nodes {
		if inState(node) {
			pbs.WriteNodeLine(c.Out, node, options.Has("n"))
		}
	}
	return nil
}

// namedNodes gives the nodes of each name or :feature, or all if there are no operands.
func namedNodes(ctx context.Context, c *Call, operands []string) (named []*api.NodeStatus, err error) {
	response, err := Ask(ctx, c, api.BatchClient.ListNodes, &api.ListNodesRequest{})
	if err != nil || len(operands) == 0 {
		return response.GetNodes(), err
	}
	byWord := map[string][]*api.NodeStatus{":ALL": response.Nodes}
	for _, node := range response.Nodes {
		byWord[node.Name] = []*api.NodeStatus{node}
		for _, feature := range node.Facts.GetCapacity().GetFeatures() {
			byWord[":"+feature] = append(byWord[":"+feature], node)
		}
	}
	for _, operand := range operands {
		if byWord[operand] == nil {
			// Torque's pbsnodes exits with 1, not with the error's number.
			return nil, fmt.Errorf("%s MSG=cannot locate specified node %s", pbs.ErrUnknownNode.Error(), operand)
		}
		named = append(named, byWord[operand]...)
	}
	return named, nil
}

func showNodes(ctx context.Context, c *Call, options Options, nodes []*api.NodeStatus) error {
	site, err := c.Site(ctx)
	if err != nil {
		return err
	}
	format := pbs.Unwrapped
	if options.Has("F") {
		format = pbs.JSON
	} else if options.Has("x") {
		format = pbs.XML
	}
	sheet := pbs.NewSheet(c.Out, pbs.Nodes, format, site, time.Now())
	write := sheet.Node
	if options.Has("Sj") {
		write = sheet.NodeSummary
	}
	for _, node := range nodes {
		if err := write(node); err != nil {
			return err
		}
	}
	return sheet.End()
}

// markNodes drains or resumes. A note is the reason for draining, so only a node that is offline has one.
func markNodes(ctx context.Context, c *Call, options Options, nodes []*api.NodeStatus) error {
	request := &api.ControlNodesRequest{Key: client.NewKey(), Action: api.NodeAction_NODE_ACTION_DRAIN, Reason: options['N']}
	if request.Reason == "n" {
		request.Reason = ""
	}
	inService := func(node *api.NodeStatus) bool { return node.Drained == "" }
	switch {
	case options.Has("cr"):
		if request.Action = api.NodeAction_NODE_ACTION_RESUME; request.Reason != "" {
			c.ignore(options, "N", "only a node that is offline has a note")
		}
	case !options.Has("N"):
		nodes = slices.DeleteFunc(nodes, func(node *api.NodeStatus) bool { return !inService(node) })
	case !options.Has("o") && request.Reason == "":
		nodes = slices.DeleteFunc(nodes, inService)
	case !options.Has("o") && slices.ContainsFunc(nodes, inService):
		return errors.New("only a node that is offline has a note: add -o")
	}
	for _, node := range nodes {
		request.Names = append(request.Names, node.Name)
	}
	_, err := Ask(ctx, c, api.BatchClient.ControlNodes, request)
	return Refusal(err, pbs.ErrUnknownNode)
}
