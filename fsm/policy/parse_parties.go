package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/batchd/batchd/api"
)

// notGiven is a soft limit while the file has not given it.
const notGiven = math.MaxUint64

type limitField struct {
	key   string
	limit **api.Limit
}

func limitFields(l *api.Limits) []limitField {
	return []limitField{{"jobs", &l.Jobs}, {"cpus", &l.Cpus}, {"gpus", &l.Gpus}, {"nodes", &l.Nodes}, {"mem", &l.MemBytes}, {"queued", &l.Queued}}
}

// finishLimits takes each limit that is not given from usual, and leaves nil where there is none.
func (d *draft) finishLimits(path string, limits **api.Limits, usual *api.Limits) error {
	if *limits == nil {
		*limits = usual
		return nil
	}
	some, inherited := false, limitFields(cmp.Or(usual, &api.Limits{}))
	for i, field := range limitFields(*limits) {
		switch l := *field.limit; {
		case l == nil:
			*field.limit = *inherited[i].limit
		case l.Soft == notGiven && l.Hard == nil:
			*field.limit = nil
		case l.Soft == notGiven:
			l.Soft = *l.Hard
		case l.Hard != nil && l.Soft > *l.Hard:
			path += "." + field.key
			return d.doc.errorAtKey(path+".soft", fmt.Errorf("%s has its soft limit above its hard one: lower the one or raise the other", path))
		}
		some = some || *field.limit != nil
	}
	if !some {
		*limits = nil
	}
	return nil
}

// finishAccess leaves nil for empty lists.
func (d *draft) finishAccess(path string, access **api.Access) {
	if Open(*access) {
		*access = nil
		return
	}
	admits := func(entry string) bool { return entry[0] != '-' }
	if entries := slices.Concat((*access).Users, (*access).Groups); !slices.ContainsFunc(entries, admits) && !slices.Contains(entries, "-") {
		last := ".groups"
		if len((*access).Groups) == 0 {
			last = ".users"
		}
		d.warnOf(path+last, `admits nobody: end it with "+" to admit everyone else`)
	}
}

func (d *draft) finishQos() error {
	victims := false
	for _, name := range sortedNames(d.qos) {
		q, path := d.qos[name], "qos."+pathPart(name)
		q.Name = name
		q.CheckpointSignal = cmp.Or(q.CheckpointSignal, d.usualQos.CheckpointSignal)
		q.CheckpointGraceSeconds = cmp.Or(q.CheckpointGraceSeconds, d.usualQos.CheckpointGraceSeconds)
		d.Qos = append(d.Qos, q)
		if err := cmp.Or(d.finishLimits(path+".limit", &q.Limit, nil), d.finishLimits(path+".user_limit", &q.UserLimit, nil)); err != nil {
			return err
		}
		d.finishAccess(path, &q.Access)
		if q.Preemptee != api.Preemption_PREEMPTION_CHECKPOINT {
			for _, key := range []string{".checkpoint_signal", ".checkpoint_grace"} {
				d.warnOf(path+key, `has no effect without preemptee = "checkpoint"`)
			}
		}
		victims = victims || q.Preemptee != api.Preemption_PREEMPTION_NONE
	}
	for _, q := range d.Qos {
		if q.Preemptor && !victims {
			d.warnOf("qos."+pathPart(q.Name)+".preemptor", "has no effect, since no QOS is a preemptee")
		}
	}
	return nil
}

func (d *draft) finishParties() (err error) {
	if d.Users, err = d.finishKind("user", d.users); err != nil {
		return err
	}
	if d.Groups, err = d.finishKind("group", d.groups); err != nil {
		return err
	}
	if d.Accounts, err = d.finishKind("account", d.accounts); err != nil {
		return err
	}
	for _, account := range d.Accounts {
		if q := d.qos[account.Qos]; Open(account.Access) && (account.Priority > 0 || q != nil && gain(q, nil) != "") {
			d.warnOf("account."+pathPart(account.Name), "puts its jobs ahead, and anyone may charge it: give it users or groups")
		}
	}
	// Most sites give each user a group of their own, which would count their use twice.
	for kind, of := range map[string]struct {
		parties []*api.Party
		weight  *float64
	}{"group": {d.Groups, &d.Weights.GroupFairshare}, "account": {d.Accounts, &d.Weights.AccountFairshare}} {
		if !d.doc.has("priority.fairshare."+kind) && !slices.ContainsFunc(of.parties, func(p *api.Party) bool { return p.Share > 0 }) {
			*of.weight = 0
		}
	}
	return nil
}

// finishKind lists the users, the groups or the accounts, with each one's gaps filled from "*".
func (d *draft) finishKind(kind string, tables map[string]*api.Party) (parties []*api.Party, err error) {
	usual := &api.Party{}
	if p := tables[anyone]; p != nil {
		if err := d.finishParty(kind+"."+anyone, p, usual); err != nil {
			return nil, err
		}
		usual = p
	}
	for _, name := range sortedNames(tables) {
		p := tables[name]
		p.Name, parties = name, append(parties, p)
		if p != usual {
			if err := d.finishParty(kind+"."+pathPart(name), p, usual); err != nil {
				return nil, err
			}
		}
	}
	return parties, nil
}

func (d *draft) finishParty(path string, p, usual *api.Party) error {
	if err := checkKnown(d, path+".qos", "qos", d.qos, p.Qos); err != nil {
		return err
	}
	if !d.doc.has(path + ".priority") {
		p.Priority = usual.Priority
	}
	if d.finishAccess(path, &p.Access); !d.doc.has(path+".users") && !d.doc.has(path+".groups") {
		p.Access = usual.Access
	}
	p.Share, p.Qos, p.Account = cmp.Or(p.Share, usual.Share), cmp.Or(p.Qos, usual.Qos), cmp.Or(p.Account, usual.Account)
	return d.finishLimits(path+".limit", &p.Limit, usual.Limit)
}
