package cli

import (
	"testing"

	"github.com/batchd/batchd/api"
)

func TestAnAttemptOnAnotherNodeIsReadFromItsFirstByte(t *testing.T) {
	// The first attempt wrote 100 bytes, of which 60 were shown.
	for offset, want := range map[int64]int64{100: 60, 0: 0} {
		var c streamCursor
		first, second := &api.Location{Host: "agent/n1", Path: "/out"}, &api.Location{Host: "agent/n2", Path: "/out", Offset: offset}
		c.moveTo(1, first)
		c.advance(first, 60)
		shared := c.runsOnInto(first, second)
		if c.moveTo(2, second); c.offset(second) != want || shared != (offset > 0) {
			t.Errorf("a file of %d bytes is read from %d, and taken for shared: %t", offset, c.offset(second), shared)
		}
	}
}
