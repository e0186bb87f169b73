package agent

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// task is a command as it runs on this node. It changes the setting's environment.
func (s *setting) task(command *api.TaskCommand, terminal *api.TerminalSize) *api.Program {
	caller := parseEnvironment(api.JoinEnv(command.Env))
	dir, args := cmp.Or(command.Dir, s.dir()), command.Args
	if rest, found := strings.CutPrefix(dir+"/", caller["TMPDIR"]+"/"); found && caller["TMPDIR"] != "" && s.isTmpDir(caller["TMPDIR"]) {
		dir = s.env["TMPDIR"] + "/" + rest
	}
	if command.ByShell {
		// As with ssh, a home that is missing on the node is no failure.
		dir, args = "/", []string{"/bin/sh", "-c", `cd 2>/dev/null; exec "$0" -c "$1"`, usableShell(cmp.Or(s.owner.Shell, "/bin/sh")), strings.Join(args, " ")}
	}
	for _, name := range []string{"BATCHD_NODE", "BATCHD_SOCKET", "HOSTNAME", "NCPUS", "PBS_GPUFILE", "PBS_NODEFILE", "PBS_NODENUM", "PBS_NUM_PPN"} {
		delete(caller, name)
	}
	if threads := s.parts()[0].OmpThreads; threads > 0 && caller["OMP_NUM_THREADS"] == decimal(threads) {
		delete(caller, "OMP_NUM_THREADS")
	}
	s.env.dropPresets()
	caller.dropPresets()
	maps.Copy(s.env, caller)
	s.env["PBS_VNODENUM"], s.env["PBS_TASKNUM"], s.env["PWD"] = decimal(command.CpuIndex), decimal(command.Number), dir
	program := s.program(args, terminal)
	program.Dir = dir
	return program
}

// isTmpDir reports whether a path is this placement's TMPDIR on some node. They differ only in their directory.
func (s *setting) isTmpDir(path string) bool {
	own := s.supervisor.TmpDir(s.Placement)
	return strings.HasSuffix(path, own[strings.LastIndexByte(own, '/'):])
}

// presetsVariable records what withLaunchers added, which holds for one job on one node only.
const presetsVariable = "BATCHD_PRESETS"

// preset is variables that are set together, unless the user has set one of them or of their rivals.
type preset struct {
	values environment
	rivals []string
}

// presets point each MPI's mpirun at the job's nodes and at batchd-rsh.
func (s *setting) presets() []preset {
	rsh, nodes := s.supervisor.BinDir()+"/batchd-rsh", s.supervisor.File(s.Placement, nodeFile)
	// The path survives a script that replaces PATH. Open MPI hands the list to its daemons on other nodes, where only the name holds.
	agents := rsh + " : batchd-rsh"
	presets := []preset{
		{environment{"OMPI_MCA_plm_rsh_agent": agents, "PRTE_MCA_plm_ssh_agent": agents}, []string{"OMPI_MCA_orte_rsh_agent", "OMPI_MCA_pls_rsh_agent", "OMPI_MCA_plm_ssh_agent"}},
		// A build for Torque takes the PBS variables to mean that Torque's own launcher is there.
		{environment{"OMPI_MCA_plm": "^tm", "PRTE_MCA_plm": "^tm"}, nil},
		{environment{"OMPI_MCA_ras": "^tm"}, nil},
		// A node that the file names once would otherwise get a rank for each of its cores.
		{environment{
			"OMPI_MCA_orte_default_hostfile": nodes, "OMPI_MCA_orte_set_default_slots": "1",
			"PRTE_MCA_prte_default_hostfile": nodes, "PRTE_MCA_prte_set_default_slots": "1",
		}, nil},
		// Open MPI 5 maps by core, and so refuses more ranks than cores. Turning its binding off would break --map-by with PE=N.
		{environment{"PRTE_MCA_rmaps_default_mapping_policy": "slot"}, []string{"OMPI_MCA_rmaps_base_mapping_policy"}},
		// Ranks inherit the environment that batchd-rsh carries. Hydra's own copy would give them the first node's TMPDIR and GPUs.
		{environment{"HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": rsh, "HYDRA_ENV": "none"}, []string{"HYDRA_BOOTSTRAP", "HYDRA_BOOTSTRAP_EXEC"}},
		{environment{"I_MPI_HYDRA_BOOTSTRAP": "ssh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": rsh}, nil},
	}
	// Open MPI 4 binds from the first core up, which would pile jobs that are not pinned, or a rank's threads, on the same cores.
	if s.Part.Cpus < s.node.cpus || slots(s.Part) != s.Part.Cpus {
		presets = append(presets, preset{environment{"OMPI_MCA_hwloc_base_binding_policy": "none"}, nil})
	}
	return presets
}

// withLaunchers is the job's environment with batchd on its PATH, and the presets.
func (s *setting) withLaunchers() environment {
	env, added := maps.Clone(s.env), url.Values{}
	env.dropPresets()
	isSet := func(name string) bool { _, set := env[name]; return set }
	for _, p := range s.presets() {
		if !slices.ContainsFunc(slices.AppendSeq(p.rivals, maps.Keys(p.values)), isSet) {
			for name, value := range p.values {
				env[name] = value
				added.Set(name, value)
			}
		}
	}
	env["PATH"] = cmp.Or(env["PATH"], defaultPath) + ":" + s.supervisor.BinDir()
	added.Set("PATH", s.supervisor.BinDir())
	env[presetsVariable] = added.Encode()
	return env
}

// dropPresets undoes another job's or node's withLaunchers, but keeps what the user has changed since.
func (e environment) dropPresets() {
	added, _ := url.ParseQuery(e[presetsVariable])
	delete(e, presetsVariable)
	for name := range added {
		if value := added.Get(name); name == "PATH" {
			e.set(name, strings.Join(slices.DeleteFunc(strings.Split(e[name], ":"), func(dir string) bool { return dir == value }), ":"))
		} else if e[name] == value {
			delete(e, name)
		}
	}
}
