package site

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

// standing is a standing reservation while it is carried over.
type standing struct {
	party
	attributes parameters
	// fault is the setting that keeps the reservation from being carried over, if one does.
	fault string
}

// need is use for an attribute without which the reservation would hold other nodes, or at other times.
func (r *standing) need(key string, carry func(value string) error) {
	r.attributes.use(r.importer, key, func(value string) error {
		err := carry(value)
		if err != nil {
			r.fault = key
		}
		return err
	})
}

func (r *standing) text(key string) string { return strings.ToUpper(r.attributes[key].value) }

func (m *maui) carryReservation(s *subject) {
	r := &standing{party: party{m, "SRCFG", []string{"reservation", s.name}}, attributes: s.attributes}
	m.editor.At(int(s.origin))
	if err := m.file.Set(r.key("days"), "daily"); err != nil {
		m.judgeAll(s, err)
		return
	}
	r.carryNodes()
	r.carryTimes()
	admits := r.carryAccess()
	for _, key := range s.order {
		if !slices.Contains(mauiAttributes()["SRCFG"], key) {
			m.judge(s.attributes[key].origin, attributeVerdict("SRCFG", key))
			if key == "PARTITION" || !admits && (key == "TIMELIMIT" || key == "MAXTIME") {
				r.fault = key
			}
		}
	}
	if r.attributes["HOSTLIST"].origin+r.attributes["NODEFEATURES"].origin+r.attributes["TASKCOUNT"].origin == 0 {
		m.file.Unset(r.table...)
		m.judgeAll(s, qmgr.Unneeded.Because("the reservation has no HOSTLIST or TASKCOUNT, so it held no nodes"))
	} else if r.fault != "" {
		m.file.Unset(r.table...)
		for _, key := range s.order {
			if o := s.attributes[key].origin; !slices.ContainsFunc(m.verdicts[o], func(v qmgr.Verdict) bool { return v.Fate == qmgr.Unsupported }) {
				delete(m.verdicts, o)
				m.judge(o, fmt.Errorf("the reservation is left out, because of its %s", r.fault))
			}
		}
	}
}

func (r *standing) carryNodes() {
	var hosts, features []string
	r.need("HOSTLIST", func(value string) (err error) {
		if !strings.EqualFold(value, "ALL") {
			hosts, err = r.hosts(value)
		}
		return err
	})
	r.need("NODEFEATURES", func(value string) error {
		features = list(value)
		return r.file.Set(r.key("features"), features...)
	})
	r.need("RESOURCES", func(value string) error {
		if value := strings.ToUpper(value); value != "PROCS:-1" && value != "PROCS:ALL" {
			return errors.New("a reservation holds whole nodes")
		}
		return nil
	})
	r.need("TASKCOUNT", func(value string) error {
		count, err := pbs.ParseCount(value, 1, math.MaxUint32)
		if hosts == nil {
			hosts = r.editor.NodeNames()
		}
		hosts = slices.DeleteFunc(hosts, func(name string) bool {
			listed := r.editor.Listed(name)
			return listed != nil && len(qmgr.Union(listed.Features, features...)) > len(listed.Features)
		})
		if err == nil && len(hosts) == 0 {
			return errors.New("no node suits the reservation: give the nodes file with --nodes")
		} else if err == nil && int(count) < len(hosts) {
			hosts = hosts[len(hosts)-int(count):]
			r.judge(r.attributes["TASKCOUNT"].origin, qmgr.Changed.Because("the reservation always holds the same nodes"))
		}
		return err
	})
	if len(hosts) > 0 {
		r.judge(r.attributes["HOSTLIST"].origin, r.file.Set(r.key("nodes"), units.FoldNames(hosts)))
	}
}

func (r *standing) carryTimes() {
	const day = 24 * 60 * 60
	window := &api.Recurrence{Weekdays: units.EveryDay, ToSeconds: day}
	period := cmp.Or(r.text("PERIOD"), "DAY")
	r.need("PERIOD", func(value string) error {
		return chooseFrom(value, map[string]string{"DAY": "", "WEEK": "", "INFINITY": "", "INFINITE": ""}, func(string) error { return nil })
	})
	if period == "WEEK" {
		window.ToSeconds = 7 * day
	}
	for key, to := range map[string]*uint32{"STARTTIME": &window.FromSeconds, "ENDTIME": &window.ToSeconds} {
		for _, key := range []string{key, "W" + key} {
			r.need(key, func(value string) error {
				d, err := units.ParseDuration(value)
				if strings.HasPrefix(period, "INF") || key[0] == 'W' && period != "WEEK" {
					r.judge(r.attributes[key].origin, qmgr.Unneeded.Because("it had no effect with PERIOD=%.20s", period))
					return nil
				} else if err == nil && d > 0 {
					*to = uint32(min(d, 8*24*time.Hour) / time.Second)
				}
				return err
			})
		}
	}
	r.need("DAYS", func(value string) (err error) {
		if period == "DAY" && !strings.Contains(strings.ToUpper(value), "ALL") {
			window.Weekdays, err = units.ParseWeekdays(strings.Join(list(value), ","))
		}
		return err
	})
	length := uint32(day)
	if period == "WEEK" {
		length = 7 * day
	}
	if window.ToSeconds <= window.FromSeconds {
		window.ToSeconds += length
	}
	if first := window.FromSeconds / day; period == "WEEK" && first < 7 {
		// Maui's week begins on Sunday, as the policy's does.
		window.Weekdays, window.FromSeconds, window.ToSeconds = 1<<first, window.FromSeconds-first*day, window.ToSeconds-first*day
	}
	from, to := units.FormatWindow(window)
	if err := cmp.Or(units.CheckRecurrence(window), r.file.Set(r.key("days"), units.FormatWeekdays(window.Weekdays)), r.file.Set(r.key("from"), from), r.file.Set(r.key("to"), to)); err != nil {
		r.fault = cmp.Or(r.fault, "times")
	}
}

// carryAccess reports whether the reservation has any list.
func (r *standing) carryAccess() (admits bool) {
	for _, kind := range [][2]string{{"USERLIST", "users"}, {"GROUPLIST", "groups"}, {"ACCOUNTLIST", "accounts"}, {"CLASSLIST", "queues"}, {"QOSLIST", "qos"}} {
		r.need(kind[0], func(value string) error {
			admits = true
			return r.carryList(kind[0], kind[1], list(value))
		})
	}
	r.attributes.use(r.importer, "FLAGS", func(value string) (err error) {
		for _, flag := range list(strings.ToUpper(value)) {
			if flag == "BYNAME" {
				err = cmp.Or(r.file.Set(r.key("by_name"), "true"), err)
			} else if flag != "DEDICATEDNODE" && flag != "DEDICATEDRESOURCE" {
				err = fmt.Errorf("batchd has nothing like the flag %.60s", flag)
			}
		}
		return err
	})
	return admits
}

func (r *standing) carryList(attribute, key string, entries []string) error {
	o := r.attributes[attribute].origin
	var refused, admitted []string
	for _, entry := range entries {
		name, refuses := strings.CutPrefix(strings.TrimRight(entry, "-+=*"), "!")
		if strings.HasSuffix(entry, "*") || refuses && key != "users" && key != "groups" {
			return fmt.Errorf("%.60q: any one match admits a job, and only users and groups can be refused", entry)
		} else if strings.HasSuffix(entry, "-") {
			r.judge(o, qmgr.Changed.Because("a job that is admitted does not keep the reservation's nodes for last"))
		}
		switch {
		case refuses:
			refused = append(refused, "-"+name)
		case key == "queues" && !r.file.Has("queue", name):
			r.judge(o, fmt.Errorf("there is no queue %.130s", name))
		case key == "qos" && r.file.Add("qos", name) != nil:
			return fmt.Errorf("%.130q is not a QOS's name", name)
		default:
			admitted = append(admitted, name)
		}
	}
	return r.file.Set(r.key(key), append(refused, admitted...)...)
}
