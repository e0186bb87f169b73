package sched

import (
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// request is a job's needs, read against the policy and the nodes.
type request struct {
	spec   *api.JobSpec
	queue  *api.Queue
	qos    *api.Qos
	totals api.Totals
	// duration is Forever for a job without a walltime.
	duration              int64
	exclusive, singleUser bool
	// wholeCPUs is set for an exclusive job under a limit on CPUs.
	wholeCPUs int64
	// allowed is the nodes that its queue and its reservation give it, less those that it stays off.
	allowed bitmap
	// If confined, a job on several nodes must have them all from one of the sets.
	confined bool
	sets     []bitmap
}

func qosOf(p *api.Policy, spec *api.JobSpec) *api.Qos { return policy.Named(p.Qos, spec.Qos) }

func sharingOf(p *api.Policy, spec *api.JobSpec) (exclusive, singleUser bool) {
	sharing := max(p.Sharing, policy.Queue(p, spec.Queue).GetSharing(), qosOf(p, spec).GetSharing())
	return spec.Resources.Exclusive || sharing == api.Sharing_SHARING_EXCLUSIVE, spec.Resources.SingleUser || sharing == api.Sharing_SHARING_SINGLE_USER
}

func durationOf(r *api.Resources) int64 {
	if r.WalltimeSeconds == 0 {
		return fsm.Forever
	}
	return min(r.WalltimeSeconds, fsm.Forever/4/int64(time.Second)) * int64(time.Second)
}

func (c *cluster) request(job *api.Job) *request {
	spec, resources := job.Spec, job.Spec.Resources
	r := &request{spec: spec, queue: policy.Queue(c.policy, spec.Queue), qos: qosOf(c.policy, spec), totals: resources.Totals(), duration: durationOf(resources)}
	r.exclusive, r.singleUser = sharingOf(c.policy, spec)
	r.allowed = c.having(c.all, r.queue.GetFeatures())
	if spec.Reservation != "" {
		r.allowed = r.allowed.and(c.reserved(c.view.Reservation(spec.Reservation)))
	}
	if struck := c.struck[spec.User]; struck != nil {
		r.allowed = r.allowed.andNot(struck)
	}
	if avoided := fsm.Avoided(job); len(avoided) > 0 {
		r.allowed = r.allowed.andNot(c.named(avoided))
	}
	if r.totals.Chunks > 1 {
		site := r.siteSets(c.policy)
		r.confined, r.sets = len(site) > 0 || resources.NodeSet != "", c.setsWithin(site, resources.NodeSet)
	}
	return r
}

func (r *request) siteSets(p *api.Policy) []string {
	if sets := r.queue.GetNodeSets(); len(sets) > 0 {
		return sets
	}
	return p.NodeSets
}

// setsWithin is the sets that keep to one of the site's and to one of a job's own. Either may be missing.
func (c *cluster) setsWithin(site []string, own string) []bitmap {
	switch {
	case own == "":
		return c.setsOf(site)
	case len(site) == 0:
		return c.setsOf([]string{own})
	}
	key := strings.Join(site, "\x00") + "\x00" + own
	both, known := c.sets[key]
	if !known {
		for _, a := range c.setsOf(site) {
			for _, b := range c.setsOf([]string{own}) {
				if a.countShared(b) > 1 {
					both = append(both, a.and(b))
				}
			}
		}
		put(&c.sets, key, both)
	}
	return both
}

// amount is the least that the request counts for under limits.
func (r *request) amount() fsm.Amount {
	least := fsm.AmountOf(r.totals, r.fewestNodes())
	least.CPUs = max(least.CPUs, r.wholeCPUs)
	return least
}

// heldBy is what the request counts for once it has some room.
func (r *request) heldBy(takes []take) fsm.Amount {
	held := fsm.AmountOf(r.totals, len(takes))
	held.CPUs = 0
	for _, t := range takes {
		held.CPUs += t.room.cpus
	}
	return held
}

// fewestNodes is the least that the request can be placed on.
func (r *request) fewestNodes() int {
	if r.spec.Resources.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER {
		return int(r.totals.Chunks)
	}
	return 1
}
