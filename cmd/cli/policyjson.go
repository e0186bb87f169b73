package cli

import (
	"cmp"
	"os"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm/policy"
)

// policyJSON is a policy as it was read, with the file's keys and every default filled in.
type policyJSON struct {
	DefaultQueue     string             `json:"default_queue"`
	Operators        []string           `json:"operators"`
	AdminHosts       []string           `json:"admin_hosts"`
	AllowRoot        bool               `json:"allow_root"`
	MaxQueuedPerUser uint32             `json:"max_queued_per_user"`
	TimeZone         string             `json:"time_zone,omitempty"`
	Dialect          string             `json:"dialect"`
	KeepCompleted    int64              `json:"keep_completed_seconds"`
	NextJobNumber    uint64             `json:"next_job_number,omitempty"`
	Nodes            []listedNodeJSON   `json:"nodes"`
	Priority         map[string]float64 `json:"priority"`
	Fairshare        fairshareJSON      `json:"fairshare"`
	Backfill         backfillJSON       `json:"backfill"`
	Placement        placementJSON      `json:"placement"`
	Queues           []queueJSON        `json:"queues"`
	QOS              []qosJSON          `json:"qos"`
	Users            []partyJSON        `json:"users"`
	Groups           []partyJSON        `json:"groups"`
	Accounts         []partyJSON        `json:"accounts"`
	Reservations     []standingJSON     `json:"reservations"`
}

type listedNodeJSON struct {
	Name     string   `json:"name"`
	CPUs     *uint32  `json:"cpus,omitempty"`
	MemBytes uint64   `json:"mem_bytes,omitempty"`
	GPUs     *uint32  `json:"gpus,omitempty"`
	Features []string `json:"features"`
}

func newListedNodeJSON(n *api.ListedNode) listedNodeJSON {
	return listedNodeJSON{n.Name, n.Cpus, n.MemBytes, n.Gpus, orEmpty(n.Features)}
}

type fairshareJSON struct {
	HalfLifeSeconds int64   `json:"half_life_seconds"`
	GPUWeight       float64 `json:"gpu_weight"`
}

type backfillJSON struct {
	Order          string `json:"order"`
	Depth          uint32 `json:"depth"`
	Predict        bool   `json:"predict"`
	OverdueSeconds int64  `json:"overdue_seconds"`
}

type placementJSON struct {
	Order    string   `json:"order"`
	Sharing  string   `json:"sharing"`
	NodeSets []string `json:"node_sets"`
}

type accessListsJSON struct {
	Users  []string `json:"users,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

func accessLists(a *api.Access) accessListsJSON { return accessListsJSON{a.GetUsers(), a.GetGroups()} }

type queueJSON struct {
	Name      string     `json:"name"`
	Enabled   bool       `json:"enabled"`
	Started   bool       `json:"started"`
	Priority  int64      `json:"priority"`
	Features  []string   `json:"features"`
	Defaults  boundsJSON `json:"default"`
	Max       boundsJSON `json:"max"`
	Min       boundsJSON `json:"min"`
	Limit     limitsJSON `json:"limit"`
	UserLimit limitsJSON `json:"user_limit"`
	QOS       string     `json:"qos,omitempty"`
	Route     []string   `json:"route,omitempty"`
	RouteOnly bool       `json:"route_only,omitempty"`
	Sharing   string     `json:"sharing"`
	NodeSets  []string   `json:"node_sets,omitempty"`
	accessListsJSON
}

func newQueueJSON(q *api.Queue) queueJSON {
	return queueJSON{
		q.Name, !q.Disabled, !q.Stopped, q.Priority, orEmpty(q.Features), newBoundsJSON(q.Defaults), newBoundsJSON(q.Max), newBoundsJSON(q.Min),
		newLimitsJSON(q.Limit), newLimitsJSON(q.UserLimit), q.Qos, q.Route, q.RouteOnly, policy.Word(q.Sharing), q.NodeSets, accessLists(q.Access),
	}
}

type boundsJSON struct {
	WalltimeSeconds int64   `json:"walltime_seconds,omitempty"`
	Nodes           uint32  `json:"nodes,omitempty"`
	CPUs            uint32  `json:"cpus,omitempty"`
	MemBytes        uint64  `json:"mem_bytes,omitempty"`
	GPUs            *uint32 `json:"gpus,omitempty"`
}

func newBoundsJSON(b *api.Bounds) boundsJSON {
	if b == nil {
		return boundsJSON{}
	}
	return boundsJSON{b.WalltimeSeconds, b.Nodes, b.Cpus, b.MemBytes, b.Gpus}
}

type limitsJSON map[string]limitJSON

type limitJSON struct {
	Soft uint64  `json:"soft"`
	Hard *uint64 `json:"hard"`
}

func newLimitsJSON(l *api.Limits) limitsJSON {
	j := limitsJSON{}
	for key, limit := range map[string]*api.Limit{
		"jobs": l.GetJobs(), "cpus": l.GetCpus(), "gpus": l.GetGpus(), "nodes": l.GetNodes(), "mem_bytes": l.GetMemBytes(), "queued": l.GetQueued(),
	} {
		if limit != nil {
			j[key] = limitJSON{limit.Soft, limit.Hard}
		}
	}
	return j
}

type qosJSON struct {
	Name                   string     `json:"name"`
	Priority               int64      `json:"priority"`
	Limit                  limitsJSON `json:"limit"`
	UserLimit              limitsJSON `json:"user_limit"`
	Preemptor              bool       `json:"preemptor"`
	Preemptee              string     `json:"preemptee"`
	CheckpointSignal       uint32     `json:"checkpoint_signal"`
	CheckpointGraceSeconds int64      `json:"checkpoint_grace_seconds"`
	ExpansionTarget        float64    `json:"expansion_target,omitempty"`
	Sharing                string     `json:"sharing"`
	accessListsJSON
}

func newQosJSON(q *api.Qos) qosJSON {
	return qosJSON{
		q.Name, q.Priority, newLimitsJSON(q.Limit), newLimitsJSON(q.UserLimit), q.Preemptor, policy.Word(q.Preemptee),
		q.CheckpointSignal, q.CheckpointGraceSeconds, q.ExpansionTarget, policy.Word(q.Sharing), accessLists(q.Access),
	}
}

type partyJSON struct {
	Name     string     `json:"name"`
	Priority int64      `json:"priority"`
	Share    float64    `json:"share"`
	Limit    limitsJSON `json:"limit"`
	QOS      string     `json:"qos,omitempty"`
	Account  string     `json:"account,omitempty"`
	accessListsJSON
}

func newPartyJSON(p *api.Party) partyJSON {
	return partyJSON{p.Name, p.Priority, cmp.Or(p.Share, 1), newLimitsJSON(p.Limit), p.Qos, p.Account, accessLists(p.Access)}
}

// standingJSON is a reservation of the policy's.
type standingJSON struct {
	Name     string   `json:"name"`
	Nodes    string   `json:"nodes,omitempty"`
	Features []string `json:"features,omitempty"`
	Start    jsonTime `json:"start,omitempty"`
	End      jsonTime `json:"end,omitempty"`
	Recurs   string   `json:"recurs,omitempty"`
	Accounts []string `json:"accounts,omitempty"`
	Queues   []string `json:"queues,omitempty"`
	QOS      []string `json:"qos,omitempty"`
	ByName   bool     `json:"by_name"`
	accessListsJSON
}

func newStandingJSON(r *api.Reservation) standingJSON {
	recurs := ""
	if r.Recurrence != nil {
		recurs = units.FormatRecurrence(r.Recurrence)
	}
	return standingJSON{r.Name, units.FoldNames(r.Nodes), r.Features, jsonTime(r.StartNs), jsonTime(r.EndNs), recurs, r.Accounts, r.Queues, r.Qos, r.ByName, accessLists(r.Access)}
}

func eachAsJSON[T, J any](items []T, convert func(T) J) []J {
	converted := make([]J, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func printPolicyJSON(p *api.Policy) error {
	w, b := cmp.Or(p.Weights, &api.Weights{}), cmp.Or(p.Backfill, &api.Backfill{})
	return printJSON(os.Stdout, policyJSON{
		p.DefaultQueue, orEmpty(p.Operators), orEmpty(p.AdminHosts), p.AllowRoot, p.MaxQueuedPerUser, p.TimeZone,
		policy.Word(p.Dialect), p.KeepCompletedSeconds, p.NextJobNumber, eachAsJSON(p.Nodes, newListedNodeJSON),
		map[string]float64{
			"queue": w.Queue, "qos": w.Qos, "user": w.User, "group": w.Group, "account": w.Account,
			"wait": w.Wait, "expansion": w.Expansion, "target": w.Target, "size": w.Size, "slowdown": w.Slowdown,
			"user_fairshare": w.UserFairshare, "group_fairshare": w.GroupFairshare, "account_fairshare": w.AccountFairshare,
		},
		fairshareJSON{p.Fairshare.GetHalfLifeSeconds(), p.Fairshare.GetGpuWeight()},
		backfillJSON{policy.Word(b.Order), b.Depth, b.Predict, b.OverdueSeconds},
		placementJSON{policy.Word(p.Packing), policy.Word(p.Sharing), orEmpty(p.NodeSets)},
		eachAsJSON(p.Queues, newQueueJSON), eachAsJSON(p.Qos, newQosJSON),
		eachAsJSON(p.Users, newPartyJSON), eachAsJSON(p.Groups, newPartyJSON), eachAsJSON(p.Accounts, newPartyJSON),
		eachAsJSON(p.Reservations, newStandingJSON),
	})
}
