package rig

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Trial stands in for a test, so that a command can use the rig.
type Trial struct {
	ctx      context.Context
	command  string
	cleanups []func()
	failed   atomic.Bool
}

// Try runs work and then its clean-ups, and reports whether none failed. Messages begin with the command's name.
func Try(ctx context.Context, command string, work func(*Trial)) bool {
	t := &Trial{ctx: ctx, command: command}
	// Each step has a goroutine of its own for Fatalf to end.
	var step sync.WaitGroup
	step.Go(func() { work(t) })
	step.Wait()
	for _, cleanup := range slices.Backward(t.cleanups) {
		step.Go(cleanup)
		step.Wait()
	}
	return !t.Failed()
}

func (t *Trial) Helper()                  {}
func (t *Trial) Context() context.Context { return t.ctx }
func (t *Trial) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }
func (t *Trial) Failed() bool             { return t.failed.Load() }

// Logf is silent once the command is interrupted.
func (t *Trial) Logf(format string, args ...any) {
	if t.ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, t.command+": "+format+"\n", args...)
	}
}

// Fatalf ends the calling goroutine, whichever it is.
func (t *Trial) Fatalf(format string, args ...any) {
	t.Logf(format, args...)
	t.failed.Store(true)
	runtime.Goexit()
}
