package cli

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
)

// contestedJob is altered by someone else between a client's first read and its write.
type contestedJob struct {
	api.UnimplementedBatchHandler
	job *api.Job
}

func (c *contestedJob) GetJob(context.Context, *api.GetJobRequest) (*api.GetJobResponse, error) {
	return &api.GetJobResponse{Job: c.job}, nil
}

func (c *contestedJob) AlterJob(_ context.Context, request *api.AlterJobRequest) (*api.AlterJobResponse, error) {
	if c.job.Revision == 0 {
		c.job = &api.Job{Revision: 1, Spec: &api.JobSpec{Name: "theirs", Resources: &api.Resources{WalltimeSeconds: 100}}}
	}
	if request.Revision != c.job.Revision {
		return nil, connect.NewError(connect.CodeAborted, "altered in between")
	}
	c.job = &api.Job{Revision: c.job.Revision + 1, Spec: request.Spec}
	return &api.AlterJobResponse{}, nil
}

func TestAlterKeepsAChangeMadeInBetween(t *testing.T) {
	server := &contestedJob{job: &api.Job{Spec: &api.JobSpec{Resources: &api.Resources{WalltimeSeconds: 10}}}}
	service, mux := connect.NewServer(), http.NewServeMux()
	api.RegisterBatchHandler(service, server)
	connecthttp.Mount(mux, service)
	web := httptest.NewServer(mux)
	defer web.Close()
	c := &client.Client{BatchClient: api.NewBatchClient(client.Over(web.Client().Transport, web.URL)), Patience: client.DefaultPatience}

	al := &alteration{}
	if err := fallibleEdit(&al.requestFlags, parseWalltime, setWalltime)("+1m"); err != nil {
		t.Fatal(err)
	}
	if err := (&steps.Alterer{Client: c, Edit: al.applyTo}).Alter(t.Context(), "1"); err != nil {
		t.Fatal(err)
	}
	if spec := server.job.Spec; spec.Name != "theirs" || spec.Resources.WalltimeSeconds != 160 {
		t.Errorf("got %v", spec)
	}
}
