package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

const firstQueue = "batch"

func queuePath(name string) string { return "queue." + pathPart(name) }

func (d *draft) finishQueues() error {
	if len(d.queues) == 0 {
		d.queues = map[string]*api.Queue{firstQueue: {}}
	}
	for _, name := range sortedNames(d.queues) {
		q, path := d.queues[name], queuePath(name)
		q.Name = name
		d.Queues = append(d.Queues, q)
		if key, err := inheritBounds(q, &d.usualQueue); err != nil {
			return d.doc.errorAtKey(path+"."+key, fmt.Errorf("queue %s: %w", name, err))
		}
		if err := cmp.Or(
			d.finishLimits(path+".limit", &q.Limit, nil),
			d.finishLimits(path+".user_limit", &q.UserLimit, nil),
			checkKnown(d, path+".qos", "qos", d.qos, q.Qos),
			checkKnown(d, path+".route", "queue", d.queues, q.Route...),
		); err != nil {
			return err
		}
		d.finishAccess(path, &q.Access)
		if len(q.Route) > 0 {
			for _, key := range []string{"started", "priority", "features", "default", "limit", "user_limit", "qos", "sharing", "node_sets"} {
				d.warnOf(path+"."+key, "has no effect, since a routing queue holds no jobs: set it on the destinations")
			}
		}
	}
	return nil
}

// inheritBounds fills the gaps in a queue's maxima and defaults, and checks them. A usual default that is above the queue's maximum is passed over.
func inheritBounds(q, usual *api.Queue) (string, error) {
	inherit := func(own **api.Bounds, usual *api.Bounds, suits func() bool) {
		from := usual.ProtoReflect()
		for i := range from.Descriptor().Fields().Len() {
			field, before := from.Descriptor().Fields().Get(i), *own
			if len(q.Route) > 0 || !from.Has(field) || before.ProtoReflect().Has(field) {
				continue
			}
			*own = api.Shallow(cmp.Or(before, &api.Bounds{}))
			if (*own).ProtoReflect().Set(field, from.Get(field)); !suits() {
				*own = before
			}
		}
	}
	inherit(&q.Max, usual.Max, func() bool { return true })
	inherit(&q.Defaults, usual.Defaults, func() bool { _, err := checkBounds(q); return err == nil })
	return checkBounds(q)
}

// checkBounds refuses a minimum above its maximum, and defaults with which a job
// that asks for nothing would pass a maximum. It names the key at fault.
func checkBounds(q *api.Queue) (string, error) {
	nodes := uint64(cmp.Or(q.Defaults.GetNodes(), 1))
	for _, m := range measures() {
		most, bounded := m.bound(q.Max)
		if !bounded {
			continue
		}
		if least, _ := m.bound(q.Min); least > most {
			return "min." + m.key, fmt.Errorf("min %s %s is above the maximum of %s: lower the one or raise the other", m.key, m.format(least), m.format(most))
		}
		value, _ := m.bound(q.Defaults)
		if m.key == "cpus" {
			value = max(value, 1)
		}
		times, each := uint64(1), ""
		if m.perNode && nodes > 1 {
			times, each = nodes, fmt.Sprintf(" on each of %d nodes", nodes)
		}
		if value > most/times {
			return "default." + m.key, fmt.Errorf("default %s %s%s is above the maximum of %s: lower the one or raise the other", m.key, m.format(value), each, m.format(most))
		}
	}
	return "", nil
}

// checkRoutes refuses a circle of routing queues.
func (d *draft) checkRoutes() error {
	entered, left, reached := map[string]bool{}, map[string]bool{}, map[string]bool{}
	var trail []string
	var follow func(name string) error
	follow = func(name string) error {
		if left[name] {
			return nil
		}
		if trail = append(trail, name); entered[name] {
			circle := strings.Join(trail[slices.Index(trail, name):], " to ")
			return d.doc.errorAtKey(queuePath(trail[len(trail)-2])+".route", fmt.Errorf("the routes go in a circle, %.300s: take one of them out", circle))
		}
		entered[name] = true
		for _, next := range d.queues[name].Route {
			reached[next] = true
			if err := follow(next); err != nil {
				return err
			}
		}
		left[name], trail = true, trail[:len(trail)-1]
		return nil
	}
	for _, q := range d.Queues {
		if err := follow(q.Name); err != nil {
			return err
		}
	}
	for _, q := range d.Queues {
		if q.RouteOnly && !reached[q.Name] {
			d.warnOf(queuePath(q.Name)+".route_only", "keeps every job out, since no queue has a route to it")
		}
	}
	return nil
}

func (d *draft) chooseDefaultQueue() error {
	switch {
	case d.DefaultQueue != "":
		if err := checkKnown(d, "default_queue", "queue", d.queues, d.DefaultQueue); err != nil {
			return err
		}
	case len(d.Queues) == 1:
		d.DefaultQueue = d.Queues[0].Name
	case d.queues[firstQueue] != nil:
		d.DefaultQueue = firstQueue
	default:
		return fmt.Errorf("there are %d queues and none is the default: put a line such as default_queue = %q at the top", len(d.Queues), d.Queues[0].Name)
	}
	if d.queues[d.DefaultQueue].RouteOnly {
		return d.doc.errorAtKey(queuePath(d.DefaultQueue)+".route_only", fmt.Errorf("the default queue %s is route_only: set default_queue to the queue that routes to it", d.DefaultQueue))
	}
	return nil
}
