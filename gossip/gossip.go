// Package gossip tells daemons who is alive and who is busy, through an
// encrypted memberlist. What it says is advice: it never ends a job, and never
// enters the Raft log.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const (
	// leaveTimeout covers one round of gossip.
	leaveTimeout = 120 * time.Millisecond
	// maxBusyBytes keeps the metadata under the 512 bytes at which memberlist panics.
	maxBusyBytes = 400
)

// Config describes one member.
type Config struct {
	// Host is the daemon's role/name.
	Host string
	// Bind and Advertise are HOST:PORT of the daemon's TCP port. Gossip takes PORT+1.
	Bind, Advertise string
	Key             []byte
	// Slowdown, above 1, multiplies every interval and timeout.
	Slowdown uint8
	// Seeds gives the servers' TCP addresses.
	Seeds func() []string
	// OnChange hears of other members' arrivals, deaths and changes of health.
	// health is nil for a member that has stated none. OnChange may be nil, and must not block.
	OnChange func(host string, alive bool, health *api.Health)
	Log      *slog.Logger
}

// Member is a daemon's place in the gossip.
type Member struct {
	config Config
	list   *memberlist.Memberlist
	health atomic.Pointer[api.Health]
	// addresses maps each host that has been heard of to its last TCP address.
	addresses sync.Map
	// servers holds the same for the servers that are alive.
	servers sync.Map
	// changed and serverLost each hold at most one wake-up.
	changed, serverLost chan struct{}
	stop                context.CancelFunc
	workers             sync.WaitGroup
	closing             sync.Once
}

// Start takes the gossip port, and joins the seeds in the background.
func Start(config Config) (*Member, error) {
	if len(config.Key) == 0 {
		return nil, errors.New("gossip needs the cluster's key")
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Member{config: config, changed: make(chan struct{}, 1), serverLost: make(chan struct{}, 1), stop: stop}
	if err := m.create(ctx); err != nil {
		stop()
		return nil, err
	}
	m.workers.Go(func() { m.stayJoined(ctx) })
	m.workers.Go(func() { m.announce(ctx) })
	return m, nil
}

func (m *Member) create(ctx context.Context) error {
	bind, err := gossipAddress(ctx, m.config.Bind)
	if err != nil {
		return fmt.Errorf("--bind %s: %w", m.config.Bind, err)
	}
	advertise, err := gossipAddress(ctx, m.config.Advertise)
	if err != nil {
		return fmt.Errorf("--advertise %s: %w", m.config.Advertise, err)
	}
	logger := log.New(debugLog{m.config.Log}, "", 0)
	port, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
		BindAddrs: []string{bind.Addr().String()}, BindPort: int(bind.Port()), Logger: logger,
	})
	// memberlist passes on only the text of the system's error.
	if err != nil && strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) {
		return fmt.Errorf("the gossip port %d, one above that of --bind, is in use: stop what holds it, or choose another with --bind", bind.Port())
	} else if err != nil {
		return fmt.Errorf("gossip: %w", err)
	}
	c := memberlist.DefaultLANConfig()
	c.Name, c.SecretKey, c.Logger = m.config.Host, m.config.Key, logger
	c.Transport = transport{port, ctx}
	c.BindPort, c.AdvertiseAddr, c.AdvertisePort = int(bind.Port()), advertise.Addr().String(), int(advertise.Port())
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = 500*time.Millisecond, 200*time.Millisecond, 100*time.Millisecond
	c.SuspicionMult, c.PushPullInterval, c.TCPTimeout = 3, 10*time.Second, 3*time.Second
	for _, d := range []*time.Duration{&c.ProbeInterval, &c.ProbeTimeout, &c.GossipInterval, &c.PushPullInterval, &c.TCPTimeout} {
		*d *= time.Duration(max(m.config.Slowdown, 1))
	}
	// Certificates keep names unique, so a dead member may return at once from another address.
	c.DeadNodeReclaimTime = time.Nanosecond
	c.Delegate, c.Events = delegate{m}, delegate{m}
	if m.list, err = memberlist.Create(c); err != nil {
		_ = port.Shutdown()
		return fmt.Errorf("gossip: %w", err)
	}
	return nil
}

// SetHealth tells the other members of this one's health. It never blocks.
func (m *Member) SetHealth(health *api.Health) {
	busy := health.Busy[:min(len(health.Busy), maxBusyBytes)]
	m.health.Store(&api.Health{Sequence: health.Sequence, Busy: strings.ToValidUTF8(busy, ""), Quarantined: health.Quarantined})
	wake(m.changed)
}

// Address is where the daemon role/name was last heard to listen, or empty if it never was.
func (m *Member) Address(host string) string {
	heard, _ := m.addresses.Load(host)
	address, _ := heard.(string)
	return address
}

// Servers gives the addresses of the live servers, by which daemons find one that has moved.
func (m *Member) Servers() (addresses []string) {
	for _, address := range m.servers.Range {
		addresses = append(addresses, address.(string))
	}
	return addresses
}

func (m *Member) announce(ctx context.Context) {
	for {
		select {
		case <-m.changed:
			// The update is queued at once. The timeout only spares the wait until it has spread.
			_ = m.list.UpdateNode(time.Nanosecond)
		case <-ctx.Done():
			return
		}
	}
}

// Close says goodbye and gives up the port.
func (m *Member) Close() {
	m.closing.Do(func() {
		m.stop()
		m.workers.Wait()
		_ = m.list.Leave(leaveTimeout)
		_ = m.list.Shutdown()
	})
}

func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// delegate runs under memberlist's lock, and so never calls back into it.
type delegate struct{ *Member }

func (d delegate) NodeMeta(int) []byte {
	meta, _ := proto.Marshal(d.health.Load())
	return meta
}

func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

func (d delegate) NotifyJoin(node *memberlist.Node)   { d.notify(node, true) }
func (d delegate) NotifyUpdate(node *memberlist.Node) { d.notify(node, true) }

func (d delegate) NotifyLeave(node *memberlist.Node) {
	if isServer(node) {
		wake(d.serverLost)
	}
	d.notify(node, false)
}

func isServer(node *memberlist.Node) bool {
	return strings.HasPrefix(node.Name, api.Host(api.Role_ROLE_SERVER, ""))
}

func (d delegate) notify(node *memberlist.Node, alive bool) {
	d.addresses.Store(node.Name, net.JoinHostPort(node.Addr.String(), strconv.Itoa(int(node.Port)-1)))
	if !alive {
		d.servers.Delete(node.Name)
	} else if isServer(node) {
		d.servers.Store(node.Name, d.Address(node.Name))
	}
	if d.config.OnChange == nil || node.Name == d.config.Host {
		return
	}
	health := new(api.Health)
	if len(node.Meta) == 0 || proto.Unmarshal(node.Meta, health) != nil {
		health = nil
	}
	d.config.OnChange(node.Name, alive, health)
}

// transport ends its connections with ctx, since a join cannot otherwise be interrupted.
type transport struct {
	*memberlist.NetTransport
	ctx context.Context
}

func (t transport) DialAddressTimeout(address memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(t.ctx, "tcp", address.Addr)
	if err != nil {
		return nil, err
	}
	return boundConn{conn, context.AfterFunc(t.ctx, func() { _ = conn.Close() })}, nil
}

type boundConn struct {
	net.Conn
	release func() bool
}

func (c boundConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// debugLog demotes memberlist's lines: even its errors are mostly of members that came or went.
type debugLog struct{ log *slog.Logger }

func (l debugLog) Write(line []byte) (int, error) {
	l.log.Debug(strings.TrimSpace(string(line)))
	return len(line), nil
}
