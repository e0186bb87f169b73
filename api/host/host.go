// Package host is what servers and agents both do to be part of a cluster: own
// a data directory and a port, enrol, call other daemons, and vouch for the
// users of their own machine. It knows nothing of jobs.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
)

// The default TCP ports. Gossip takes the next one.
const (
	ServerPort = 7430
	AgentPort  = 7432
)

// Config is the settings that every daemon has.
type Config struct {
	Name    string
	DataDir string
	// Bind and Advertise are HOST:PORT, of which either half may be missing.
	Bind, Advertise string
	Join            []string
	TokenFile       string
	// Socket is the unix socket for this host's users.
	Socket string
	// GossipSlowdown is for many daemons on one machine, where each late answer would cause more probes and so more late answers.
	GossipSlowdown uint8
	// Private marks the daemons of batchd local: they serve only their own
	// user, do not gossip, and the agent leaves Socket to the server.
	Private bool
	Log     *slog.Logger
}

// Daemon is a daemon's claim on its directory, port and socket.
type Daemon struct {
	Config
	Role api.Role
	// Listener is the daemon's TCP port, and Address where others reach it.
	Listener net.Listener
	Address  string
	// Identity is set by Enrol or Found.
	Identity *pki.Identity

	lock        *flock.Flock
	socket      net.Listener
	credentials credentials
	transports  transports
	// quietUntilNs is when a daemon of another cluster may next be logged.
	quietUntilNs atomic.Int64
	turns        turns
	door         door
	heard        atomic.Pointer[func() []string]
}

// OpenDirectory claims the data directory of a daemon that is not running, and reads nothing in it.
func OpenDirectory(role api.Role, config Config) (*Daemon, error) {
	d := &Daemon{Config: config, Role: role}
	d.credentials.stored = &api.Credentials{}
	if err := d.lockDataDir(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Open claims the data directory, port and socket, or says in one line which is taken.
func Open(role api.Role, config Config) (_ *Daemon, err error) {
	if err := api.CheckName("the name", config.Name); err != nil {
		return nil, fmt.Errorf("%w: choose another with --name", err)
	}
	d := &Daemon{Config: config, Role: role}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	if err := d.lockDataDir(); err != nil {
		return nil, err
	}
	if err := d.loadCredentials(); err != nil {
		return nil, err
	}
	if err := d.listen(); err != nil {
		return nil, err
	}
	if d.Private && role == api.Role_ROLE_AGENT {
		return d, nil
	}
	return d, d.listenOnSocket()
}

// Close gives up all that Open claimed.
func (d *Daemon) Close() {
	d.transports.close()
	for _, listener := range []net.Listener{d.socket, d.Listener} {
		if listener != nil {
			_ = listener.Close()
		}
	}
	if d.lock != nil {
		_ = d.lock.Close()
	}
}

func (d *Daemon) lockDataDir() error {
	// Others may pass through, to a socket that is kept here. Every file is private.
	if err := os.MkdirAll(d.DataDir, 0o711); err != nil {
		return fmt.Errorf("cannot make the data directory: %w: run as root, or choose another with --data-dir", err)
	}
	d.lock = flock.New(filepath.Join(d.DataDir, "lock"))
	locked, err := d.lock.TryLock()
	if err != nil {
		return fmt.Errorf("cannot lock the data directory: %w: choose another with --data-dir", err)
	} else if !locked {
		return fmt.Errorf("the data directory %s is locked by another batchd: stop that one, or choose another --data-dir", d.DataDir)
	}
	return nil
}

func (d *Daemon) listen() error {
	port := ServerPort
	if d.Role == api.Role_ROLE_AGENT {
		port = AgentPort
	}
	bind := WithPort(d.Bind, port)
	listener, err := net.Listen("tcp", bind)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("the port %s is in use: stop what holds it, or choose another with --bind", bind)
	} else if err != nil {
		return fmt.Errorf("--bind %s: %w", bind, err)
	}
	d.Listener = listener
	bound := listener.Addr().(*net.TCPAddr)
	host, portText, err := net.SplitHostPort(WithPort(d.Advertise, bound.Port))
	if err != nil {
		return fmt.Errorf("--advertise: %w", err)
	}
	switch {
	case host != "":
	case bound.IP.IsUnspecified():
		host = ownAddress(d.Join)
	default:
		host = bound.IP.String()
	}
	d.Address = net.JoinHostPort(host, portText)
	return nil
}

// WithPort gives an address a port if it has none. A bare number is a port.
func WithPort(address string, port int) string {
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		return ":" + address
	}
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(port))
}

// ownAddress is the interface address that leads to a server, else the one that
// the host's name stands for, else the first that others could reach.
func ownAddress(servers []string) string {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	for _, server := range servers {
		// Connecting a UDP socket chooses a route, and sends nothing.
		if conn, err := new(net.Dialer).DialContext(ctx, "udp", WithPort(server, ServerPort)); err == nil {
			_ = conn.Close()
			if ip := conn.LocalAddr().(*net.UDPAddr).IP; ip.IsGlobalUnicast() {
				return ip.String()
			}
		}
	}
	name, _ := os.Hostname()
	named, _ := net.DefaultResolver.LookupIP(ctx, "ip", name)
	addresses, _ := net.InterfaceAddrs()
	var first net.IP
	for _, address := range addresses {
		network, ok := address.(*net.IPNet)
		if !ok || !network.IP.IsGlobalUnicast() {
			continue
		}
		for _, ip := range named {
			if ip.Equal(network.IP) {
				return ip.String()
			}
		}
		if first == nil {
			first = network.IP
		}
	}
	if first == nil {
		return "127.0.0.1"
	}
	return first.String()
}

// BootID changes whenever this machine starts.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
