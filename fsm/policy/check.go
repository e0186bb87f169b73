package policy

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const (
	maxPathBytes = 4096
	maxPriority  = 1023
	maxRetries   = 1000
	maxSlots     = 10_000_000
	// maxSpecBytes leaves room for the most arguments, chunks and dependencies at once.
	maxSpecBytes = 2 * api.MaxScriptBytes
	// maxWalltimeSeconds keeps a job's end within what nanoseconds can count.
	maxWalltimeSeconds = int64(100 * 365 * 24 * time.Hour / time.Second)
)

// check refuses what no client of batchd's would send, since the API is open to any.
func check(spec *api.JobSpec) error {
	if spec == nil {
		return errors.New("the request has no job in it")
	}
	if spec.Name == "" || strings.ContainsFunc(spec.Name, unicode.IsSpace) || strings.Contains(spec.Name, "/") {
		return fmt.Errorf("the job's name %.300q must not be empty or hold spaces or slashes", spec.Name)
	}
	for _, label := range []string{spec.Name, spec.Account, spec.Project, spec.Group, spec.Qos, spec.Reservation, spec.Resources.GetNodeSet()} {
		if len(label) > api.MaxNameBytes || strings.ContainsFunc(label, unicode.IsControl) {
			return fmt.Errorf("%.300q must be at most %d bytes of printable text", label, api.MaxNameBytes)
		}
	}
	for _, p := range []string{spec.Dir, spec.SubmitDir, spec.Output, spec.Error, spec.Shell} {
		if len(p) > maxPathBytes || hasNUL(p) {
			return fmt.Errorf("the path %.100q is over %d bytes long or holds a NUL byte", p, maxPathBytes)
		}
	}
	switch {
	case spec.Dir != "" && !path.IsAbs(spec.Dir), spec.SubmitDir != "" && !path.IsAbs(spec.SubmitDir):
		return errors.New("the job's directories must be absolute paths")
	case spec.Priority < -maxPriority-1 || spec.Priority > maxPriority:
		return fmt.Errorf("priority %d is outside -1024 to 1023", spec.Priority)
	case spec.Retries > maxRetries:
		return fmt.Errorf("%d retries is more than the limit of %d", spec.Retries, maxRetries)
	case len(spec.Dependencies) > api.MaxDependencies || spec.Awaited > api.MaxDependencies:
		return fmt.Errorf("the job has more dependencies than the limit of %d", api.MaxDependencies)
	case slices.ContainsFunc(spec.Dependencies, malformed):
		return errors.New("a dependency names no job, or an unknown condition")
	case spec.Interactive && (spec.Array != nil || spec.Retries > 0):
		return errors.New("an interactive job cannot be an array or have retries")
	case proto.Size(spec) > maxSpecBytes:
		return fmt.Errorf("the request is over the limit of %d MiB", maxSpecBytes>>20)
	}
	if spec.Array != nil {
		if err := checkArray(spec.Array); err != nil {
			return fmt.Errorf("the array: %w", err)
		}
	}
	return checkResources(spec.Resources)
}

func malformed(d *api.Dependency) bool {
	return d.Job == nil || api.Condition_name[int32(d.Condition)] == ""
}

func checkArray(array *api.ArraySpec) error {
	if err := api.CheckIndexRanges(array.Ranges); err != nil {
		return err
	}
	if slices.ContainsFunc(array.Ranges, func(r *api.IndexRange) bool { return (r.Last-r.First)%r.Stride() != 0 }) {
		return errors.New("a range must end on one of its own indices")
	}
	return nil
}

func checkResources(r *api.Resources) error {
	t := r.Totals()
	var slots uint64
	for _, c := range r.GetChunks() {
		slots += min(uint64(max(c.Count, 1))*uint64(c.Slots), maxSlots+1)
	}
	switch {
	case t.Chunks > api.MaxChunks:
		return fmt.Errorf("%d nodes or chunks is more than the limit of %d", t.Chunks, api.MaxChunks)
	case t.CPUs > math.MaxUint32 || t.GPUs > math.MaxUint32 || t.MemBytes > math.MaxInt64:
		return errors.New("the request is larger than any cluster")
	case slots > maxSlots:
		return fmt.Errorf("the request has more MPI processes than the limit of %d", maxSlots)
	case r.GetWalltimeSeconds() < 0 || r.GetWalltimeSeconds() > maxWalltimeSeconds:
		return errors.New("the walltime must be between 0 and 100 years")
	case api.Arrangement_name[int32(r.GetArrangement())] == "":
		return errors.New("the request has an unknown arrangement")
	}
	return nil
}
