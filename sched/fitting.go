package sched

import (
	"errors"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
)

// Reserving makes the check of the reservation that a job names, if it names one.
func Reserving(view *fsm.View) func(*api.JobSpec) error {
	return func(spec *api.JobSpec) error {
		if spec.Reservation == "" {
			return nil
		}
		return policy.CheckNamedReservation(view.Reservations(), spec)
	}
}

// Fitting makes the check of whether the cluster could take a job, which was as given if it is altered.
// Each job that passes leaves its warnings.
func Fitting(view *fsm.View, was *api.JobSpec, warnings *[]string) func(*api.JobSpec) error {
	return func(spec *api.JobSpec) error {
		if err := Reserving(view)(spec); err != nil {
			return err
		}
		// The state machine has the last word on this, but a full queue must not end a route.
		if err := view.CheckQueued(spec, was); err != nil {
			return err
		}
		if _, err := aloneWithinLimits(view.Policy, spec); err != nil {
			return connect.Errorf(connect.CodeOutOfRange, "this job could never run: %v", err)
		}
		found := MatchAttributes(view, spec.Resources)
		if err := Feasible(view, spec); errors.Is(err, ErrNoNodes) {
			found = append(found, err.Error()+": the job waits for an agent to join")
		} else if err != nil {
			return connect.Errorf(connect.CodeOutOfRange, "no node can run this job: %v", err)
		}
		*warnings = found
		return nil
	}
}
