package sched

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

var benchJobs = flag.Int("jobs", 1_000_000, "pending jobs in the benchmarks")

// largeJob draws from a mix of serial, whole-node, wide and GPU jobs of 1,000 users.
func largeJob(w *world, random *rand.Rand) *api.JobSpec {
	chunk := &api.Chunk{Count: 1, Cpus: 1 << random.IntN(6), MemBytes: uint64(1+random.IntN(32)) << 30}
	switch random.IntN(10) {
	case 0:
		chunk.Count, chunk.Cpus = 2<<random.IntN(9), 32
	case 1:
		chunk.Gpus = new(uint32(1 + random.IntN(4)))
	case 2:
		chunk.Count, chunk.Features = 2+random.Uint32N(7), []string{"ib"}
	}
	spec := &api.JobSpec{
		User: fmt.Sprint("u", random.IntN(1000)), Queue: "batch", ScriptHash: script.Hash,
		Resources: &api.Resources{Chunks: []*api.Chunk{chunk}, WalltimeSeconds: 3600 + random.Int64N(48*3600)},
	}
	w.now = w.now.Add(time.Millisecond)
	return spec
}

// largeWorld has 10,000 nodes and a queue in some number of shapes.
func largeWorld(b *testing.B, jobs, shapes int) *world {
	w, random := newWorld(b), rand.New(rand.NewPCG(1, 2))
	w.setPolicy("[user.\"*\"]\nlimit = { cpus = 40000 }")
	for i := range 10_000 {
		capacity := &api.Capacity{Cpus: 32, MemBytes: 128 << 30}
		if i%10 == 0 {
			capacity.Gpus = 4
		} else if i%2 == 1 {
			capacity.Features = []string{"ib"}
		}
		w.addNode(fmt.Sprintf("n%05d", i), capacity)
	}
	specs := make([]*api.JobSpec, shapes)
	for i := range jobs {
		if i < shapes {
			specs[i] = largeJob(w, random)
		}
		w.apply(submission(specs[i%shapes]))
	}
	return w
}

// BenchmarkPass times one pass on an idle cluster, where it starts all that one pass may; on
// one that the scheduler has filled; and there after 100 jobs have ended.
func BenchmarkPass(b *testing.B) {
	for _, size := range []struct{ jobs, shapes int }{{*benchJobs / 10, 5000}, {*benchJobs, 5000}, {*benchJobs, *benchJobs}} {
		b.Run(fmt.Sprintf("jobs=%d/shapes=%d", size.jobs, size.shapes), func(b *testing.B) {
			w := largeWorld(b, size.jobs, size.shapes)
			measure := func(name string) {
				runtime.GC()
				b.Run(name, func(b *testing.B) {
					var d Decisions
					for b.Loop() {
						d = Plan(w.view(), w.health, w.now)
					}
					b.ReportMetric(float64(len(d.Starts)), "starts")
				})
			}
			measure("idle")
			w.settle(func(Decisions) {})
			measure("full")
			var ending []*api.Job
			for _, job := range w.view().Placed() {
				if ending = append(ending, job); len(ending) == 100 {
					break
				}
			}
			for _, job := range ending {
				w.exit(job)
			}
			w.obey()
			measure("freed")
		})
	}
}
