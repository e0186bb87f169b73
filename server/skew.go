package server

import (
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// largeSkew is well above the time that a message of a standing session spends on its way.
const largeSkew = 10 * time.Second

// skewOf is how far a node's wall clock is ahead of the leader's, or zero if that is little.
func skewOf(pulse *api.Pulse, now time.Time) time.Duration {
	if skew := time.Unix(0, pulse.TimeNs).Sub(now); pulse.TimeNs != 0 && skew.Abs() >= largeSkew {
		return skew.Round(time.Second)
	}
	return 0
}

func skewText(skew time.Duration) string {
	switch {
	case skew > 0:
		return "its clock is " + units.FormatDuration(skew) + " ahead of the leader's"
	case skew < 0:
		return "its clock is " + units.FormatDuration(-skew) + " behind the leader's"
	}
	return ""
}

// unskew puts the times in reports on the leader's clock, by which the scheduler plans.
func unskew(reports []*api.Report, skew time.Duration) {
	for _, report := range reports {
		if report.StartedAtNs != 0 {
			report.StartedAtNs -= int64(skew)
		}
		if report.Outcome.GetEndedAtNs() != 0 {
			report.Outcome.EndedAtNs -= int64(skew)
		}
	}
}
