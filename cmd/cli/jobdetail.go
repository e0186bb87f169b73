package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const usualUmask = 0o022

// sheet is labelled lines. A line with no value is left out.
type sheet struct{ strings.Builder }

func (s *sheet) line(label, value string) {
	if value != "" {
		fmt.Fprintf(s, "%-12s %s\n", textIf(label != "", label+":"), printable(value))
	}
}

// printJobDetail shows all that is known of a job, which may be only its Spec.
func printJobDetail(w io.Writer, job *api.Job) {
	var s sheet
	spec := job.GetSpec()
	s.line("Job", textIf(job.Number != 0, job.ID().String()))
	s.line("Name", spec.GetName())
	s.line("User", spec.GetUser())
	s.line("Group", groupOf(spec))
	s.line("Queue", spec.GetQueue())
	s.line("QOS", spec.GetQos())
	s.line("Reservation", spec.GetReservation())
	s.line("Account", spec.GetAccount())
	s.line("Project", spec.GetProject())
	if job.Number != 0 {
		s.progress(job)
	}
	s.resources(spec.GetResources())
	s.conditions(job)
	s.files(job)
	if len(job.Events) > 0 {
		s.WriteString("Events:\n")
	}
	for _, e := range job.Events {
		fmt.Fprintf(&s, "  %s  %-9s  %s\n", localTime(e.TimeNs), e.State.Word(), printable(e.Text+textIf(e.Actor != "" && !strings.HasSuffix(e.Text, "by "+e.Actor) && !strings.HasPrefix(e.Text, e.Actor+" "), " (by "+e.Actor+")")))
	}
	_, _ = io.WriteString(w, s.String())
}

// groupOf is the group that a job is charged to or, before it is admitted, asks for.
func groupOf(spec *api.JobSpec) string { return cmp.Or(spec.GetChargedGroup(), spec.GetGroup()) }

func (s *sheet) progress(job *api.Job) {
	s.line("State", job.State.Word())
	s.line("Reason", reasonText(job))
	s.line("Members", job.Array.Summary())
	s.line("Exit code", textIf(job.ExitCode != nil, strconv.Itoa(int(job.GetExitCode()))))
	s.line("Attempt", textIf(job.Attempt > 1, fmt.Sprint(job.Attempt)))
	s.line("Nodes", units.FoldNames(jobNodes(job)))
	s.line("Submitted", localTime(job.SubmittedAtNs)+textIf(job.GetSpec().GetSubmitHost() != "", " from "+api.HostName(job.GetSpec().GetSubmitHost())))
	s.line("Started", localTime(job.StartedAtNs))
	s.line("Ended", localTime(job.EndedAtNs))
	s.line("Run time", runTime(job, time.Now()))
	cpu, mem := time.Duration(job.GetRun().GetCpuTimeNs()), job.GetRun().GetPeakMemBytes()
	s.line("CPU time", textIf(cpu > 0, units.FormatDuration(cpu.Round(time.Millisecond))))
	s.line("Peak memory", textIf(mem > 0, units.FormatSize(mem)))
}

func (s *sheet) resources(r *api.Resources) {
	totals := r.Totals()
	s.line("Resources", joinSet(", ", amounts(totals.CPUs, totals.MemBytes, totals.GPUs), textIf(r.GetExclusive(), "exclusive"),
		textIf(r.GetSingleUser(), "single-user"), textIf(r.GetNodeSet() != "", "all nodes of one "+r.GetNodeSet())))
	for i, c := range r.GetChunks() {
		extras := joinSet(", ",
			textIf(len(c.Features) > 0, "features "+strings.Join(c.Features, " ")),
			textIf(c.Host != "", "host "+c.Host),
			textIf(c.Slots > 0, counted(c.Slots, "MPI rank")),
			textIf(c.OmpThreads > 0, counted(c.OmpThreads, "OpenMP thread")),
			strings.Join(c.Attributes, ", "))
		if totals.Chunks > 1 || extras != "" {
			share := amounts(uint64(max(c.Cpus, 1)), c.MemBytes, uint64(c.GetGpus()))
			s.line(textIf(i == 0, "Chunks"), fmt.Sprintf("%d x %s", max(c.Count, 1), joinSet(", ", share, extras)))
		}
	}
	if totals.Chunks > 1 {
		s.line("Arrangement", arrangementWord(r.Arrangement)+map[api.Arrangement]string{
			api.Arrangement_ARRANGEMENT_SCATTER: " (each chunk on a node of its own)",
			api.Arrangement_ARRANGEMENT_FREE:    " (chunks may share a node)",
			api.Arrangement_ARRANGEMENT_PACK:    " (all chunks on one node)",
		}[r.Arrangement])
	}
	s.line("Walltime", textIf(r.GetWalltimeSeconds() > 0, formatSeconds(r.GetWalltimeSeconds())))
	s.line("Others", textIf(len(r.GetOthers()) > 0, strings.Join(r.GetOthers(), ", ")+" (kept, not enforced)"))
}

func amounts(cpus, memBytes, gpus uint64) string {
	return joinSet(", ", counted(cpus, "CPU"), textIf(memBytes > 0, units.FormatSize(memBytes)+" memory"), textIf(gpus > 0, counted(gpus, "GPU")))
}

func (s *sheet) conditions(job *api.Job) {
	spec := job.GetSpec()
	if array := spec.GetArray(); array != nil {
		s.line("Array", fmt.Sprintf("%s (%s)", arrayText(array), counted(array.Size(), "member")))
	}
	s.line("Depends on", strings.Join(dependencyTexts(spec), ", "))
	s.line("Begin", localTime(spec.GetBeginNs()))
	s.line("Options", joinSet(", ",
		textIf(spec.GetHold() && job.Number == 0, "held"),
		textIf(spec.GetInteractive(), "interactive"),
		textIf(spec.GetNoRerun(), "not rerunnable"),
		textIf(spec.GetRetries() > 0, fmt.Sprintf("retries %d", spec.GetRetries())),
		textIf(spec.GetPriority() != 0, fmt.Sprintf("priority %d", spec.GetPriority())),
		textIf(spec.GetBoost() != 0, fmt.Sprintf("boost %d", spec.GetBoost())),
		textIf(spec != nil && spec.Umask != nil && spec.GetUmask() != usualUmask, fmt.Sprintf("umask %03o", spec.GetUmask()))))
	s.line("Mail", joinSet(" to ", spec.GetMailPoints(), strings.Join(spec.GetMailUsers(), ", ")))
}

func (s *sheet) files(job *api.Job) {
	spec := job.GetSpec()
	s.line("Arguments", units.QuoteWords(spec.GetArgs()))
	s.line("Shell", spec.GetShell())
	s.line("Directory", cmp.Or(spec.GetDir(), "the owner's home"))
	s.line("Output", cmp.Or(locationText(job.GetRun().GetOutput()), spec.GetOutput()))
	s.line("Error", cmp.Or(locationText(job.GetRun().GetError()), spec.GetError()))
	for _, file := range spec.GetStageIn() {
		s.line("Stage in", joinSet(":", file.Host, file.HostPath)+" to "+file.NodePath)
	}
	for _, file := range spec.GetStageOut() {
		s.line("Stage out", file.NodePath+" to "+joinSet(":", file.Host, file.HostPath))
	}
}

func locationText(at *api.Location) string {
	if at == nil {
		return ""
	}
	return at.Path + " on " + api.HostName(at.Host) + textIf(at.Spooled, ", spooled for "+at.Wanted)
}

// reasonText is the reason's code and words, without saying the code twice.
func reasonText(job *api.Job) string {
	if strings.HasPrefix(job.Detail, job.Reason) {
		return job.Detail
	}
	return joinSet(": ", job.Reason, job.Detail)
}

// runTime is empty for a job that is waiting or never started.
func runTime(job *api.Job, now time.Time) string {
	if job.StartedAtNs == 0 || job.State.Waiting() || job.State == api.Starting {
		return ""
	}
	elapsed, precision := job.RunTime(now), time.Second
	if elapsed >= time.Hour {
		precision = time.Minute
	}
	return units.FormatDuration(elapsed.Truncate(precision))
}
