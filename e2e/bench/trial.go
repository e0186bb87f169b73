package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// trial is one workload on one system. It stands in for a test, so that the rig can be used.
type trial struct {
	ctx      context.Context
	cleanups []func()
	failed   atomic.Bool
}

// attempt runs a measurement and then its clean-ups. Each has a goroutine of its own for Fatalf to end.
func attempt(ctx context.Context, measure func(*trial) float64) figure {
	t := &trial{ctx: ctx}
	var value float64
	together(1, func(int) { value = measure(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		together(1, func(int) { cleanup() })
	}
	return figure{value, !t.Failed(), t.Failed()}
}

// together runs n workers and waits for them.
func together(n int, work func(worker int)) {
	var workers sync.WaitGroup
	for worker := range n {
		workers.Go(func() { work(worker) })
	}
	workers.Wait()
}

func (t *trial) Helper()                  {}
func (t *trial) Context() context.Context { return t.ctx }
func (t *trial) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }
func (t *trial) Failed() bool             { return t.failed.Load() }

func (t *trial) Logf(format string, args ...any) {
	if t.ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	}
}

// Fatalf ends the calling goroutine, whichever it is.
func (t *trial) Fatalf(format string, args ...any) {
	t.Logf(format, args...)
	t.failed.Store(true)
	runtime.Goexit()
}
