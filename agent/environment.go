package agent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// environment is a job's variables by name.
type environment map[string]string

func parseEnvironment(blob []byte) environment {
	env := environment{}
	for _, entry := range api.SplitEnv(blob) {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

// list is the environment as a process takes it.
func (e environment) list() []string {
	entries := make([]string, 0, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) {
		entries = append(entries, name+"="+e[name])
	}
	return entries
}

// set gives a variable the job's value, and removes a submitting job's if this one has none.
func (e environment) set(name, value string) {
	if e[name] = value; value == "" {
		delete(e, name)
	}
}

func decimal[N uint32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// complete turns the submitted environment into the job's.
func (s *setting) complete() {
	s.recordOrigin()
	s.setIdentity()
	s.setResources()
	env := s.env
	env["HOME"], env["USER"], env["LOGNAME"], env["SHELL"] = s.owner.Home, s.owner.Name, s.owner.Name, s.owner.Shell
	env["PATH"], env["PWD"], env["PBS_JOBDIR"] = cmp.Or(env["PATH"], defaultPath), s.dir(), s.dir()
	env["TMPDIR"] = s.supervisor.TmpDir(s.Placement)
	if env["HOSTNAME"] != "" {
		env["HOSTNAME"] = s.node.name
	}
}

// recordOrigin sets PBS_O_*. Those that the environment carries are a qsub's,
// unless they come with a job ID, and so from the job that submitted this one.
func (s *setting) recordOrigin() {
	env := s.env
	inherited := env["PBS_JOBID"] != ""
	origin := func(name, value string) {
		if name = "PBS_O_" + name; inherited || env[name] == "" {
			env.set(name, value)
		}
	}
	origin("HOME", cmp.Or(env["HOME"], s.owner.Home))
	origin("LOGNAME", cmp.Or(env["LOGNAME"], s.owner.Name))
	origin("SHELL", cmp.Or(env["SHELL"], s.owner.Shell))
	for _, name := range []string{"LANG", "PATH", "MAIL", "TZ"} {
		origin(name, env[name])
	}
	origin("HOST", api.HostName(s.spec.SubmitHost))
	origin("QUEUE", s.spec.Queue)
	env.set("PBS_O_WORKDIR", s.submitDir())
	env.set("PBS_O_INITDIR", s.spec.Dir)
}

func (s *setting) setIdentity() {
	env, id := s.env, s.Job.ID()
	index, array := "", ""
	if id.IsMember() {
		index, array = decimal(id.Index), fmt.Sprintf("%d[].%s", id.Number, s.cluster)
	}
	env["PBS_JOBID"], env["PBS_JOBNAME"] = s.pbsID(), s.spec.Name+s.Job.NameSuffix()
	env["PBS_QUEUE"], env["PBS_SERVER"], env["PBS_VERSION"] = s.spec.Queue, s.cluster, "batchd-"+s.node.version
	env["PBS_ENVIRONMENT"] = "PBS_BATCH"
	if s.spec.Interactive {
		env["PBS_ENVIRONMENT"] = "PBS_INTERACTIVE"
	}
	env.set("PBS_ARRAYID", index)
	env.set("PBS_ARRAY_INDEX", index)
	env.set("PBS_ARRAY_ID", array)
	env["BATCHD_JOB_ID"], env["BATCHD_ATTEMPT"] = id.String(), decimal(s.Job.Run.GetAttempt())
	env["BATCHD_NODE"], env["BATCHD_SOCKET"] = s.node.name, s.node.socket
	env.set("BATCHD_ARRAY_INDEX", index)
}

func (s *setting) setResources() {
	env := s.env
	env["PBS_NUM_NODES"], env["PBS_NP"] = decimal(s.NodeCount), decimal(s.SlotCount)
	env["PBS_NUM_PPN"], env["NCPUS"] = decimal(slots(s.Part)), decimal(s.Part.Cpus)
	env["PBS_NODENUM"], env["PBS_VNODENUM"], env["PBS_TASKNUM"] = decimal(s.Rank), "0", "1"
	env["PBS_NODEFILE"], env["PBS_GPUFILE"] = s.supervisor.File(s.Placement, nodeFile), os.DevNull
	if s.hasGPUs() {
		env["PBS_GPUFILE"] = s.supervisor.File(s.Placement, gpuFile)
	}
	delete(env, "PBS_WALLTIME")
	if seconds := s.spec.GetResources().GetWalltimeSeconds(); seconds > 0 {
		env["PBS_WALLTIME"] = decimal(seconds)
	}
	if s.Part.OmpThreads > 0 {
		env["OMP_NUM_THREADS"] = decimal(s.Part.OmpThreads)
	}
}
