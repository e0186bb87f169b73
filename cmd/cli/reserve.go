package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm/policy"
)

const windowLayout = "2006-01-02 15:04:05 MST"

func reserveCommand(a *app) *cobra.Command {
	return parentOf(&cobra.Command{Use: "reserve", Short: "Keep nodes for maintenance, or for some users"},
		reserveCreateCommand(a), reserveListCommand(a), &cobra.Command{
			Use:     "delete NAME...",
			Short:   "End reservations, or call them off",
			Example: `  batchd reserve delete firmware`,
			Args:    needs("a reservation's name", 1, anyNumber),
			RunE:    func(cmd *cobra.Command, names []string) error { return a.deleteReservations(cmd.Context(), names) },
		})
}

func (a *app) deleteReservations(ctx context.Context, names []string) error {
	for _, name := range names {
		if _, err := ask(ctx, a, api.BatchClient.DeleteReservation, &api.DeleteReservationRequest{Key: client.NewKey(), Name: name}); err != nil {
			return err
		}
		notef(os.Stderr, "deleted reservation %s", name)
	}
	return nil
}

// booking is the flags of reserve create.
type booking struct {
	api.Reservation
	access                     api.Access
	nodes                      []string
	count                      uint32
	start, end, days, from, to string
	duration                   time.Duration
}

func reserveCreateCommand(a *app) *cobra.Command {
	b := &booking{}
	cmd := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Reserve whole nodes, once or every week",
		Long: `Reserve whole nodes: all of them, unless --nodes, --feature or --count says which.

A reservation that admits nobody is for maintenance. Its nodes drain by themselves,
while jobs whose walltime ends before it keep starting. Running jobs are left alone.

Times are in the policy's time_zone, if it has one.`,
		Example: `  batchd reserve create firmware --start '2027-03-01 08:00' --duration 4h
  batchd reserve create course --count 4 --start 13:00 --end 17:00 --group students
  batchd reserve create daytime --nodes 'n[01-02]' --days mon-fri --from 08:00 --to 18:00 --queue debug`,
		Args: needs("one name", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return b.create(cmd.Context(), a, args[0]) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&b.nodes, "nodes", nil, "only the nodes in `LIST`, such as n[01-16]")
	flags.Func("count", "only `N` of the nodes, chosen to disturb the fewest jobs", func(text string) (err error) {
		b.count, err = countFrom(1, units.MaxNames)(text)
		return err
	})
	list := func(to *[]string, name, usage string) {
		// An empty value must not pass for no flag, which would mean every node, or nobody.
		flags.Func(name, usage, func(text string) error {
			*to = append(*to, strings.Split(text, ",")...)
			return nil
		})
	}
	text := func(to *string, name, usage string) {
		flags.Func(name, usage, func(text string) (err error) {
			*to, err = someText(text)
			return err
		})
	}
	list(&b.Features, "feature", "only nodes with the feature `NAME`; repeatable")
	text(&b.start, "start", "when it begins, a `TIME` such as 18:00 or +2h; by default now")
	text(&b.end, "end", "when it ends, a `TIME`; 08:00 and +2h count from the start")
	flags.Var(durationValue(&b.duration), "duration", "how long it lasts, in place of --end")
	text(&b.days, "days", "it recurs on these `DAYS`, such as mon-fri,sun or daily")
	text(&b.from, "from", "it opens on those days at `HH:MM`; by default 00:00")
	text(&b.to, "to", "it closes at the next `HH:MM`; by default 24:00")
	list(&b.access.Users, "user", "admit the jobs of `USER`[,USER...]; -USER refuses them")
	list(&b.access.Groups, "group", "admit the members of `GROUP`[,GROUP...]; -GROUP refuses them")
	list(&b.Accounts, "account", "admit jobs that charge `ACCOUNT`[,ACCOUNT...]")
	list(&b.Queues, "queue", "admit jobs in `QUEUE`[,QUEUE...]")
	list(&b.Qos, "qos", "admit jobs with `QOS`[,QOS...]")
	flags.BoolVar(&b.ByName, "by-name", false, "admit only those of them that ask for it with --reservation")
	return cmd
}

// settle completes the reservation from the flags. now is in the site's zone.
func (b *booking) settle(now time.Time) (err error) {
	recurs := b.days+b.from+b.to != ""
	switch {
	case b.end != "" && b.duration != 0:
		return usagef("give --end or --duration, not both")
	case b.end == "" && b.duration == 0 && !recurs:
		return usagef("a reservation needs --end or --duration, or --days if it recurs")
	case recurs && b.duration != 0:
		return usagef("a reservation that recurs takes --from and --to for its hours, and --end for its last day, but no --duration")
	}
	if !policy.Open(&b.access) {
		b.Access = &b.access
	}
	if b.Nodes, err = expandNodeNames(b.nodes); err != nil {
		return err
	}
	if recurs {
		if b.Recurrence, err = units.ParseRecurrence(b.days, b.from, b.to); err != nil {
			return usageError{err}
		}
	}
	start, err := units.ParseTime(cmp.Or(b.start, "now"), now)
	end := start.Add(b.duration)
	if err == nil && b.end != "" {
		end, err = units.ParseTime(b.end, start)
	}
	if err == nil {
		err = cmp.Or(policy.CheckYear(start), policy.CheckYear(end))
	}
	if err != nil {
		return usageError{err}
	}
	if b.StartNs = start.UnixNano(); b.end != "" || !recurs {
		b.EndNs = end.UnixNano()
	}
	if err := policy.CheckReservation(&b.Reservation); err != nil {
		return usageError{err}
	}
	return nil
}

func (b *booking) create(ctx context.Context, a *app, name string) error {
	b.Name = name
	_, zone, err := a.reservations(ctx)
	if err != nil {
		return err
	}
	if err := b.settle(time.Now().In(zone)); err != nil {
		return err
	}
	response, err := ask(ctx, a, api.BatchClient.CreateReservation, &api.CreateReservationRequest{Key: client.NewKey(), Reservation: &b.Reservation, NodeCount: b.count})
	if err != nil {
		return err
	}
	status := response.Status
	when := fmt.Sprintf("from %s to %s", windowTime(status.StartNs, zone), windowTime(status.EndNs, zone))
	if b.Recurrence != nil {
		when = units.FormatRecurrence(b.Recurrence) + ", first " + when
	}
	notef(os.Stderr, "reservation %s keeps %s for %s, %s", name, cmp.Or(units.FoldNames(status.Nodes), "every node"), admittedText(status.Reservation), when)
	warn(response.Warnings)
	return nil
}

func (a *app) reservations(ctx context.Context) ([]*api.ReservationStatus, *time.Location, error) {
	response, err := ask(ctx, a, api.BatchClient.ListReservations, &api.ListReservationsRequest{})
	if err != nil {
		return nil, nil, err
	}
	zone, err := units.LoadZone(response.TimeZone)
	return response.Reservations, zone, err
}

func windowTime(ns int64, zone *time.Location) string {
	return textIf(ns != 0, time.Unix(0, ns).In(zone).Format(windowLayout))
}

func admittedText(r *api.Reservation) string {
	var lists []string
	for i, names := range [][]string{r.Access.GetUsers(), r.Access.GetGroups(), r.Accounts, r.Queues, r.Qos} {
		if len(names) > 0 {
			lists = append(lists, [...]string{"user ", "group ", "account ", "queue ", "QOS "}[i]+strings.Join(names, ","))
		}
	}
	if len(lists) == 0 {
		return "maintenance"
	}
	return strings.Join(lists, " or ") + textIf(r.ByName, " (by name)")
}

type reservationJSON struct {
	standingJSON
	// Nodes hides the field of that name above: it is those covered at present.
	Nodes       []string `json:"nodes"`
	Open        bool     `json:"open"`
	WindowStart jsonTime `json:"window_start"`
	WindowEnd   jsonTime `json:"window_end"`
	CreatedBy   string   `json:"created_by"`
}

func reserveListCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:   "list",
		Short: "List reservations, each with its present or next window",
		Example: `  batchd reserve list
  batchd reserve list --json`,
		Args: noArguments,
	}, func(ctx context.Context, _ []string) ([]reservationJSON, *table, error) {
		statuses, zone, err := a.reservations(ctx)
		slices.SortStableFunc(statuses, func(a, b *api.ReservationStatus) int { return cmp.Compare(a.StartNs, b.StartNs) })
		reservations := []reservationJSON{}
		t := &table{columns: []column{
			{title: "NAME"},
			{title: "STATE"},
			{title: "START"},
			{title: "LASTS", right: true},
			{title: "NODES", least: 10},
			{title: "FOR", least: 11},
			{title: "RECURS", least: 12, sparse: true},
			{title: "BY", optional: true},
		}}
		for _, s := range statuses {
			r := reservationJSON{newStandingJSON(s.Reservation), orEmpty(s.Nodes), s.StartNs != 0 && s.StartNs <= time.Now().UnixNano(), jsonTime(s.StartNs), jsonTime(s.EndNs), s.Reservation.CreatedBy}
			reservations = append(reservations, r)
			t.add(r.Name, cmp.Or(textIf(r.Open, "open"), "ahead"), windowTime(s.StartNs, zone), units.FormatDuration(time.Duration(s.EndNs-s.StartNs).Round(time.Second)),
				units.FoldNames(s.Nodes), admittedText(s.Reservation), r.Recurs, cmp.Or(r.CreatedBy, "(policy)"))
		}
		return reservations, t, err
	})
}
