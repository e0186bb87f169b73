package agent

import "time"

const (
	firstCalm   = time.Second
	longestCalm = time.Minute
	// flapWindow is how soon after its return a node must turn busy again to count as flapping.
	flapWindow = 30 * time.Second
)

// hysteresis takes a node out of service at once, and returns it only after a calm spell.
type hysteresis struct {
	busy string
	// calm is the length of the spell, and calmSince its start, if it has begun.
	calm                  time.Duration
	calmSince, returnedAt time.Time
}

// observe takes what is wrong now, if anything. It gives why the node is busy,
// and the time, if any, at which observing the same would change that.
func (h *hysteresis) observe(now time.Time, trouble string) (busy string, due time.Time) {
	switch {
	case trouble != "":
		if h.busy == "" && now.Sub(h.returnedAt) < flapWindow {
			h.calm = min(2*h.calm, longestCalm)
		} else if h.busy == "" {
			h.calm = firstCalm
		}
		h.busy, h.calmSince = trouble, time.Time{}
	case h.busy != "":
		if h.calmSince.IsZero() {
			h.calmSince = now
		}
		if due = h.calmSince.Add(h.calm); now.Before(due) {
			return h.busy, due
		}
		h.busy, h.returnedAt = "", now
	}
	return h.busy, time.Time{}
}
