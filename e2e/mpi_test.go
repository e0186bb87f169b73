package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

// ranksProgram has each rank say where it is. With an argument, ranks first run that command between two barriers.
const ranksProgram = `#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, one = 1, size;
	char host[256], line[1024];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (argc > 1 && system(argv[1]) != 0)
		return 1;
	MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	gethostname(host, sizeof host);
	snprintf(line, sizeof line, "%d/%d %s\n", rank, size, host);
	fputs(line, stdout);
	return MPI_Finalize();
}
`

// eachMPI runs a test for each MPI, on hosts with their own names, networks and scratch directories. The user's mpirun is that MPI's.
func eachMPI(t *testing.T, test func(t *testing.T, c *rig.Cluster, user rig.Client)) {
	needIsolation(t)
	for _, name := range []string{"openmpi", "mpich"} {
		t.Run(name, func(t *testing.T) {
			compiler, launcher := need.Program(t, "mpicc."+name), need.Program(t, "mpirun."+name)
			c := rig.New(t, rig.Options{Servers: 1, Hosts: true})
			if result := c.Admin.Exec(compiler, "-o", "ranks", c.Write("ranks.c", ranksProgram)); result.Exit != 0 {
				t.Fatal(result)
			}
			c.Script("bin/mpirun", "exec "+launcher+` "$@"`)
			test(t, c, c.User.Env("PATH="+c.Path("bin")+":/usr/bin:/bin"))
		})
	}
}

func addHosts(c *rig.Cluster, n int, cpus string) (agents []*rig.Daemon) {
	for _, name := range numbered("n", 1, n) {
		agent := c.Agent(name, "--cpus", cpus)
		agent.Mounts = map[string]string{c.Path("../tmp"): c.Mkdir("../tmp-" + name)}
		agent.Start()
		agents = append(agents, agent)
	}
	for _, agent := range agents {
		c.AwaitNode(agent.Name, "up")
	}
	return agents
}

// ranksOn is what the program prints for a rank on each of the hosts, in their order.
func ranksOn(hosts ...string) (lines []string) {
	for rank, host := range hosts {
		lines = append(lines, fmt.Sprintf("%d/%d %s", rank, len(hosts), host))
	}
	return lines
}

func TestPlainMpirunFillsTheAllocation(t *testing.T) {
	eachMPI(t, func(t *testing.T, c *rig.Cluster, user rig.Client) {
		addHosts(c, 4, "4")
		// where records a process's cgroups and TMPDIR under its host's name.
		where := c.Script("where", `touch $TMPDIR/usable && echo $BATCHD_NODE $TMPDIR $MINE $(cat /proc/self/cgroup) >>$1.$(hostname)`)
		lines := runInJob(t, c, user, "nodes=n2:ppn=3+n1:ppn=1+n4:ppn=2", "export MINE=yes",
			"batchd exec --each-node -- "+where+" task", "cat /proc/self/cgroup >script", "mpirun ./ranks '"+where+" rank'")
		wantEach(t, lines, ranksOn("n2", "n2", "n2", "n1", "n4", "n4")...)
		for host, ranks := range map[string]int{"n2": 3, "n1": 1, "n4": 2} {
			task := c.Lines("task." + host)
			wantText(t, task[0], host+" ", " yes ", "batchd")
			wantEach(t, c.Lines("rank."+host), slices.Repeat(task, ranks)...)
			want(t, host+" has the script's cgroups", strings.HasSuffix(task[0], strings.Join(c.Lines("script"), " ")), host == "n2")
		}

		for command, hosts := range map[string][]string{
			"mpirun -np 2 ./ranks":                                    {"n1", "n1"},
			"mpirun -machinefile $PBS_NODEFILE -np $PBS_NP ./ranks":   {"n1", "n1", "n2"},
			"PATH=" + c.Path("bin") + ":/usr/bin:/bin mpirun ./ranks": {"n1", "n1", "n2"},
		} {
			wantEach(t, runInJob(t, c, user, twoNodes, command), ranksOn(hosts...)...)
		}
		wantEach(t, runInJob(t, c, user, "nodes=n3:ppn=1", "mpirun ./ranks", "./ranks"), "0/1 n3", "0/1 n3")
		wantEach(t, runInJob(t, c, user, "nodes=n3:ppn=4", "mpirun ./ranks"), ranksOn("n3", "n3", "n3", "n3")...)
		wantEach(t, runInJob(t, c, user, "select=1:ncpus=4:host=n1+1:ncpus=4:host=n2", "mpirun ./ranks"), ranksOn("n1", "n2")...)

		// Open MPI's daemons start one another when there are more nodes than this.
		wantEach(t, runInJob(t, c, user, "nodes=n1+n2+n3+n4", "OMPI_MCA_routed_radix=1 mpirun ./ranks"), ranksOn("n1", "n2", "n3", "n4")...)

		c.Agent("n5", "--name", "alias", "--cpus", "2").Start()
		c.AwaitNode("alias", "up")
		wantEach(t, runInJob(t, c, user, "nodes=alias:ppn=2+n1", "mpirun ./ranks"), ranksOn("n5", "n5", "n1")...)
		c.Admin.Run("node", "drain", "alias")

		// A job gives the test a host of its own for batchd local.
		c.Script("local.pbs", script("#PBS -l nodes=1:ppn=2", "mpirun ./ranks"))
		wantEach(t, runInJob(t, c, user, "nodes=n3", "batchd local --cpus 2 local.pbs"), ranksOn("n3", "n3")...)

		root, err := rig.ModuleRoot()
		want(t, "error", err, nil)
		example, err := os.ReadFile(filepath.Join(root, "docs", "examples", "mpi.pbs"))
		want(t, "error", err, nil)
		id := user.Run("submit", "--wait", c.Write("mpi.pbs", string(example)), "./ranks")
		nodes := user.Job(id).Nodes
		wantEach(t, c.Lines("mpi.o"+id), ranksOn(append(slices.Repeat(nodes[:1], 4), slices.Repeat(nodes[1:], 4)...)...)...)
	})
}

func TestMPIJobOutlivesItsAgents(t *testing.T) {
	eachMPI(t, func(t *testing.T, c *rig.Cluster, user rig.Client) {
		agents, gate := addHosts(c, 2, "2"), c.Gate()
		id := user.Submit("mpirun ./ranks 'echo >>waiting; "+gate.Wait()+"' >>runs", "-l", twoNodes)
		c.AwaitLines("waiting", 3)
		agents[0].Terminate()
		agents[1].Kill()
		for _, agent := range agents {
			agent.Start()
		}
		gate.Open()
		want(t, "attempt", user.AwaitJob(id, "completed").Attempt, 1)
		wantEach(t, c.Lines("runs"), ranksOn("n1", "n1", "n2")...)
	})
}

func TestPresetsYieldToTheUserAndStayInTheirJob(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "1")
	const show = `echo "${HYDRA_LAUNCHER_EXEC-unset} ${OMPI_MCA_plm_rsh_agent-unset}"`
	wantLines(t, runInJob(t, c, c.User.Env("HYDRA_LAUNCHER=fork", "OMPI_MCA_plm_rsh_agent=mine"), "nodes=n1", show), "unset mine")

	c.Script("inner", script(`[ "$OMPI_MCA_orte_default_hostfile" = "$PBS_NODEFILE" ] && echo own nodes`,
		`[ "$HYDRA_LAUNCHER_EXEC" = "$(command -v batchd-rsh)" ] && echo own launcher`, `echo $PATH | tr : '\n' | grep -c '/batchd-.*/bin$'`, "echo $OMPI_MCA_ras"))
	runInJob(t, c, c.User, "nodes=n1", "OMPI_MCA_ras=changed batchd submit -l nodes=n2 --output inner.out --wait inner")
	wantLines(t, c.Lines("inner.out"), "own nodes", "own launcher", "1", "changed")
}
