package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/batchd/batchd/e2e/chaos/check"
)

// reportRows is how many periods the report divides a run into.
const reportRows = 12

// usage is the most that any one process of a role has.
type usage struct{ memKiB, descriptors, threads int }

func (u usage) max(o usage) usage {
	return usage{max(u.memKiB, o.memKiB), max(u.descriptors, o.descriptors), max(u.threads, o.threads)}
}

func (u usage) String() string {
	return fmt.Sprintf("%d / %d / %d", u.memKiB>>10, u.descriptors, u.threads)
}

// usageOf counts only anonymous memory, since the mapped files are the binary and the history.
func usageOf(pid int) (u usage) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "RssAnon: %d", &u.memKiB)
		_, _ = fmt.Sscanf(line, "Threads: %d", &u.threads)
	}
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	u.descriptors = len(descriptors)
	return u
}

type sample struct {
	at                        time.Duration
	jobs, faults              int
	server, agent, supervisor usage
	cgroups                   int
	raftBytes                 int64
}

// sampler watches for what grows without bound.
type sampler struct {
	*world
	samples []sample
	// trees is the cgroups that jobs' cgroups have been seen in, one for each supervisor.
	trees map[string]bool
}

func newSampler(w *world) *sampler { return &sampler{world: w, trees: map[string]bool{}} }

func (s *sampler) sample(jobs, faults int) {
	now := sample{at: s.elapsed(), jobs: jobs, faults: faults, cgroups: s.countCgroups()}
	for _, server := range s.Servers {
		now.server, now.raftBytes = now.server.max(usageOf(server.Pid())), max(now.raftBytes, allocated(s.disks[server].Path("raft")))
	}
	for _, agent := range s.agents {
		now.agent, now.supervisor = now.agent.max(usageOf(agent.Pid())), now.supervisor.max(usageOf(agent.Supervisor()))
	}
	s.samples = append(s.samples, now)
}

func allocated(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

// countCgroups counts in one hierarchy: v1's freezer, or v2's only one.
func (s *sampler) countCgroups() (count int) {
	for _, pid := range s.JobProcesses() {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
		for line := range strings.Lines(string(text)) {
			if f := strings.SplitN(line, ":", 3); (f[1] == "freezer" || f[1] == "") && strings.HasPrefix(filepath.Base(filepath.Dir(f[2])), "batchd-") {
				s.trees[filepath.Join("/sys/fs/cgroup", f[1], filepath.Dir(f[2]))] = true
			}
		}
	}
	for tree := range s.trees {
		if _, err := os.Stat(tree); err != nil {
			delete(s.trees, tree)
		}
		groups, _ := filepath.Glob(tree + "/job-*")
		count += len(groups)
	}
	return count
}

// leftovers finds the cgroups of supervisors that were killed, as of the last sample.
func (s *sampler) leftovers() []check.Violation {
	if len(s.trees) <= nodeCount {
		return nil
	}
	return []check.Violation{{Kind: "leftover", Text: fmt.Sprintf("%d supervisors have the cgroups %v", nodeCount, s.trees)}}
}

// print gives the peaks of each period.
func (s *sampler) print() {
	fmt.Fprintln(s.report, "\nPeaks, for processes as MiB / descriptors / threads:\n\n"+
		"| Until | Jobs | Faults | Server | Agent | Supervisor | cgroups | Raft MiB |\n|---:|---:|---:|---:|---:|---:|---:|---:|")
	for period := range slices.Chunk(s.samples, (len(s.samples)+reportRows-1)/reportRows) {
		p := period[len(period)-1]
		for _, o := range period {
			p.server, p.agent, p.supervisor = p.server.max(o.server), p.agent.max(o.agent), p.supervisor.max(o.supervisor)
			p.cgroups, p.raftBytes = max(p.cgroups, o.cgroups), max(p.raftBytes, o.raftBytes)
		}
		fmt.Fprintf(s.report, "| %v | %d | %d | %v | %v | %v | %d | %d |\n", p.at.Round(time.Second), p.jobs, p.faults, p.server, p.agent, p.supervisor, p.cgroups, p.raftBytes>>20)
	}
}
