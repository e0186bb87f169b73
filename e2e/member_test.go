package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/e2e/rig"
)

// enrolled gives the test a daemon's identity of its own, with which to make the calls that a daemon makes.
func enrolled(t *testing.T, c *rig.Cluster, role api.Role, name string) *host.Daemon {
	t.Helper()
	ip, _, _ := net.SplitHostPort(c.Servers[0].Address)
	d, err := host.Open(role, host.Config{
		Name: name, DataDir: c.Path("../own-" + name), Socket: c.Path(fmt.Sprintf("../own-%s.sock", name)), Bind: ip + ":0", Private: true,
		Join: []string{c.Servers[0].Address}, TokenFile: c.Token(role.Word()), Log: slog.New(slog.DiscardHandler),
	})
	want(t, "error", err, nil)
	t.Cleanup(d.Close)
	// It serves nothing, so a caller is turned away and not kept waiting.
	want(t, "error", d.Listener.Close(), nil)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	want(t, "error", d.Enrol(ctx), nil)
	return d
}
