package host

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

const (
	// CallTimeout bounds a call between daemons that moves little data.
	CallTimeout = 5 * time.Second
	dialTimeout = 2 * time.Second
	// LeaderHeader is a follower's hint of where the leader is.
	LeaderHeader = "Batchd-Leader"
	// Users' calls to the leader and the daemon's own go over different connections, so that no user can hold up a session.
	anyServer, ownServer = "server", "server, for the daemon"
	// unreadBytes is how much of an answer a daemon takes from the leader for a client that has stopped reading.
	unreadBytes = 256 << 10
	// seekPause is short beside an election. It grows to maxSeekPause in a long outage.
	seekPause    = 40 * time.Millisecond
	maxSeekPause = time.Second
	quietFor     = 3 * time.Second
)

// transports holds a connection pool for each daemon that is called, since each expects its own certificate.
type transports struct {
	sync.Mutex
	byHost map[string]*http.Transport
}

func (t *transports) close() {
	t.Lock()
	defer t.Unlock()
	for _, transport := range t.byHost {
		transport.CloseIdleConnections()
	}
}

// http2Config closes a connection whose other end has stopped answering.
func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{MaxConcurrentStreams: 10_000, SendPingTimeout: 15 * time.Second, PingTimeout: 45 * time.Second}
}

func newTransport(config *tls.Config) *http.Transport {
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
		Protocols:           new(http.Protocols),
		HTTP2:               http2Config(),
	}
	transport.Protocols.SetHTTP2(true)
	return transport
}

func (d *Daemon) transport(host string) *http.Transport {
	d.transports.Lock()
	defer d.transports.Unlock()
	if d.transports.byHost == nil {
		d.transports.byHost = map[string]*http.Transport{}
	}
	transport := d.transports.byHost[host]
	if transport == nil {
		transport = newTransport(d.ClientTLS(func(peer pki.Peer) bool {
			return peer.Host() == host || (host == anyServer || host == ownServer) && peer.IsServer()
		}))
		if host == anyServer {
			transport.HTTP2.MaxReceiveBufferPerStream = unreadBytes
		}
		d.transports.byHost[host] = transport
	}
	return transport
}

// Cluster calls the server at an address.
func (d *Daemon) Cluster(address string) api.ClusterClient {
	return api.NewClusterClient(client.Over(d.transport(ownServer), "https://"+address))
}

// As calls the daemon role/name, found at address, on behalf of a user.
func (d *Daemon) As(user User, host, address string) *connect.Client {
	header := http.Header{}
	user.write(header)
	return client.Over(client.WithHeader(d.transport(host), header), "https://"+address)
}

// SeekLeader tries the servers in turn, following their hints, until try
// succeeds, is refused, or ctx ends. try makes one call with the context it is given.
func (d *Daemon) SeekLeader(ctx context.Context, try func(ctx context.Context, address string) error) error {
	began, warned := time.Now(), false
	for {
		var last error
		queue := d.Servers()
		for tried := 0; tried < len(queue); tried++ {
			call, info := connect.NewClientContext(ctx)
			if last = try(call, queue[tried]); last == nil || !client.Transient(last) {
				return last
			}
			if hint := info.ResponseHeader().Get(LeaderHeader); hint != "" && !slices.Contains(queue[:tried+1], hint) {
				queue = slices.Insert(queue, tried+1, hint)
			}
		}
		waited := time.Since(began)
		if !warned && waited > quietFor && last != nil && ctx.Err() == nil {
			warned = true
			d.Log.Warn("waiting for a leader", "servers", d.Servers(), "error", client.Message(last))
		}
		pause := min(seekPause+waited/20, maxSeekPause)
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
