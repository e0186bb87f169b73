package maui

import (
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

func inService(node *api.NodeStatus) bool { return node.State == "up" || node.State == "busy" }

func nodeState(node *api.NodeStatus) string {
	switch {
	case node.State == "draining" && len(node.Jobs) > 0:
		return "Drain"
	case node.State == "draining":
		return "Drained"
	case !inService(node):
		return "Down"
	case node.State == "busy" || node.CpusUsed > 0 && node.CpusUsed >= node.Facts.GetCapacity().GetCpus():
		return "Busy"
	case len(node.Jobs) > 0:
		return "Running"
	}
	return "Idle"
}

// classesOf names the queues whose jobs may have a node.
func classesOf(node *api.NodeStatus, queues []*api.Queue) (names []string) {
	lacks := func(feature string) bool { return !slices.Contains(node.Facts.GetCapacity().GetFeatures(), feature) }
	for _, q := range queues {
		if len(q.Route) == 0 && !slices.ContainsFunc(q.Features, lacks) {
			names = append(names, q.Name)
		}
	}
	return names
}

// CheckNode is checknode.
func (p Page) CheckNode(node *api.NodeStatus, queues []*api.Queue, bookings []Booking) {
	c := node.Facts.GetCapacity()
	p.printf("\n\nchecking node %s\n\nState:  %8s\n", node.Name, nodeState(node))
	p.printf("Configured Resources: %s\n", resources(uint64(c.GetCpus()), c.GetMemBytes(), uint64(c.GetGpus())))
	dedicated := resources(uint64(node.CpusUsed), node.MemBytesUsed, uint64(node.GpusUsed))
	p.printf("Utilized   Resources: %s\nDedicated  Resources: %[1]s\n", dedicated)
	p.printf("Features:   %s\nClasses:    %s\n\nReservations:\n", bracketed(c.GetFeatures()), bracketed(classesOf(node, queues)))
	here := byNode(bookings)[node.Name]
	for _, b := range here {
		p.printf("  %s '%s'(x%d)  %s -> %s (%s)\n", b.kind, b.name, b.tasks, p.until(b.start), p.until(b.end), b.duration())
	}
	if len(here) == 0 {
		p.printf("NOTE:  no reservations on node\n")
	}
	var jobs []string
	for _, job := range node.Jobs {
		jobs = append(jobs, job.ID().String())
	}
	if len(jobs) > 0 {
		p.printf("JobList:  %s\n", strings.Join(jobs, ","))
	}
	if node.Reason != "" {
		p.printf("NOTE:    node message '%s'\n", units.Escape(node.Reason, ""))
	}
	p.printf("\n")
}

// DiagnoseNodes is diagnose -n. Each amount is available:configured. What batchd does not measure is zero.
func (p Page) DiagnoseNodes(nodes []*api.NodeStatus, queues []*api.Queue, bookings []Booking) {
	const amounts = "%-20s %8s %3d:%-3d %6d:%-6d      0:0           0:0     "
	p.printf("diagnosing node table (%d slots)\n", len(nodes))
	p.printf("%-20s %8s %7s %13s %13s %13s Speed  Opsys   Arch Par   Load Res %-30s %-30s Features\n\n", "Name", "State", " Procs ", "   Memory    ", "    Disk     ", "    Swap     ", "Classes", "Network")
	var total [4]uint64
	var active, idle int
	booked := byNode(bookings)
	for _, node := range nodes {
		c := node.Facts.GetCapacity()
		row := [...]uint64{0, uint64(c.GetCpus()), (c.GetMemBytes() - min(c.GetMemBytes(), node.MemBytesUsed)) >> 20, c.GetMemBytes() >> 20}
		if node.State == "up" {
			row[0] = row[1] - min(row[1], uint64(node.CpusUsed))
		}
		for i, n := range row {
			total[i] += n
		}
		p.printf(amounts, node.Name, nodeState(node), row[0], row[1], row[2], row[3])
		p.printf("  1.00  linux %s %.3s   0.00 %03d %-30s %-30s %s\n", none, partition, len(booked[node.Name]), bracketed(classesOf(node, queues)), "[DEFAULT]", bracketed(c.GetFeatures()))
		if node.Reason != "" {
			p.printf("WARNING:  node '%s' is %s: %s\n", node.Name, node.State, units.Escape(node.Reason, ""))
		}
		if state := nodeState(node); state == "Idle" {
			idle++
		} else if inService(node) {
			active++
		}
	}
	p.printf(amounts+"\n", "-----", "---", total[0], total[1], total[2], total[3])
	p.printf("\nTotal Nodes: %d  (Active: %d  Idle: %d  Down: %d)\n\n", len(nodes), active, idle, len(nodes)-active-idle)
}

// ShowBackfill is showbf.
func (p Page) ShowBackfill(user, group string, openings []*api.Opening) {
	p.printf("backfill window (user: '%s' group: '%s' partition: ALL) %s\n\n", word(user), word(group), p.date(p.Now))
	for _, o := range openings {
		p.printf("%3d proc%s available ", o.Cpus, plural(int(o.Cpus), "", "s"))
		if o.UntilNs == 0 {
			p.printf("with no timelimit\n")
		} else {
			p.printf("for   %11s\n", Duration(at(o.UntilNs).Sub(p.Now)))
		}
	}
	if len(openings) == 0 {
		p.printf("no procs available\n")
	}
	p.printf("\n\n\n")
}
