package maui

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/cmd/torque"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/maui"
)

// nodeFacts is all that is shown of nodes.
type nodeFacts struct {
	nodes    []*api.NodeStatus
	queues   []*api.Queue
	bookings []maui.Booking
}

func (c call) nodeFacts(ctx context.Context) (f nodeFacts, err error) {
	p, err := c.policy(ctx)
	if err != nil {
		return f, err
	}
	if f.nodes, err = c.nodes(ctx); err != nil {
		return f, err
	}
	f.queues = p.Queues
	f.bookings, err = c.bookings(ctx, f.nodes, false)
	return f, err
}

func (f nodeFacts) named(name string) (*api.NodeStatus, error) {
	if i := slices.IndexFunc(f.nodes, func(node *api.NodeStatus) bool { return node.Name == name }); i >= 0 {
		return f.nodes[i], nil
	}
	return nil, fmt.Errorf("cannot locate node '%s'", name)
}

func checknode(ctx context.Context, c call) error {
	f, err := c.nodeFacts(ctx)
	if err != nil {
		return err
	}
	return c.each(func(name string) error {
		node, err := f.named(name)
		if err == nil {
			c.page().CheckNode(node, f.queues, f.bookings)
		}
		return err
	})
}

// list is an option's values, which Maui joins by colons.
func (c call) list(letter byte) []string {
	text, given := c.options[letter]
	if !given {
		return nil
	}
	return strings.Split(strings.ReplaceAll(text, ",", ":"), ":")
}

// value reads an option, or gives the zero value if it is absent.
func value[T any](c call, letter byte, parse func(string) (T, error)) (v T, err error) {
	if text, given := c.options[letter]; given {
		if v, err = parse(text); err != nil {
			return v, torque.Usagef("-%c: %w", letter, err)
		}
	}
	return v, nil
}

func parseCount(text string) (uint32, error) {
	return pbs.ParseCount(strings.TrimPrefix(text, ">="), 0, math.MaxUint32)
}

func showbf(ctx context.Context, c call) error {
	duration, durationErr := value(c, 'd', units.ParseDuration)
	nodes, nodesErr := value(c, 'n', parseCount)
	procs, procsErr := value(c, 'r', parseCount)
	megabytes, memoryErr := value(c, 'm', parseCount)
	if err := cmp.Or(durationErr, nodesErr, procsErr, memoryErr); err != nil {
		return err
	}
	spec := &api.JobSpec{
		Name: "showbf", Queue: c.options['c'], Account: c.options['a'], Qos: c.options['q'],
		Resources: &api.Resources{Chunks: []*api.Chunk{{Count: 1, Cpus: 1, MemBytes: uint64(megabytes) << 20, Features: c.list('f')}}},
	}
	if err := c.identify(spec); err != nil {
		return err
	}
	response, err := torque.Ask(ctx, c.Call, api.BatchClient.ListOpenings, &api.ListOpeningsRequest{Spec: spec, Ownerless: c.options.Has("A")})
	if err != nil {
		return err
	}
	page := c.page()
	page.ShowBackfill(cmp.Or(response.User, "[ALL]"), cmp.Or(response.Group, "[ALL]"), slices.DeleteFunc(response.Openings, func(o *api.Opening) bool {
		return o.Nodes < nodes || o.Cpus < uint64(procs) || o.UntilNs != 0 && time.Unix(0, o.UntilNs).Sub(page.Now) < duration
	}))
	return nil
}

// identify gives a job the user of -u, and the groups of -g or else of that user. The daemon knows the caller's.
func (c call) identify(spec *api.JobSpec) error {
	if spec.User, spec.Groups = c.options['u'], c.options['g']; spec.User == "" || spec.Groups != "" {
		return nil
	}
	user, err := account.ByName(spec.User)
	if err == nil {
		spec.Groups, err = user.GroupNames()
	}
	return err
}
