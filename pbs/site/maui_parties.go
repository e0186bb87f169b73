package site

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

// usual is the name under which Maui has the values of each subject that lacks its own.
const usual = "DEFAULT"

// party is a subject with the table that it becomes.
type party struct {
	*maui
	parameter string
	table     []string
}

func (p party) key(names ...string) []string { return slices.Concat(p.table, names) }

func (m *maui) carryParties() {
	m.preemption = "requeue"
	m.choose("PREEMPTPOLICY", map[string]string{"REQUEUE": "requeue", "SUSPEND": "suspend", "CHECKPOINT": "checkpoint", "OVERCOMMIT": "suspend?"}, func(choice string) error {
		if m.preemption = choice; choice == "checkpoint" {
			return qmgr.Changed.Because("a checkpoint is a signal on which the job saves itself, and is then requeued: see checkpoint_signal")
		}
		return nil
	})
	for _, kind := range []string{"qos", "user", "group", "account"} {
		parameter := strings.ToUpper(kind) + "CFG"
		for _, s := range m.subjects[parameter] {
			name := s.name
			if name == usual && kind != "qos" {
				name = "*"
			}
			party{m, parameter, []string{kind, name}}.carry(s, nil)
		}
	}
	m.carryClasses()
}

func (m *maui) carryClasses() {
	for _, s := range m.subjects["CLASSCFG"] {
		if s.name != usual && m.hasQueues && !m.file.Has("queue", s.name) {
			m.judgeAll(s, qmgr.Unneeded.Because("Torque has no such queue, so it had no effect%s", qmgr.Misspelt(s.name, m.file.Names("queue"))))
		} else if s.name != usual {
			party{m, "CLASSCFG", []string{"queue", s.name}}.carry(s, nil)
		}
	}
	classes, qos := m.byName[[2]string{"CLASSCFG", usual}], m.byName[[2]string{"QOSCFG", usual}]
	if len(m.file.Names("queue")) == 0 && (classes != nil || qos != nil) {
		m.do(cmp.Or(classes, qos).origin, func() error { return m.file.Add("queue", "batch") })
	}
	for _, name := range m.file.Names("queue") {
		p := party{m, "CLASSCFG", []string{"queue", name}}
		if m.file.Has(p.key("route")...) {
			continue
		}
		if classes != nil {
			p.carry(classes, m.byName[[2]string{"CLASSCFG", name}])
		}
		if qos != nil && !m.file.Has(p.key("qos")...) {
			m.do(qos.origin, func() error { return m.file.Set(p.key("qos"), usual) })
		}
	}
}

// carry writes the attributes of s, but for those that own has.
func (p party) carry(s, own *subject) {
	p.editor.At(int(s.origin))
	if err := p.file.Add(p.table...); err != nil {
		p.judgeAll(s, err)
		return
	}
	// Flags go last, since what they mean for a class depends on its QDEF.
	for _, last := range []bool{false, true} {
		for _, key := range s.order {
			if last == (key == "JOBFLAGS" || key == "QLIST") && (own == nil || own.attributes[key].origin == 0) {
				s.attributes.use(p.importer, key, func(value string) error { return p.attribute(key, value, s.attributes[key].origin) })
			}
		}
	}
}

func (p party) attribute(key, value string, o origin) error {
	if !slices.Contains(mauiAttributes()[p.parameter], key) {
		return attributeVerdict(p.parameter, key)
	}
	switch key {
	case "PRIORITY":
		return p.file.Set(p.key("priority"), value)
	case "FSTARGET":
		return p.target(value, o)
	case "XFTARGET":
		return p.file.Set(p.key("expansion_target"), value)
	case "QDEF":
		return cmp.Or(p.file.Add("qos", value), p.file.Set(p.key("qos"), value))
	case "QLIST":
		return p.mayAsk(list(value))
	case "ADEF":
		return p.file.Set(p.key("account"), value)
	case "QFLAGS", "JOBFLAGS":
		for _, flag := range list(strings.ToUpper(value)) {
			p.judge(o, p.flag(flag))
		}
		return nil
	case "NODEACCESSPOLICY":
		return chooseFrom(value, sharings(), func(choice string) error { return p.file.Set(p.key("sharing"), choice) })
	case "DEFAULT.FEATURES":
		return p.extend(p.key("features"), list(strings.NewReplacer("[", " ", "]", " ").Replace(value))...)
	case "HOSTLIST":
		hosts, err := p.hosts(value)
		if err != nil {
			return err
		}
		return p.editor.Tie(p.table[1], qmgr.Assignment{Op: "+=", Values: hosts})
	case "PDEF", "PLIST":
		return p.partition(list(strings.TrimRight(value, "&^")))
	}
	return p.bound(key, value)
}

// bound carries over a limit on one job, or else on the sum of several.
func (p party) bound(key, value string) error {
	switch key {
	case "DEFAULT.WCLIMIT":
		_, text, err := readDuration(value)
		if err != nil || p.file.Has(p.key("default", "walltime")...) {
			return cmp.Or(err, qmgr.Unneeded.Because("Torque's default for the queue came first"))
		}
		return p.file.Set(p.key("default", "walltime"), text)
	case "MAX.WCLIMIT":
		return p.tighten(p.key("max", "walltime"), value, readDuration)
	case "MAXPROCPERJOB":
		return p.tighten(p.key("max", "cpus"), value, readCount)
	case "MAXNODEPERJOB":
		return p.tighten(p.key("max", "nodes"), value, readCount)
	case "MINPROC":
		return p.file.Set(p.key("min", "cpus"), value)
	}
	table, counted := "limit", strings.TrimSuffix(key, "[USER]")
	if counted != key {
		table = "user_limit"
	}
	return p.limit(p.key(table, map[string]string{"MAXJOB": "jobs", "MAXPROC": "cpus", "MAXNODE": "nodes", "MAXMEM": "mem"}[counted]), value)
}

// readCount and its like give an amount and how the policy writes it. Zero is no limit.
func readCount(value string) (uint64, string, error) {
	if value == "-1" {
		return 0, "", nil
	}
	n, err := pbs.ParseCount(value, 0, math.MaxUint32)
	return uint64(n), fmt.Sprint(n), err
}

func readMegabytes(value string) (uint64, string, error) {
	n, _, err := readCount(value)
	if err != nil {
		n, err = units.ParseSize(value)
		return n, units.ExactSize(n), err
	}
	return n << 20, units.ExactSize(n << 20), nil
}

func readDuration(value string) (uint64, string, error) {
	if value == "-1" || strings.EqualFold(value, "INFINITY") {
		return 0, "", nil
	}
	d, err := units.ParseDuration(value)
	return uint64(d / time.Second), units.FormatDuration(d.Truncate(time.Second)), err
}

// tighten sets a maximum, unless it is lower already: a job had to pass both Torque's and Maui's.
func (m *maui) tighten(path []string, value string, read func(string) (uint64, string, error)) error {
	amount, text, err := read(value)
	if old, _, _ := read(strings.Join(m.file.Get(path...), "")); err != nil || amount == 0 || old != 0 && old <= amount {
		return err
	}
	return m.file.Set(path, text)
}

// limit reads soft,hard or one amount for both.
func (p party) limit(path []string, value string) error {
	read := readCount
	if path[len(path)-1] == "mem" {
		read = readMegabytes
	}
	first, second, two := strings.Cut(strings.ReplaceAll(value, " ", ""), ",")
	if !two {
		second = first
	}
	soft, softText, err1 := read(first)
	hard, hardText, err2 := read(second)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	} else if hard != 0 && soft > hard {
		return errors.New("the soft limit is above the hard one: write soft,hard")
	}
	if old, oldText, _ := read(strings.Join(p.file.Get(path...), "")); old != 0 && (hard == 0 || old < hard) {
		hard, hardText = old, oldText
	}
	switch {
	case soft == 0 && hard == 0:
		return p.file.Set(path, "none")
	case soft == 0 || hard != 0 && soft >= hard:
		return p.file.Set(path, hardText)
	}
	p.file.Unset(path...)
	if err := p.file.Set(append(slices.Clip(path), "soft"), softText); err != nil || hard == 0 {
		return err
	}
	return p.file.Set(append(path, "hard"), hardText)
}

func (p party) target(value string, o origin) error {
	kind, number := p.table[0], strings.TrimRight(value, "+-^%")
	share, err := strconv.ParseFloat(number, 64)
	switch mark := value[len(number):]; {
	case kind == "queue" || kind == "qos":
		return errors.New("fairshare is among users, groups and accounts")
	case err != nil:
		return errors.New("write a percentage")
	case share == 0:
		return qmgr.Unneeded.Because("a target of 0 is none")
	case mark == "^" || mark == "%":
		return errors.New("a cap on past use: a limit bounds what is held at once")
	default:
		if err := p.file.Set(p.key("share"), formatNumber(share)); err != nil {
			return err
		}
		if p.targets[kind] = append(p.targets[kind], o); mark != "" {
			return qmgr.Changed.Because("a share both raises and lowers priority")
		}
		return nil
	}
}

// mayAsk lets a user or a group ask for each QOS by name.
func (p party) mayAsk(names []string) (err error) {
	kind, entry := p.table[0], strings.Replace(p.table[1], "*", "+", 1)
	for _, name := range names {
		name = strings.TrimRight(name, "&^")
		switch {
		case slices.Contains(p.file.Get(p.key("qos")...), name):
		case kind == "user" || kind == "group":
			err = cmp.Or(err, p.extend([]string{"qos", name, kind + "s"}, entry))
		default:
			err = cmp.Or(err, fmt.Errorf("a QOS is open to users and groups, not to a queue or an account: list them under [qos.%.130s]", name))
		}
	}
	return err
}

func (p party) flag(flag string) error {
	var key, value string
	switch flag {
	case "DEDICATED", "DEDICATEDNODE":
		return p.file.Set(p.key("sharing"), "exclusive")
	case "PREEMPTOR":
		key, value = "preemptor", "true"
	case "PREEMPTEE":
		key, value = "preemptee", p.preemption
	case "RESTARTABLE":
		return qmgr.Unneeded.Because("a job is rerunnable unless it says otherwise")
	default:
		return fmt.Errorf("batchd has nothing like the flag %.60s%s", flag, qmgr.Misspelt(flag, []string{"PREEMPTOR", "PREEMPTEE", "DEDICATED"}))
	}
	if p.table[0] == "qos" {
		return p.file.Set(p.key(key), value)
	}
	// Only a QOS preempts or is preempted, so the class gets one of its own.
	own := "queue-" + p.table[1]
	if qos := p.file.Get(p.key("qos")...); qos != nil && qos[0] != own {
		return fmt.Errorf("only a QOS preempts or is preempted: set %s under [qos.%s]", key, qos[0])
	}
	return cmp.Or(p.file.Set([]string{"qos", own, key}, value), p.file.Set(p.key("qos"), own))
}
