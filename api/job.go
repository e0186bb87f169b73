package api

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strings"
	"time"
)

// The stable codes for why a job waits or how it ended.
const (
	ReasonResources   = "resources"
	ReasonPriority    = "priority"
	ReasonLimit       = "limit"
	ReasonDependency  = "dependency"
	ReasonReservation = "reservation"
	ReasonPreempted   = "preempted"
	ReasonBegin       = "begin"
	ReasonPaused      = "paused"
	ReasonHeld        = "held"
	ReasonStartFailed = "start-failed"
	ReasonExit        = "exit"
	ReasonWalltime    = "walltime"
	ReasonMemory      = "memory"
	ReasonNodeLost    = "node-lost"
	ReasonPrologue    = "prologue"
	ReasonCancelled   = "cancelled"
)

// The job states, by their short names.
const (
	Pending   = JobState_JOB_STATE_PENDING
	Held      = JobState_JOB_STATE_HELD
	Starting  = JobState_JOB_STATE_STARTING
	Running   = JobState_JOB_STATE_RUNNING
	Suspended = JobState_JOB_STATE_SUSPENDED
	Completed = JobState_JOB_STATE_COMPLETED
	Failed    = JobState_JOB_STATE_FAILED
	Cancelled = JobState_JOB_STATE_CANCELLED
)

var stateWords = [...]string{"unknown", "pending", "held", "starting", "running", "suspended", "completed", "failed", "cancelled"}

// Word is the state as users read it.
func (s JobState) Word() string {
	if s < 0 || int(s) >= len(stateWords) {
		return stateWords[0]
	}
	return stateWords[s]
}

// ParseJobState reads a state's word, in any letter case.
func ParseJobState(word string) (JobState, error) {
	for s := Pending; s <= Cancelled; s++ {
		if strings.EqualFold(word, s.Word()) {
			return s, nil
		}
	}
	return 0, fmt.Errorf("%q is not a job state: use %s", word, strings.Join(stateWords[1:], ", "))
}

// Waiting reports whether a job in this state has yet to be placed.
func (s JobState) Waiting() bool { return s == Pending || s == Held }

// Placed reports whether a job in this state holds resources.
func (s JobState) Placed() bool { return s >= Starting && s <= Suspended }

// Finished reports whether a job in this state has ended.
func (s JobState) Finished() bool { return s >= Completed }

// RunTime is how long the script of a job that does not wait has run by a time. Time spent suspended does not count.
func (j *Job) RunTime(now time.Time) time.Duration {
	end := now.UnixNano()
	switch {
	case j.StartedAtNs == 0 || j.State.Waiting() || j.State == Starting:
		return 0
	case j.State.Finished():
		end = j.EndedAtNs
	}
	return time.Duration(max(cmp.Or(j.Run.GetSuspendedAtNs(), end)-j.StartedAtNs-j.Run.GetSuspendedNs(), 0))
}

// Members is the counter of the array's members in a state.
func (a *Array) Members(state JobState) *uint32 {
	switch state {
	case Pending:
		return &a.Pending
	case Held:
		return &a.Held
	case Starting:
		return &a.Starting
	case Running:
		return &a.Running
	case Suspended:
		return &a.Suspended
	case Completed:
		return &a.Completed
	case Failed:
		return &a.Failed
	case Cancelled:
		return &a.Cancelled
	default:
		return new(uint32)
	}
}

// Summary counts the members in each state, in words. It is empty for a job that is no array.
func (a *Array) Summary() string {
	if a == nil {
		return ""
	}
	var counts []string
	for _, state := range []JobState{Failed, Running, Starting, Suspended, Pending, Held, Completed, Cancelled} {
		if n := *a.Members(state); n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state.Word()))
		}
	}
	return strings.Join(counts, ", ")
}

// Totals is the size of a request.
type Totals struct {
	Chunks, CPUs, GPUs, MemBytes uint64
}

// Totals sums the chunks, taking an unset count or CPU number as 1. A sum that overflows stays at its largest.
func (r *Resources) Totals() Totals {
	if len(r.GetChunks()) == 0 {
		return Totals{Chunks: 1, CPUs: 1}
	}
	var t Totals
	for _, c := range r.Chunks {
		count := uint64(max(c.Count, 1))
		t.Chunks += count
		t.CPUs = addProduct(t.CPUs, count, uint64(max(c.Cpus, 1)))
		t.GPUs = addProduct(t.GPUs, count, uint64(c.GetGpus()))
		t.MemBytes = addProduct(t.MemBytes, count, c.MemBytes)
	}
	return t
}

func addProduct(sum, a, b uint64) uint64 {
	high, product := bits.Mul64(a, b)
	sum, carry := bits.Add64(sum, product, 0)
	if high != 0 || carry != 0 {
		return math.MaxUint64
	}
	return sum
}

// JoinEnv makes the blob that stores an environment.
func JoinEnv(env []string) []byte { return []byte(strings.Join(env, "\x00")) }

// SplitEnv undoes JoinEnv.
func SplitEnv(blob []byte) []string {
	if len(blob) == 0 {
		return nil
	}
	return strings.Split(string(blob), "\x00")
}
