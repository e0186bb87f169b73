package agent

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
)

func TestMain(m *testing.M) {
	switch os.Args[0] {
	case supervisor.Name:
		supervisor.Main()
	case files.Program:
		os.Exit(files.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// fakeLeader is the server "head" with one agent, and no FSM.
type fakeLeader struct {
	api.UnimplementedClusterHandler
	daemon    *host.Daemon
	tokenFile string
	sync.Mutex
	assignments map[uint64]*api.Assignment
	blobs       []*api.Blob
	reports     map[uint64]*api.Report
	health      *api.Health
	sessions    int
	// news reaches the present session.
	news            chan *api.Orders
	silent, removed bool
}

func newFakeLeader(t *testing.T) *fakeLeader {
	dir := t.TempDir()
	daemon, err := host.Open(api.Role_ROLE_SERVER, host.Config{
		Name: "head", DataDir: dir, Bind: "127.0.0.1:0", Socket: filepath.Join(dir, "s"), Log: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(daemon.Close)
	must(t, daemon.Found())
	l := &fakeLeader{daemon: daemon, tokenFile: filepath.Join(dir, "token"), assignments: map[uint64]*api.Assignment{}, reports: map[uint64]*api.Report{}}
	token := pki.Token{Role: api.Role_ROLE_AGENT, CAHash: pki.Hash(daemon.Founding().CaCertificate), Secret: "secret"}
	must(t, os.WriteFile(l.tokenFile, []byte(token.String()), 0o600))
	services := connect.NewServer()
	api.RegisterClusterHandler(services, l)
	files.Register(services, daemon.Identity.Host())
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var serving sync.WaitGroup
	serving.Go(func() { _ = daemon.Serve(ctx, host.Routes{Services: services}) })
	t.Cleanup(func() { cancel(); serving.Wait() })
	return l
}

func (l *fakeLeader) with(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

func (l *fakeLeader) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	eventually(t, what, func() (ok bool) {
		l.with(func() { ok = holds() })
		return ok
	})
}

func (l *fakeLeader) Enrol(_ context.Context, r *api.EnrolRequest) (*api.EnrolResponse, error) {
	return pki.Issue(l.daemon.Founding(), r.Role, r.Name, r.PublicKey, time.Now())
}

func (l *fakeLeader) Locate(_ context.Context, r *api.LocateRequest) (*api.LocateResponse, error) {
	if r.Host != l.daemon.Identity.Host() {
		return nil, connect.Errorf(connect.CodeNotFound, "there is no %s", r.Host)
	}
	return &api.LocateResponse{Address: l.daemon.Address}, nil
}

func (l *fakeLeader) assign(a *api.Assignment, blobs ...*api.Blob) {
	l.with(func() {
		l.assignments[a.Placement], l.blobs = a, append(l.blobs, blobs...)
		if l.news != nil {
			l.news <- &api.Orders{Assignments: []*api.Assignment{a}, Blobs: blobs}
		}
	})
}

func (l *fakeLeader) Session(ctx context.Context, stream api.ClusterSessionServerStream) error {
	news, removed := make(chan *api.Orders, 1000), false
	l.with(func() {
		whole := &api.Orders{Cluster: "head", Whole: true, Blobs: l.blobs, Servers: []string{l.daemon.Address}}
		for _, a := range l.assignments {
			whole.Assignments = append(whole.Assignments, a)
		}
		news <- whole
		l.news, l.sessions, l.silent, removed = news, l.sessions+1, false, l.removed
	})
	if removed {
		return connect.NewError(connect.CodePermissionDenied, "n1 was removed")
	}
	go l.listen(stream, news)
	for {
		orders, silent := new(api.Orders), false
		select {
		case orders = <-news:
		case <-time.After(api.HeartbeatInterval):
		case <-ctx.Done():
			return nil
		}
		if l.with(func() { silent = l.silent }); !silent && stream.Send(orders) != nil {
			return nil
		}
	}
}

func (l *fakeLeader) listen(stream api.ClusterSessionServerStream, news chan<- *api.Orders) {
	for message, err := stream.Receive(); err == nil; message, err = stream.Receive() {
		l.with(func() {
			if message.Health != nil {
				l.health = message.Health
			}
			for _, report := range message.Reports {
				if l.reports[report.Placement] = report; report.Outcome != nil {
					delete(l.assignments, report.Placement)
					news <- &api.Orders{Removed: []uint64{report.Placement}}
				}
			}
		})
	}
}
