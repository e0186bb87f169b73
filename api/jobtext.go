package api

import (
	"strconv"
	"strings"
)

// maxFileNameBytes leaves room for the longest suffix in a file name of 255 bytes.
const maxFileNameBytes = 220

// IndexSuffix ends the names of a member's files: -7, or as in PBS Pro .7.
func (j *Job) IndexSuffix() string {
	switch {
	case j.Index == nil:
		return ""
	case j.Spec.DottedIndex:
		return "." + strconv.FormatUint(uint64(*j.Index), 10)
	}
	return "-" + strconv.FormatUint(uint64(*j.Index), 10)
}

// NameSuffix ends a member's PBS_JOBNAME.
func (j *Job) NameSuffix() string {
	if j.Spec.DottedIndex {
		return ""
	}
	return j.IndexSuffix()
}

// FileName is the job's name as one element of a path.
func (s *JobSpec) FileName() string {
	name := s.Name
	if name == "." || name == ".." {
		return "_"
	}
	if len(name) > maxFileNameBytes {
		name = strings.ToValidUTF8(name[:maxFileNameBytes], "")
	}
	return strings.ReplaceAll(name, "/", "_")
}

// OutputName is the default name of the stream 'o' or 'e': NAME.o42, NAME.e42 or NAME.o42-7.
func (j *Job) OutputName(stream byte) string {
	if j.Spec.JoinToError && j.Spec.Error == "" {
		stream = 'e'
	}
	return j.Spec.FileName() + "." + string(rune(stream)) + strconv.FormatUint(j.Number, 10) + j.IndexSuffix()
}

// EndedBy reports whether a job is known to have finished by a time.
func (j *Job) EndedBy(ns int64) bool {
	return j.State.Finished() && j.EndedAtNs != 0 && j.EndedAtNs <= ns
}

// TorqueStatus is the exit status that Torque would give.
func (o *Outcome) TorqueStatus() int64 {
	switch o.Ending {
	case Ending_ENDING_ABORTED:
		return -1
	case Ending_ENDING_START_FAILED, Ending_ENDING_REFUSED:
		return -3
	case Ending_ENDING_LOST:
		return -4
	case Ending_ENDING_MEMORY:
		return -10
	case Ending_ENDING_WALLTIME:
		return -11
	}
	if o.Signal != 0 {
		return 256 + int64(o.Signal)
	}
	return int64(o.GetExitCode())
}
