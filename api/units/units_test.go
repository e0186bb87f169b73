package units

import (
	"flag"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "2H30M": 150 * time.Minute, "3d": 72 * time.Hour, "100ms": 100 * time.Millisecond,
		"1.5h": 90 * time.Minute, "1d12h": 36 * time.Hour, "900": 900 * time.Second, "0": 0, "2:15": 135 * time.Second,
		"00:60:00": time.Hour, "168:0:0": 168 * time.Hour, "3:00:00:00": 72 * time.Hour, "0:01.5": 1500 * time.Millisecond,
		"24000:00:00": 24000 * time.Hour, "08:09": 489 * time.Second,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1s", "-5", "+5", "1h30", "h", "1x", "1::2", "1:2:3:4:5", "1.30:00", "1e3", "1.2.3", "106752d", "99999999999999999999", "1-00:00:00"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestFormatDuration(t *testing.T) {
	for _, text := range []string{"0s", "3d", "2h30m", "1d1s", "1m30.5s", "100ms"} {
		if d, _ := ParseDuration(text); FormatDuration(d) != text {
			t.Errorf("%s is written %s", text, FormatDuration(d))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64Min(0).Draw(t, "d"))
		if got, err := ParseDuration(FormatDuration(d)); got != d {
			t.Fatalf("%s reads back as %v, %v", FormatDuration(d), got, err)
		}
	})
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]uint64{
		"6GB": 6 << 30, "6g": 6 << 30, "6144mb": 6 << 30, "6 GiB": 6 << 30, "1.5k": 1536, "100": 100, "7b": 7,
		"2kw": 16 << 10, "3w": 24, "0.1k": 103, "1p": 1 << 50, "18446744073709551615": math.MaxUint64,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "g", "-1g", "4x", "4gbb", "1,5g", "16e", "1e3"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
	for size, want := range map[uint64]string{0: "0B", 900: "900B", 512 << 20: "512M", 3 << 29: "1.5G", 1<<30 - 1: "1G", math.MaxUint64: "16E"} {
		if got := FormatSize(size); got != want {
			t.Errorf("%d is written %s, want %s", size, got, want)
		}
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2027, 2, 28, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2027-03-01T18:00:00Z": "2027-03-01T18:00:00Z", "2027-03-01 18:00": "2027-03-01T18:00:00+01:00",
		"2027-03-01": "2027-03-01T00:00:00+01:00", "18:00": "2027-02-28T18:00:00+01:00", "9:30": "2027-03-01T09:30:00+01:00",
		"+2h": "2027-02-28T14:00:00+01:00", "-1d": "2027-02-27T12:00:00+01:00", "now": "2027-02-28T12:00:00+01:00",
	} {
		if got, err := ParseTime(text, now); got.Format(time.RFC3339) != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "+", "25:00", "2027-02-30", "01/02/2027"} {
		if got, err := ParseTime(text, now); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestNames(t *testing.T) {
	for text, want := range map[string]string{
		"gpu1,n[008-010,200]": "gpu1 n008 n009 n010 n200", "n[9-11].ib": "n9.ib n10.ib n11.ib", "r1n[1-2],r2n[1-2]": "r1n1 r1n2 r2n1 r2n2",
	} {
		names, err := ExpandNames(text)
		if strings.Join(names, " ") != want || FoldNames(names) != text {
			t.Errorf("%q: got %v, %v, folded as %s", text, names, err, FoldNames(names))
		}
	}
	for _, text := range []string{"", "a,,b", "n[1", "n1]", "n[]", "n[3-1]", "n[a]", "n[0-100000]", "n[1-999]x[1-999]", "n[1-99999999999999]"} {
		if names, err := ExpandNames(text); err == nil {
			t.Errorf("%q: got %d names, want an error", text, len(names))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[ab][019]{0,3}x?`), 1, 40, rapid.ID).Draw(t, "names")
		got, err := ExpandNames(FoldNames(names))
		slices.Sort(got)
		if slices.Sort(names); !slices.Equal(got, names) {
			t.Fatalf("%s expands to %v, %v", FoldNames(names), got, err)
		}
	})
}

func TestParsePast(t *testing.T) {
	now := time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"30d": "2027-02-08 12:00:00", "-2h": "2027-03-10 10:00:00", "now": "2027-03-10 12:00:00",
		"18:00": "2027-03-09 18:00:00", "9:30": "2027-03-10 09:30:00", "2027-04-01 18:00": "2027-04-01 18:00:00",
	} {
		if got, err := ParsePast(text, now); err != nil || got.Format(time.DateTime) != want {
			t.Errorf("%s is %v, %v, want %s", text, got, err, want)
		}
	}
	if got, err := ParsePast("2027", now); err == nil {
		t.Errorf("a bare number is %v", got)
	}
}
