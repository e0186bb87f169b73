package check

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// Absent is the state of a job number that is not given out.
const Absent = "absent"

// Call is one command about a job that never starts, so that only commands change it.
type Call struct {
	// Verb is submit, hold, release, cancel or status.
	Verb, ID   string
	Began, End time.Duration
	Answer     Answer
	// State is what a status showed.
	State string
}

// step is the model: it reports whether a job in that state could give the call's answer, and gives its next state.
func step(state string, call Call) (bool, string) {
	next := map[string]string{"submit": "pending", "release": "pending", "hold": "held", "cancel": "cancelled"}[call.Verb]
	applies := state == "pending" || state == "held"
	switch call.Verb {
	case "status":
		return call.Answer == Unknown || call.State == state, state
	case "submit":
		applies = state == Absent
	}
	if applies {
		return call.Answer != Refused, next
	}
	return call.Answer != Done, state
}

// Linearize finds the jobs whose calls cannot be put in one order that agrees with their times and their answers.
func Linearize(calls []Call) (found []Violation) {
	model := porcupine.Model{
		Init: func() any { return Absent },
		Step: func(state, call, _ any) (bool, any) { return step(state.(string), call.(Call)) },
	}
	histories := map[string][]porcupine.Operation{}
	for _, call := range calls {
		op := porcupine.Operation{Input: call, Call: int64(call.Began), Return: int64(call.End)}
		if call.Answer == Unknown {
			op.Return = math.MaxInt64
		}
		histories[call.ID] = append(histories[call.ID], op)
	}
	for _, id := range slices.Sorted(maps.Keys(histories)) {
		if !porcupine.CheckOperations(model, histories[id]) {
			var text strings.Builder
			for _, op := range histories[id] {
				call := op.Input.(Call)
				fmt.Fprintf(&text, "\n  %v to %v: %s %s %s", call.Began, call.End, call.Verb, call.Answer, call.State)
			}
			found = append(found, Violation{"order", id, "no order explains the calls about job " + id + ":" + text.String()})
		}
	}
	return found
}
