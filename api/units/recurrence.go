package units

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	// EveryDay is the set of all weekdays.
	EveryDay    = 1<<daysPerWeek - 1
	daysPerWeek = 7
	daySeconds  = 24 * 60 * 60
)

// ParseWeekdays reads mon-fri,sun or daily into a set whose bit 0 is Sunday. A range may wrap, as fri-mon does.
func ParseWeekdays(text string) (set uint32, err error) {
	if strings.EqualFold(strings.TrimSpace(text), "daily") {
		return EveryDay, nil
	}
	for field := range strings.SplitSeq(text, ",") {
		from, to, spans := strings.Cut(field, "-")
		if !spans {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			return 0, fmt.Errorf("%.60q is not a list of days: write mon-fri,sun or daily", text)
		}
		for n := range (last-first+daysPerWeek)%daysPerWeek + 1 {
			set |= 1 << ((first + n) % daysPerWeek)
		}
	}
	return set, nil
}

// weekday numbers a day from three or more of its first letters, or gives -1.
func weekday(name string) int {
	name = strings.ToLower(strings.TrimSpace(name))
	for d := range daysPerWeek {
		if len(name) >= 3 && strings.HasPrefix(dayName(d), name) {
			return d
		}
	}
	return -1
}

func dayName(d int) string { return strings.ToLower(time.Weekday(d % daysPerWeek).String()) }

// FormatWeekdays writes a set as ParseWeekdays reads it, from Monday on.
func FormatWeekdays(set uint32) string {
	if set == EveryDay {
		return "daily"
	}
	has := func(d int) bool { return d <= daysPerWeek && set&(1<<(d%daysPerWeek)) != 0 }
	var fields []string
	for d := 1; d <= daysPerWeek; d++ {
		if !has(d) {
			continue
		}
		field := dayName(d)[:3]
		if has(d+1) && has(d+2) {
			for has(d + 1) {
				d++
			}
			field += "-" + dayName(d)[:3]
		}
		fields = append(fields, field)
	}
	return strings.Join(fields, ",")
}

// ParseClock reads 18:00, 18:00:30, 24:00, or 08:00+3d for three days later, as seconds from midnight.
func ParseClock(text string) (uint32, error) {
	clock, later, hasDays := strings.Cut(strings.ToLower(strings.ReplaceAll(text, " ", "")), "+")
	days, err := strconv.ParseUint(strings.TrimSuffix(later, "d"), 10, 3)
	if !hasDays || err == nil && days > 0 && strings.HasSuffix(later, "d") {
		if clock == "24:00" || clock == "24:00:00" {
			return uint32(days+1) * daySeconds, nil
		}
		for _, layout := range []string{"15:04", time.TimeOnly} {
			if t, err := time.Parse(layout, clock); err == nil {
				return uint32(days)*daySeconds + uint32(t.Hour()*3600+t.Minute()*60+t.Second()), nil
			}
		}
	}
	return 0, fmt.Errorf("%.40q is not a time of day: write 18:00, or 08:00+3d for an end three days later", text)
}

// ParseRecurrence reads a window that opens on some days at from and closes at to, which is on
// the next day unless it is later than from. Empty texts mean daily, 00:00 and 24:00.
func ParseRecurrence(days, from, to string) (r *api.Recurrence, err error) {
	r = &api.Recurrence{}
	if r.Weekdays, err = ParseWeekdays(cmp.Or(days, "daily")); err != nil {
		return nil, err
	}
	if r.FromSeconds, err = ParseClock(cmp.Or(from, "00:00")); err != nil {
		return nil, err
	}
	if r.ToSeconds, err = ParseClock(cmp.Or(to, "24:00")); err != nil {
		return nil, err
	}
	if r.ToSeconds <= r.FromSeconds {
		r.ToSeconds += daySeconds
	}
	if err := CheckRecurrence(r); err != nil {
		return nil, err
	}
	return r, nil
}

// CheckRecurrence refuses a window that never opens or that lasts over a week.
func CheckRecurrence(r *api.Recurrence) error {
	switch {
	case r.Weekdays == 0 || r.Weekdays > EveryDay:
		return fmt.Errorf("the set %#x names no days of the week", r.Weekdays)
	case r.FromSeconds >= daySeconds:
		return fmt.Errorf("a window cannot open at %s: write a time from 00:00 to 23:59", formatClock(r.FromSeconds, 0))
	case r.ToSeconds <= r.FromSeconds || r.ToSeconds-r.FromSeconds > daysPerWeek*daySeconds:
		return fmt.Errorf("the window %s must close after it opens, and within a week", FormatRecurrence(r))
	}
	return nil
}

// FormatWindow writes the two clock times that ParseRecurrence reads.
func FormatWindow(r *api.Recurrence) (from, to string) {
	return formatClock(r.FromSeconds, 0), formatClock(r.ToSeconds, r.FromSeconds)
}

// FormatRecurrence writes mon-fri 18:00-08:00.
func FormatRecurrence(r *api.Recurrence) string {
	from, to := FormatWindow(r)
	return FormatWeekdays(r.Weekdays) + " " + from + "-" + to
}

// formatClock counts the days only where the clock's first such time after from is not the one meant.
func formatClock(seconds, from uint32) string {
	if seconds == daySeconds {
		return "24:00"
	}
	text := strings.TrimSuffix(time.Unix(int64(seconds), 0).UTC().Format(time.TimeOnly), ":00")
	if seconds > from+daySeconds {
		text += fmt.Sprintf("+%dd", seconds/daySeconds)
	}
	return text
}
