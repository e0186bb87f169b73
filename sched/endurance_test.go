package sched

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
)

// TestNobodyStarves keeps more small jobs waiting than the nodes can take, in a higher queue if it likes, and expects the odd one out to start.
func TestNobodyStarves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, nodes := &audit{world: newWorld(t)}, oneOf[uint32](t, 2, 1, 3)
		a.setPolicy(fmt.Sprintf(`default_queue = "low"
backfill = { order = %q, depth = %d, predict = %v, overdue = "1h" }
placement = { order = %q, sharing = %q }
queue.low = {}
queue.high = { priority = 1 }
user."*" = { limit = %s }`,
			oneOf(t, "first-fit", "best-fit", "shortest-first", "none"), oneOf(t, 2, 1), oneOf(t, true, false),
			oneOf(t, "pack", "spread"), oneOf(t, "shared", "single-user"), oneOf(t, "{}", "{}", "{ cpus = 6 }", "{ jobs = 2 }")))
		for i := range nodes {
			a.addNode(fmt.Sprint("n", i), &api.Capacity{Cpus: 2})
		}
		users, queue := oneOf(t, []string{"bob", "eve"}, []string{"ann", "bob"}, []string{"ann"}), oneOf(t, "high", "low")
		walltimes := oneOf(t, []int64{3600}, []int64{0}, []int64{0, 1800, 7200})
		stream := func() {
			for waiting := a.waiting(); waiting < 2*nodes+2; waiting++ {
				spec := &api.JobSpec{User: oneOf(t, users...), Queue: queue, Resources: &api.Resources{WalltimeSeconds: oneOf(t, walltimes...)}}
				a.runs[must(a.submit(spec))] = oneOf[time.Duration](t, 23, 37, 59) * time.Minute
			}
			a.runUntil(a.now.Add(20*time.Minute), func(Decisions) {})
		}
		stream()
		odd := must(a.submit(&api.JobSpec{Resources: &api.Resources{
			Chunks: []*api.Chunk{{Count: oneOf(t, nodes, 1), Cpus: oneOf[uint32](t, 2, 1)}}, WalltimeSeconds: oneOf[int64](t, 0, 3600),
		}}))
		// It is overdue after 3.5 hours at the latest. Its owner's older jobs then have their turns.
		for deadline := a.now.Add(8 * time.Hour); a.view().Job(api.WholeJob(odd)).State == api.Pending; stream() {
			if a.now.After(deadline) {
				t.Fatalf("job %d starves %v", odd, a)
			}
		}
	})
}

func (a *audit) waiting() (n uint32) {
	for job := range a.view().Jobs() {
		if job.State == api.Pending {
			n++
		}
	}
	return n
}

// TestUpheavals changes the nodes and the policy under the jobs. The scheduler must still come to rest, and explain each job.
func TestUpheavals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := &audit{world: newWorld(t)}
		a.setPolicy(randomPolicy(t, true))
		for i := range 3 {
			a.addNode(fmt.Sprint("n", i), randomNode(t))
		}
		control := func(node string, action api.NodeAction) {
			a.apply(&api.Command{Op: &api.Command_ControlNodes{ControlNodes: &api.ControlNodesRequest{Names: []string{node}, Action: action}}})
		}
		for range 30 {
			if number, err := a.submit(randomJob(t)); err == nil {
				a.runs[number] = oneOf(t, 40*time.Minute, time.Minute, 2*time.Hour)
			}
			// The change comes while the nodes have yet to obey.
			if commands := Plan(a.view(), a.health, a.now).Commands(a.now); len(commands) > 0 {
				a.apply(commands...)
			}
			switch node := oneOf(t, "n0", "n1", "n2"); rapid.IntRange(0, 12).Draw(t, "change") {
			case 1:
				a.setPolicy(randomPolicy(t, true))
			case 2:
				lines := strings.Split(randomPolicy(t, true), "\n")
				a.setPolicy(strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "qos") }), "\n") + "\nqueue.low = {}\nqueue.urgent = {}")
			case 3, 4:
				if a.view().Node(node) != nil {
					a.addNode(node, oneOf(t, randomNode(t), &api.Capacity{Cpus: 1}, &api.Capacity{}))
				}
			case 5:
				if a.view().Node(node) != nil {
					if control(node, api.NodeAction_NODE_ACTION_DECLARE_DEAD); oneOf(t, false, false, true) {
						control(node, api.NodeAction_NODE_ACTION_REMOVE)
					}
				}
			}
			e := a.explainer()
			for job := range a.view().Jobs() {
				if waits(job) && e.Explain(job).Reason == "" {
					t.Fatalf("job %s has no reason %v", job.ID(), a)
				}
			}
			a.runUntil(a.now.Add(oneOf(t, 0, 30*time.Second, 10*time.Minute)), func(Decisions) {})
		}
		e := a.explainer()
		for job := range a.view().Jobs() {
			e.InFull(job)
		}
	})
}
