package fsm

import (
	"cmp"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

const maxReservations = 1000

// Reservations is the policy's reservations and then the operators'.
func (v *View) Reservations() []*api.Reservation {
	return slices.Concat(v.Policy.Reservations, v.reservations)
}

// Reservation is the reservation of that name, or nil.
func (v *View) Reservation(name string) *api.Reservation {
	return cmp.Or(policy.Named(v.Policy.Reservations, name), policy.Named(v.reservations, name))
}

func (m *Machine) reserve(r *api.Reservation) error {
	kept := slices.DeleteFunc(slices.Clone(m.state.reservations), func(old *api.Reservation) bool { return old.EndNs != 0 && old.EndNs <= m.state.now })
	if policy.Named(kept, r.Name) != nil || policy.Named(m.state.Policy.Reservations, r.Name) != nil {
		return connect.Errorf(connect.CodeAlreadyExists, "there is a reservation named %s already: choose another name, or delete it first", r.Name)
	}
	if len(kept) >= maxReservations {
		return connect.Errorf(connect.CodeResourceExhausted, "there are %d reservations, which is the limit: delete one, or make one that recurs", maxReservations)
	}
	kept = append(kept, r)
	slices.SortFunc(kept, func(a, b *api.Reservation) int { return cmp.Compare(a.Name, b.Name) })
	m.state.reservations, m.effects.Schedule = kept, true
	return nil
}

func (m *Machine) unreserve(name string) error {
	switch {
	case policy.Named(m.state.Policy.Reservations, name) != nil:
		return refuse("the reservation %s is the policy's: take it out of the file, and apply that", name)
	case policy.Named(m.state.reservations, name) == nil:
		return connect.Errorf(connect.CodeNotFound, "there is no reservation %.200q: batchd reserve list shows them", name)
	}
	for job := range m.state.jobs.values() {
		if job.Spec.Reservation == name && (job.State.Waiting() || job.Array.GetPending() > 0) {
			return refuse("job %s waits for the reservation %s: cancel it, or free it with batchd alter --reservation ''", job.ID(), name)
		}
	}
	m.state.reservations = slices.DeleteFunc(slices.Clone(m.state.reservations), func(r *api.Reservation) bool { return r.Name == name })
	m.effects.Schedule = true
	return nil
}
