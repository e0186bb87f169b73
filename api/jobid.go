package api

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"connectrpc.com/connect/v2"
)

// JobID names a job, an array or a member.
type JobID struct {
	Number uint64
	// Index is NoIndex unless the ID is a member's.
	Index int64
}

// NoIndex is the Index of a job or of a whole array.
const NoIndex = -1

// WholeJob is the ID of the job or array with that number.
func WholeJob(number uint64) JobID { return JobID{number, NoIndex} }

// IsMember reports whether id names one member of an array.
func (id JobID) IsMember() bool { return id.Index != NoIndex }

func (id JobID) String() string {
	if id.IsMember() {
		return fmt.Sprintf("%d[%d]", id.Number, id.Index)
	}
	return strconv.FormatUint(id.Number, 10)
}

// Compare orders IDs by number, with an array before its members.
func (id JobID) Compare(other JobID) int {
	if id.Number != other.Number {
		return cmp.Compare(id.Number, other.Number)
	}
	return cmp.Compare(id.Index, other.Index)
}

// Ref is the ID in its wire form.
func (id JobID) Ref() *JobRef {
	if id.IsMember() {
		return &JobRef{Number: id.Number, Index: new(uint32(id.Index))}
	}
	return &JobRef{Number: id.Number}
}

func idOf(number uint64, index *uint32) JobID {
	if index == nil {
		return WholeJob(number)
	}
	return JobID{number, int64(*index)}
}

// ID is the reference as a comparable value.
func (r *JobRef) ID() JobID { return idOf(r.Number, r.Index) }

// ID is the job's ID.
func (j *Job) ID() JobID { return idOf(j.Number, j.Index) }

// ParseTarget reads 42, 42[], 42[7], 42_7 or 42[1-9:2,20], each with or without a .server suffix.
func ParseTarget(text string) (*Target, error) {
	id, _, _ := strings.Cut(text, ".")
	number, indices := id, ""
	if before, after, found := strings.Cut(id, "["); found && strings.HasSuffix(after, "]") {
		number, indices = before, strings.TrimSuffix(after, "]")
	} else if before, after, found := strings.Cut(id, "_"); found && after != "" {
		number, indices = before, after
	}
	n, err := strconv.ParseUint(number, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%q is not a job ID: write 42, 42[7] or 42[1-5]", text)
	}
	target := &Target{Number: n}
	if indices != "" {
		if target.Ranges, err = ParseIndexRanges(indices); err != nil {
			return nil, fmt.Errorf("job ID %q: %w", text, err)
		}
	}
	return target, nil
}

// Single gives the target's ID if it names one job, one whole array or one member.
func (t *Target) Single() (JobID, bool) {
	switch {
	case len(t.Ranges) == 0:
		return WholeJob(t.Number), true
	case CountIndices(t.Ranges) == 1:
		return JobID{t.Number, int64(t.Ranges[0].First)}, true
	}
	return JobID{}, false
}

// Text is the target as ParseTarget reads it.
func (t *Target) Text() string {
	if len(t.Ranges) == 0 {
		return WholeJob(t.Number).String()
	}
	return fmt.Sprintf("%d[%s]", t.Number, FormatIndexRanges(t.Ranges))
}

// ParseJobID reads the ID of one job, one whole array or one member.
func ParseJobID(text string) (JobID, error) {
	target, err := ParseTarget(text)
	if err != nil {
		return JobID{}, err
	}
	id, ok := target.Single()
	if !ok {
		return JobID{}, fmt.Errorf("%q names several members: give one, such as %d[%d]", text, target.Number, target.Ranges[0].First)
	}
	return id, nil
}

// CutIDWidth is where qstat -a cuts a job ID.
const CutIDWidth = 22

// ServerOf is the server's name in a job ID, or empty.
func ServerOf(text string) string {
	id, _, _ := strings.Cut(text, "@")
	_, server, _ := strings.Cut(id, ".")
	return server
}

// IsFrom reports whether a job ID may be one of server's: with or without a domain, or cut short as qstat -a cuts it.
// While an old system runs beside this one, the same number names a job in each.
func IsFrom(text, server string) bool {
	named := ServerOf(text)
	short, _, _ := strings.Cut(named, ".")
	own, _, _ := strings.Cut(server, ".")
	return named == "" || strings.EqualFold(short, own) || len(text) == CutIDWidth && strings.HasPrefix(server, named)
}

// CheckFrom refuses the ID of another server's job.
func CheckFrom(text, server string) error {
	if IsFrom(text, server) {
		return nil
	}
	return connect.Errorf(connect.CodeNotFound, "%.200q is another server's job: this cluster's IDs end in .%s", text, server)
}
