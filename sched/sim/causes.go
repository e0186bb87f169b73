package sim

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/batchd/batchd/api"
)

// Cause is one reason that jobs were left out or changed.
type Cause struct {
	Jobs int
	// Reason is worded for First, the first of the jobs.
	Reason string
	First  api.JobID
}

// Causes counts jobs by reason. Reasons that differ only in their numbers count as one.
type Causes struct {
	list   []Cause
	byKind map[string]int
}

func (c *Causes) add(id api.JobID, reason string) {
	kind := strings.Join(slices.DeleteFunc(strings.Fields(reason), func(word string) bool { return unicode.IsDigit(rune(word[0])) }), " ")
	at, ok := c.byKind[kind]
	if !ok {
		if c.byKind == nil {
			c.byKind = map[string]int{}
		}
		at = len(c.list)
		c.byKind[kind], c.list = at, append(c.list, Cause{Reason: reason, First: id})
	}
	c.list[at].Jobs++
}

// List gives the commonest cause first.
func (c *Causes) List() []Cause {
	return slices.SortedStableFunc(slices.Values(c.list), func(a, b Cause) int { return cmp.Compare(b.Jobs, a.Jobs) })
}

// Jobs is the sum over all causes.
func (c *Causes) Jobs() (n int) {
	for _, cause := range c.list {
		n += cause.Jobs
	}
	return n
}
