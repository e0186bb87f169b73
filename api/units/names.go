package units

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxNames is the most names that one list may expand to.
	MaxNames = 100_000
	// maxNameBytes is the longest name in the DNS.
	maxNameBytes = 253
	// maxDigits keeps a name's number within a uint64.
	maxDigits = 18
)

// ExpandNames lists the names in n[001-100,200],gpu1, in the order written.
// A name may hold several ranges, as rack[1-2]n[1-4] does.
func ExpandNames(text string) ([]string, error) {
	var names []string
	start, inside := 0, false
	for i := 0; i <= len(text); i++ {
		if i < len(text) && (text[i] != ',' || inside) {
			inside = text[i] == '[' || inside && text[i] != ']'
			continue
		}
		more, err := expandName(strings.TrimSpace(text[start:i]), MaxNames-len(names))
		if err != nil {
			return nil, fmt.Errorf("%.60q %w", text, err)
		}
		names, start = append(names, more...), i+1
	}
	return names, nil
}

func expandName(pattern string, room int) ([]string, error) {
	malformed := func() ([]string, error) {
		return nil, fmt.Errorf("is not a list of names: write n[001-100,200],gpu1, with at most %d bytes in a name", maxNameBytes)
	}
	if pattern == "" {
		return malformed()
	}
	names := []string{""}
	for pattern != "" {
		literal, rest, opened := strings.Cut(pattern, "[")
		list, rest, closed := strings.Cut(rest, "]")
		if opened != closed || strings.Contains(literal, "]") || len(names[len(names)-1])+len(literal) > maxNameBytes {
			return malformed()
		}
		pattern = rest
		numbers := []string{""}
		if opened {
			var ok bool
			if numbers, ok = expandNumbers(list); !ok {
				return malformed()
			}
		}
		if len(names)*len(numbers) > room {
			return nil, fmt.Errorf("holds more than the limit of %d names", MaxNames)
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+literal+number)
			}
		}
		names = longer
	}
	return names, nil
}

// expandNumbers lists 001-100,200, stopping one past MaxNames.
func expandNumbers(list string) (numbers []string, ok bool) {
	for field := range strings.SplitSeq(list, ",") {
		from, to, spans := strings.Cut(strings.TrimSpace(field), "-")
		if !spans {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 63)
		last, err2 := strconv.ParseUint(to, 10, 63)
		if err1 != nil || err2 != nil || first > last || len(from) > maxDigits {
			return nil, false
		}
		for n := first; n <= last && len(numbers) <= MaxNames; n++ {
			numbers = append(numbers, padded(n, len(from)))
		}
	}
	return numbers, true
}

func padded(n uint64, width int) string { return fmt.Sprintf("%0*d", width, n) }

// numberedName is a name split around its last number.
type numberedName struct{ prefix, digits, suffix string }

func splitName(name string) numberedName {
	end := strings.LastIndexAny(name, "0123456789") + 1
	prefix := strings.TrimRight(name[:end], "0123456789")
	if end == 0 || end-len(prefix) > maxDigits {
		return numberedName{prefix: name}
	}
	return numberedName{prefix, name[len(prefix):end], name[end:]}
}

func (a numberedName) compare(b numberedName) int {
	return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(a.suffix, b.suffix), cmp.Compare(len(a.digits), len(b.digits)), cmp.Compare(a.digits, b.digits))
}

// CompareNames orders names as people do, with n2 before n10.
func CompareNames(a, b string) int { return splitName(a).compare(splitName(b)) }

// FoldNames writes a set of names, sorted, as ExpandNames reads them.
func FoldNames(names []string) string {
	split := make([]numberedName, len(names))
	for i, name := range names {
		split[i] = splitName(name)
	}
	slices.SortFunc(split, numberedName.compare)
	split = slices.Compact(split)
	var groups []string
	for len(split) > 0 {
		first, n := split[0], 1
		for first.digits != "" && n < len(split) && split[n].prefix == first.prefix && split[n].suffix == first.suffix {
			n++
		}
		if n > 1 {
			first.digits = "[" + foldNumbers(split[:n]) + "]"
		}
		groups, split = append(groups, first.prefix+first.digits+first.suffix), split[n:]
	}
	return strings.Join(groups, ",")
}

func foldNumbers(names []numberedName) string {
	var ranges []string
	for len(names) > 0 {
		text, n := names[0].digits, 1
		first, _ := strconv.ParseUint(text, 10, 64)
		for n < len(names) && names[n].digits == padded(first+uint64(n), len(text)) {
			n++
		}
		if n > 1 {
			text += "-" + names[n-1].digits
		}
		ranges, names = append(ranges, text), names[n:]
	}
	return strings.Join(ranges, ",")
}
