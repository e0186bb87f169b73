package main

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const clients = 4

// stamp is a bash command that notes the time in the file stamps. Jobs note
// their own times, so no figure depends on how often the harness looks.
const stamp = "echo $EPOCHREALTIME >>stamps"

func (s *system) bash(name string, commands ...string) string {
	return s.Write(name, "#!/bin/bash\n"+strings.Join(commands, "\n")+"\n")
}

// stamps waits for n stamps, and takes them away.
func (s *system) stamps(n int) []float64 {
	lines := s.AwaitLines("stamps", n)
	s.Remove("stamps")
	return s.parse(lines)
}

func (s *system) parse(lines []string) []float64 {
	values := make([]float64, len(lines))
	for i, line := range lines {
		var err error
		if values[i], err = strconv.ParseFloat(line, 64); err != nil {
			s.t.Fatalf("a job wrote %q", line)
		}
	}
	return values
}

func now() float64 { return float64(time.Now().UnixMicro()) / 1e6 }

// rest waits for an idle cluster, and then a random time: a fixed pause would lock onto Slurm's one-second tick.
func (s *system) rest() {
	s.Await("an idle cluster", s.idle)
	time.Sleep(100*time.Millisecond + rand.N(time.Second))
}

func sample(s *system, n int, measure func(*system) float64) (values []float64) {
	for range n {
		s.rest()
		values = append(values, measure(s))
	}
	return values
}

func medianOf(n int, measure func(*system) float64) func(*system) float64 {
	return func(s *system) float64 { return median(sample(s, n, measure)) }
}

func worstOf(n int, measure func(*system) float64) func(*system) float64 {
	return func(s *system) float64 { return slices.Max(sample(s, n, measure)) }
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// share has the clients do something n times between them.
func share(n int, do func()) {
	var taken atomic.Int64
	together(clients, func(int) {
		for taken.Add(1) <= int64(n) {
			do()
		}
	})
}

// throughput times from the call of start until a two-line script has run n times.
func (s *system) throughput(n int, start func(job string)) float64 {
	job, began := s.Script("job", "echo >>runs"), time.Now()
	start(job)
	// The rig's patience is for each step forward, not for the whole run.
	for done := 0; done < n && !s.t.Failed(); {
		done = len(s.AwaitLines("runs", min(done+500, n)))
	}
	last, err := os.Stat(s.Path("runs"))
	if err != nil || last.Size() != int64(n) {
		s.t.Fatalf("%d jobs ran, want %d", len(s.Lines("runs")), n)
	}
	return float64(n) / last.ModTime().Sub(began).Seconds()
}

func (s *system) latency(flags ...string) float64 {
	job := s.bash("job", stamp)
	began := now()
	s.submit(job, flags...)
	return s.stamps(1)[0] - began
}

// handoff queues all jobs behind a gate first, so that no submission is part of a gap.
func (s *system) handoff(n int) float64 {
	gate := s.Gate()
	s.submit(s.Script("first", gate.Wait()))
	job := s.bash("job", stamp, "sleep 0.05", stamp)
	for range n + 1 {
		s.submit(job)
	}
	gate.Open()
	stamps, gaps := s.stamps(2*(n+1)), make([]float64, n)
	for i := range gaps {
		gaps[i] = stamps[2*i+2] - stamps[2*i+1]
	}
	return median(gaps)
}

func (s *system) chain(length int) float64 {
	job := s.bash("job", stamp)
	began := now()
	id := s.submit(job)
	for range length - 1 {
		id = s.submit(job, s.afterOK+id)
	}
	return s.stamps(length)[length-1] - began
}

func (s *system) commandOnNodes(nodes int) float64 {
	s.submit(s.bash("job", stamp, s.onEachNode+" 2>errors || head -n 1 errors >>stamps", stamp), "--nodes="+strconv.Itoa(nodes))
	stamps := s.stamps(2)
	return stamps[1] - stamps[0]
}
