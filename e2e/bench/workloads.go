package main

import (
	"fmt"
	"math"
	"strconv"
)

// workload is a row of the table.
type workload struct {
	name, title string
	// The cluster that it runs on, which is new for each workload. Without nodes there is none.
	nodes, cpus int
	measure     func(*system) float64
	unit        unit
	// The target is a lead over Slurm or, for batchd alone, a bound.
	timesSlurm, under float64
}

// scale shrinks or grows a number of jobs or samples.
type scale float64

func (s scale) of(n int) int { return max(1, int(math.Round(float64(s)*float64(n)))) }

func workloads(scale scale) []workload {
	jobs, members, samples, few := scale.of(1000), scale.of(5000), scale.of(21), scale.of(5)
	queued := scale.of(20000)
	return []workload{
		{name: "submit", title: fmt.Sprintf("%d separate submissions from %d clients, until all have run", jobs, clients),
			nodes: 1, cpus: 64, unit: jobsPerSecond, timesSlurm: 3,
			measure: func(s *system) float64 {
				return s.throughput(jobs, func(job string) { share(jobs, func() { s.submit(job) }) })
			}},
		{name: "array", title: fmt.Sprintf("%d-member array", members),
			nodes: 1, cpus: 64, unit: jobsPerSecond, timesSlurm: 7,
			measure: func(s *system) float64 {
				return s.throughput(members, func(job string) { s.submit(job, "--array=1-"+strconv.Itoa(members)) })
			}},
		{name: "floor", title: "The floor: the same script in a bare loop, with no scheduler", unit: jobsPerSecond,
			measure: func(s *system) float64 {
				return s.throughput(members, func(job string) { share(members, func() { s.run(s.t.Context(), job) }) })
			}},
		{name: "latency", title: "Idle cluster, submit to first instruction, median",
			nodes: 1, cpus: 64, timesSlurm: 20, measure: medianOf(samples, func(s *system) float64 { return s.latency() })},
		{name: "handoff", title: "One CPU, a job's end to the next one's start, median",
			nodes: 1, cpus: 1, timesSlurm: 4, measure: func(s *system) float64 { return s.handoff(scale.of(51)) }},
		{name: "chain", title: "Chain of 20 `afterok` jobs, first submit to last start, median",
			nodes: 1, cpus: 64, timesSlurm: 3, measure: medianOf(few, func(s *system) float64 { return s.chain(20) })},
		{name: "wide", title: "16-node job, submit to first instruction, median",
			nodes: 16, cpus: 4, timesSlurm: 10, measure: medianOf(samples, func(s *system) float64 { return s.latency("--nodes=16") })},
		{name: "exec", title: "A command on all 16 nodes, against `srun`, median",
			nodes: 16, cpus: 4, timesSlurm: 3, measure: medianOf(samples, func(s *system) float64 { return s.commandOnNodes(16) })},
		{name: "qstat", title: fmt.Sprintf("`qstat` against `squeue`, %d queued jobs, median", queued),
			nodes: 1, cpus: 1, timesSlurm: 2, measure: func(s *system) float64 {
				s.fill(queued)
				return s.listing(queued, samples, s.qstat)
			}},
		{name: "showq", title: fmt.Sprintf("`showq` against `squeue`, %d queued jobs, median", queued),
			nodes: 1, cpus: 1, timesSlurm: 2, measure: func(s *system) float64 {
				s.fill(queued)
				return s.listing(queued, samples, s.showq)
			}},
		{name: "qstat-one", title: fmt.Sprintf("`qstat ID` against `squeue -j`, %d queued jobs, median", queued),
			nodes: 1, cpus: 1, timesSlurm: 1, measure: func(s *system) float64 { return s.listing(1, 5*samples, append(s.qstatOne, s.fill(queued))...) }},
		{name: "qsub", title: fmt.Sprintf("`qsub` against `batchd submit`, %d queued jobs, medians", queued),
			nodes: 1, cpus: 1, unit: times, under: 1.1, measure: func(s *system) float64 {
				s.fill(queued)
				return s.qsubCost(10 * samples)
			}},
		{name: "polled-submit", title: fmt.Sprintf("A submission amid %d clients polling `qstat -f` on %d queued jobs, against none, medians", pollers, queued),
			nodes: 2, cpus: 1, unit: times, under: 2, measure: func(s *system) float64 {
				job := s.Script("job", "true")
				return s.slowdown(queued, 5*samples, func() float64 { return timed(func() { s.submit(job, "--hold") }) })
			}},
		{name: "polled-start", title: "Submit to first instruction amid the same, against none, medians",
			nodes: 2, cpus: 1, unit: times, under: 2, measure: func(s *system) float64 {
				return s.slowdown(queued, 5*samples, func() float64 { return s.latency("-l", "nodes=n2") })
			}},
		{name: "failover", title: "Longest wait of a client when the leader is killed",
			nodes: 1, cpus: 64, under: 2, measure: worstOf(few, (*system).leaderKill)},
		{name: "busy", title: "A node's check fails, until it starts no more work, worst",
			nodes: 1, cpus: 2, under: 0.1, measure: func(s *system) float64 { return s.busyNode(few) }},
		{name: "silent", title: "A node goes silent, until it gets no work, worst",
			nodes: 3, cpus: 2, under: 5, measure: worstOf(few, (*system).silentNode)},
		{name: "local", title: "`batchd local` with a trivial script, start to exit, median",
			under: 0.5, measure: func(s *system) float64 { return s.local(samples) }},
		{name: "million", title: "Submitting a million-member array, against one job, medians",
			nodes: 1, cpus: 64, unit: times, under: 2, measure: func(s *system) float64 { return s.millionMembers(samples) }},
	}
}
