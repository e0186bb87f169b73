package maui

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

// Booking is what Maui calls a reservation: an operator's, or the room that a job holds.
type Booking struct {
	name, kind string
	// state is the job's, if it is a job's.
	state      string
	start, end time.Time
	// parts is empty for a job that waits, whose nodes are not settled.
	parts        []*api.Part
	nodes, procs uint64
	reservation  *api.Reservation
}

// Name is the reservation's, or the job's ID.
func (b Booking) Name() string { return b.name }

func (b Booking) duration() string { return Duration(b.end.Sub(b.start).Round(time.Second)) }

// JobBooking is the room that a job holds, or that is reserved for it.
func (p Page) JobBooking(e *api.Explanation) (Booking, bool) {
	job := e.Job
	start, known := expectedStart(e)
	b := Booking{name: pbs.JobID(job, ""), kind: "Job", state: stateOf(job), start: start, end: start.Add(walltime(job)), nodes: job.Spec.Resources.Totals().Chunks, procs: procs(job)}
	if !job.State.Placed() || job.Array != nil {
		return b, known && e.Reserved
	}
	b.parts, b.nodes = job.Run.Parts, uint64(len(job.Run.Parts))
	b.end = b.end.Add(time.Duration(job.Run.SuspendedNs))
	return b, true
}

// UserBookings are the operators' and the policy's reservations, each in its present or next window.
func UserBookings(statuses []*api.ReservationStatus, nodes []*api.NodeStatus) (bookings []Booking) {
	cpus := map[string]uint32{}
	for _, node := range nodes {
		cpus[node.Name] = node.Facts.GetCapacity().GetCpus()
	}
	for _, s := range statuses {
		b := Booking{name: s.Reservation.Name, kind: "User", start: at(s.StartNs), end: at(s.EndNs), nodes: uint64(len(s.Nodes)), reservation: s.Reservation}
		for _, name := range s.Nodes {
			b.parts, b.procs = append(b.parts, &api.Part{Node: name, Cpus: cpus[name]}), b.procs+uint64(cpus[name])
		}
		bookings = append(bookings, b)
	}
	return bookings
}

// nodeBooking is a booking on one of its nodes. A job's task is a CPU, and a reservation's the whole node.
type nodeBooking struct {
	*Booking
	tasks uint32
}

func byNode(bookings []Booking) map[string][]nodeBooking {
	booked := map[string][]nodeBooking{}
	for i, b := range bookings {
		for _, part := range b.parts {
			tasks := part.Cpus
			if b.reservation != nil {
				tasks = 1
			}
			booked[part.Node] = append(booked[part.Node], nodeBooking{&bookings[i], tasks})
		}
	}
	return booked
}

// ShowReservations is showres or, with detail, diagnose -r.
func (p Page) ShowReservations(bookings []Booking, detail bool) {
	if detail {
		p.printf("Diagnosing ")
	}
	p.printf("Reservations\n\n%-18s %5s S %11s %11s %11s    N/P    StartTime\n\n", "ReservationID", "Type", "Start", "End", "Duration")
	for _, b := range bookings {
		p.printf("%-18s %5s %.1s %11s %11s %11s %4d/%-4d %s\n", b.name, b.kind, cmp.Or(b.state, "-"), p.until(b.start), p.until(b.end), b.duration(), b.nodes, b.procs, p.date(b.start))
		if detail && b.reservation != nil {
			p.reservationDetail(b)
		}
	}
	p.printf("\n%d reservation%s located\n\n", len(bookings), plural(len(bookings), "", "s"))
}

func (p Page) reservationDetail(b Booking) {
	r := b.reservation
	p.printf("    ACL: RES==%s=", b.name)
	for i, names := range [][]string{r.Access.GetUsers(), r.Access.GetGroups(), r.Accounts, r.Queues, r.Qos} {
		for _, name := range names {
			p.printf(" %s==%s", [...]string{"USER", "GROUP", "ACCT", "CLASS", "QOS"}[i], word(name))
		}
	}
	names := make([]string, len(b.parts))
	for i, part := range b.parts {
		names[i] = part.Node
	}
	p.printf("\n    Attributes (HostList='%s')\n", units.FoldNames(names))
	if r.ByName {
		p.printf("    Flags: BYNAME\n")
	}
	if r.Recurrence != nil {
		p.printf("    Recurs: %s\n", units.FormatRecurrence(r.Recurrence))
	}
}

// ShowReservedNodes is showres -n. With repeat, every line names its node.
func (p Page) ShowReservedNodes(bookings []Booking, repeat bool) {
	p.printf("reservations on %s\n\n", p.date(p.Now))
	p.printf("%20s  %9s %18s %10s %4s %11s %11s %20s\n\n", "NodeName", "Type", "ReservationID", "JobState", "Task", "Start", "Duration", "StartTime")
	booked := byNode(bookings)
	for _, node := range slices.Sorted(maps.Keys(booked)) {
		for _, b := range booked[node] {
			p.printf("%20s  %9s %18s %10s %4d %11s %11s  %s\n", node, b.kind, b.name, cmp.Or(b.state, "N/A"), b.tasks, p.until(b.start), strings.Replace(b.duration(), "INFINITY", "INFINITE", 1), p.date(b.start))
			if !repeat {
				node = ""
			}
		}
	}
	p.printf("%d nodes reserved\n", len(booked))
}

// Reserved is setres's answer.
func (p Page) Reserved(status *api.ReservationStatus) {
	n := len(status.Nodes)
	p.printf("reservation created\n\n\nreservation '%s' created on %d node%s (%d tasks)\n", status.Reservation.Name, n, plural(n, "", "s"), n)
	for _, node := range status.Nodes {
		p.printf("%s:1\n", node)
	}
	p.printf("\n\n")
}

// ParseHosts reads ALL, TASKS==N or a regular expression, in which a comma means or. A
// node's name stands for that node alone. No names mean all nodes, and a count of zero all of those.
func ParseHosts(text string, nodes []*api.NodeStatus) (names []string, count uint32, err error) {
	if text == "ALL" {
		return nil, 0, nil
	}
	for _, prefix := range []string{"TASKS==", "TASKS>="} {
		if number, ok := strings.CutPrefix(text, prefix); ok {
			count, err = pbs.ParseCount(number, 1, units.MaxNames)
			return nil, count, err
		}
	}
	known := map[string]bool{}
	for _, node := range nodes {
		known[node.Name] = true
	}
	terms := strings.Split(text, ",")
	for i, term := range terms {
		if known[term] || term == "" {
			terms[i] = "^" + regexp.QuoteMeta(term) + "$"
		}
	}
	pattern, err := regexp.Compile(strings.Join(terms, "|"))
	if err != nil {
		return nil, 0, fmt.Errorf("%.100q is not ALL, TASKS==N or a regular expression", text)
	}
	for _, node := range nodes {
		if pattern.MatchString(node.Name) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, 0, fmt.Errorf("cannot determine nodelist for '%.100s': no node matches", text)
	}
	return names, 0, nil
}

// ReservationName is the first of BASE.0, BASE.1 and so on that is free.
func ReservationName(base string, taken []*api.ReservationStatus) string {
	for n := 0; ; n++ {
		name := fmt.Sprintf("%s.%d", base, n)
		if !slices.ContainsFunc(taken, func(s *api.ReservationStatus) bool { return s.Reservation.Name == name }) {
			return name
		}
	}
}
