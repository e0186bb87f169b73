// Package units reads and writes durations, times, sizes, signals and ranges of host
// names as people type them. It reads no file but a time zone's, and never the clock.
package units

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ParseDuration reads 90s, 2h30m, 1.5h, 3d, 100ms, [[DD:]HH:]MM:SS or a bare number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	terms, ok := durationTerms(strings.ToLower(strings.TrimSpace(text)))
	total := new(big.Int)
	for _, t := range terms {
		n, isNumber := scale(t.number, uint64(t.unit))
		if ok = ok && isNumber; ok {
			total.Add(total, n)
		}
	}
	switch {
	case !ok:
		return 0, fmt.Errorf("%.40q is not a duration: write 90s, 2h30m, 3d or [[DD:]HH:]MM:SS", text)
	case !total.IsInt64():
		return 0, fmt.Errorf("%.40q is longer than the limit of %dd", text, math.MaxInt64/day)
	}
	return time.Duration(total.Int64()), nil
}

type term struct {
	number string
	unit   time.Duration
}

func durationTerms(text string) (terms []term, ok bool) {
	if len(text) > maxNumberBytes {
		return nil, false
	}
	if !strings.ContainsFunc(text, isLetter) {
		fields := strings.Split(text, ":")
		units := []time.Duration{day, time.Hour, time.Minute, time.Second}
		// Only the seconds may have a fraction: 1.30:00 is more likely a slip than 78 seconds.
		if len(fields) > len(units) || strings.Contains(text[:strings.LastIndexByte(text, ':')+1], ".") {
			return nil, false
		}
		for i, unit := range units[len(units)-len(fields):] {
			terms = append(terms, term{fields[i], unit})
		}
		return terms, true
	}
	for text != "" {
		number, rest := cutNumber(text)
		text = strings.TrimLeftFunc(rest, isLetter)
		unit := durationUnit(rest[:len(rest)-len(text)])
		if unit == 0 {
			return nil, false
		}
		terms = append(terms, term{number, unit})
	}
	return terms, true
}

func isLetter(r rune) bool { return r >= 'a' && r <= 'z' }

func durationUnit(word string) time.Duration {
	switch word {
	case "d":
		return day
	case "h":
		return time.Hour
	case "m":
		return time.Minute
	case "s":
		return time.Second
	case "ms":
		return time.Millisecond
	case "us":
		return time.Microsecond
	case "ns":
		return time.Nanosecond
	}
	return 0
}

// FormatDuration writes a duration exactly and with no zero fields: 3d, 2h30m, 1m30.5s, 100ms.
func FormatDuration(d time.Duration) string {
	if d < 0 {
		return "-" + FormatDuration(-max(d, -math.MaxInt64))
	}
	text := ""
	for _, suffix := range []string{"d", "h", "m"} {
		if unit := durationUnit(suffix); d >= unit {
			text += strconv.FormatInt(int64(d/unit), 10) + suffix
			d %= unit
		}
	}
	if d > 0 || text == "" {
		text += strings.Replace(d.String(), "µ", "u", 1)
	}
	return text
}

// AppendClock appends HH:MM:SS, with as many digits of hours as it takes.
func AppendClock(to []byte, seconds int64) []byte {
	if seconds < 10*3600 {
		to = append(to, '0')
	}
	minute, second := byte(seconds/60%60), byte(seconds%60)
	return append(strconv.AppendInt(to, seconds/3600, 10), ':', '0'+minute/10, '0'+minute%10, ':', '0'+second/10, '0'+second%10)
}

// ParseTime reads RFC 3339, 2027-03-01 18:00, 2027-03-01, 18:00, +2h, -2h or now.
// A time with no zone is in that of now. A time of day that has passed means tomorrow's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	upper := strings.ToUpper(strings.Join(strings.Fields(text), "T"))
	if upper == "NOW" {
		return now, nil
	}
	if strings.HasPrefix(upper, "+") || strings.HasPrefix(upper, "-") {
		d, err := ParseDuration(strings.TrimSpace(text)[1:])
		if upper[0] == '-' {
			d = -d
		}
		return now.Add(d), err
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, upper, now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, upper); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if t.Before(now) {
				t = t.AddDate(0, 0, 1)
			}
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time: write 18:00, 2027-03-01 18:00, +2h or RFC 3339", text)
}

// ParsePast reads the bound of a period gone by: a time, or how long ago, as in 30d. A time of day means the latest such.
func ParsePast(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if ago, err := ParseDuration(text); err == nil && strings.ContainsFunc(strings.ToLower(text), isLetter) {
		return storable(now.Add(-ago), text)
	}
	t, err := ParseTime(text, now)
	if err != nil {
		return t, fmt.Errorf("%.40q is not a time: write 30d for that long ago, 2027-03-01, 2027-03-01 18:00 or RFC 3339", text)
	}
	if isClock := strings.Contains(text, ":") && !strings.ContainsAny(text, "+-"); isClock && t.After(now) {
		t = t.AddDate(0, 0, -1)
	}
	return storable(t, text)
}

// storable refuses a time that would wrap round as nanoseconds since 1970, in which jobs' times are compared.
func storable(t time.Time, text string) (time.Time, error) {
	if !time.Unix(0, t.UnixNano()).Equal(t) {
		return t, fmt.Errorf("%.40q is not within the years 1678 to 2261", text)
	}
	return t, nil
}
