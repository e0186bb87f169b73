// Package client reaches the cluster through the daemon on the caller's own
// host, and repeats calls through elections. It holds no rule about jobs.
package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/batchd/batchd/api"
)

// DefaultPatience is how long a call is repeated unless the caller says otherwise.
const DefaultPatience = time.Minute

// restartWait is how long Dial waits at a socket that a killed daemon left, since its service manager restarts it.
const restartWait = 3 * time.Second

// HostHeader asks the local daemon to pass a call to the daemon role/name, not to the leader.
const HostHeader = "Batchd-Host"

// Client is a connection to the local daemon. Its Batch calls are made once;
// wrap them in Call or Follow to ride out an election.
type Client struct {
	api.BatchClient
	// Socket is the daemon's socket.
	Socket string
	// Patience is how long Call and Follow go on without an answer, at most api.MaxRetry.
	Patience time.Duration
}

// DefaultSocket is where a daemon listens unless told otherwise.
func DefaultSocket(role api.Role) string { return "/run/batchd/" + role.Word() + ".sock" }

// LocalDir is the default data directory of the user's batchd local.
func LocalDir() string {
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		state = filepath.Join(os.Getenv("HOME"), ".local", "state")
	}
	return filepath.Join(state, "batchd")
}

// LocalSocket is the default socket of a batchd local with that data directory.
func LocalSocket(dataDir string) string { return filepath.Join(dataDir, "batchd.sock") }

// Dial finds the daemon at socket or, if that is empty, this host's daemon or
// else the user's batchd local. It fails when none is running.
func Dial(socket string) (*Client, error) {
	candidates := []string{socket}
	if socket == "" {
		candidates = []string{DefaultSocket(api.Role_ROLE_SERVER), DefaultSocket(api.Role_ROLE_AGENT), LocalSocket(LocalDir())}
	}
	for deadline, crashed := time.Now().Add(restartWait), false; ; time.Sleep(lastPause / 4) {
		for _, path := range candidates {
			conn, err := net.Dial("unix", path)
			switch {
			case err == nil:
				return connected(path, conn), nil
			case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.EAGAIN):
				crashed = true
			case socket != "" && !errors.Is(err, fs.ErrNotExist):
				return nil, fmt.Errorf("cannot reach batchd at %s: %w", path, errors.Unwrap(err))
			}
		}
		if !crashed || time.Now().After(deadline) {
			break
		}
	}
	if socket != "" {
		return nil, fmt.Errorf("no batchd daemon is running at %s: start it, or correct --socket", socket)
	}
	return nil, errors.New("no batchd daemon is running on this host: start batchd server, agent or local, or name its socket with --socket")
}

func connected(path string, conn net.Conn) *Client {
	first := make(chan net.Conn, 1)
	first <- conn
	// HTTP/1 is the cheaper protocol for the one call that most commands make.
	transport := &http.Transport{DialContext: dialer(path, first), DisableCompression: true, MaxIdleConnsPerHost: 64}
	return &Client{api.NewBatchClient(Over(transport, "http://batchd")), path, DefaultPatience}
}

// dialer hands out the connection that Dial made before it makes others.
func dialer(path string, first <-chan net.Conn) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		select {
		case conn := <-first:
			return conn, nil
		default:
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
	}
}

// Host connects, through the local daemon and as the calling user, to the
// services of the daemon role/name. Streams may run both ways.
func (c *Client) Host(host string) *connect.Client {
	services, _ := c.host(host)
	return services
}

func (c *Client) host(host string) (*connect.Client, *http.Transport) {
	transport := &http.Transport{DialContext: dialer(c.Socket, nil), Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return Over(WithHeader(transport, http.Header{HostHeader: {host}}), "http://batchd"), transport
}

// Over makes calls through an HTTP transport, with the settings that every batchd client shares.
func Over(transport http.RoundTripper, url string) *connect.Client {
	return connect.NewClient(connecthttp.NewTransport(roundTripper(transport.RoundTrip), url, Options()...))
}

// Options are the wire settings of both ends. Compression costs more than it saves on a cluster's network.
func Options() []connecthttp.Option {
	return []connecthttp.Option{connecthttp.WithCompressors(), connecthttp.WithReadMaxBytes(api.MaxMessageBytes)}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Do lets the end of its context break a stream that runs both ways, which
// net/http does not notice while it waits for the next message to send.
func (f roundTripper) Do(r *http.Request) (*http.Response, error) {
	if body := r.Body; r.ContentLength < 0 {
		context.AfterFunc(r.Context(), func() { _ = body.Close() })
	}
	return f(r)
}

// WithHeader adds headers to each request of a transport.
func WithHeader(transport http.RoundTripper, header http.Header) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		maps.Copy(r.Header, header)
		return transport.RoundTrip(r)
	})
}

// NewKey makes the key that lets a changing call be repeated safely.
func NewKey() string { return rand.Text() }
