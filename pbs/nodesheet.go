package pbs

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// NodeStates are Torque's words for a node's state. One that is partly used is free.
func NodeStates(node *api.NodeStatus) (states []string) {
	switch node.State {
	case "suspect":
		states = []string{"state-unknown", "down"}
	case "down", "quarantined":
		states = []string{"down"}
	case "busy":
		states = []string{"busy"}
	}
	if node.Drained != "" || node.State == "draining" {
		states = append(states, "offline")
	}
	if node.CpusUsed > 0 && node.CpusUsed >= node.Facts.GetCapacity().GetCpus() {
		states = append(states, "job-exclusive")
	}
	if len(states) == 0 {
		return []string{"free"}
	}
	return states
}

// NodeFilter reads the word after pbsnodes -l. It gives nil for one that is no state. The empty word means the nodes that are out of service.
func NodeFilter(word string) func(*api.NodeStatus) bool {
	out := []string{"down", "offline", "state-unknown"}
	wanted, negated := []string{strings.ToLower(word)}, false
	switch wanted[0] {
	case "free", "offline", "down", "reserve", "job-exclusive", "job-sharing", "busy", "state-unknown", "time-shared":
	case "active":
		wanted = []string{"busy", "job-exclusive"}
	case "":
		wanted = out
	case "up":
		wanted, negated = out, true
	case "all":
		negated = true
	default:
		return nil
	}
	return func(node *api.NodeStatus) bool {
		return negated != slices.ContainsFunc(NodeStates(node), func(state string) bool { return slices.Contains(wanted, state) })
	}
}

func nodeNote(node *api.NodeStatus) string { return cmp.Or(node.Drained, node.Reason) }

// WriteNodeLine writes a line of pbsnodes -l, or with note of pbsnodes -l -n.
func WriteNodeLine(out io.Writer, node *api.NodeStatus, note bool) {
	if state := strings.Join(NodeStates(node), ","); note && nodeNote(node) != "" {
		fmt.Fprintf(out, "%-20s %-26s %s\n", node.Name, state, units.Escape(nodeNote(node), ""))
	} else {
		fmt.Fprintf(out, "%-20s %s\n", node.Name, state)
	}
}

// Node writes a node's record, as pbsnodes shows it.
func (s *Sheet) Node(node *api.NodeStatus) error {
	has := node.Facts.GetCapacity()
	s.Open(node.Name)
	s.Text("state", strings.Join(NodeStates(node), ","))
	s.Text("power_state", "Running")
	s.Number("np", int64(has.GetCpus()))
	s.Text("properties", strings.Join(has.GetFeatures(), ","))
	s.Text("ntype", "cluster")
	if jobs := s.nodeJobs(node); s.format == JSON {
		s.list("jobs", jobs)
	} else {
		s.Text("jobs", strings.Join(jobs, either(s.site.PbsPro, ", ", ",")))
	}
	if node.State != "down" && node.State != "suspect" {
		s.Text("status", fmt.Sprintf("rectime=%d,state=%s,physmem=%dkb,availmem=%dkb,totmem=%[3]dkb,ncpus=%[5]d,opsys=linux",
			s.nowNs/int64(time.Second), either(node.State == "busy", "busy", "free"), has.GetMemBytes()>>10, freeMemory(node)>>10, has.GetCpus()))
	}
	s.Text("note", nodeNote(node))
	if has.GetGpus() > 0 {
		s.Number("gpus", int64(has.GetGpus()))
	}
	if s.site.PbsPro || s.format == JSON {
		s.nodeResources("resources_available.", has.GetMemBytes(), has.GetCpus(), has.GetGpus())
		s.nodeResources("resources_assigned.", node.MemBytesUsed, node.CpusUsed, node.GpusUsed)
	}
	return s.Close()
}

func less[N uint32 | uint64](all, used N) N { return all - min(all, used) }

// freeMemory is what no job has reserved.
func freeMemory(node *api.NodeStatus) uint64 {
	return less(node.Facts.GetCapacity().GetMemBytes(), node.MemBytesUsed)
}

func (s *Sheet) nodeResources(group string, memBytes uint64, cpus, gpus uint32) {
	s.Text(group+"mem", fmt.Sprint(memBytes>>10, "kb"))
	s.Number(group+"ncpus", int64(cpus))
	s.Number(group+"ngpus", int64(gpus))
}

// nodeJobs gives the jobs slots one after another, since only the node knows which cores each has.
func (s *Sheet) nodeJobs(node *api.NodeStatus) (jobs []string) {
	first := uint32(0)
	for i, job := range node.Jobs {
		id, cpus := string(AppendJobID(nil, job.ID(), false, s.site.Name)), node.JobCpus[i]
		switch {
		case s.format == JSON:
			jobs = append(jobs, id)
		case s.site.PbsPro:
			for slot := range cpus {
				jobs = append(jobs, fmt.Sprint(id, "/", first+slot))
			}
		default:
			jobs = append(jobs, string(appendSlots(nil, first, cpus))+"/"+id)
		}
		first += cpus
	}
	return jobs
}

// list adds a JSON array.
func (s *Sheet) list(key string, values []string) {
	list := s.scratch[:0]
	list = append(list, '[')
	for i, value := range values {
		list = appendJSON(append(list, either(i > 0, ",", "")...), []byte(value))
	}
	s.put(key, append(list, ']'), true)
}

// NodeSummary writes a node's record, as PBS Pro's pbsnodes -S -j -F json shows it.
func (s *Sheet) NodeSummary(node *api.NodeStatus) error {
	has := node.Facts.GetCapacity()
	s.Open(node.Name)
	s.Text("State", strings.Join(NodeStates(node), ","))
	s.Number("Total Jobs", int64(len(node.Jobs)))
	s.Text("mem f/t", fmt.Sprintf("%dgb/%dgb", freeMemory(node)>>30, has.GetMemBytes()>>30))
	s.Text("ncpus f/t", fmt.Sprintf("%d/%d", less(has.GetCpus(), node.CpusUsed), has.GetCpus()))
	s.Text("nmics f/t", "0/0")
	s.Text("ngpus f/t", fmt.Sprintf("%d/%d", less(has.GetGpus(), node.GpusUsed), has.GetGpus()))
	s.list("jobs", s.nodeJobs(node))
	return s.Close()
}
