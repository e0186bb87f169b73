package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched"
)

func ended(r *api.Reservation, now time.Time) bool {
	return r.GetEndNs() != 0 && r.EndNs <= now.UnixNano()
}

func liveReservations(view *fsm.View, now time.Time) []*api.Reservation {
	return slices.DeleteFunc(view.Reservations(), func(r *api.Reservation) bool { return ended(r, now) })
}

// unlessEnded adds to a check of jobs what takes a clock: that the reservation which one names is not over.
func unlessEnded(view *fsm.View, fits func(*api.JobSpec) error) func(*api.JobSpec) error {
	return func(spec *api.JobSpec) error {
		if spec.Reservation != "" && ended(view.Reservation(spec.Reservation), time.Now()) {
			return fmt.Errorf("reservation %s has ended: batchd reserve list shows those that have not", spec.Reservation)
		}
		return fits(spec)
	}
}

func (b batchService) ListReservations(ctx context.Context, _ *api.ListReservationsRequest) (*api.ListReservationsResponse, error) {
	_, _, view, err := b.reader(ctx)
	if err != nil {
		return nil, err
	}
	response, now := &api.ListReservationsResponse{TimeZone: view.Policy.TimeZone}, siteTime(view)
	for _, r := range liveReservations(view, now) {
		if status := sched.StatusOf(view, r, now); status.EndNs != 0 {
			response.Reservations = append(response.Reservations, status)
		}
	}
	return response, nil
}

func (b batchService) CreateReservation(ctx context.Context, request *api.CreateReservationRequest) (*api.CreateReservationResponse, error) {
	err := b.administer(ctx, request.Key, func(t *term, u user, command *api.Command) (err error) {
		view := t.replica.view()
		now := siteTime(view)
		if err := checkReservation(view, request.Reservation, now); err != nil {
			return invalid(err)
		}
		r := api.Shallow(request.Reservation)
		if r.CreatedBy = u.name(); request.NodeCount > 0 {
			if r.Nodes, err = sched.PickNodes(view, t.presence.health, r, int(request.NodeCount), now); err != nil {
				return connect.NewError(connect.CodeFailedPrecondition, err.Error())
			}
		}
		r.Nodes = slices.Compact(slices.Sorted(slices.Values(r.Nodes)))
		command.Op = &api.Command_Reserve{Reserve: r}
		return nil
	})
	if err != nil {
		return nil, err
	}
	view := b.replica.view()
	made, now := view.Reservation(request.Reservation.GetName()), siteTime(view)
	if made == nil {
		return nil, connect.NewError(connect.CodeAborted, "the reservation was made, and has been deleted since")
	}
	status := sched.StatusOf(view, made, now)
	return &api.CreateReservationResponse{Status: status, Warnings: reservationWarnings(view, status, now)}, nil
}

// checkReservation refuses one that would never hold a node, or that names what the cluster lacks.
func checkReservation(view *fsm.View, r *api.Reservation, now time.Time) error {
	if err := policy.CheckReservation(r); err != nil {
		return err
	}
	if unknown := slices.DeleteFunc(slices.Clone(r.Nodes), func(name string) bool { return view.Node(name) != nil }); len(unknown) > 0 {
		return fmt.Errorf("there is no node %.200s: batchd nodes lists those that there are", units.FoldNames(unknown))
	}
	switch status := sched.StatusOf(view, r, now); {
	case status.EndNs <= now.UnixNano():
		return fmt.Errorf("reservation %s would never be open: give it an end in the future", r.Name)
	case len(status.Nodes) == 0 && len(r.Features) > 0:
		return fmt.Errorf("none of the nodes has %.200s: batchd nodes lists their features", strings.Join(r.Features, " and "))
	}
	return policy.CheckReservedFor(view.Policy, r)
}

// reservationWarnings tells of what stands in a reservation's way, and of what it keeps waiting.
func reservationWarnings(view *fsm.View, status *api.ReservationStatus, now time.Time) (warnings []string) {
	const named = 10
	r := status.Reservation
	if jobs := sched.Overrunning(view, r, now); len(jobs) > 0 {
		var ids []string
		for _, job := range jobs[:min(len(jobs), named)] {
			ids = append(ids, job.ID().String())
		}
		if len(jobs) > named {
			ids = append(ids, fmt.Sprintf("and %d more", len(jobs)-named))
		}
		warnings = append(warnings, "these jobs may still be running when it opens, and nothing stops them: "+strings.Join(ids, ", "))
	}
	for _, other := range liveReservations(view, now) {
		theirs := sched.StatusOf(view, other, now)
		if other.Name == r.Name || theirs.StartNs >= status.EndNs || theirs.EndNs <= status.StartNs || len(warnings) > named {
			continue
		}
		shared := slices.DeleteFunc(slices.Clone(theirs.Nodes), func(name string) bool {
			_, found := slices.BinarySearch(status.Nodes, name)
			return !found
		})
		if len(shared) > 0 {
			warnings = append(warnings, fmt.Sprintf("it overlaps reservation %s on %.200s, where only a job that both admit can run", other.Name, units.FoldNames(shared)))
		}
	}
	if q := policy.UnlimitedQueue(view.Policy); q != nil && (status.StartNs > now.UnixNano() || r.Recurrence != nil) {
		warnings = append(warnings, fmt.Sprintf("from now on a job with no walltime starts on its nodes only if it is admitted: give queue %s a default walltime", q.Name))
	}
	return warnings
}

func (b batchService) DeleteReservation(ctx context.Context, request *api.DeleteReservationRequest) (*api.DeleteReservationResponse, error) {
	return &api.DeleteReservationResponse{}, b.administer(ctx, request.Key, func(_ *term, _ user, command *api.Command) error {
		if err := api.CheckName("the reservation name", request.Name); err != nil {
			return invalid(err)
		}
		command.Op = &api.Command_Unreserve{Unreserve: request.Name}
		return nil
	})
}
