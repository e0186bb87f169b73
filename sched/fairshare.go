package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// runningCredit is how long a running job is taken to go on, so that a start counts at once.
const runningCredit = time.Hour

// usage compares what parties have had of the cluster with what they are due.
type usage struct {
	standings map[fsm.Party]*standing
	total     float64
	// shares sums, by kind, the shares of the parties with unfinished jobs. It is zero until needed.
	shares [fsm.Account + 1]float64
}

type standing struct {
	kind                 fsm.Kind
	weight, target, used float64
}

func fairshareWeight(p *api.Policy, kind fsm.Kind) float64 {
	w := p.Weights
	return [...]float64{0, w.GetUserFairshare(), w.GetGroupFairshare(), w.GetAccountFairshare()}[kind]
}

func shareOf(p *api.Policy, party fsm.Party) float64 { return cmp.Or(party.Settings(p).GetShare(), 1) }

func inCPUs(p *api.Policy, cpus, gpus float64) float64 { return cpus + gpus*p.Fairshare.GetGpuWeight() }

func usedBy(p *api.Policy, l *fsm.Ledger, now int64) float64 {
	cpu, gpu := l.Usage(p, now)
	return inCPUs(p, cpu, gpu) + inCPUs(p, float64(l.CPUs), float64(l.GPUs))*runningCredit.Seconds()
}

func (u *usage) standingOf(v *fsm.View, party fsm.Party, now int64) *standing {
	if s := u.standings[party]; s != nil {
		return s
	}
	if u.standings == nil {
		u.total = usedBy(v.Policy, v.Ledger(fsm.Everyone), now)
	}
	if u.shares[party.Kind] == 0 {
		for active := range v.Active(party.Kind) {
			u.shares[party.Kind] += shareOf(v.Policy, active)
		}
	}
	ledger, share, all := v.Ledger(party), shareOf(v.Policy, party), u.shares[party.Kind]
	if !ledger.Active() {
		all += share
	}
	s := &standing{party.Kind, fairshareWeight(v.Policy, party.Kind), share / all, usedBy(v.Policy, ledger, now)}
	put(&u.standings, party, s)
	return s
}

func (u *usage) add(p *api.Policy, l *lane, held room) {
	amount := inCPUs(p, float64(held.cpus), float64(held.gpus)) * runningCredit.Seconds()
	u.total += amount
	l.owner.standing.used += amount
	for _, s := range l.standings {
		if s != l.owner.standing {
			s.used += amount
		}
	}
}

// fraction is the party's part of all use.
func (u *usage) fraction(s *standing) float64 {
	if u.total == 0 {
		return 0
	}
	return min(1, s.used/u.total)
}

func (u *usage) lack(s *standing) float64 { return s.target - u.fraction(s) }

// priority is what fairshare adds to a lane's jobs.
func (u *usage) priority(l *lane) (sum float64) {
	for _, s := range l.standings {
		sum += s.weight * u.lack(s)
	}
	return sum
}

// Shares lists the users, groups and accounts that have jobs, recent use or a share of their own.
// The target of one without jobs is what it would be due if it had one.
func Shares(v *fsm.View, now time.Time) (shares []*api.Share) {
	var u usage
	for kind, listed := range [...][]*api.Party{fsm.User: v.Policy.Users, fsm.Group: v.Policy.Groups, fsm.Account: v.Policy.Accounts} {
		kind := fsm.Kind(kind)
		if kind == fsm.Cluster {
			continue
		}
		var names []string
		for ledger := range v.Ledgers(kind) {
			if ledger.Active() || usedBy(v.Policy, ledger, now.UnixNano()) >= 0.001 {
				names = append(names, ledger.Party.Name)
			}
		}
		for _, party := range listed {
			if party.Share > 0 && party.Name != "*" {
				names = append(names, party.Name)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			party := fsm.Party{Kind: kind, Name: name}
			s, ledger := u.standingOf(v, party, now.UnixNano()), v.Ledger(party)
			cpu, gpu := ledger.Usage(v.Policy, now.UnixNano())
			shares = append(shares, &api.Share{
				Kind: kind.String(), Name: name, Share: shareOf(v.Policy, party), Target: s.target, Used: u.fraction(s), CpuSeconds: cpu, GpuSeconds: gpu,
				RunningCpus: uint64(ledger.CPUs), RunningGpus: uint64(ledger.GPUs), QueuedJobs: uint64(ledger.Queued), Priority: s.weight * u.lack(s),
			})
		}
	}
	return shares
}
