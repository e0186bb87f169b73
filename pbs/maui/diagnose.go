package maui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
)

// DiagnosePriority is diagnose -p. Each part of the priority that some job has gets a column, in points.
func (p Page) DiagnosePriority(line Line) {
	p.printf("diagnosing job priority information (partition: ALL)\n\n")
	if len(line.Idle) == 0 {
		p.printf("no idle jobs in queue\n\n")
		return
	}
	const width = 18
	var columns []*api.PriorityPart
	find := func(parts []*api.PriorityPart, name string) int {
		return slices.IndexFunc(parts, func(part *api.PriorityPart) bool { return part.Name == name })
	}
	var names, weights strings.Builder
	for _, entry := range line.Idle {
		for _, part := range entry.Parts {
			if find(columns, part.Name) < 0 {
				columns = append(columns, part)
				fmt.Fprintf(&names, " %*s", width, word(part.Name))
				fmt.Fprintf(&weights, " %*g", width, part.Weight)
			}
		}
	}
	p.printf("%-20s %10s*%s\n%20s %10s %s\n\n", "Job", "PRIORITY", &names, "Weights", "--------", &weights)
	p.rows(line.Idle, "%-20s%s", func(entry *api.LineEntry, job *api.Job) string {
		mark := ' '
		if job.Spec.Boost != 0 {
			mark = '*'
		}
		text := fmt.Appendf(nil, " %10d%c", int64(entry.Priority), mark)
		for _, column := range columns {
			points := 0.0
			if i := find(entry.Parts, column.Name); i >= 0 {
				points = entry.Parts[i].Value * entry.Parts[i].Weight
			}
			text = fmt.Appendf(text, " %*.1f", width, points)
		}
		return string(text) + "\n"
	})
	p.printf("\n* indicates system prio set on job\n\n")
}

// DiagnoseFairshare is diagnose -f. Use decays smoothly, so there is one interval, which holds it all.
func (p Page) DiagnoseFairshare(fairshare *api.Fairshare, shares []*api.Share) {
	p.printf("FairShare Information\n\nDepth: 1 intervals   Interval Length: %s   Decay Rate: 0.50\n\n", Duration(time.Duration(fairshare.GetHalfLifeSeconds())*time.Second))
	p.printf("FS Policy: DEDICATEDPS\nSystem FS Settings:  Target Usage: 0.00    Flags: 0\n\n")
	var total float64
	for _, s := range shares {
		if s.Kind == "user" {
			total += s.CpuSeconds + s.GpuSeconds*fairshare.GetGpuWeight()
		}
	}
	p.printf("FSInterval         %%     Target       0\nFSWeight       ------- -------  1.0000\nTotalUsage      100.00 ------- %7.1f\n", total/time.Hour.Seconds())
	kind := ""
	for _, s := range shares {
		if s.Kind != kind {
			kind = s.Kind
			p.printf("\n%s\n-------------\n", strings.ToUpper(strings.Replace(kind, "account", "acct", 1)))
		}
		p.printf("%-14s %7.2f %7.2f %7.2[2]f\n", word(s.Name), 100*s.Used, 100*s.Target)
	}
	p.printf("\n")
}

// DiagnoseBlocked is diagnose -q.
func (p Page) DiagnoseBlocked(line Line) {
	p.printf("Diagnosing blocked jobs (policylevel HARD  partition ALL)\n\n")
	count := p.rows(line.Blocked, "job %-20s%s", func(_ *api.LineEntry, job *api.Job) string {
		if job.State == api.Held {
			return " has the following hold(s) in place:  " + holdsOf(job) + "\n"
		}
		return " is blocked: " + cause(job) + "\n"
	})
	if count == 0 {
		p.printf("no blocked jobs found\n")
	}
	p.printf("\n")
}

// DiagnoseJobs is diagnose -j.
func (p Page) DiagnoseJobs(entries []*api.LineEntry) {
	p.printf("%-18s    State Par Proc QOS     WCLimit R  Min     User    Group  Account  QueuedTime  Network  Opsys   Arch    Mem   Disk  Procs       Class Features\n\n", "Name")
	count := p.rows(entries, leftID, func(_ *api.LineEntry, job *api.Job) string {
		waitedTo, reserved := p.Now, 0
		if job.State.Placed() {
			waitedTo, reserved = startOf(job), 1
		}
		return fmt.Sprintf(" %8.8s %.3s %4d %3.3s %11s %d %4d %8s %8s %8s %11s   [NONE] [NONE] [NONE]    >=0    >=0    NC0 %11s %s\n",
			stateOf(job), partition, procs(job), qosOf(job), Duration(walltime(job)), reserved, procs(job), word(job.Spec.User), groupOf(job), word(cmp.Or(job.Spec.Account, "-")),
			Duration(waitedTo.Sub(at(job.SubmittedAtNs))), "["+job.Spec.Queue+":1]", bracketed(job.Spec.Resources.Chunks[0].Features))
	})
	p.printf("\nTotal Jobs: %d\n\n", count)
}

// DiagnoseQOS is diagnose -Q.
func (p Page) DiagnoseQOS(levels []*api.Qos) {
	p.printf("QOS Status\n\n%-20s* Priority QTWeight QTTarget XFWeight XFTarget     QFlags   JobFlags Limits\n\n", "Name")
	for _, q := range levels {
		var flags []string
		for i, has := range []bool{q.Preemptor, q.Preemptee != api.Preemption_PREEMPTION_NONE, q.Sharing == api.Sharing_SHARING_EXCLUSIVE} {
			if has {
				flags = append(flags, [...]string{"PREEMPTOR", "PREEMPTEE", "DEDICATED"}[i])
			}
		}
		limits := slices.Concat(limitTexts(q.Limit, ""), limitTexts(q.UserLimit, "[USER]"))
		p.printf("%-20s  %8d        0        0        0 %8.2f %10s %10s %s\n", q.Name, q.Priority, q.ExpansionTarget, cmp.Or(strings.Join(flags, ":"), none), none, cmp.Or(strings.Join(limits, " "), none))
		for i, names := range [][]string{q.Access.GetUsers(), q.Access.GetGroups()} {
			if len(names) > 0 {
				p.printf("  %-9s %s\n", [...]string{"Users:", "Groups:"}[i], bracketed(names))
			}
		}
	}
	p.printf("\n")
}

// limitTexts writes each limit as MAXPROC=soft,hard.
func limitTexts(l *api.Limits, scope string) (texts []string) {
	for _, named := range []struct {
		name  string
		limit *api.Limit
		unit  uint64
	}{{"MAXJOB", l.GetJobs(), 1}, {"MAXPROC", l.GetCpus(), 1}, {"MAXNODE", l.GetNodes(), 1}, {"MAXMEM", l.GetMemBytes(), 1 << 20}, {"MAXGPU", l.GetGpus(), 1}, {"MAXIJOB", l.GetQueued(), 1}} {
		if named.limit == nil {
			continue
		}
		text := fmt.Sprintf("%s%s=%d", named.name, scope, named.limit.Soft/named.unit)
		if hard := named.limit.Hard; hard == nil {
			text += ",-"
		} else if *hard != named.limit.Soft {
			text += fmt.Sprintf(",%d", *hard/named.unit)
		}
		texts = append(texts, text)
	}
	return texts
}
