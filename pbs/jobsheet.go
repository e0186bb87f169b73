package pbs

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Job writes a job's record, as qstat -f shows it. env is its environment, or nil if that is not to be shown.
func (s *Sheet) Job(job *api.Job, env []byte) error {
	// Only PBS Pro has JSON, so its readers expect that dialect.
	spec, pro := job.Spec, s.site.PbsPro || s.format == JSON
	host := api.HostName(spec.SubmitHost)
	s.Open(JobID(job, s.site.Name))
	s.Text("Job_Name", jobName(job))
	s.join("Job_Owner", spec.User, "@", host)
	s.resourcesUsed(job)
	s.text("job_state", append(s.scratch[:0], StateLetter(job, pro)))
	s.Text("queue", spec.Queue)
	s.Text("server", s.site.Name)
	s.Text("Account_Name", spec.Account)
	s.Text("Checkpoint", "u")
	s.date("ctime", job.SubmittedAtNs)
	s.text("depend", appendDependencies(s.scratch[:0], spec, s.site.Name))
	s.outputPath("Error_Path", job, 'e', host)
	s.text("exec_host", appendExecHost(s.scratch[:0], job, pro))
	s.date("Execution_Time", spec.BeginNs)
	s.Text("group_list", spec.Group)
	s.Text("Hold_Types", holdTypes(job))
	s.Text("interactive", either(spec.Interactive, "True", ""))
	s.Text("Join_Path", either(spec.Error != "", "n", either(spec.JoinToError, "eo", "oe")))
	s.Text("Keep_Files", "n")
	s.Text("Mail_Points", cmp.Or(spec.MailPoints, "a"))
	s.Text("Mail_Users", strings.Join(spec.MailUsers, ","))
	s.date("mtime", max(job.SubmittedAtNs, job.EligibleAtNs, job.StartedAtNs, job.EndedAtNs))
	s.outputPath("Output_Path", job, 'o', host)
	s.Number("Priority", int64(spec.Priority))
	s.date("qtime", job.SubmittedAtNs)
	s.Text("Rerunable", either(spec.NoRerun, "False", "True"))
	s.resourceList(job, pro)
	s.Text("Shell_Path_List", spec.Shell)
	s.variables(spec, env, host)
	s.Text("euser", spec.User)
	s.Text("egroup", cmp.Or(spec.Group, spec.ChargedGroup))
	s.Text("comment", job.Detail)
	s.progress(job, pro)
	s.array(job, pro)
	s.Text("submit_host", host)
	s.Text("init_work_dir", spec.Dir)
	s.Text("project", spec.Project)
	return s.Close()
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (s *Sheet) join(key string, parts ...string) {
	value := s.scratch[:0]
	for _, part := range parts {
		value = append(value, part...)
	}
	s.text(key, value)
}

func holdTypes(job *api.Job) string {
	switch {
	case job.State == api.Held:
		return either(job.OperatorHold, "o", "u")
	case job.Unmet > 0 && !job.State.Finished():
		return "s"
	}
	return "n"
}

// resourcesUsed has CPU time and memory only at the end, which is when the nodes report them.
func (s *Sheet) resourcesUsed(job *api.Job) {
	if !hasRun(job) {
		return
	}
	if job.State.Finished() {
		s.text("resources_used.cput", appendClock(s.scratch[:0], job.Run.CpuTimeNs))
		s.text("resources_used.mem", append(strconv.AppendUint(s.scratch[:0], job.Run.PeakMemBytes>>10, 10), "kb"...))
	}
	s.text("resources_used.walltime", units.AppendClock(s.scratch[:0], elapsedSeconds(job, s.nowNs)))
}

func (s *Sheet) progress(job *api.Job, pro bool) {
	if job.State != api.Held && pendingLetter(job) == 'Q' {
		s.date("etime", job.EligibleAtNs)
	}
	if job.State.Finished() {
		s.Number(either(pro, "Exit_status", "exit_status"), ExitStatus(job, pro))
	}
	if !job.State.Waiting() {
		s.date(either(pro, "stime", "start_time"), job.StartedAtNs)
	}
	if job.Attempt > 0 {
		s.Number(either(pro, "run_count", "start_count"), int64(job.Attempt))
	}
	if job.State.Finished() {
		s.date(either(pro, "obittime", "comp_time"), job.EndedAtNs)
	}
	if walltime := job.Spec.Resources.GetWalltimeSeconds(); walltime > 0 && job.State == api.Running && !pro {
		s.Number("Walltime.Remaining", max(0, walltime-elapsedSeconds(job, s.nowNs)))
	}
}

func (s *Sheet) array(job *api.Job, pro bool) {
	switch {
	case job.Index != nil && pro:
		s.text("array_id", AppendJobID(s.scratch[:0], api.WholeJob(job.Number), true, s.site.Name))
		s.Number("array_index", int64(*job.Index))
	case job.Index != nil:
		s.Number("job_array_id", int64(*job.Index))
	case job.Array != nil && pro:
		s.Text("array", "True")
		s.Text("array_indices_submitted", api.FormatIndexRanges(job.Spec.Array.Ranges))
	case job.Array != nil:
		limit := job.Spec.Array.Limit
		s.join("job_array_request", api.FormatIndexRanges(job.Spec.Array.Ranges), either(limit > 0, "%"+strconv.Itoa(int(limit)), ""))
	}
}

// outputPath is where the stream 'o' or 'e' is, or else is to go.
func (s *Sheet) outputPath(key string, job *api.Job, stream byte, host string) {
	spec := job.Spec
	at, asked := job.Run.GetError(), spec.Error
	if stream == 'o' || asked == "" {
		stream, at, asked = 'o', job.Run.GetOutput(), spec.Output
	}
	switch {
	case spec.Interactive:
	case at != nil:
		s.join(key, host, ":", cmp.Or(at.Wanted, at.Path))
	case !isRelative(asked) && !isDirPath(asked):
		s.join(key, host, ":", asked)
	case !isRelative(asked):
		s.join(key, host, ":", asked, job.OutputName(stream))
	default:
		s.join(key, host, ":", path.Join(spec.SubmitDir, asked, either(isDirPath(asked), job.OutputName(stream), "")))
	}
}

func appendDependencies(to []byte, spec *api.JobSpec, server string) []byte {
	if spec.Awaited > 0 {
		to = strconv.AppendUint(append(to, "on:"...), uint64(spec.Awaited), 10)
	}
	last := ""
	for _, d := range spec.Dependencies {
		outcome := [...]string{either(d.Members > 0, "start", ""), "ok", "notok", "any"}[d.Condition&3]
		if kind := either(d.Before, "before", "after") + outcome + either(d.Members > 0, "array", ""); kind != last {
			to, last = append(append(to, either(len(to) > 0, ",", "")...), kind...), kind
		}
		to = AppendJobID(append(to, ':'), d.Job.ID(), d.Members > 0, server)
		if d.Members > 0 && d.Members != api.EveryMember {
			to = append(strconv.AppendUint(append(to, '['), uint64(d.Members), 10), ']')
		}
	}
	return to
}

func (s *Sheet) resourceList(job *api.Job, pro bool) {
	r := cmp.Or(job.Spec.Resources, &api.Resources{})
	totals := r.Totals()
	s.Text("Resource_List.advres", job.Spec.Reservation)
	if totals.MemBytes > 0 {
		s.text("Resource_List.mem", AppendSize(s.scratch[:0], totals.MemBytes))
	}
	s.Number("Resource_List.ncpus", int64(totals.CPUs))
	if totals.GPUs > 0 {
		s.Number("Resource_List.ngpus", int64(totals.GPUs))
	}
	s.Number("Resource_List.nodect", nodeCount(job))
	s.text("Resource_List.nodes", appendChunks(s.scratch[:0], r.Chunks, false))
	if pro || r.Arrangement != scatter || r.Exclusive {
		s.join("Resource_List.place", either(r.Arrangement == scatter, "scatter", either(r.Arrangement == pack, "pack", "free")), either(r.Exclusive, ":excl", ""))
	}
	s.Text("Resource_List.qos", job.Spec.Qos)
	if pro || len(r.Chunks) > 0 && r.Chunks[0].Slots > 0 {
		s.text("Resource_List.select", appendChunks(s.scratch[:0], r.Chunks, true))
	}
	if r.WalltimeSeconds > 0 {
		s.text("Resource_List.walltime", units.AppendClock(s.scratch[:0], r.WalltimeSeconds))
	}
	for _, other := range r.Others {
		if key, value, _ := strings.Cut(other, "="); isResourceName(key) {
			s.Text("Resource_List."+key, value)
		}
	}
}

// isResourceName reports whether a key of the user's can name an XML element, and is not one that resourceList writes itself.
func isResourceName(key string) bool {
	switch key {
	case "", "advres", "mem", "ncpus", "ngpus", "nodect", "nodes", "place", "qos", "select", "walltime":
		return false
	}
	return api.CheckName("", key) == nil && key[0] > '9'
}

// appendChunks spells chunks as nodes= does, or as select= does.
func appendChunks(to []byte, chunks []*api.Chunk, asSelect bool) []byte {
	count := func(label string, n uint32) {
		if n > 0 {
			to = strconv.AppendUint(append(to, label...), uint64(n), 10)
		}
	}
	for i, c := range chunks {
		if to = append(to, either(i > 0, "+", "")...); c.Host != "" && !asSelect {
			to = append(to, c.Host...)
		} else {
			count("", max(c.Count, 1))
		}
		count(either(asSelect, ":ncpus=", ":ppn="), max(c.Cpus, 1))
		count(either(asSelect, ":ngpus=", ":gpus="), c.GetGpus())
		if asSelect {
			count(":mpiprocs=", c.Slots)
			if c.MemBytes > 0 {
				to = AppendSize(append(to, ":mem="...), c.MemBytes)
			}
			to = append(append(to, either(c.Host != "", ":host=", "")...), c.Host...)
		}
		for _, feature := range c.Features {
			to = append(append(append(to, ':'), feature...), either(asSelect && !strings.Contains(feature, "="), "=True", "")...)
		}
	}
	return to
}

// variables writes Variable_List: one object in JSON, and elsewhere one list in which a backslash guards a comma or a backslash.
func (s *Sheet) variables(spec *api.JobSpec, env []byte, host string) {
	if env == nil {
		return
	}
	list := s.scratch[:0]
	add := func(name, value string) {
		if s.format == JSON {
			s.put("Variable_List."+name, append(s.scratch[:0], value...), false)
			return
		}
		list = append(append(append(list, either(len(list) > 0, ",", "")...), name...), '=')
		for at := strings.IndexAny(value, `,\`); at >= 0; at = strings.IndexAny(value, `,\`) {
			list, value = append(append(list, value[:at]...), '\\', value[at]), value[at+1:]
		}
		list = append(list, value...)
	}
	add("PBS_O_QUEUE", spec.Queue)
	add("PBS_O_HOST", host)
	add("PBS_O_WORKDIR", spec.SubmitDir)
	for variable := range strings.SplitSeq(string(env), "\x00") {
		if name, value, ok := strings.Cut(variable, "="); ok && name != "PBS_O_QUEUE" && name != "PBS_O_HOST" && name != "PBS_O_WORKDIR" {
			add(name, value)
		}
	}
	s.text("Variable_List", list)
}

// Unanswered writes the record of a job whose state is not known, because the cluster did not answer.
func (s *Sheet) Unanswered(id string) error {
	s.Open(units.Escape(id, ""))
	s.Text("job_state", unknownState)
	return s.Close()
}
