package maui

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

// Line is the unfinished jobs in showq's three sections.
type Line struct {
	Active, Idle, Blocked []*api.LineEntry
	lastSpec              *api.JobSpec
}

// Add puts an entry at the end of its section.
func (l *Line) Add(entry *api.LineEntry) {
	l.lastSpec = cmp.Or(entry.Job.Spec, l.lastSpec)
	switch entry.Job.Spec = l.lastSpec; {
	case entry.Job.State.Placed():
		l.Active = append(l.Active, entry)
	case entry.Blocked:
		l.Blocked = append(l.Blocked, entry)
	default:
		l.Idle = append(l.Idle, entry)
	}
}

// Layouts of the column that names a job.
const (
	leftID  = "%-18s%s"
	rightID = "%18s%s"
)

// rows writes a line for each job and member, and counts them. rest gives what follows the ID.
func (p Page) rows(entries []*api.LineEntry, layout string, rest func(*api.LineEntry, *api.Job) string) (count int) {
	for _, entry := range entries {
		text, id := rest(entry, entry.Job), entry.Job.ID()
		for i := range max(len(entry.Members), 1) {
			if len(entry.Members) > 0 {
				id.Index = int64(entry.Members[i])
			}
			p.printf(layout, pbs.AppendJobID(nil, id, false, ""), text)
			count++
		}
	}
	return count
}

// endingFirst orders the active jobs by the walltime that they have left.
func (p Page) endingFirst(active []*api.LineEntry) []*api.LineEntry {
	return slices.SortedStableFunc(slices.Values(active), func(a, b *api.LineEntry) int { return cmp.Compare(p.remaining(a.Job), p.remaining(b.Job)) })
}

// load is what the nodes that are in service offer, and how much of it is in use.
type load struct{ procs, busyProcs, nodes, busyNodes uint64 }

func loadOf(nodes []*api.NodeStatus) (l load) {
	for _, node := range nodes {
		if cpus := node.Facts.GetCapacity().GetCpus(); cpus > 0 && (inService(node) || len(node.Jobs) > 0) {
			l = load{l.procs + uint64(cpus), l.busyProcs + uint64(min(node.CpusUsed, cpus)), l.nodes + 1, l.busyNodes + uint64(min(len(node.Jobs), 1))}
		}
	}
	return l
}

// ShowQ is showq with no option.
func (p Page) ShowQ(line Line, nodes []*api.NodeStatus) {
	section := func(title, length, since string, entries []*api.LineEntry) int {
		p.printf("%s\n%-18s %8s %10s %5s %11s %20s\n\n", title, "JOBNAME", "USERNAME", "STATE", "PROC", length, since)
		var last *api.Job
		var text string
		return p.rows(entries, leftID, func(_ *api.LineEntry, job *api.Job) string {
			// Pending jobs that share a spec, and came in the same second, read alike.
			if last != nil && job.Spec == last.Spec && job.State == api.Pending && at(job.SubmittedAtNs).Unix() == at(last.SubmittedAtNs).Unix() {
				return text
			}
			left, when := walltime(job), at(job.SubmittedAtNs)
			if job.State.Placed() {
				left, when = p.remaining(job), startOf(job)
			}
			last, text = job, fmt.Sprintf(" %8s %10s %5d %11s  %s\n", word(job.Spec.User), stateOf(job), procs(job), Duration(left), p.date(when))
			return text
		})
	}
	active, l := section("ACTIVE JOBS--------------------", "REMAINING", "STARTTIME", p.endingFirst(line.Active)), loadOf(nodes)
	p.printf("\n%21s %4d of %4d Processors Active (%.2f%%)\n", fmt.Sprintf("%d Active Job%s   ", active, plural(active, " ", "s")), l.busyProcs, l.procs, percent(l.busyProcs, l.procs))
	if l.procs != l.nodes {
		p.printf("%21s %4d of %4d Nodes Active      (%.2f%%)\n", "", l.busyNodes, l.nodes, percent(l.busyNodes, l.nodes))
	}
	idle := section("\nIDLE JOBS----------------------", "WCLIMIT", "QUEUETIME", line.Idle)
	p.printf("\n%d Idle Job%s\n", idle, plural(idle, " ", "s"))
	blocked := section("\nBLOCKED JOBS----------------", "WCLIMIT", "QUEUETIME", line.Blocked)
	p.printf("\nTotal Jobs: %d   Active Jobs: %d   Idle Jobs: %d   Blocked Jobs: %d\n", active+idle+blocked, active, idle, blocked)
}

// expansion is the job's expansion factor if it starts at a time.
func expansion(job *api.Job, start time.Time) float64 {
	return 1 + max(start.Sub(at(job.SubmittedAtNs)), 0).Seconds()/walltime(job).Seconds()
}

// ShowActive is showq -r.
func (p Page) ShowActive(line Line, nodes []*api.NodeStatus) {
	p.printf("%18s  S Par %6s %8s %2s %9s %8s %8s %5s %11s  %19s\n\n", "JobName", "Effic", "XFactor", "Q", "User", "Group", "MHost", "Procs", "Remaining", "StartTime")
	count := p.rows(p.endingFirst(line.Active), rightID, func(_ *api.LineEntry, job *api.Job) string {
		return fmt.Sprintf("  %.1s %.3s ------ %8.1f %2.2s %9s %8s %8s %5d %11s  %s\n", stateOf(job), partition, expansion(job, startOf(job)), qosOf(job),
			word(job.Spec.User), groupOf(job), job.Run.Parts[0].Node, procs(job), Duration(p.remaining(job)), p.date(startOf(job)))
	})
	l := loadOf(nodes)
	p.printf("\n%3d Jobs   %5d of %5d Processors Active (%.2f%%)\n", count, l.busyProcs, l.procs, percent(l.busyProcs, l.procs))
}

func groupOf(job *api.Job) string { return word(cmp.Or(job.Spec.ChargedGroup, "-")) }

// ShowIdle is showq -i.
func (p Page) ShowIdle(line Line, nodes []*api.NodeStatus) {
	p.printf("%18s %11s %8s %2s %9s %8s %6s %11s %9s %20s\n\n", "JobName", "Priority", "XFactor", "Q", "User", "Group", "Procs", "WCLimit", "Class", "SystemQueueTime")
	var backlog float64
	count := p.rows(line.Idle, rightID, func(entry *api.LineEntry, job *api.Job) string {
		backlog += walltime(job).Hours() * float64(procs(job)) * float64(max(len(entry.Members), 1))
		return fmt.Sprintf(" %11d %8.1f %2.2s %9s %8s %6d %11s %9s %20s\n", int64(entry.Priority), expansion(job, p.Now), qosOf(job),
			word(job.Spec.User), groupOf(job), procs(job), Duration(walltime(job)), job.Spec.Queue, p.date(at(job.SubmittedAtNs)))
	})
	p.printf("\nJobs: %d  Total Backlog:  %.2f ProcHours  (%.2f Hours)\n", count, backlog, backlog/float64(max(loadOf(nodes).procs, 1)))
}

// cause is why a job waits, in batchd's words.
func cause(job *api.Job) string { return units.Escape(cmp.Or(job.Detail, job.Reason), "") }

// ShowBlocked is showq -b.
func (p Page) ShowBlocked(line Line) {
	p.printf("%18s %9s %20s\n\n", "JobName", "User", "Reason")
	p.rows(line.Blocked, rightID, func(_ *api.LineEntry, job *api.Job) string {
		return fmt.Sprintf(" %9s %s\n", word(job.Spec.User), cause(job))
	})
}
