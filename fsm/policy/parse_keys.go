package policy

import (
	"math"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// This file is the policy's whole grammar: one line for each key.

const (
	maxWeight        = 1e9
	maxBackfillDepth = 100
	maxJobNumber     = 1e12
)

func (d *draft) keys() []key {
	return []key{
		{"default_queue", text(&d.DefaultQueue, queueName)},
		{"operators", list(&d.Operators, word)},
		{"admin_hosts", list(&d.AdminHosts, hostName)},
		{"allow_root", boolean(&d.AllowRoot)},
		{"max_queued_per_user", integer(&d.MaxQueuedPerUser, 1, math.MaxUint32)},
		{"time_zone", text(&d.TimeZone, readable(units.LoadZone))},
		{"lost_after", lostAfter(&d.LostAfterSeconds)},
		{"dialect", choice(&d.Dialect)},
		{"keep_completed", secondsFrom(&d.KeepCompletedSeconds, 0, "zero")},
		{"next_job_number", integer(&d.NextJobNumber, 1, maxJobNumber)},
		{"default", table(&d.usualQueue.Defaults, boundsKeys)},
		{"max", table(&d.usualQueue.Max, boundsKeys)},
		{"priority", table(&d.Weights, weightKeys)},
		{"fairshare", table(&d.Fairshare, fairshareKeys)},
		{"backfill", table(&d.Backfill, backfillKeys)},
		{"placement", table(&d.Policy, placementKeys)},
		{"queue", named(&d.queues, queueName, queueKeys)},
		{"qos", named(&d.qos, qosName, qosKeys)},
		{"user", named(&d.users, word, personKeys)},
		{"group", named(&d.groups, groupName, personKeys)},
		{"account", named(&d.accounts, word, accountKeys)},
		{"node", named(&d.nodes, d.expandNodes, nodeKeys)},
		{"reservation", named(&d.reservations, reservationName, reservationKeys)},
	}
}

func weight(to *float64) setting { return number(to, -maxWeight, maxWeight) }

func priority(to *int64) setting { return integer(to, math.MinInt32, math.MaxInt32) }

func weightKeys(w *api.Weights) []key {
	return []key{
		{"queue", weight(&w.Queue)},
		{"qos", weight(&w.Qos)},
		{"user", weight(&w.User)},
		{"group", weight(&w.Group)},
		{"account", weight(&w.Account)},
		// A negative weight on these would put a job further back the longer it waits.
		{"wait", number(&w.Wait, 0, maxWeight)},
		{"expansion", number(&w.Expansion, 0, maxWeight)},
		{"target", number(&w.Target, 0, maxWeight)},
		{"slowdown", number(&w.Slowdown, 0, maxWeight)},
		{"size", weight(&w.Size)},
		{"fairshare", setting{
			read: func(n *unstable.Node) error {
				err := number(&w.UserFairshare, 0, maxWeight).read(n)
				w.GroupFairshare, w.AccountFairshare = w.UserFairshare, w.UserFairshare
				return err
			},
			keys: func() []key {
				return []key{
					{"user", number(&w.UserFairshare, 0, maxWeight)},
					{"group", number(&w.GroupFairshare, 0, maxWeight)},
					{"account", number(&w.AccountFairshare, 0, maxWeight)},
				}
			},
		}},
	}
}

func fairshareKeys(f *api.Fairshare) []key {
	return []key{
		{"half_life", seconds(&f.HalfLifeSeconds)},
		{"gpu_weight", number(&f.GpuWeight, 0, maxWeight)},
	}
}

func backfillKeys(b *api.Backfill) []key {
	return []key{
		{"order", choice(&b.Order)},
		{"depth", integer(&b.Depth, 0, maxBackfillDepth)},
		{"predict", boolean(&b.Predict)},
		{"overdue", orWord(seconds(&b.OverdueSeconds), "never", func() { b.OverdueSeconds = 0 })},
	}
}

func placementKeys(p *api.Policy) []key {
	return []key{
		{"order", choice(&p.Packing)},
		{"sharing", choice(&p.Sharing)},
		{"node_sets", list(&p.NodeSets, word)},
	}
}

func queueKeys(q *api.Queue) []key {
	return withAccess(&q.Access, []key{
		{"enabled", negated(&q.Disabled)},
		{"started", negated(&q.Stopped)},
		{"priority", priority(&q.Priority)},
		{"features", list(&q.Features, word)},
		{"default", table(&q.Defaults, boundsKeys)},
		{"max", table(&q.Max, boundsKeys)},
		{"min", table(&q.Min, boundsKeys)},
		{"limit", table(&q.Limit, limitsKeys)},
		{"user_limit", table(&q.UserLimit, limitsKeys)},
		{"qos", text(&q.Qos, qosName)},
		{"route", list(&q.Route, queueName)},
		{"route_only", boolean(&q.RouteOnly)},
		{"sharing", choice(&q.Sharing)},
		{"node_sets", list(&q.NodeSets, word)},
	})
}

func withAccess(to **api.Access, keys []key) []key {
	return append(keys, table(to, func(a *api.Access) []key {
		return []key{
			{"users", list(&a.Users, accessEntry(word))},
			{"groups", list(&a.Groups, accessEntry(groupName))},
		}
	}).keys()...)
}

// Zero is refused where the schema would read it as no bound at all.
func boundsKeys(b *api.Bounds) []key {
	return []key{
		{"walltime", seconds(&b.WalltimeSeconds)},
		{"nodes", integer(&b.Nodes, 1, math.MaxUint32)},
		{"cpus", integer(&b.Cpus, 1, math.MaxUint32)},
		{"mem", size(&b.MemBytes)},
		{"gpus", optional(&b.Gpus, func(n *uint32) setting { return integer(n, 0, math.MaxUint32) })},
	}
}

func limitsKeys(l *api.Limits) (keys []key) {
	for _, field := range limitFields(l) {
		amount := func(n *uint64) setting { return integer(n, 0, math.MaxUint32) }
		if field.key == "mem" {
			amount = size
		}
		keys = append(keys, key{field.key, limit(field.limit, amount)})
	}
	return keys
}

// limit is an amount, { soft, hard }, or "none", with which a named party escapes the limit of "*".
func limit(to **api.Limit, amount func(*uint64) setting) setting {
	made := func() *api.Limit {
		if *to == nil {
			*to = &api.Limit{Soft: notGiven}
		}
		return *to
	}
	return orWord(setting{
		read: func(n *unstable.Node) error { return optional(&made().Hard, amount).read(n) },
		keys: func() []key { return []key{{"soft", amount(&made().Soft)}, {"hard", optional(&made().Hard, amount)}} },
	}, "none", func() { made() })
}

func qosKeys(q *api.Qos) []key {
	return withAccess(&q.Access, []key{
		{"priority", priority(&q.Priority)},
		{"limit", table(&q.Limit, limitsKeys)},
		{"user_limit", table(&q.UserLimit, limitsKeys)},
		{"preemptor", boolean(&q.Preemptor)},
		{"preemptee", choice(&q.Preemptee)},
		{"checkpoint_signal", signal(&q.CheckpointSignal)},
		{"checkpoint_grace", seconds(&q.CheckpointGraceSeconds)},
		{"expansion_target", number(&q.ExpansionTarget, 1, maxWeight)},
		{"sharing", choice(&q.Sharing)},
	})
}

func partyKeys(p *api.Party) []key {
	return []key{
		{"priority", priority(&p.Priority)},
		{"share", number(&p.Share, 0.001, maxWeight)},
		{"limit", table(&p.Limit, limitsKeys)},
		{"qos", text(&p.Qos, qosName)},
	}
}

// personKeys are those of a user or a group.
func personKeys(p *api.Party) []key {
	return append(partyKeys(p), key{"account", text(&p.Account, word)})
}

func accountKeys(p *api.Party) []key { return withAccess(&p.Access, partyKeys(p)) }

func nodeKeys(n *api.ListedNode) []key {
	return []key{
		{"cpus", optional(&n.Cpus, func(n *uint32) setting { return integer(n, 0, api.MaxListedCPUs) })},
		{"mem", size(&n.MemBytes)},
		{"gpus", optional(&n.Gpus, func(n *uint32) setting { return integer(n, 0, api.MaxNodeGPUs) })},
		{"features", list(&n.Features, word)},
	}
}

func reservationKeys(r *reservationDraft) []key {
	date := readable(func(text string) (time.Time, error) { return parseDate(text, time.UTC) })
	return withAccess(&r.Access, []key{
		{"nodes", commaList(&r.nodes, readable(units.ExpandNames))},
		{"features", list(&r.Features, word)},
		{"start", moment(&r.start, date)},
		{"end", moment(&r.end, date)},
		{"days", commaList(&r.days, readable(units.ParseWeekdays))},
		{"from", moment(&r.from, readable(units.ParseClock))},
		{"to", moment(&r.to, readable(units.ParseClock))},
		{"accounts", list(&r.Accounts, word)},
		{"queues", list(&r.Queues, queueName)},
		{"qos", list(&r.Qos, qosName)},
		{"by_name", boolean(&r.ByName)},
	})
}
