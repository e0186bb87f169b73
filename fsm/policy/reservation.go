package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// maxReservedNames bounds what the node ranges of one file expand to.
const maxReservedNames = 10 * units.MaxNames

// CheckReservation refuses a malformed reservation. It does not ask whether the things that it names exist.
func CheckReservation(r *api.Reservation) error {
	if r == nil {
		return errors.New("the request has no reservation in it")
	}
	for _, list := range []struct {
		names []string
		check func(string) error
	}{
		{[]string{r.Name}, reservationName},
		{r.Nodes, func(name string) error { return api.CheckName("the node name", name) }},
		{r.Features, word},
		{r.Access.GetUsers(), accessEntry(word)},
		{r.Access.GetGroups(), accessEntry(groupName)},
		{r.Accounts, word},
		{r.Queues, queueName},
		{r.Qos, qosName},
	} {
		if len(list.names) > units.MaxNames {
			return fmt.Errorf("a reservation's list holds more than the limit of %d names", units.MaxNames)
		}
		for _, name := range list.names {
			if err := list.check(name); err != nil {
				return err
			}
		}
	}
	switch {
	case r.StartNs < 0 || r.EndNs < 0:
		return fmt.Errorf("reservation %s has a time before 1970 or too far ahead", r.Name)
	case r.EndNs != 0 && r.EndNs <= r.StartNs:
		return fmt.Errorf("reservation %s must end after it starts", r.Name)
	case r.Recurrence != nil:
		return units.CheckRecurrence(r.Recurrence)
	case r.StartNs == 0 || r.EndNs == 0:
		return fmt.Errorf("reservation %s needs a start and an end, or the days on which it recurs", r.Name)
	}
	return nil
}

// CheckReservedFor refuses a reservation for a queue or QOS that can hold no job.
func CheckReservedFor(p *api.Policy, r *api.Reservation) error {
	for _, name := range r.Queues {
		if q := Queue(p, name); q == nil {
			return unknown("queue", name, p.Queues)
		} else if len(q.Route) > 0 {
			return fmt.Errorf("queue %s is a routing queue, which holds no jobs: name its destinations, %s", name, fewOf(q.Route))
		}
	}
	for _, name := range r.Qos {
		if Named(p.Qos, name) == nil {
			return unknown("QOS", name, p.Qos)
		}
	}
	return nil
}

// CheckYear refuses a time that a reservation cannot hold.
func CheckYear(t time.Time) error {
	if t.Year() < 1971 || t.Year() > 2200 {
		return fmt.Errorf("the year %d is outside 1971 to 2200", t.Year())
	}
	return nil
}

// reservationDraft keeps times as text, since the time zone may come later in the file.
type reservationDraft struct {
	api.Reservation
	nodes, days          []string
	start, end, from, to string
}

// parseDate takes only a time that means the same whenever the file is read.
func parseDate(text string, zone *time.Location) (time.Time, error) {
	t, err := units.ParseTime(text, time.Time{}.In(zone))
	if err != nil || CheckYear(t) != nil {
		return t, errors.New(`write a date from 1971 to 2200, such as "2027-03-01 18:00"; a daily window takes from and to`)
	}
	return t, nil
}

func (d *draft) finishReservations() error {
	zone, err := units.LoadZone(d.TimeZone)
	if err != nil {
		return err
	}
	names := 0
	for _, name := range sortedNames(d.reservations) {
		r, path := d.reservations[name], "reservation."+pathPart(name)
		r.Name = name
		if d.doc.has(path+".nodes") && len(r.nodes) == 0 {
			return d.doc.errorAtKey(path+".nodes", fmt.Errorf("%s.nodes is empty: name some, or leave the key out to reserve every node", path))
		}
		if err := r.finish(zone); err != nil {
			return d.doc.errorAtKey(path, err)
		}
		if names += len(r.Nodes); names > maxReservedNames {
			return d.doc.errorAtKey(path, fmt.Errorf("the reservations name more than the limit of %d nodes: select them by features", maxReservedNames))
		}
		if err := cmp.Or(checkKnown(d, path+".queues", "queue", d.queues, r.Queues...), checkKnown(d, path+".qos", "qos", d.qos, r.Qos...)); err != nil {
			return err
		}
		if slices.ContainsFunc(r.Queues, func(name string) bool { return len(d.queues[name].Route) > 0 }) {
			d.warnOf(path+".queues", "names a routing queue, which holds no jobs: name its destinations")
		}
		d.Reservations = append(d.Reservations, &r.Reservation)
	}
	return nil
}

func (r *reservationDraft) finish(zone *time.Location) (err error) {
	if Open(r.Access) {
		r.Access = nil
	}
	if len(r.nodes) > 0 {
		if r.Nodes, err = units.ExpandNames(strings.Join(r.nodes, ",")); err != nil {
			return err
		}
		slices.Sort(r.Nodes)
		r.Nodes = slices.Compact(r.Nodes)
	}
	for to, text := range map[*int64]string{&r.StartNs: r.start, &r.EndNs: r.end} {
		if t, err := parseDate(text, zone); err == nil {
			*to = t.UnixNano()
		}
	}
	if days := strings.Join(r.days, ","); days+r.from+r.to != "" {
		if r.Recurrence, err = units.ParseRecurrence(days, r.from, r.to); err != nil {
			return err
		}
	}
	return CheckReservation(&r.Reservation)
}
