package host

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhoMaySpeakForAnAccount(t *testing.T) {
	server, agent := pki.Peer{Role: api.Role_ROLE_SERVER, Name: "s2"}, pki.Peer{Role: api.Role_ROLE_AGENT, Name: "n1"}
	const own, ordinary, root = 1500, 1501, 0
	for _, test := range []struct {
		peer pki.Peer
		self string
		uid  uint32
		want bool
	}{
		{agent, "server/s1", ordinary, true},
		{agent, "server/s1", own, false},
		{agent, "server/n1", own, false},
		{server, "server/s1", own, true},
		{agent, "agent/n2", own, true},
		{agent, "agent/n2", root, false},
		{agent, "agent/n1", root, true},
		{server, "agent/n1", root, true},
	} {
		if err := (Caller{Peer: test.peer}).maySpeakFor(&account.User{UID: test.uid}, test.self, own); (err == nil) != test.want {
			t.Errorf("%s asks %s for uid %d: %v", test.peer.Host(), test.self, test.uid, err)
		}
	}
}

// mirror answers with whom it was called by.
type mirror struct {
	api.UnimplementedBatchHandler
	api.UnimplementedClusterHandler
}

func (mirror) GetCluster(ctx context.Context, _ *api.GetClusterRequest) (*api.GetClusterResponse, error) {
	caller, _ := CallerOf(ctx)
	return &api.GetClusterResponse{Name: caller.User.Name, Leader: caller.Peer.Name}, nil
}

func (mirror) Enrol(context.Context, *api.EnrolRequest) (*api.EnrolResponse, error) {
	return &api.EnrolResponse{}, nil
}

// serveMirror starts a server whose socket passes calls on to its own port.
func serveMirror(t *testing.T) *Daemon {
	dir, err := os.MkdirTemp("/tmp", "batchd") //nolint:usetesting // A socket's path must be short.
	check(t, err)
	d, err := Open(api.Role_ROLE_SERVER, Config{Name: "s1", DataDir: dir, Bind: "127.0.0.1:0", Socket: filepath.Join(dir, "sock"), Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	check(t, d.Found())
	services, served := connect.NewServer(), make(chan error)
	api.RegisterBatchHandler(services, mirror{})
	api.RegisterClusterHandler(services, mirror{})
	go func() {
		served <- d.Serve(t.Context(), Routes{Services: services, Leader: func(context.Context) (Leader, error) { return Leader{d.Address, t.Context()}, nil }})
	}()
	t.Cleanup(func() {
		check(t, <-served)
		d.Close()
		check(t, os.RemoveAll(dir))
	})
	return d
}

func TestOnlyTheKernelNamesAUser(t *testing.T) {
	d := serveMirror(t)
	me, err := account.ByUID(uint32(os.Geteuid()))
	check(t, err)
	c, err := client.Dial(d.Socket)
	check(t, err)
	claiming := func() context.Context {
		ctx, info := connect.NewClientContext(t.Context())
		info.RequestHeader().Set(userHeader, "name=someone-else&admin=true")
		return ctx
	}
	if seen, err := c.GetCluster(claiming(), &api.GetClusterRequest{}); err != nil || seen.Name != me.Name || seen.Leader != "s1" {
		t.Errorf("a call on the socket arrives as %v, %v", seen, err)
	}
	if _, err := api.NewClusterClient(c.Host("server/s1")).Enrol(t.Context(), &api.EnrolRequest{}); connect.CodeOf(err) != connect.CodePermissionDenied {
		t.Errorf("a user's call to the daemons' service gives %v", err)
	}

	transport := newTransport(pki.Token{CAHash: pki.Hash(d.Founding().CaCertificate)}.ClientTLS())
	defer transport.CloseIdleConnections()
	stranger := client.Over(transport, "https://"+d.Address)
	if seen, err := api.NewBatchClient(stranger).GetCluster(claiming(), &api.GetClusterRequest{}); err != nil || seen.Name != "" {
		t.Errorf("a call without a certificate arrives as %v, %v", seen, err)
	}
	if _, err := api.NewClusterClient(stranger).Enrol(t.Context(), &api.EnrolRequest{Name: strings.Repeat("n", maxStrangerBytes)}); err == nil {
		t.Error("a large call without a certificate is read")
	}
}

func TestAddressesGetTheirPort(t *testing.T) {
	for address, want := range map[string]string{"": ":7", "h": "h:7", "h:1": "h:1", "7500": ":7500", "::1": "[::1]:7", "[::1]": "[::1]:7", "[::1]:1": "[::1]:1"} {
		if got := WithPort(address, 7); got != want {
			t.Errorf("%q gives %q, want %q", address, got, want)
		}
	}
}
