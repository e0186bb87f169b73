package server

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/server/damage"
	"github.com/batchd/batchd/server/raftlog"
)

const (
	// electionTimeout keeps the slowest failover under two seconds.
	electionTimeout = 400 * time.Millisecond
	raftIOTimeout   = 10 * time.Second
	cachedEntries   = 256
	// typicalEntryBytes turns the snapshot threshold into a number of entries to keep for slow followers.
	typicalEntryBytes = 16 << 10
	// leaderWait is how long a call waits for an election before its client is told to try again.
	leaderWait = time.Second
)

// consensus is Raft with its stores and its transport. A server's Raft ID is its
// key's, so one that lost its disk comes back as a stranger.
type consensus struct {
	*raft.Raft
	self    raft.ServerID
	store   *raftlog.Store
	streams *streamLayer
	// leadership carries Raft's word that this server has gained or lost the lead.
	leadership chan bool

	mu sync.Mutex
	// reign ends whenever the leader changes.
	reign    context.Context
	endReign context.CancelFunc
}

// openStores comes before enrolment, so an identity without a log means that the log was lost.
func openStores(daemon *host.Daemon) (*consensus, error) {
	dir := filepath.Join(daemon.DataDir, raftName)
	if daemon.Identity != nil && !raftlog.Exists(dir) {
		return nil, damage.Errorf(raftlog.LogPath(dir), "it is missing")
	}
	store, err := raftlog.Open(dir, daemon.Log)
	if err != nil {
		return nil, err
	}
	c := &consensus{store: store, leadership: make(chan bool, 64)}
	c.reign, c.endReign = context.WithCancel(context.Background())
	return c, nil
}

func (c *consensus) start(daemon *host.Daemon, replica *replica, settings Config) error {
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: raftLog{settings.Log}, DisableTime: true})
	c.self, c.streams = raft.ServerID(daemon.Identity.KeyID), newStreamLayer(daemon)
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NotifyCh = c.self, logger, c.leadership
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout+1, electionTimeout+1, electionTimeout
	config.SnapshotThreshold, config.TrailingLogs = math.MaxUint64, max(1, settings.SnapshotBytes/typicalEntryBytes)
	config.MaxAppendEntries = 16

	snapshots := c.store.Snapshots
	logs, err := raft.NewLogCache(cachedEntries, c.store)
	if err != nil {
		return err
	}
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: c.streams, Logger: logger, MaxPool: 3, Timeout: raftIOTimeout, MsgpackUseNewTimeFormat: true,
	})
	if daemon.Founding() != nil {
		alone := raft.Configuration{Servers: []raft.Server{{ID: c.self, Address: transport.LocalAddr()}}}
		if err := raft.BootstrapCluster(config, logs, c.store, snapshots, transport, alone); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	if c.Raft, err = raft.NewRaft(config, replica, logs, c.store, snapshots, transport); err != nil {
		select {
		case err = <-replica.failed:
		default:
		}
		return err
	}
	c.streams.raft.Store(c.Raft)
	c.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			c.newReign()
		}
		return false
	}))
	if voters := c.voters(); len(voters) != 1 || voters[0].ID != c.self {
		return nil
	}
	// A shorter timeout makes Raft look for its leader at once, so a lone server need not wait to elect itself.
	quicker := c.ReloadableConfig()
	quicker.HeartbeatTimeout = electionTimeout
	return c.ReloadConfig(quicker)
}

func (c *consensus) close() {
	if c.streams != nil {
		_ = c.streams.Close()
	}
	if c.store.Stop(); c.Raft != nil {
		_ = c.Shutdown().Error()
	}
	c.endReign()
	_ = c.store.Close()
}

func (c *consensus) members() []raft.Server { return c.GetConfiguration().Configuration().Servers }

func (c *consensus) voters() (voters []raft.Server) {
	for _, member := range c.members() {
		if member.Suffrage == raft.Voter {
			voters = append(voters, member)
		}
	}
	return voters
}

func (c *consensus) newReign() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endReign()
	c.reign, c.endReign = context.WithCancel(context.Background())
}

// leader waits a moment for there to be one.
func (c *consensus) leader(ctx context.Context) (host.Leader, error) {
	for {
		c.mu.Lock()
		reign := c.reign
		c.mu.Unlock()
		if address, id := c.LeaderWithID(); id == c.self {
			return host.Leader{Term: reign}, nil
		} else if id != "" {
			return host.Leader{Address: hostPort(address), Term: reign}, nil
		}
		select {
		case <-reign.Done():
		case <-time.After(leaderWait):
			return host.Leader{}, errNoLeader
		case <-ctx.Done():
			return host.Leader{}, ctx.Err()
		}
	}
}

var errNoLeader = connect.NewError(connect.CodeUnavailable, "there is no leader: more than half of the servers must be up and in touch")

// await bounds a future, which on its own may never end.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// raftLog passes on Raft's errors, but for those that only say that a peer is away.
type raftLog struct{ log *slog.Logger }

func (l raftLog) Write(line []byte) (int, error) {
	text, level := strings.TrimSpace(strings.TrimPrefix(string(line), "[ERROR]")), slog.LevelError
	for _, routine := range []string{"Vote RPC", "heartbeat", "incoming command", "flush response", "ppendEntries", "pipeline", "accept connection"} {
		if strings.Contains(text, routine) {
			level = slog.LevelDebug
		}
	}
	l.log.Log(context.Background(), level, "raft: "+text)
	return len(line), nil
}
