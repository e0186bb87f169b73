package fsm

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

// Kind is a way to group jobs. The numbers of those that have a share are stored.
type Kind uint32

// The kinds of party.
const (
	// Cluster has one party, Everyone.
	Cluster Kind = iota
	User
	Group
	Account
	Queue
	QOS
	UserInQueue
	UserInQOS
)

// HasShare reports whether fairshare keeps the usage of this kind of party.
func (k Kind) HasShare() bool { return k <= Account }

func (k Kind) String() string {
	return [...]string{"cluster", "user", "group", "account", "queue", "QOS", "queue", "QOS"}[k]
}

// Party is a set of jobs that can bear a limit.
type Party struct {
	Kind Kind
	Name string
	// User narrows a queue or QOS to one user's jobs.
	User string
}

// Everyone is the party of all jobs. Its ledger holds only their use.
var Everyone = Party{Kind: Cluster}

func (p Party) compare(o Party) int {
	if p.Kind != o.Kind {
		return cmp.Compare(p.Kind, o.Kind)
	}
	if order := strings.Compare(p.Name, o.Name); order != 0 {
		return order
	}
	return strings.Compare(p.User, o.User)
}

func (p Party) String() string {
	if p.User != "" {
		return "user " + p.User + " in " + p.Kind.String() + " " + p.Name
	}
	return p.Kind.String() + " " + p.Name
}

// Parties is, by kind, the parties that a job belongs to. One with no name is none.
func Parties(spec *api.JobSpec) [UserInQOS + 1]Party {
	return [...]Party{
		Everyone, {User, spec.User, ""}, {Group, spec.ChargedGroup, ""}, {Account, spec.Account, ""}, {Queue, spec.Queue, ""}, {QOS, spec.Qos, ""},
		{UserInQueue, spec.Queue, spec.User}, {UserInQOS, spec.Qos, spec.User},
	}
}

// Settings is what the policy says of a user, group or account, or nil.
func (p Party) Settings(pol *api.Policy) *api.Party {
	return policy.Party([...][]*api.Party{nil, pol.Users, pol.Groups, pol.Accounts}[p.Kind], p.Name)
}

// Limits is the party's limits, or nil.
func (p Party) Limits(pol *api.Policy) *api.Limits {
	switch p.Kind {
	case Queue:
		return policy.Queue(pol, p.Name).GetLimit()
	case QOS:
		return policy.Named(pol.Qos, p.Name).GetLimit()
	case UserInQueue:
		return policy.Queue(pol, p.Name).GetUserLimit()
	case UserInQOS:
		return policy.Named(pol.Qos, p.Name).GetUserLimit()
	default:
		return p.Settings(pol).GetLimit()
	}
}

// Amount is what limits count.
type Amount struct{ Jobs, CPUs, GPUs, Nodes, MemBytes int64 }

// Plus adds n times another amount.
func (a Amount) Plus(n int64, o Amount) Amount {
	return Amount{a.Jobs + n*o.Jobs, a.CPUs + n*o.CPUs, a.GPUs + n*o.GPUs, a.Nodes + n*o.Nodes, a.MemBytes + n*o.MemBytes}
}

// AmountOf is what a job of that size counts for on that many nodes.
func AmountOf(t api.Totals, nodes int) Amount {
	return Amount{1, int64(t.CPUs), int64(t.GPUs), int64(nodes), int64(t.MemBytes)}
}

// AmountHeld is what a placed job counts for. One with nodes to itself has more CPUs than it asked for.
func AmountHeld(job *api.Job) Amount {
	held := AmountOf(job.Spec.Resources.Totals(), len(job.Run.Parts))
	held.CPUs = 0
	for _, part := range job.Run.Parts {
		held.CPUs += int64(part.Cpus)
	}
	return held
}

// load is what a party's unfinished jobs come to.
type load struct {
	// Placed is what they hold, and Queued how many wait. Unfinished counts an array as one, as Queued does.
	Placed             Amount
	Queued, Unfinished int64
	// CPUs and GPUs are what they keep from others now, and so are charged for.
	CPUs, GPUs int64
}

func (l load) plus(n int64, o load) load {
	return load{l.Placed.Plus(n, o.Placed), l.Queued + n*o.Queued, l.Unfinished + n*o.Unfinished, l.CPUs + n*o.CPUs, l.GPUs + n*o.GPUs}
}

func loadOf(job *api.Job) (l load) {
	if job == nil || job.State.Finished() {
		return l
	}
	if job.Index == nil {
		l.Unfinished = 1
		if job.State.Waiting() || job.Array.GetPending()+job.Array.GetHeld() > 0 {
			l.Queued = 1
		}
	}
	if job.Array == nil && job.State.Placed() {
		if l.Placed = AmountHeld(job); job.State != api.Suspended {
			l.CPUs, l.GPUs = l.Placed.CPUs, l.Placed.GPUs
		}
	}
	return l
}

// recentRuns is how many of a user's runs are kept to predict the next.
const recentRuns = 4

// Ledger is a party's present load and its past use.
type Ledger struct {
	Party Party
	load
	// RecentRuns is the fractions of their walltime that a user's last jobs ran for, the newest first.
	RecentRuns []float64
	// These are when an overdue job of a user's was last placed, and when one last ended.
	OverduePlacedNs, OverdueEndedNs int64

	atNs                   int64
	cpuSeconds, gpuSeconds float64
}

// Usage is the party's CPU-seconds and GPU-seconds at a time, each decayed from when it was used.
func (l *Ledger) Usage(pol *api.Policy, nowNs int64) (cpu, gpu float64) {
	life := float64(max(pol.Fairshare.GetHalfLifeSeconds(), 1)) / math.Ln2
	lost := -math.Expm1(-time.Duration(max(nowNs-l.atNs, 0)).Seconds() / life)
	// The conversions forbid fused multiplication, which only some processors have.
	towards := func(used float64, rate int64) float64 { return used + float64((float64(float64(rate)*life)-used)*lost) }
	return towards(l.cpuSeconds, l.CPUs), towards(l.gpuSeconds, l.GPUs)
}

// Active reports whether the party has unfinished jobs.
func (l *Ledger) Active() bool { return l.load != load{} }

var noLedger Ledger

// Ledger is the party's ledger, which is empty if it has had no job.
func (v *View) Ledger(party Party) *Ledger { return cmp.Or(v.ledgers.get(party), &noLedger) }

// Ledgers yields the ledgers of one kind, by name.
func (v *View) Ledgers(kind Kind) iter.Seq[*Ledger] {
	return v.ledgers.while(Party{Kind: kind}, func(p Party) bool { return p.Kind == kind })
}

// Active yields the users, groups or accounts that have unfinished jobs.
func (v *View) Active(kind Kind) iter.Seq[Party] {
	return v.active.while(Party{Kind: kind}, func(p Party) bool { return p.Kind == kind })
}

func (m *Machine) changeLedger(party Party, edit func(*Ledger)) {
	v := &m.state
	ledger := *v.Ledger(party)
	ledger.Party = party
	was := ledger.Active()
	edit(&ledger)
	is := ledger.Active()
	if !is && !party.Kind.HasShare() {
		v.ledgers.delete(party)
		return
	}
	v.ledgers.put(party, &ledger)
	if was && !is {
		v.active.delete(party)
	} else if is && !was && party.Kind.HasShare() {
		v.active.put(party, party)
	}
}

func (m *Machine) accrue(l *Ledger) {
	l.cpuSeconds, l.gpuSeconds = l.Usage(m.state.Policy, m.state.now)
	l.atNs = m.state.now
}

// accrueAll settles usage under the old half-life before a new policy brings another.
func (m *Machine) accrueAll() {
	for _, ledger := range slices.Collect(m.state.ledgers.values()) {
		m.changeLedger(ledger.Party, m.accrue)
	}
}

// book moves a job's load in its parties' ledgers.
func (m *Machine) book(old, job *api.Job) {
	before, after := loadOf(old), loadOf(job)
	if old != nil && job != nil && old.Spec == job.Spec {
		m.post(job, after.plus(-1, before))
		return
	}
	m.post(old, load{}.plus(-1, before))
	m.post(job, after)
}

func (m *Machine) post(job *api.Job, change load) {
	if change == (load{}) {
		return
	}
	if change.CPUs != 0 {
		m.changeLedger(Everyone, func(l *Ledger) {
			m.accrue(l)
			l.CPUs, l.GPUs = l.CPUs+change.CPUs, l.GPUs+change.GPUs
		})
	}
	for _, party := range Parties(job.Spec) {
		if party.Name == "" {
			continue
		}
		m.changeLedger(party, func(l *Ledger) {
			if change.CPUs != 0 && party.Kind.HasShare() {
				m.accrue(l)
			}
			if party.Kind == User && change.CPUs > 0 && job.State == api.Starting && job.Run.Overdue {
				l.OverduePlacedNs = job.Run.PlacedAtNs
			}
			l.load = l.plus(1, change)
		})
	}
}

// RunTime is how long a job's script has run by a time, suspensions aside.
func RunTime(job *api.Job, nowNs int64) int64 {
	return max(0, cmp.Or(job.Run.SuspendedAtNs, nowNs)-job.StartedAtNs-job.Run.SuspendedNs)
}

func (m *Machine) noteRunTime(job *api.Job) {
	walltime := job.Spec.Resources.WalltimeSeconds
	if walltime == 0 && !job.Run.Overdue {
		return
	}
	m.changeLedger(Parties(job.Spec)[User], func(l *Ledger) {
		if walltime > 0 {
			ran := min(1, time.Duration(RunTime(job, job.EndedAtNs)).Seconds()/float64(walltime))
			l.RecentRuns = slices.Concat([]float64{ran}, l.RecentRuns[:min(len(l.RecentRuns), recentRuns-1)])
		}
		if job.Run.Overdue {
			l.OverdueEndedNs = m.state.now
		}
	})
}

// CheckQueued refuses a job that would take a party past its hard limit on
// queued jobs. was, if set, is the job's present spec, whose parties count it already.
func (v *View) CheckQueued(spec, was *api.JobSpec) error {
	parties := Parties(spec)
	if limit := v.Policy.MaxQueuedPerUser; was == nil && v.Ledger(parties[User]).Unfinished >= int64(limit) {
		return connect.Errorf(connect.CodeResourceExhausted, "%s has %d unfinished jobs, which is the limit (max_queued_per_user): wait for some to end, or use an array", spec.User, limit)
	}
	for kind, party := range parties {
		limit := party.Limits(v.Policy).GetQueued()
		if limit != nil && limit.Hard != nil && (was == nil || Parties(was)[kind] != party) && uint64(v.Ledger(party).Queued) >= *limit.Hard {
			err := connect.Errorf(connect.CodeResourceExhausted, "%s is at its limit of queued jobs, %d: wait for some to start, or use an array", party, *limit.Hard)
			if party.Kind != User && party.Kind != UserInQueue && party.Kind != UserInQOS {
				return api.WithCause(err, api.Cause_CAUSE_QUEUE_FULL)
			}
			return err
		}
	}
	return nil
}

func (v *View) usages(yield func(*api.Usage) bool) {
	for l := range v.ledgers.values() {
		if !l.Party.Kind.HasShare() || !yield(&api.Usage{
			Kind: uint32(l.Party.Kind), Name: l.Party.Name, AtNs: l.atNs, CpuSeconds: l.cpuSeconds, GpuSeconds: l.gpuSeconds,
			RecentRuns: l.RecentRuns, OverduePlacedNs: l.OverduePlacedNs, OverdueEndedNs: l.OverdueEndedNs,
		}) {
			return
		}
	}
}

func (m *Machine) restoreUsage(u *api.Usage) {
	m.changeLedger(Party{Kind: Kind(u.Kind), Name: u.Name}, func(l *Ledger) {
		l.atNs, l.cpuSeconds, l.gpuSeconds = u.AtNs, u.CpuSeconds, u.GpuSeconds
		l.RecentRuns, l.OverduePlacedNs, l.OverdueEndedNs = u.RecentRuns, u.OverduePlacedNs, u.OverdueEndedNs
	})
}
