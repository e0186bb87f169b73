package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/e2e/need"
	"github.com/batchd/batchd/e2e/rig"
)

// capMemory makes a daemon die if it ever maps more than this much.
func capMemory(t *testing.T, d *rig.Daemon, bytes uint64) {
	t.Helper()
	want(t, "error", unix.Prlimit(d.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: bytes, Max: bytes}, nil), nil)
}

func dial(t *testing.T, d *rig.Daemon) *client.Client {
	t.Helper()
	c, err := client.Dial(d.Socket)
	want(t, "error", err, nil)
	return c
}

func heldJob(change func(*api.SubmitRequest)) *api.SubmitRequest {
	request := &api.SubmitRequest{Key: client.NewKey(), Spec: &api.JobSpec{Name: "job", Hold: true, SubmitDir: "/"}, Script: []byte("true\n")}
	change(request)
	return request
}

func TestCommandsRefuseWhatIsPastALimitInLittleMemory(t *testing.T) {
	c, _ := oneNode(t, 1)
	capMemory(t, c.Servers[0], 400<<20)
	array := c.User.Submit("true", "--hold", "--array", "1-10000000")
	for command, limit := range map[string]string{
		"batchd submit /dev/zero":                                     "4 MiB",
		"yes | batchd submit -":                                       "4 MiB",
		"yes | qsub":                                                  "4 MiB",
		"batchd submit --array 0-10000000 -- true":                    "10000000",
		"batchd submit --array 1-4000000000 -- true":                  "limit",
		"batchd submit --nodes 100001 -- true":                        "100000",
		"batchd submit -l select=4000000000:ncpus=1 -- true":          "100000",
		"batchd submit --after-ok '" + array + "[1-9999999]' -- true": "100000",
		"batchd config apply /dev/zero":                               "16 MiB",
		"batchd node drain 'n[1-999999999999]'":                       "100000",
	} {
		result := c.Admin.Exec("sh", "-c", "ulimit -d 300000; "+command)
		want(t, result.String()+" is refused", result.Exit > 0 && strings.Contains(result.Stderr, limit), true)
	}
	want(t, "jobs", len(c.User.Jobs()), 1)
}

func TestServerRefusesWhatIsPastALimitInLittleMemory(t *testing.T) {
	c, agent := oneNode(t, 1)
	c.Apply("allow_root = true\nadmin_hosts = [\"n1\"]\nmax_queued_per_user = 1\n")
	capMemory(t, c.Servers[0], 400<<20)
	capMemory(t, agent, 400<<20)
	batch := dial(t, agent)
	_, err := client.Call(t.Context(), batch, batch.Submit, heldJob(func(*api.SubmitRequest) {}))
	want(t, "error", err, nil)
	dependency := &api.Dependency{Job: api.WholeJob(1).Ref(), Condition: api.Condition(1)}
	for limit, change := range map[string]func(*api.SubmitRequest){
		"limit of 4M":     func(r *api.SubmitRequest) { r.Script = make([]byte, api.MaxScriptBytes+1) },
		"limit of 2M":     func(r *api.SubmitRequest) { r.Env = []string{"A=" + strings.Repeat("a", api.MaxEnvBytes)} },
		"limit of 17 MiB": func(r *api.SubmitRequest) { r.Script = make([]byte, 40<<20) },
		"10000000": func(r *api.SubmitRequest) {
			r.Spec.Array = &api.ArraySpec{Ranges: []*api.IndexRange{{Last: 1 << 31, Step: 1}}}
		},
		"max_queued_per_user": func(*api.SubmitRequest) {},
		"more dependencies than the limit": func(r *api.SubmitRequest) {
			r.Spec.Dependencies = slices.Repeat([]*api.Dependency{dependency}, api.MaxDependencies+1)
		},
		"chunks is more than the limit": func(r *api.SubmitRequest) {
			r.Spec.Resources = &api.Resources{Chunks: []*api.Chunk{{Count: 1 << 31, Cpus: 1}}}
		},
	} {
		_, err := client.Call(t.Context(), batch, batch.Submit, heldJob(change))
		wantText(t, fmt.Sprint(err), limit)
	}
}

func TestFloodOfLargeSubmissionsTakesLittleMemory(t *testing.T) {
	c, agent := oneNode(t, 1)
	c.Apply("allow_root = true\n")
	capMemory(t, c.Servers[0], 500<<20)
	batch, script := dial(t, c.Servers[0]), []byte(strings.Repeat("# ......\n", api.MaxScriptBytes/9))
	var flood sync.WaitGroup
	defer flood.Wait()
	for range 100 {
		flood.Go(func() {
			if _, err := client.Call(t.Context(), batch, batch.Submit, heldJob(func(r *api.SubmitRequest) { r.Script = script })); err != nil {
				t.Error(err)
			}
		})
	}
	c.User.Via(agent).Submit("true", "--wait")
	flood.Wait()
	want(t, "held jobs", len(c.User.Jobs("--state", "held")), 100)
}

func TestReadersThatStopHoldUpNobodyElse(t *testing.T) {
	need.Root(t)
	c, agent := oneNode(t, 1)
	c.User.Submit("true", "--hold", "--array", "1-1000000")
	capMemory(t, c.Servers[0], 500<<20)
	capMemory(t, agent, 400<<20)
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	batch, begun := dial(t, agent), make(chan struct{}, 400)
	for range cap(begun) {
		readers.Go(func() {
			if stream, err := batch.ListJobs(ctx, &api.ListJobsRequest{Members: true}); err == nil {
				defer stream.Close()
				if _, err := stream.Receive(); err == nil {
					begun <- struct{}{}
				}
				<-ctx.Done()
			}
		})
	}
	const turns = 64
	c.Await("the listings to have begun", func() bool { return len(begun) >= turns })
	for range 3 {
		id := c.User.Via(agent).Submit("true", "--wait")
		want(t, "state", c.User.Via(agent).Job(id).State, "completed")
	}
	want(t, "listings that do not wait their turn", len(begun), turns)
}

// keepSession is an agent that has no CPUs, as far as the leader can tell.
func keepSession(ctx context.Context, d *host.Daemon) {
	_ = d.SeekLeader(ctx, func(ctx context.Context, address string) error {
		stream, err := d.Cluster(address).Session(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		message := &api.AgentMessage{Facts: &api.NodeFacts{Capacity: &api.Capacity{}}, Health: &api.Health{Sequence: 1}, Pulse: &api.Pulse{TimeNs: time.Now().UnixNano()}}
		for ; err == nil; message = (&api.AgentMessage{}) {
			_ = stream.Send(message)
			_, err = stream.Receive()
		}
		return err
	})
}

func TestManyAgentsComeBackAtOnce(t *testing.T) {
	c, agent := oneNode(t, 1)
	const crowd = 300
	ctx, stop := context.WithCancel(t.Context())
	var sessions sync.WaitGroup
	defer sessions.Wait()
	defer stop()
	for _, name := range numbered("crowd", 1, crowd) {
		d := enrolled(t, c, api.Role_ROLE_AGENT, name)
		sessions.Go(func() { keepSession(ctx, d) })
	}
	c.Servers[0].Kill()
	c.Servers[0].Start()
	capMemory(t, c.Servers[0], 400<<20)
	c.User.Via(agent).Submit("true", "--wait")
	c.Await("every node to be up", func() bool {
		nodes := rig.JSON[[]rig.Node](c.Admin, "nodes")
		return len(nodes) == crowd+1 && !slices.ContainsFunc(nodes, func(node rig.Node) bool { return node.State != "up" })
	})
}
