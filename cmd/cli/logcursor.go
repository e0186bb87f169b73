package cli

import "github.com/batchd/batchd/api"

// streamCursor is how far one of a job's two streams has been shown, through its attempts and their files.
type streamCursor struct {
	attempt uint32
	// spooled is how much of this attempt was read from a spool. Delivery appends the same bytes to the file.
	spooled int64
	// file is the last file outside a spool, and next the first byte of it that is still to show.
	file *api.Location
	next int64
}

// moveTo takes the news that an attempt's bytes are at a location.
func (c *streamCursor) moveTo(attempt uint32, at *api.Location) {
	if attempt != c.attempt {
		c.attempt, c.spooled = attempt, 0
	}
	if at.Spooled {
		return
	}
	if c.file == nil || !sameFile(c.file, at) || c.file.Length != nil && c.file.Offset != at.Offset {
		c.next = at.Offset
	}
	if c.file = at; c.spooled > 0 {
		c.next = max(c.next, at.Offset+c.spooled)
	}
}

// sameFile takes a path that another host found empty for a file on that host's own disk.
func sameFile(earlier, later *api.Location) bool {
	return earlier.Path == later.GetPath() && later.Offset >= earlier.Offset && (earlier.Host == later.Host || later.Offset > 0)
}

// runsOnInto reports whether reading the next attempt's file also gives what is left of this
// attempt's, whose node may be the reason that there is a next.
func (c *streamCursor) runsOnInto(at, next *api.Location) bool {
	return at.Length == nil && at.Path == next.GetPath() && (sameFile(at, next) || c.next == 0)
}

func (c *streamCursor) offset(at *api.Location) int64 {
	if at.Spooled {
		return c.spooled
	}
	return c.next
}

func (c *streamCursor) advance(at *api.Location, n int64) {
	if at.Spooled {
		c.spooled += n
	} else {
		c.next += n
	}
}
