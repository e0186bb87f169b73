package cli

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
)

// breakingLeader loses its leadership in the middle of its first listing.
type breakingLeader struct {
	api.UnimplementedBatchHandler
	calls atomic.Int32
}

func (l *breakingLeader) ListJobs(_ context.Context, _ *api.ListJobsRequest, stream api.BatchListJobsServerStream) error {
	_ = stream.Send(&api.JobPage{Jobs: []*api.Job{{Number: 1}, {Number: 2, Index: new(uint32(0))}}})
	if l.calls.Add(1) == 1 {
		return connect.NewError(connect.CodeUnavailable, "no leader")
	}
	return stream.Send(&api.JobPage{Jobs: []*api.Job{{Number: 2, Index: new(uint32(1))}, {Number: 3}}})
}

func TestARetriedListingRepeatsNoRow(t *testing.T) {
	service, mux := connect.NewServer(), http.NewServeMux()
	api.RegisterBatchHandler(service, &breakingLeader{})
	connecthttp.Mount(mux, service)
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	c, err := client.Dial(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	err = c.EachJob(t.Context(), &api.ListJobsRequest{}, func(job *api.Job) error {
		got = append(got, job.ID().String())
		return nil
	})
	if want := []string{"1", "2[0]", "2[1]", "3"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestOnlyACompletedJobExitsZero(t *testing.T) {
	for _, test := range []struct {
		job  *api.Job
		want int
	}{
		{&api.Job{State: api.Completed}, 0},
		{&api.Job{State: api.Failed, ExitCode: new(int32(3))}, 3},
		{&api.Job{State: api.Failed, ExitCode: new(int32(0))}, 1},
		{&api.Job{State: api.Failed, ExitCode: new(int32(256))}, 1},
		{&api.Job{State: api.Cancelled}, 1},
		{nil, 1},
	} {
		if got := steps.StatusOf(test.job); got != test.want {
			t.Errorf("%v: got %d, want %d", test.job, got, test.want)
		}
	}
}

func TestAJobThatWaitsAgainHasNoNodes(t *testing.T) {
	job := &api.Job{
		Number: 1, State: api.Completed, Run: &api.Run{Parts: []*api.Part{{Node: "n1"}}},
		Spec: &api.JobSpec{Resources: &api.Resources{Chunks: []*api.Chunk{{Count: 3, Cpus: 2}}}},
	}
	if j := newJobJSON(job); j.NodeCount != 1 || j.TotalCPUs != 6 || !slices.Equal(j.Nodes, []string{"n1"}) {
		t.Errorf("finished: %+v", j)
	}
	job.State = api.Pending
	if j := newJobJSON(job); j.NodeCount != 3 || j.Nodes == nil || len(j.Nodes) != 0 {
		t.Errorf("requeued: %+v", j)
	}
}
