package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/rig"
	"github.com/batchd/batchd/e2e/swarm"
)

// At this site slow nodes caused resends, which Torque rejected as duplicates, so wide jobs went from
// queued to running and back for ever. The tests are heavy, and so do not run in parallel with others.

func wideSite(amd, p4 int) (files siteFiles, names []string) {
	files = siteFiles{"qmgr": "set queue amd resources_default.neednodes = amd\nset queue p4 resources_default.neednodes = p4\n" +
		"set server default_queue = amd\nset server resources_default.ncpus = 1\n"}
	files["nodes"] = strings.Join(numbered("amd", 1, amd), " np=4 amd\n") + " np=4 amd\n"
	for _, name := range numbered("p4n", 1, p4) {
		files["nodes"] += name + " np=1 p4\n"
	}
	return files, slices.Concat(numbered("amd", 1, amd), numbered("p4n", 1, p4))
}

// awaitWide has more patience than the rig, and asks seldom, since the nodes alone may take all of a small machine.
func awaitWide(c *rig.Cluster, id string) rig.Job {
	for range 3 {
		if c.User.Try("wait", id).Exit >= 0 {
			break
		}
	}
	return c.User.AwaitJob(id, "completed")
}

func TestSiteWideStartsOnceOverABadLink(t *testing.T) {
	c := rig.New(t, rig.Options{Servers: 1})
	files, names := wideSite(600, 520)
	migrate(t, c, files)
	faults := swarm.Faults{Delay: 200 * time.Millisecond, Repeat: 0.1, Drop: 0.0005, MuteOne: true, Seed: 1}
	nodes := swarm.Start(t, c, swarm.Options{Names: names, Processes: 4, Faults: faults})

	// Faults are a matter of chance, so jobs follow each other until there have been some.
	for jobs := 0; jobs < 2 || len(nodes.Events(swarm.Dropped)) < 2; jobs++ {
		queue := []string{"amd", "p4"}[jobs%2]
		id := qsubIn(c, "sleep 1", "-q", queue, "-l", "nodes=300")
		job := awaitWide(c, id)
		want(t, "the attempt", job.Attempt, 1)

		launches := nodes.Events(swarm.Launched)
		want(t, "launches", len(launches), jobs+1)
		launch := launches[jobs]
		want(t, "the job that was launched", launch.Job, id)
		want(t, "its nodes", len(tally(launch.NodeFile)), 300)
		wantEach(t, launch.NodeFile, job.Nodes...)
		muted := nodes.Events(swarm.Muted)
		want(t, "silent nodes", len(muted), 1)
		if slices.ContainsFunc(job.Nodes, func(name string) bool { return name == muted[0].Node || !strings.HasPrefix(name, queue) }) {
			t.Fatalf("the job ran on %s, which never answers, or outside its queue: %v", muted[0].Node, job.Nodes)
		}
	}
	want(t, "some messages came twice", len(nodes.Events(swarm.Repeated)) > 0, true)
	t.Logf("%d jobs; %d messages lost, %d repeated", len(nodes.Events(swarm.Launched)), len(nodes.Events(swarm.Dropped)), len(nodes.Events(swarm.Repeated)))
}

func TestSiteWideStartsOnceOnAHundredRealNodes(t *testing.T) {
	const width, spare = 100, 4
	slowly := []string{"--gossip-slowdown", "20"}
	c := rig.New(t, rig.Options{Servers: 1, ServerFlags: slowly})
	files, names := wideSite(width+spare, 0)
	migrate(t, c, files)
	// Together the agents would starve the server, which at a site has a machine of its own. They
	// join one by one, since each arrival is gossiped to all the others.
	var agents []*rig.Daemon
	for _, name := range names {
		agent := c.Agent(name, slowly...)
		agent.Program, agent.Args = "env", slices.Concat([]string{"GOMAXPROCS=1", "nice", "-n", "5", rig.Binary(t)}, agent.Args)
		agent.Start()
		c.AwaitNode(name, "up")
		agents = append(agents, agent)
	}
	agents[0].Pause()
	id := qsubIn(c, script(recordAttempt, "cp $PBS_NODEFILE nodefile"), "-l", fmt.Sprint("nodes=", width))
	job := awaitWide(c, id)
	wantLines(t, c.Lines("runs"), "1")
	want(t, "its nodes", len(tally(job.Nodes)), width)
	want(t, "it ran on the silent node", slices.Contains(job.Nodes, agents[0].Name), false)
	wantEach(t, c.Lines("nodefile"), job.Nodes...)
}
