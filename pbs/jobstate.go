package pbs

import (
	"cmp"
	"strconv"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// StateLetter is a job's state as Torque, or with pro PBS Pro, spells it. A job is
// Q until its script has started, so that it never goes from R to Q for a node's fault.
func StateLetter(job *api.Job, pro bool) byte {
	members := job.Array
	switch finished := job.State.Finished(); {
	case finished && !pro:
		return 'C'
	case finished && job.Index != nil:
		return 'X'
	case finished:
		return 'F'
	case pro && members.GetStarted() > 0:
		return 'B'
	case job.State == api.Running, members.GetRunning() > 0:
		return 'R'
	case job.State == api.Suspended:
		return 'S'
	case job.State == api.Held:
		return 'H'
	}
	return pendingLetter(job)
}

func pendingLetter(job *api.Job) byte {
	switch {
	case job.Unmet > 0:
		return 'H'
	case job.NotBeforeNs != 0 && job.NotBeforeNs == job.Spec.BeginNs:
		return 'W'
	}
	return 'Q'
}

const (
	statusKilled     = 256 + 9
	statusTerminated = 256 + 15
	proWalltime      = -29
)

// ExitStatus is a finished job's. It is 0 only if the job completed: programs take a missing or zero status for success.
func ExitStatus(job *api.Job, pro bool) int64 {
	status, outcome := int64(job.GetExitCode()), job.Run.GetOutcome()
	if outcome != nil {
		status = outcome.TorqueStatus()
	}
	switch {
	case job.State == api.Completed:
		return 0
	case job.State == api.Cancelled && outcome.GetSignal() == 0 && pro:
		return statusKilled
	case job.State == api.Cancelled && outcome.GetSignal() == 0:
		return statusTerminated
	case outcome.GetEnding() == api.Ending_ENDING_WALLTIME && pro:
		return proWalltime
	}
	return cmp.Or(status, -1)
}

// hasRun reports whether the job's run is its present or its last attempt, and has a start.
func hasRun(job *api.Job) bool {
	return job.Run != nil && job.StartedAtNs != 0 && !job.State.Waiting() && job.State != api.Starting
}

func elapsedSeconds(job *api.Job, nowNs int64) int64 {
	return int64(job.RunTime(time.Unix(0, nowNs)) / time.Second)
}

func appendClock(to []byte, ns int64) []byte { return units.AppendClock(to, ns/int64(time.Second)) }

// AppendSize appends bytes in the largest of Torque's units that holds them exactly.
func AppendSize(to []byte, bytes uint64) []byte {
	unit := ""
	for _, larger := range [...]string{"k", "m", "g", "t"} {
		if bytes == 0 || bytes%1024 != 0 {
			break
		}
		bytes, unit = bytes/1024, larger
	}
	return append(append(strconv.AppendUint(to, bytes, 10), unit...), 'b')
}

// appendSlots appends 0 or 0-3: count slots from first on.
func appendSlots(to []byte, first, count uint32) []byte {
	if to = strconv.AppendUint(to, uint64(first), 10); count > 1 {
		to = strconv.AppendUint(append(to, '-'), uint64(first+count-1), 10)
	}
	return to
}

// appendExecHost numbers each node's CPUs from 0, since only the node knows which cores a job has.
func appendExecHost(to []byte, job *api.Job, pro bool) []byte {
	if job.State.Waiting() {
		return to
	}
	for i, part := range job.Run.GetParts() {
		if i > 0 {
			to = append(to, '+')
		}
		if to = append(append(to, part.Node...), '/'); !pro {
			to = appendSlots(to, 0, part.Cpus)
		} else if to = append(to, '0'); part.Cpus > 1 {
			to = strconv.AppendUint(append(to, '*'), uint64(part.Cpus), 10)
		}
	}
	return to
}

// nodeCount is the job's nodes, or before it is placed its shares.
func nodeCount(job *api.Job) int64 {
	if parts := job.Run.GetParts(); len(parts) > 0 && !job.State.Waiting() {
		return int64(len(parts))
	}
	return int64(job.Spec.Resources.Totals().Chunks)
}

// jobName is PBS_JOBNAME.
func jobName(job *api.Job) string { return job.Spec.Name + job.NameSuffix() }
