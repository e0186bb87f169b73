package sched

import (
	"errors"
	"fmt"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// ErrNoNodes means that nothing can be said of a request, because no node offers a CPU yet.
var ErrNoNodes = errors.New("the cluster has no nodes yet")

// Feasible says why a resolved request could not run even if every node were up and idle.
func Feasible(v *fsm.View, spec *api.JobSpec) error {
	most, err := aloneWithinLimits(v.Policy, spec)
	if err != nil {
		return err
	}
	if chunks := spec.Resources.Chunks; len(chunks) == 1 && chunks[0].Count == 1 && spec.Reservation == "" {
		// Most requests are settled by the first node, with no need for a pool.
		features := policy.Queue(v.Policy, spec.Queue).GetFeatures()
		exclusive, _ := sharingOf(v.Policy, spec)
		for node := range v.Nodes() {
			if suits(node, chunks[0], features) && (!exclusive || int64(node.Total().CPUs) <= most.cpus) {
				return nil
			}
		}
	}
	c := newCluster(v)
	return feasibleIn(c.idlePool(c.all), spec, most)
}

// aloneWithinLimits refuses a job that by itself is past a hard limit, and gives the most that the limits allow.
// A limit of no jobs at all is how an operator pauses a party, so it refuses nothing.
func aloneWithinLimits(p *api.Policy, spec *api.JobSpec) (most allowance, err error) {
	r := request{spec: spec, totals: spec.Resources.Totals()}
	asks := r.amount()
	asks.Jobs, most = 0, unlimited
	for _, party := range fsm.Parties(spec) {
		limits := party.Limits(p)
		if party.Name == "" || limits == nil {
			continue
		}
		if x := exceeded(party, limits, fsm.Amount{}, asks, hard); x != nil {
			return allowance{}, fmt.Errorf("it needs %s, but the limit of %s is %s", x.amount(x.asks), party, x.amount(x.limit))
		}
		most = most.least(allowed(limits, fsm.Amount{}, hard))
	}
	return most, nil
}

// suits reports whether a node, when idle, could hold one share of a chunk.
func suits(node *fsm.Node, c *api.Chunk, queueFeatures []string) bool {
	return roomOf(node.Total()).covers(shareRoom(c)) && (c.Host == "" || c.Host == node.Name) && hasFeatures(node, c.Features) && hasFeatures(node, queueFeatures)
}

func hasFeatures(node *fsm.Node, features []string) bool {
	return !slices.ContainsFunc(features, func(f string) bool { return !slices.Contains(node.Facts.GetCapacity().GetFeatures(), f) })
}

func feasibleIn(idle *pool, spec *api.JobSpec, most allowance) error {
	if len(idle.nodes) == 0 {
		return ErrNoNodes
	}
	s := idle.request(&api.Job{Spec: spec}).in(idle)
	if s.most = s.most.least(most); s.fit() != nil {
		return nil
	}
	if s.most.cpus = unlimited.cpus; s.exclusive && s.fit() != nil {
		return fmt.Errorf("it would have whole nodes, and all their CPUs count against its limit of %d", most.cpus)
	}
	switch need, c, found := s.shortage(); {
	case c == nil:
		return fmt.Errorf("it needs %s, and the nodes cannot provide that together", need)
	case spec.Reservation != "":
		return fmt.Errorf("it needs %s, but the reservation %s has only %d", need, spec.Reservation, found)
	case found == 0:
		return fmt.Errorf("it needs %s, but %s", need, s.lack(c))
	default:
		return fmt.Errorf("it needs %s, but the cluster has only %d", need, found)
	}
}

// lack says what no node has of a chunk's needs.
func (s search) lack(c *api.Chunk) string {
	p, features := s.pool, slices.Concat(s.queue.GetFeatures(), c.Features)
	if _, ok := p.position(c.Host); c.Host != "" && !ok {
		return fmt.Sprintf("no node named %.200q runs jobs", c.Host)
	}
	for _, feature := range features {
		if p.featureIndex()[feature] == nil {
			return fmt.Sprintf("no node has the feature %.200q", feature)
		}
	}
	var most room
	for i, node := range p.nodes {
		if total := p.total[i]; suits(node, &api.Chunk{Cpus: 1, Host: c.Host}, features) {
			most = room{max(most.cpus, total.cpus), max(most.gpus, total.gpus), max(most.mem, total.mem)}
		}
	}
	such := "no node"
	if len(features) > 0 || c.Host != "" {
		such = "no such node"
	}
	switch each := shareRoom(c); {
	case most.cpus == 0:
	case most.cpus < each.cpus:
		return fmt.Sprintf("%s has more than %s", such, count(most.cpus, "CPU"))
	case most.gpus == 0 && each.gpus > 0:
		return such + " has a GPU"
	case most.gpus < each.gpus:
		return fmt.Sprintf("%s has more than %s", such, count(most.gpus, "GPU"))
	case most.mem < each.mem:
		return fmt.Sprintf("%s has more than %s of memory", such, units.FormatSize(uint64(most.mem)))
	}
	return "no node has all of that"
}
