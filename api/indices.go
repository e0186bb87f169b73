package api

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// EveryMember, as Dependency.Members, asks for all members of the array.
const EveryMember = 1<<32 - 1

// maxIndexRanges bounds the ranges in one list, so that an array's record stays small.
const maxIndexRanges = 100_000

// Stride is the distance between the range's indices.
func (r *IndexRange) Stride() uint32 { return max(r.Step, 1) }

// Count is the number of indices in the range.
func (r *IndexRange) Count() uint64 { return uint64((r.Last-r.First)/r.Stride()) + 1 }

// CountIndices is the number of indices in the ranges.
func CountIndices(ranges []*IndexRange) (n uint64) {
	for _, r := range ranges {
		n += r.Count()
	}
	return n
}

// Indices yields every index of the ranges.
func Indices(ranges []*IndexRange) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for _, r := range ranges {
			for i := uint64(r.First); i <= uint64(r.Last); i += uint64(r.Stride()) {
				if !yield(uint32(i)) {
					return
				}
			}
		}
	}
}

// HasIndex reports whether ascending ranges hold an index.
func HasIndex(ranges []*IndexRange, index uint32) bool {
	i, _ := slices.BinarySearchFunc(ranges, index, func(r *IndexRange, index uint32) int { return cmp.Compare(r.Last, index) })
	return i < len(ranges) && index >= ranges[i].First && (index-ranges[i].First)%ranges[i].Stride() == 0
}

// CheckIndexRanges verifies that ranges ascend without overlap and hold no more than an array may.
func CheckIndexRanges(ranges []*IndexRange) error {
	if len(ranges) == 0 || len(ranges) > maxIndexRanges {
		return fmt.Errorf("an array takes 1 to %d index ranges, not %d", maxIndexRanges, len(ranges))
	}
	for i, r := range ranges {
		if r.First > r.Last {
			return fmt.Errorf("range %d-%d runs backwards", r.First, r.Last)
		}
		if i > 0 && r.First <= ranges[i-1].Last {
			return fmt.Errorf("ranges %s overlap: list each index once, in ranges that do not interleave", FormatIndexRanges(ranges[i-1:i+1]))
		}
	}
	if n := CountIndices(ranges); n > MaxArrayMembers {
		return fmt.Errorf("%d members is more than the limit of %d", n, MaxArrayMembers)
	}
	return nil
}

// ParseIndexRanges reads 3,8,20-40:5 into ascending ranges.
func ParseIndexRanges(text string) ([]*IndexRange, error) {
	var ranges []*IndexRange
	for field := range strings.SplitSeq(text, ",") {
		bounds, step, stepped := strings.Cut(strings.TrimSpace(field), ":")
		first, last, spans := strings.Cut(bounds, "-")
		if !spans {
			last = first
		}
		if !stepped {
			step = "1"
		}
		var numbers [3]uint32
		for i, digits := range []string{first, last, step} {
			n, err := strconv.ParseUint(digits, 10, 32)
			if err != nil || i == 2 && n == 0 {
				return nil, fmt.Errorf("%q is not an index range: write 7, 1-100 or 0-100:5, with indices up to 4294967295", field)
			}
			numbers[i] = uint32(n)
		}
		r := &IndexRange{First: numbers[0], Last: numbers[1], Step: numbers[2]}
		if r.First <= r.Last {
			r.Last -= (r.Last - r.First) % r.Step
		}
		if ranges = append(ranges, r); len(ranges) > maxIndexRanges {
			break
		}
	}
	slices.SortFunc(ranges, func(a, b *IndexRange) int { return cmp.Compare(a.First, b.First) })
	return ranges, CheckIndexRanges(ranges)
}

// FormatIndexRanges writes ranges as ParseIndexRanges reads them.
func FormatIndexRanges(ranges []*IndexRange) string {
	fields := make([]string, len(ranges))
	for i, r := range ranges {
		fields[i] = strconv.FormatUint(uint64(r.First), 10)
		if r.Last != r.First {
			fields[i] += fmt.Sprintf("-%d", r.Last)
			if r.Step > 1 {
				fields[i] += fmt.Sprintf(":%d", r.Step)
			}
		}
	}
	return strings.Join(fields, ",")
}

// ParseArray reads 1-1000:2%50.
func ParseArray(text string) (*ArraySpec, error) {
	indices, limit, limited := strings.Cut(text, "%")
	ranges, err := ParseIndexRanges(indices)
	if err != nil {
		return nil, err
	}
	array := &ArraySpec{Ranges: ranges}
	if limited {
		n, err := strconv.ParseUint(limit, 10, 32)
		if err != nil || n == 0 {
			return nil, fmt.Errorf("%q is not a limit on running members: write %%1 or more", "%"+limit)
		}
		array.Limit = uint32(n)
	}
	return array, nil
}

// Size is the number of members, or 0 for a job that is no array.
func (a *ArraySpec) Size() uint32 { return uint32(CountIndices(a.GetRanges())) }
