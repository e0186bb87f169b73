package maui

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/batchd/batchd/api/units"
)

const (
	day = 24 * time.Hour
	// infinity is the shortest time that Maui does not count.
	infinity = 100 * day
)

// Duration writes 00:05:00, 1:30:00 or 2:01:30:00.
func Duration(d time.Duration) string {
	switch {
	case d >= infinity:
		return "INFINITY"
	case d <= -10*day:
		return "-INFINITY"
	case d <= -time.Second:
		return "-" + Duration(-d)
	}
	clock := time.Time{}.Add(max(d, 0)).Format(time.TimeOnly)
	switch {
	case d >= day:
		return fmt.Sprintf("%d:%s", d/day, clock)
	case d >= time.Hour:
		return strings.TrimPrefix(clock, "0")
	}
	return clock
}

// ParseTime reads [HH[:MM[:SS]]][_MO[/DD[/YY]]] or +[[[DD:]HH:]MM:]SS. What the date leaves out is today's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if offset, relative := strings.CutPrefix(text, "+"); relative {
		d, err := units.ParseDuration(offset)
		return now.Add(d), err
	}
	clock, date, _ := strings.Cut(text, "_")
	if fields := strings.Count(clock, ":"); fields < 2 {
		clock = cmp.Or(clock, "0") + strings.Repeat(":0", 2-fields)
	}
	today := strings.SplitAfter(now.Format("1/2/2006"), "/")
	if date == "" {
		date = strings.Join(today, "")
	} else if given := strings.Count(date, "/") + 1; given < len(today) {
		date += "/" + strings.Join(today[given:], "")
	}
	for _, layout := range []string{"15:4:5 1/2/06", "15:4:5 1/2/2006"} {
		if t, err := time.ParseInLocation(layout, clock+" "+date, now.Location()); err == nil && text != "" {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time: write 14:30, 14:30_06/20/27 or +[[[DD:]HH:]MM:]SS", text)
}
