package maui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/cmd/torque"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/pbs/maui"
)

// forever is the length of a reservation that is given no end.
const forever = 100 * 365 * 24 * time.Hour

func (c call) reservations(ctx context.Context) (*api.ListReservationsResponse, error) {
	return torque.Ask(ctx, c.Call, api.BatchClient.ListReservations, &api.ListReservationsRequest{})
}

// bookings lists the room that placed jobs hold, with waiting also what is kept for those first in line, and the reservations.
func (c call) bookings(ctx context.Context, nodes []*api.NodeStatus, waiting bool) (bookings []maui.Booking, err error) {
	line, err := c.line(ctx, &api.ListLineRequest{PlacedOnly: !waiting})
	if err != nil {
		return nil, err
	}
	page := c.page()
	for _, entry := range line.Active {
		b, _ := page.JobBooking(&api.Explanation{Job: entry.Job})
		bookings = append(bookings, b)
	}
	// Room is kept for the first few in line, so the first without any ends the search.
	for _, entry := range line.Idle {
		e, err := torque.Ask(ctx, c.Call, api.BatchClient.ExplainJob, &api.ExplainJobRequest{Id: entry.Job.ID().String()})
		if err != nil {
			return nil, err
		}
		b, reserved := page.JobBooking(e)
		if !reserved {
			break
		}
		bookings = append(bookings, b)
	}
	listed, err := c.reservations(ctx)
	return append(bookings, maui.UserBookings(listed.GetReservations(), nodes)...), err
}

// namedBookings gives all bookings, or the one that the operand names.
func (c call) namedBookings(ctx context.Context) ([]maui.Booking, error) {
	nodes, err := c.nodes(ctx)
	if err != nil {
		return nil, err
	}
	bookings, err := c.bookings(ctx, nodes, true)
	if err != nil || len(c.operands) == 0 {
		return bookings, err
	}
	if bookings = slices.DeleteFunc(bookings, func(b maui.Booking) bool { return b.Name() != c.operands[0] }); len(bookings) == 0 {
		return nil, noReservation(c.operands[0])
	}
	return bookings, nil
}

func noReservation(name string) error { return fmt.Errorf("cannot locate reservation '%s'", name) }

func showres(ctx context.Context, c call) error {
	bookings, err := c.namedBookings(ctx)
	switch {
	case err != nil:
	case c.options.Has("n"):
		c.page().ShowReservedNodes(bookings, c.options.Has("g"))
	default:
		c.page().ShowReservations(bookings, false)
	}
	return err
}

// window reads -s, -e and -d into a reservation. now is in the site's zone.
func (c call) window(r *api.Reservation, now time.Time) error {
	parseTime := func(text string) (time.Time, error) { return maui.ParseTime(text, now) }
	ending, modeErr := c.mode("ed")
	start, startErr := value(c, 's', parseTime)
	end, endErr := value(c, 'e', parseTime)
	duration, durationErr := value(c, 'd', units.ParseDuration)
	if start.IsZero() {
		start = now
	}
	switch ending {
	case 0:
		end = start.Add(forever)
	case 'd':
		end = start.Add(duration)
	}
	r.StartNs, r.EndNs = start.UnixNano(), end.UnixNano()
	return cmp.Or(modeErr, startErr, endErr, durationErr, policy.CheckYear(start), policy.CheckYear(end))
}

func setres(ctx context.Context, c call) error {
	r := &api.Reservation{Features: c.list('f'), Accounts: c.list('a'), Queues: c.list('c'), Qos: c.list('q'), ByName: c.options.Has("x")}
	if r.ByName && !strings.EqualFold(c.options['x'], "BYNAME") {
		return torque.Usagef("-x %s is not supported: the only flag is BYNAME", c.options['x'])
	}
	if c.options.Has("ug") {
		r.Access = &api.Access{Users: c.list('u'), Groups: c.list('g')}
	}
	listed, err := c.reservations(ctx)
	if err != nil {
		return err
	}
	zone, err := units.LoadZone(listed.TimeZone)
	if err != nil {
		return err
	}
	if err := c.window(r, time.Now().In(zone)); err != nil {
		return err
	}
	nodes, err := c.nodes(ctx)
	if err != nil {
		return err
	}
	request := &api.CreateReservationRequest{Key: client.NewKey(), Reservation: r}
	if r.Nodes, request.NodeCount, err = maui.ParseHosts(c.operands[0], nodes); err != nil {
		return err
	}
	bases := slices.Concat(c.list('n'), r.Access.GetUsers(), r.Access.GetGroups(), r.Accounts, r.Queues, r.Qos, []string{"SYSTEM"})
	r.Name = maui.ReservationName(bases[0], listed.Reservations)
	response, err := torque.Ask(ctx, c.Call, api.BatchClient.CreateReservation, request)
	if err == nil {
		c.page().Reserved(response.Status)
		c.Warn(response.Warnings)
	}
	return err
}

func releaseres(ctx context.Context, c call) error {
	return c.each(func(name string) error {
		_, err := torque.Ask(ctx, c.Call, api.BatchClient.DeleteReservation, &api.DeleteReservationRequest{Key: client.NewKey(), Name: name})
		if connect.CodeOf(err) == connect.CodeNotFound {
			return noReservation(name)
		} else if err == nil {
			_, err = fmt.Fprintf(c.Out, "\n\nreleased User reservation '%s'\n\n\n", name)
		}
		return err
	})
}
