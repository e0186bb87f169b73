package e2e

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/e2e/rig"
)

func TestRevokedTokenAdmitsNoMore(t *testing.T) {
	c := cluster(t, 1)
	token := c.Admin.Run("token", "create")
	file := c.Write("created.token", token)
	c.AddAgent("n1", "--token-file", file)
	wantRefusal(t, c.Admin.Try("token", "revoke", "0123456789ab"), "0123456789ab", "token list")
	c.Admin.Run("token", "revoke", token)
	wantRefusal(t, c.Agent("n2", "--token-file", file).Fail(), "token", "refused")

	for _, listed := range rig.JSON[[]struct{ ID string }](c.Admin, "token", "list") {
		c.Admin.Run("token", "revoke", strings.ToUpper(listed.ID))
	}
	wantRefusal(t, c.Agent("n3").Fail(), "token", "refused")
	c.User.Submit("true", "--wait")
}

func TestRemovedDaemonsLoseTheirOpenStreamsEverywhere(t *testing.T) {
	c, node := oneNode(t, 1)
	held := c.User.Submit("true", "--hold")
	user := host.User{Name: c.User.Name, System: c.User.Name == "nobody"}
	for role, command := range map[api.Role]string{api.Role_ROLE_AGENT: "node", api.Role_ROLE_SERVER: "cluster"} {
		name := "old-" + role.Word()
		old := enrolled(t, c, role, name)
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		batch := api.NewBatchClient(old.As(user, "server/s1", c.Servers[0].Address))
		watch, err := batch.WatchJobs(ctx, &api.WatchJobsRequest{Ids: []string{held}})
		want(t, "error", err, nil)
		_, err = watch.Receive()
		want(t, "error", err, nil)
		vouch := func() error {
			_, err := api.NewWitnessingClient(old.As(host.User{}, "agent/n1", node.Address)).Vouch(ctx, &api.VouchRequest{})
			return err
		}
		want(t, "error", vouch(), nil)

		c.Admin.Run(command, "remove", name)
		for err == nil {
			_, err = watch.Receive()
		}
		want(t, "the stream was cut: "+err.Error(), !errors.Is(err, io.EOF) && ctx.Err() == nil, true)
		lockedOut := func(err error) bool {
			return connect.CodeOf(err) == connect.CodePermissionDenied && strings.Contains(client.Message(err), "was removed")
		}
		_, err = batch.ListNodes(ctx, &api.ListNodesRequest{})
		want(t, "the server's refusal", lockedOut(err), true)
		c.Await("the node to refuse "+name, func() bool { return lockedOut(vouch()) })

		// The node remembers without a server to tell it.
		c.Servers[0].Kill()
		node.Kill()
		node.Start()
		c.Await("the restarted node to answer", func() bool { err = vouch(); return !client.Transient(err) || err == nil })
		want(t, "the restarted node's refusal", lockedOut(err), true)
		c.Servers[0].Start()
	}
}

func TestRemovedAgentStops(t *testing.T) {
	c, agent := oneNode(t, 1)
	agent.MayExit()
	c.Admin.Run("node", "remove", "n1")
	want(t, "exit status", agent.AwaitExit(), 1)
	wantText(t, agent.Fail().Stderr, "n1 was removed")
	agent.Wipe()
	agent.Start()
	c.AwaitNode("n1", "up")
}

func credentialsOf(t *testing.T, d *rig.Daemon) *api.Credentials {
	t.Helper()
	credentials := &api.Credentials{}
	data, err := os.ReadFile(filepath.Join(d.DataDir, host.CredentialsName))
	want(t, "error", err, nil)
	want(t, "error", proto.Unmarshal(data, credentials), nil)
	return credentials
}

func storeCredentials(t *testing.T, d *rig.Daemon, credentials *api.Credentials) {
	t.Helper()
	data, _ := proto.Marshal(credentials)
	want(t, "error", host.WriteFile(filepath.Join(d.DataDir, host.CredentialsName), data), nil)
}

func TestCertificatesRenewThemselves(t *testing.T) {
	c := cluster(t, 1)
	due, expired := c.AddAgent("due", "--cpus", "1"), c.AddAgent("expired", "--cpus", "1")
	founding := foundingOf(t, c)
	expiry := func(d *rig.Daemon) time.Time {
		identity, err := pki.NewIdentity(credentialsOf(t, d))
		want(t, "error", err, nil)
		return identity.Expiry()
	}
	const day = 24 * time.Hour
	gate := c.Gate()
	id := c.User.Submit(script(recordID, gate.Wait()), "--nodes", "2")
	c.AwaitLines("runs", 1)
	ages := map[*rig.Daemon]time.Duration{c.Servers[0]: api.CertificateLife + day, due: 40 * day, expired: api.CertificateLife + day}
	for d, age := range ages {
		d.Kill()
		credentials := credentialsOf(t, d)
		identity, _ := pki.NewIdentity(credentials)
		public, _ := pki.PublicKey(credentials.PrivateKey)
		old, err := pki.Issue(founding, identity.Role, identity.Name, public, time.Now().Add(-age))
		want(t, "error", err, nil)
		credentials.Enrolment.Certificate = old.Certificate
		storeCredentials(t, d, credentials)
	}

	withToken := expired.Args
	expired.Args = append(slices.Clip(expired.Args), "--token-file", "")
	wantRefusal(t, expired.Fail(), "certificate expired", "--token-file")
	expired.Args = withToken
	for d := range ages {
		d.Start()
	}
	for d := range ages {
		c.Await(d.Name+" to have a fresh certificate", func() bool { return time.Until(expiry(d)) > api.CertificateLife-day })
	}
	gate.Open()
	c.User.Via(expired).Run("wait", id)
	wantLines(t, c.Lines("runs"), id)
}
