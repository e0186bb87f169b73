package server

import (
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

func TestLargeSkewIsNamedAndTakenOutOfReports(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for off, want := range map[time.Duration]string{
		3 * time.Second: "",
		time.Hour:       "its clock is 1h ahead of the leader's",
		-time.Minute:    "its clock is 1m behind the leader's",
	} {
		there := now.Add(off).UnixNano()
		skew := skewOf(&api.Pulse{TimeNs: there}, now)
		reports := []*api.Report{{StartedAtNs: there, Outcome: &api.Outcome{EndedAtNs: there}}, {Ready: true}}
		unskew(reports, skew)
		left := time.Unix(0, reports[0].StartedAtNs).Sub(now)
		if skewText(skew) != want || left.Abs() >= largeSkew || reports[0].Outcome.EndedAtNs != reports[0].StartedAtNs || reports[1].StartedAtNs != 0 {
			t.Errorf("a clock that is %v off gives %q and %v", off, skewText(skew), reports)
		}
	}
}
