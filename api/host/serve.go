package host

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

const (
	headerTimeout = 10 * time.Second
	strangerPause = 10 * time.Second
)

// Routes is what a daemon serves, and where it sends the rest.
type Routes struct {
	// Services answers other daemons and this host's users. Handlers learn who calls from CallerOf.
	Services *connect.Server
	// Protocols takes over the TLS connections that choose another protocol than HTTP.
	// A connection is closed when its function returns.
	Protocols map[string]func(*tls.Conn)
	// Leader is where calls to the leader go. It may wait a moment for one.
	Leader func(ctx context.Context) (Leader, error)
	// Locate finds the address of the daemon role/name.
	Locate func(ctx context.Context, host string) (string, error)
	// Issue certifies the daemon's own public key anew. If it is nil, the leader is asked.
	Issue func(ctx context.Context, publicKey []byte) (certificate []byte, err error)
}

// Leader is the current leader as a daemon knows it.
type Leader struct {
	// Address is empty when the daemon itself leads.
	Address string
	// Term ends when the daemon stops believing in this leader, which ends the calls in flight to it.
	Term context.Context
}

// Serve answers on the daemon's port and socket until ctx ends.
func (d *Daemon) Serve(ctx context.Context, routes Routes) error {
	mux := http.NewServeMux()
	connecthttp.Mount(mux, routes.Services, client.Options()...)
	group, ctx := errgroup.WithContext(ctx)
	serve := func(server *http.Server, listener net.Listener) {
		server.BaseContext = func(net.Listener) context.Context { return ctx }
		server.ReadHeaderTimeout = headerTimeout
		server.ErrorLog = log.New(connectionLog{d}, "", 0)
		context.AfterFunc(ctx, func() { _ = server.Close() })
		group.Go(func() error {
			if err := server.Serve(listener); ctx.Err() == nil {
				return fmt.Errorf("serve %s: %w", listener.Addr(), err)
			}
			return nil
		})
	}

	network := &http.Server{Handler: d.authenticated(mux), ConnContext: withConnection, ConnState: d.door.connectionState, HTTP2: http2Config(), Protocols: new(http.Protocols)}
	network.Protocols.SetHTTP2(true)
	network.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
	protocols := []string{"h2"}
	for name, handle := range routes.Protocols {
		protocols = append(protocols, name)
		network.TLSNextProto[name] = func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
			state := conn.ConnectionState()
			if peer, ok := pki.PeerOf(&state); ok && d.door.admit(conn.NetConn(), peer) == nil {
				handle(conn)
			}
		}
	}
	network.TLSConfig = d.Identity.ServerTLS(protocols...)
	network.TLSConfig.GetConfigForClient = new(handshakes).pace
	serve(network, tls.NewListener(d.Listener, network.TLSConfig))

	if d.socket != nil {
		connections := newLocalConnections()
		local := &http.Server{Handler: &gateway{d, routes, mux}, ConnContext: connections.opened, ConnState: connections.changed, Protocols: new(http.Protocols)}
		// The kernel tells when a local client is gone. One that merely does not answer may be a suspended job's.
		local.HTTP2 = http2Config()
		local.HTTP2.SendPingTimeout = 0
		local.Protocols.SetHTTP1(true)
		local.Protocols.SetUnencryptedHTTP2(true)
		serve(local, d.socket)
	}
	if routes.Issue == nil {
		routes.Issue = d.issuedByLeader
	}
	group.Go(func() error { d.keepCertificate(ctx, routes.Issue); return nil })
	return group.Wait()
}

// connectionLog passes on net/http's complaints. Most are of connections that merely broke.
type connectionLog struct{ *Daemon }

func (l connectionLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	switch {
	case strings.Contains(text, "certificate"):
		// Such a daemon tries again many times a second.
		if now := time.Now(); now.UnixNano() >= l.quietUntilNs.Load() {
			l.quietUntilNs.Store(now.Add(strangerPause).UnixNano())
			l.Log.Warn("refused a daemon whose token or certificate is not this cluster's", "error", text)
		}
	case strings.Contains(text, "panic"):
		l.Log.Error(text)
	default:
		l.Log.Debug(text)
	}
	return len(line), nil
}
