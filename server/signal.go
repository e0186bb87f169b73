package server

import (
	"context"
	"sync/atomic"
	"time"
)

// signal wakes one goroutine. Raising it never blocks, and many raises make one wake-up.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait reports false when ctx ends first.
func (s signal) wait(ctx context.Context) bool {
	select {
	case <-s:
		return true
	case <-ctx.Done():
		return false
	}
}

// pause reports false when ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// note is a line of text that any goroutine may read or replace.
type note struct{ text atomic.Value }

func (n *note) get() string {
	text, _ := n.text.Load().(string)
	return text
}

func (n *note) swap(text string) (before string) {
	before, _ = n.text.Swap(text).(string)
	return before
}
