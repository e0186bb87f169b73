package units

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// roundTrip fuzzes a parser: what it reads must be written in a way that it reads the same.
func roundTrip[V comparable](f *testing.F, parse func(string) (V, error), format func(V) string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if value, err := parse(text); err == nil {
			if again, err := parse(format(value)); err != nil || again != value {
				t.Fatalf("%q is read as %v, written as %q and read as %v: %v", text, value, format(value), again, err)
			}
		}
	})
}

func FuzzSize(f *testing.F) { roundTrip(f, ParseSize, ExactSize, "512M", "4gb", "1.5GiB", "0", "15E") }

func FuzzDuration(f *testing.F) {
	roundTrip(f, ParseDuration, FormatDuration, "90s", "2h30m", "3d", "1:02:03:04", "1.5h", "100000d")
}

func FuzzWeekdays(f *testing.F) {
	roundTrip(f, ParseWeekdays, FormatWeekdays, "mon-fri", "Sat,sun", "fri-mon")
}

func FuzzRecurrence(f *testing.F) {
	f.Add("mon-fri", "08:00", "24:00")
	f.Fuzz(func(t *testing.T, days, from, to string) {
		r, err := ParseRecurrence(days, from, to)
		if err != nil {
			return
		}
		writtenFrom, writtenTo := FormatWindow(r)
		again, err := ParseRecurrence(days, writtenFrom, writtenTo)
		if err != nil || CheckRecurrence(r) != nil || FormatRecurrence(again) != FormatRecurrence(r) {
			t.Fatalf("%q %q %q is read as %v, which is read as %v: %v", days, from, to, r, again, err)
		}
	})
}

func FuzzTime(f *testing.F) {
	for _, seed := range []string{"2027-03-01 18:00", "18:00", "+2h", "2027-03-01T18:00:00+01:00", "3d", "9999-01-01 00:00", "0001-01-01", "+100000d", "100000d"} {
		f.Add(seed)
	}
	now := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := ParsePast(text, now); err == nil && !time.Unix(0, at.UnixNano()).Equal(at) {
			t.Fatalf("%q is read as %v, which nanoseconds cannot hold", text, at)
		}
		if at, err := ParseTime(text, now); err == nil {
			if again, err := ParseTime(at.Format(time.RFC3339Nano), now); (err != nil || !again.Equal(at)) && at.Year() > 0 && at.Year() < 9999 {
				t.Fatalf("%q is read as %v, which is read as %v: %v", text, at, again, err)
			}
		}
	})
}

func FuzzSignal(f *testing.F) {
	f.Add("SIGusr1")
	f.Add("9")
	f.Fuzz(func(t *testing.T, text string) {
		if signal, err := ParseSignal(text); err == nil && (signal < 1 || signal > 64) {
			t.Fatalf("%q is read as the signal %d", text, signal)
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"n[001-100,200],gpu1", "rack[1-2]n[1-4]", "n[8-11]x", "a,a"} {
		f.Add(seed)
	}
	set := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	f.Fuzz(func(t *testing.T, text string) {
		names, err := ExpandNames(text)
		if err != nil {
			return
		}
		if again, err := ExpandNames(FoldNames(names)); err != nil || len(names) > MaxNames || !slices.Equal(set(again), set(names)) {
			t.Fatalf("%q is folded to %.200q, which names others: %v", text, FoldNames(names), err)
		}
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b[2J\u202e\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if shown := Escape(text, ""); !utf8.ValidString(shown) || strings.ContainsFunc(shown, SteersTerminal) {
			t.Fatalf("%q is shown as %q", text, shown)
		}
	})
}
