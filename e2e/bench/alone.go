package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// These workloads are for batchd alone.

func timed(do func()) float64 {
	began := time.Now()
	do()
	return time.Since(began).Seconds()
}

// leaderKill gives the longest that one submission takes, of many around a SIGKILL of the leader.
func (s *system) leaderKill() float64 {
	var (
		submitters sync.WaitGroup
		done       atomic.Bool
		longest    [clients]float64
	)
	job, leader := s.Script("job", "echo >>runs"), s.Leader()
	stop := func() {
		done.Store(true)
		submitters.Wait()
	}
	defer stop()
	for i := range clients {
		submitters.Go(func() {
			for !done.Load() {
				longest[i] = max(longest[i], timed(func() { s.submit(job) }))
			}
		})
	}
	s.AwaitLines("runs", len(s.Lines("runs"))+50)
	leader.Kill()
	s.Leader()
	s.AwaitLines("runs", len(s.Lines("runs"))+50)
	stop()
	leader.Start()
	s.AwaitVoter(leader)
	return slices.Max(longest[:])
}

// busyNode gives the longest time from a failing check to a start on its node, amid a full queue.
func (s *system) busyNode(samples int) (worst float64) {
	check := s.bash("check", "cd "+s.Work, "[ -e busy ] || exit 0", "echo $EPOCHREALTIME >>checks", "exit 1")
	s.AddAgent("flaky", "--cpus", "8", "--health-check", check, "--health-interval", "200ms")
	s.submit(s.bash("job", "[ $BATCHD_NODE != flaky ] || "+stamp, "sleep 0.02"), "--array=1-1000000")
	for range samples {
		s.AwaitLines("stamps", 50)
		s.Write("busy", "")
		// Ten checks take two seconds, in which any late start shows.
		failed := s.parse(s.AwaitLines("checks", 10))[0]
		worst = max(worst, slices.Max(s.stamps(1))-failed)
		s.Remove("busy")
		s.AwaitNode("flaky", "up")
		s.Remove("checks")
	}
	return worst
}

// silentNode stops an agent without closing its connections, and checks that its node gets no work once it is suspect.
func (s *system) silentNode() float64 {
	agent, job := s.agents[2], s.Script("job", "true")
	took := timed(func() {
		agent.Pause()
		s.AwaitNode(agent.Name, "suspect")
	})
	id := s.submit(job, "-l", "nodes="+agent.Name)
	s.submit(job, "--wait")
	if state := s.user.Job(id).State; state != "pending" {
		s.t.Fatalf("a job for the silent node is %s", state)
	}
	agent.Continue()
	s.AwaitNode(agent.Name, "up")
	return took
}

func (s *system) local(samples int) float64 {
	job, values := s.Script("job", "echo >>runs"), make([]float64, samples)
	for i := range values {
		values[i] = timed(func() { s.user.Run("local", job) })
	}
	if runs := len(s.Lines("runs")); runs != samples {
		s.t.Fatalf("the script ran %d times, want %d", runs, samples)
	}
	return median(values)
}

// millionMembers does not hold the jobs, so the array's first starts compete with its acknowledgement.
func (s *system) millionMembers(samples int) float64 {
	job := s.Script("job", "exec sleep 600")
	submission := func(flags ...string) float64 {
		return medianOf(samples, func(s *system) float64 {
			var id string
			took := timed(func() { id = s.submit(job, flags...) })
			s.user.Run("cancel", id)
			return took
		})(s)
	}
	return submission("--array=1-1000000") / submission()
}
