package server

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
)

const (
	raftProtocol = "batchd-raft"
	redialPause  = 100 * time.Millisecond
	redialFor    = 10 * time.Minute
	dialTimeout  = time.Second
)

// raftAddress is KEY@HOST:PORT. With the key in it, Raft cannot take a reinstalled server for the one that held the address.
func raftAddress(keyID, address string) raft.ServerAddress {
	return raft.ServerAddress(keyID + "@" + address)
}

func hostPort(address raft.ServerAddress) string {
	_, rest, _ := strings.Cut(string(address), "@")
	return rest
}

func keyIn(address raft.ServerAddress) string {
	key, _, _ := strings.Cut(string(address), "@")
	return key
}

// streamLayer carries Raft over the daemon's TLS port.
type streamLayer struct {
	daemon *host.Daemon
	raft   atomic.Pointer[raft.Raft]
	// found maps a server's key to where it last answered, which may be news to Raft.
	found    sync.Map
	accepted chan net.Conn
	open     context.Context
	shut     context.CancelFunc
}

func newStreamLayer(daemon *host.Daemon) *streamLayer {
	l := &streamLayer{daemon: daemon, accepted: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.Background())
	return l
}

func (c *consensus) protocols() map[string]func(*tls.Conn) {
	return map[string]func(*tls.Conn){raftProtocol: c.streams.lend}
}

// lend gives Raft a server's connection, and returns when Raft is done with it.
func (l *streamLayer) lend(conn *tls.Conn) {
	state := conn.ConnectionState()
	if peer, ok := pki.PeerOf(&state); !ok || !peer.IsServer() {
		return
	}
	inUse, done := context.WithCancel(l.open)
	defer done()
	select {
	case l.accepted <- lentConn{conn, done}:
		<-inUse.Done()
	case <-inUse.Done():
	}
}

type lentConn struct {
	net.Conn
	done context.CancelFunc
}

func (c lentConn) Close() error {
	c.done()
	return nil
}

func (l *streamLayer) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *streamLayer) Close() error {
	l.shut()
	return nil
}

type streamAddr raft.ServerAddress

func (streamAddr) Network() string  { return raftProtocol }
func (a streamAddr) String() string { return string(a) }

func (l *streamLayer) Addr() net.Addr {
	return streamAddr(raftAddress(l.daemon.Identity.KeyID, l.daemon.Address))
}

// Dial keeps trying for a leader. Told of each failure, Raft would back off for up to
// ten seconds, during which a follower that is back could not stand in for another.
func (l *streamLayer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialTimeout},
		Config:    l.daemon.ClientTLS(func(peer pki.Peer) bool { return raftAddress(peer.KeyID, hostPort(address)) == address }, raftProtocol),
	}
	for deadline := time.Now().Add(redialFor); ; {
		conn, err := dialer.DialContext(l.open, "tcp", l.whereabouts(address))
		if err == nil {
			// Raft's shutdown waits for its calls, and a stopped peer would not end them.
			return closingConn{conn, context.AfterFunc(l.open, func() { _ = conn.Close() })}, nil
		}
		l.found.Delete(keyIn(address))
		if !l.replicatesTo(address) || time.Now().After(deadline) || !pause(l.open, redialPause) {
			return nil, err
		}
	}
}

func (l *streamLayer) whereabouts(address raft.ServerAddress) string {
	if found, ok := l.found.Load(keyIn(address)); ok {
		return found.(string)
	}
	return hostPort(address)
}

func (l *streamLayer) replicatesTo(address raft.ServerAddress) bool {
	if r := l.raft.Load(); r != nil && r.State() == raft.Leader {
		for _, member := range r.GetConfiguration().Configuration().Servers {
			if member.Address == address {
				return true
			}
		}
	}
	return false
}

type closingConn struct {
	net.Conn
	forget func() bool
}

func (c closingConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
