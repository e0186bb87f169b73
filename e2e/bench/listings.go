package main

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// These workloads have a long queue.

const pollers = 50

// fill queues n jobs behind one that holds the first node, and gives the ID of the last.
func (s *system) fill(n int, flags ...string) string {
	s.submit(s.bash("first", stamp, s.Gate().Wait()), flags...)
	s.stamps(1)
	job := s.Script("queued", "true")
	if len(s.agents) == 0 {
		share(n-1, func() { s.submit(job, flags...) })
	} else if n > 1 {
		s.copyJob(s.submit(job, flags...), n-2)
	}
	return s.submit(job, flags...)
}

// run runs a command whose output nobody reads, so that the harness's reading is no part of its time.
func (s *system) run(ctx context.Context, command ...string) {
	if err := s.user.Command(ctx, command[0], command[1:]...).Run(); err != nil && ctx.Err() == nil {
		s.t.Fatalf("%q: %v", command, err)
	}
}

func repeated(n int, measure func() float64) float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = measure()
	}
	return median(values)
}

// listing times a command, once it is seen to print a line for each of that many jobs.
func (s *system) listing(jobs, samples int, command ...string) float64 {
	if lines := strings.Count(s.must(s.user.Exec(command[0], command[1:]...)), "\n"); lines < jobs {
		s.t.Fatalf("%q lists %d jobs, want %d", command, lines, jobs)
	}
	return repeated(samples, func() float64 { return timed(func() { s.run(s.t.Context(), command...) }) })
}

// qsubCost takes turns between the two commands, so that both meet the same queue.
func (s *system) qsubCost(samples int) float64 {
	job := s.Script("job", "true")
	qsub, submit := make([]float64, samples), make([]float64, samples)
	for i := range samples {
		qsub[i] = timed(func() { s.run(s.t.Context(), "qsub", job) })
		submit[i] = timed(func() { s.run(s.t.Context(), "batchd", "submit", job) })
	}
	return median(qsub) / median(submit)
}

// slowdown compares a measure amid clients that repeat qstat -f without pause with the same on the quiet cluster.
func (s *system) slowdown(queued, samples int, measure func() float64) float64 {
	s.fill(queued, "-l", "nodes=n1")
	// Without the pause the samples would be a load of their own, and their jobs would lengthen the queue.
	spaced := func() float64 {
		time.Sleep(50 * time.Millisecond)
		return measure()
	}
	quiet := repeated(samples, spaced)
	ctx, stop := context.WithCancel(s.t.Context())
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop()
	var listings atomic.Int64
	for range pollers {
		polling.Go(func() {
			for ctx.Err() == nil {
				s.run(ctx, "qstat", "-f")
				listings.Add(1)
			}
		})
	}
	// The samples span whole listings, and the burst that the server allows at first is the least of them.
	var values []float64
	for !s.t.Failed() && (len(values) < samples || listings.Load() < pollers) {
		values = append(values, spaced())
	}
	return median(values) / quiet
}
