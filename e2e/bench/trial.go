package main

import (
	"context"
	"sync"

	"github.com/batchd/batchd/e2e/rig"
)

// attempt measures one workload on one system.
func attempt(ctx context.Context, measure func(*rig.Trial) float64) figure {
	var value float64
	ok := rig.Try(ctx, "bench", func(t *rig.Trial) { value = measure(t) })
	return figure{value, ok, !ok}
}

// together runs n workers and waits for them.
func together(n int, work func(worker int)) {
	var workers sync.WaitGroup
	for worker := range n {
		workers.Go(func() { work(worker) })
	}
	workers.Wait()
}
