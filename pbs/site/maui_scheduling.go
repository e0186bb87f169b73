package site

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

// maxReservationDepth is the policy's.
const maxReservationDepth = 100

func (m *maui) set(key string, values ...string) error {
	return m.file.Set(strings.Split(key, "."), values...)
}

// begin writes Maui as it is out of the box. Every key is given, so that no default of batchd's changes the site's order.
func (m *maui) begin() (err error) {
	for setting := range strings.FieldsSeq(`priority.queue=0 priority.qos=0 priority.user=0 priority.group=0 priority.account=0
		priority.wait=1 priority.expansion=0 priority.target=0 priority.size=0 priority.slowdown=0
		priority.fairshare.user=0 priority.fairshare.group=0 priority.fairshare.account=0
		backfill.order=first-fit backfill.depth=1 backfill.predict=false backfill.overdue=never`) {
		key, value, _ := strings.Cut(setting, "=")
		err = cmp.Or(err, m.set(key, value))
	}
	return err
}

func (m *maui) explain() {
	m.file.Comment(`[priority] and [backfill] keep Maui's rules. To try batchd's own, take both out of a copy,
and compare the two with batchd simulate --history --policy FILE --policy COPY.
A job's priority is the sum of these weights, each times its part.`, "priority")
	m.file.Comment("A later job goes ahead only if by its walltime it delays none of the first jobs in line.", "backfill")
	m.file.Comment("Use fades by half in this time, which stands for FSDEPTH, FSINTERVAL and FSDECAY.", "fairshare", "half_life")
	m.file.Comment("What a queue gets where it gives none.", "default")
	if nodes := m.file.Names("node"); len(nodes) > 0 {
		m.file.Comment("These values win over what the agents of these names detect.", "node", nodes[0])
	}
	for _, name := range m.file.Names("queue") {
		if features := m.file.Get("queue", name, "features"); slices.Contains(features, "queue-"+name) {
			m.file.Comment("queue-"+name+" marks the nodes of this queue's host list.", "queue", name, "features")
		}
	}
}

func (m *maui) carry() {
	m.carryAdmins()
	m.carryNodes()
	m.carryParties()
	m.carryWeights()
	m.carryBackfill()
	m.carryPlacement()
	m.carrySystemLimits()
	for _, s := range m.subjects["SRCFG"] {
		m.carryReservation(s)
	}
}

func (m *maui) carryAdmins() {
	for _, admins := range m.admins {
		m.do(admins.origin, func() error {
			names := slices.DeleteFunc(list(admins.value), func(name string) bool { return name == "root" })
			if slices.Contains(names, "ALL") {
				return errors.New("operators are named one by one")
			} else if len(names) == 0 {
				return qmgr.Unneeded.Because("root on a server is always an operator")
			}
			return m.extend([]string{"operators"}, names...)
		})
	}
}

// extend adds to a list what it lacks.
func (m *maui) extend(path []string, items ...string) error {
	return m.file.Set(path, qmgr.Union(m.file.Get(path...), items...)...)
}

// number is a parameter's value, or else its default.
func (m *maui) number(name string, usual float64) float64 {
	m.parameters.use(m.importer, name, func(value string) error {
		n, err := strconv.ParseFloat(value, 64)
		if err != nil || !(math.Abs(n) < 1e15) {
			return errors.New("write a number")
		}
		usual = n
		return nil
	})
	return usual
}

// weigh sets a weight to its component's times its own, and gives it.
func (m *maui) weigh(key, component, own string, usual float64) float64 {
	outer, inner := m.number(component, 1), m.number(own, usual)
	o := cmp.Or(m.parameters[own].origin, m.parameters[component].origin)
	if outer == 0 && inner != 0 {
		m.judge(m.parameters[own].origin, qmgr.Unneeded.Because("%s is 0, so it had no effect", component))
	}
	// Adding zero turns a negative zero into a plain one.
	m.do(o, func() error { return m.set("priority."+key, formatNumber(outer*inner+0)) })
	return outer * inner
}

func (m *maui) carryWeights() {
	for _, kind := range []struct{ key, parameter, weight string }{
		{"queue", "CLASSCFG", "CLASSWEIGHT"}, {"qos", "QOSCFG", "QOSWEIGHT"},
		{"user", "USERCFG", "USERWEIGHT"}, {"group", "GROUPCFG", "GROUPWEIGHT"}, {"account", "ACCOUNTCFG", "ACCOUNTWEIGHT"},
	} {
		if m.weigh(kind.key, "CREDWEIGHT", kind.weight, 0) == 0 {
			m.inert(kind.parameter, "PRIORITY", kind.weight, kind.key)
		}
	}
	m.weigh("wait", "SERVICEWEIGHT", "QUEUETIMEWEIGHT", 1)
	m.weigh("expansion", "SERVICEWEIGHT", "XFACTORWEIGHT", 0)
	if m.weigh("target", "TARGETWEIGHT", "TARGETXFACTORWEIGHT", 0) == 0 {
		m.inert("QOSCFG", "XFTARGET", "TARGETXFACTORWEIGHT", "target")
	}
	size := m.weigh("size", "RESWEIGHT", "PROCWEIGHT", 0)
	if equivalents := m.number("RESWEIGHT", 1) * m.number("PEWEIGHT", 0); equivalents != 0 {
		m.do(m.parameters["PEWEIGHT"].origin, func() error {
			return cmp.Or(m.set("priority.size", formatNumber(size+equivalents)), qmgr.Changed.Because("a job's size is its CPUs, whatever its memory"))
		})
	}
	for name := range strings.FieldsSeq("FSQOSWEIGHT FSCLASSWEIGHT BYPASSWEIGHT NODEWEIGHT MEMWEIGHT SWAPWEIGHT DISKWEIGHT WALLTIMEWEIGHT PSWEIGHT TARGETQUEUETIMEWEIGHT") {
		if m.number(name, 0) != 0 {
			m.judge(m.parameters[name].origin, errors.New("a priority has no such part"))
		}
	}
	m.carryFairshare()
}

// inert marks the settings that count for nothing because their weight is zero.
func (m *maui) inert(parameter, attribute, weight, key string) {
	origins := []origin{}
	if key == "queue" {
		origins = m.priorities
	}
	for _, s := range m.subjects[parameter] {
		origins = append(origins, s.attributes[attribute].origin)
	}
	for _, o := range origins {
		if len(m.verdicts[o]) == 0 {
			m.judge(o, qmgr.Changed.Because("it has no effect, as under Maui while %s is 0: to make it count, raise %s under [priority]", weight, key))
		}
	}
}

func (m *maui) carryFairshare() {
	on := false
	m.parameters.use(m.importer, "FSPOLICY", func(value string) error {
		name, relative := strings.CutSuffix(strings.ToUpper(value), "%")
		switch on = slices.Contains([]string{"DEDICATEDPS", "DEDICATEDPES", "UTILIZEDPS"}, name); {
		case strings.Trim(name, "[]") == "NONE" || name == "OFF":
			return nil
		case !on:
			likely := cmp.Or(qmgr.Likely(name, []string{"DEDICATEDPS", "DEDICATEDPES", "UTILIZEDPS"}), ": did you mean DEDICATEDPS?")
			return fmt.Errorf("there is no such policy in Maui, so fairshare was off, and stays off%s", likely)
		case name != "DEDICATEDPS" || relative:
			return qmgr.Changed.Because("use is the CPU time that jobs held, and what counts is its distance from the target, as with DEDICATEDPS")
		}
		return nil
	})
	if !on {
		m.fairshareIsOff()
		return
	}
	for _, kind := range []string{"user", "group", "account"} {
		name := "FS" + strings.ToUpper(kind) + "WEIGHT"
		// Maui weighs percentage points, and the policy fractions.
		switch weight := 100 * m.number("FSWEIGHT", 1) * m.number(name, 0); {
		case weight == 0:
			for _, o := range m.targets[kind] {
				m.judge(o, qmgr.Changed.Because("it has no effect, as under Maui while %s is 0: to make it count, raise fairshare.%s under [priority]", name, kind))
			}
		case len(m.targets[kind]) == 0:
			m.judge(m.parameters[name].origin, qmgr.Unneeded.Because("no %s has an FSTARGET, so it had no effect", kind))
		default:
			m.do(m.parameters[name].origin, func() error {
				return cmp.Or(m.set("priority.fairshare."+kind, formatNumber(weight)),
					qmgr.Changed.Because("targets become shares, which are relative among those with jobs: a %s without one has a share of 1", kind))
			})
		}
	}
	m.do(m.parameters["FSPOLICY"].origin, func() error {
		return cmp.Or(m.set("fairshare.half_life", units.FormatDuration(m.halfLife())), m.set("fairshare.gpu_weight", "0"))
	})
}

func (m *maui) fairshareIsOff() {
	for name := range strings.FieldsSeq("FSWEIGHT FSUSERWEIGHT FSGROUPWEIGHT FSACCOUNTWEIGHT FSDEPTH FSINTERVAL FSDECAY") {
		m.judge(m.parameters[name].origin, qmgr.Unneeded.Because("fairshare was off without a valid FSPOLICY, so it had no effect"))
	}
	for _, o := range slices.Concat(slices.Collect(maps.Values(m.targets))...) {
		m.judge(o, qmgr.Changed.Because("it has no effect, as under Maui without a valid FSPOLICY: to make it count, raise fairshare under [priority]"))
	}
}

// halfLife gives use the same mean age as Maui's windows do.
func (m *maui) halfLife() time.Duration {
	interval := 12 * time.Hour
	m.parameters.use(m.importer, "FSINTERVAL", func(value string) error {
		d, err := units.ParseDuration(value)
		if err == nil {
			interval = min(d, 365*24*time.Hour)
		}
		return err
	})
	decay := m.number("FSDECAY", 1)
	var weights, ages float64
	for window := range int(min(max(m.number("FSDEPTH", 8), 1), 100)) {
		weight := math.Pow(min(max(decay, 0), 1), float64(window))
		weights, ages = weights+weight, ages+weight*(float64(window)+0.5)
	}
	return max(time.Duration(ages/weights*math.Ln2*float64(interval)).Round(time.Minute), time.Minute)
}

// choose carries over a parameter that is one of some words. A choice that ends in ? is only the nearest.
func (m *maui) choose(name string, choices map[string]string, carry func(choice string) error) {
	m.parameters.use(m.importer, name, func(value string) error { return chooseFrom(value, choices, carry) })
}

func chooseFrom(value string, choices map[string]string, carry func(choice string) error) error {
	choice, ok := choices[strings.Trim(strings.ToUpper(value), "[]")]
	if !ok {
		return fmt.Errorf("there is no such value in Maui, so it had no effect%s", qmgr.Likely(value, slices.Sorted(maps.Keys(choices))))
	}
	choice, nearest := strings.CutSuffix(choice, "?")
	if err := carry(choice); err != nil || !nearest {
		return err
	}
	return qmgr.Changed.Because("the nearest that batchd has is %q", choice)
}

func (m *maui) setter(key string) func(string) error {
	return func(value string) error { return m.set(key, value) }
}

func (m *maui) carryBackfill() {
	m.choose("BACKFILLPOLICY", map[string]string{
		"FIRSTFIT": "first-fit", "ON": "first-fit", "BESTFIT": "best-fit", "NONE": "none", "OFF": "none",
		"GREEDY": "best-fit?", "BESTTIMEFIT": "best-fit?", "LAZY": "first-fit?", "PREEMPT": "first-fit?",
	}, m.setter("backfill.order"))
	m.parameters.use(m.importer, "BACKFILLMETRIC", func(value string) error {
		if !strings.EqualFold(value, "PROCS") {
			return errors.New("best-fit takes the job with the most CPUs")
		}
		return nil
	})
	m.parameters.use(m.importer, "RESERVATIONDEPTH", func(value string) error {
		depth, err := pbs.ParseCount(value, 0, math.MaxUint32)
		if err == nil {
			err = m.set("backfill.depth", fmt.Sprint(min(depth, maxReservationDepth)))
		}
		if err == nil && depth > maxReservationDepth {
			return qmgr.Changed.Because("at most %d jobs have room reserved", maxReservationDepth)
		}
		return err
	})
	m.choose("RESERVATIONPOLICY", map[string]string{"CURRENTHIGHEST": "", "DEFAULT": "", "HIGHEST": "CURRENTHIGHEST?", "NEVER": "never"}, func(choice string) error {
		if choice == "never" {
			return m.set("backfill.depth", "0")
		}
		return nil
	})
}

func sharings() map[string]string {
	return map[string]string{"SHARED": "shared", "SINGLEUSER": "single-user", "SINGLEJOB": "exclusive", "SINGLETASK": "exclusive?", "DEDICATED": "exclusive"}
}

func (m *maui) carryPlacement() {
	m.choose("NODEALLOCATIONPOLICY", map[string]string{
		"MINRESOURCE": "smallest", "LASTAVAILABLE": "pack", "CPULOAD": "spread?", "FIRSTAVAILABLE": "pack?", "PRIORITY": "pack?", "MAXBALANCE": "pack?",
		"FASTEST": "pack?", "CONTIGUOUS": "pack?", "LOCAL": "pack?", "MINLOCAL": "pack?", "MINGLOBAL": "pack?", "FIRSTSET": "pack?",
	}, m.setter("placement.order"))
	m.choose("NODEACCESSPOLICY", sharings(), m.setter("placement.sharing"))
	policy, attribute, sets := m.parameters["NODESETPOLICY"], m.parameters["NODESETATTRIBUTE"], m.parameters["NODESETLIST"]
	if strings.EqualFold(policy.value, "ONEOF") && strings.EqualFold(attribute.value, "FEATURE") && sets.value != "" && !m.partitions {
		m.do(sets.origin, func() error { return m.set("placement.node_sets", list(sets.value)...) })
	} else {
		for _, p := range []parameter{policy, attribute, sets} {
			m.judge(p.origin, errors.New("a node set is NODESETPOLICY ONEOF with NODESETATTRIBUTE FEATURE and a NODESETLIST, on a cluster without partitions"))
		}
	}
	if load, ok := m.parameters["NODEMAXLOAD"]; ok {
		m.maxLoad(load)
	}
}

// maxLoad makes flags of a load limit that is the same for every node.
func (m *maui) maxLoad(load parameter) {
	flags := agentFlags{from: "Maui's load limit"}
	m.loadFlags(load, parameter{}, &flags)
	m.flags = append(m.flags, flags)
}

// carrySystemLimits lowers every queue's maximum to the cluster's.
func (m *maui) carrySystemLimits() {
	for name, bound := range map[string]struct {
		key  string
		read func(string) (uint64, string, error)
	}{"SYSTEMMAXJOBWALLTIME": {"walltime", readDuration}, "SYSTEMMAXPROCPERJOB": {"cpus", readCount}} {
		m.parameters.use(m.importer, name, func(value string) error {
			err := m.tighten([]string{"max", bound.key}, value, bound.read)
			for _, queue := range m.file.Names("queue") {
				if path := []string{"queue", queue, "max", bound.key}; err == nil && m.file.Has(path...) {
					err = m.tighten(path, value, bound.read)
				}
			}
			return err
		})
	}
}
