package sched

import (
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// tenancy is whose jobs are on each node, worked out only where a job will not share with other users.
type tenancy struct {
	surveyed bool
	// inForce is set if a placed or booked job keeps other users off.
	inForce bool
	placed  map[int][]tenant
	booked  map[int][]tenant
	// checked and indexed count the bookings that inForce and booked cover.
	checked, indexed int
}

type tenant struct {
	// job is nil for a booking.
	job         *api.Job
	user        string
	singleUser  bool
	from, until int64
}

func (p *pass) tenantsOf(node int) []tenant {
	tenants, known := p.tenancy.placed[node]
	if !known {
		for h := range p.view.Holdings(p.names[node]) {
			if job := p.view.Holder(h); job != nil {
				tenants = append(tenants, tenant{job, job.Spec.User, h.Part.SingleUser, 0, max(fsm.End(job), p.now+1)})
			}
		}
		put(&p.tenancy.placed, node, tenants)
	}
	return tenants
}

// amongTenants gives the test of whether a job that starts at a time may be on a node with the
// jobs that are there, less those that are gone by then. It is nil if everyone shares.
func (p *pass) amongTenants(r *request, from int64, gone func(*api.Job) bool) func(node int) bool {
	t := &p.tenancy
	if !t.surveyed {
		t.surveyed, t.inForce = true, slices.ContainsFunc(p.nodes, func(node *fsm.Node) bool { return node.SingleUser > 0 })
	}
	for ; t.checked < len(p.bookings); t.checked++ {
		t.inForce = t.inForce || p.bookings[t.checked].singleUser
	}
	if !t.inForce && !r.singleUser {
		return nil
	}
	for ; t.indexed < len(p.bookings); t.indexed++ {
		b := p.bookings[t.indexed]
		for _, take := range b.takes {
			put(&t.booked, take.node, append(t.booked[take.node], tenant{nil, b.spec.User, b.singleUser, b.from, b.until}))
		}
	}
	clashes := func(o tenant) bool {
		return (r.singleUser || o.singleUser) && o.user != r.spec.User && o.from < from+r.duration && from < o.until && (o.job == nil || gone == nil || !gone(o.job))
	}
	return func(node int) bool {
		return !slices.ContainsFunc(t.booked[node], clashes) && !slices.ContainsFunc(p.tenantsOf(node), clashes)
	}
}
