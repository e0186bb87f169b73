package gossip

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

const (
	firstJoinPause = 100 * time.Millisecond
	lastJoinPause  = 2 * time.Second
	resolveTimeout = 5 * time.Second
	// lonelyAfter is how long a member fails to reach any other before it says so.
	lonelyAfter = 30 * time.Second
)

// stayJoined exchanges state with each seed once, and with all again after a
// server is lost, which is what heals a partition.
func (m *Member) stayJoined(ctx context.Context) {
	joined := map[string]bool{m.config.Advertise: true}
	accompanied, warned := time.Now(), false
	for pause := firstJoinPause; ; pause = min(2*pause, lastJoinPause) {
		var failure error
		for _, seed := range m.config.Seeds() {
			if joined[seed] {
				continue
			}
			if err := m.join(ctx, seed); err != nil {
				failure = err
			} else {
				joined[seed] = true
			}
		}
		if failure == nil || m.list.NumMembers() > 1 {
			accompanied, warned = time.Now(), false
		} else if !warned && time.Since(accompanied) > lonelyAfter && ctx.Err() == nil {
			warned = true
			m.config.Log.Warn("gossip reaches no server: if they are up, open the port above theirs for TCP and UDP", "servers", m.config.Seeds())
		}
		select {
		case <-m.serverLost:
			joined, pause = map[string]bool{m.config.Advertise: true}, firstJoinPause
		default:
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Member) join(ctx context.Context, seed string) error {
	address, err := gossipAddress(ctx, seed)
	if err == nil {
		_, err = m.list.Join([]string{address.String()})
	}
	return err
}

// gossipAddress is where the daemon with that TCP address gossips. No host means every interface.
func gossipAddress(ctx context.Context, daemon string) (netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(daemon)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || port == math.MaxUint16 {
		return netip.AddrPort{}, fmt.Errorf("the port must be from 1 to %d, since gossip takes the next", math.MaxUint16-1)
	}
	if host == "" {
		host = netip.IPv4Unspecified().String()
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	// Like net.Listen, prefer IPv4.
	first := max(0, slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() }))
	return netip.AddrPortFrom(ips[first].Unmap(), uint16(port+1)), nil
}
