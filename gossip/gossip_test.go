package gossip

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

// observer keeps the last word on each host.
type observer struct{ words sync.Map }

func (o *observer) onChange(host string, alive bool, health *api.Health) {
	o.words.Store(host, fmt.Sprintf("%t %d %.4s", alive, health.GetSequence(), health.GetBusy()))
}

func (o *observer) await(t *testing.T, host, want string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		got, _ := o.words.Load(host)
		if got == want {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s is %q, want %q", host, got, want)
		}
	}
}

// listen holds a gossip port, and gives the daemon address that goes with it.
func listen(t *testing.T) (net.Listener, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, fmt.Sprintf("localhost:%d", listener.Addr().(*net.TCPAddr).Port-1)
}

func configure(t *testing.T, host string, seeds ...string) Config {
	listener, address := listen(t)
	_ = listener.Close()
	return Config{
		Host: host, Bind: address, Advertise: address, Key: bytes.Repeat([]byte{1}, 32),
		Seeds: func() []string { return seeds }, Log: slog.New(slog.DiscardHandler),
	}
}

func start(t *testing.T, config Config) *Member {
	member, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(member.Close)
	return member
}

func TestHealthDeathAndReturnReachALateServer(t *testing.T) {
	var seen observer
	head := configure(t, "server/head")
	head.OnChange = seen.onChange
	agent := start(t, configure(t, "agent/n1", head.Advertise))
	agent.SetHealth(&api.Health{Sequence: 1})
	start(t, head)
	seen.await(t, "agent/n1", "true 1 ")

	agent.SetHealth(&api.Health{Sequence: 2, Busy: strings.Repeat("long", 1000)})
	seen.await(t, "agent/n1", "true 2 long")
	agent.Close()
	seen.await(t, "agent/n1", "false 2 long")

	start(t, configure(t, "agent/n1", head.Advertise)).SetHealth(&api.Health{Sequence: 3})
	seen.await(t, "agent/n1", "true 3 ")
}

func TestAgentRejoinsARestartedServer(t *testing.T) {
	var before, after, byAgent observer
	head := configure(t, "server/head")
	head.OnChange = before.onChange
	server := start(t, head)
	agent := configure(t, "agent/n1", head.Advertise)
	agent.OnChange = byAgent.onChange
	start(t, agent)
	before.await(t, "agent/n1", "true 0 ")
	server.Close()
	byAgent.await(t, "server/head", "false 0 ")

	head.OnChange = after.onChange
	start(t, head)
	after.await(t, "agent/n1", "true 0 ")
}

func TestAnotherKeyCannotJoin(t *testing.T) {
	head := configure(t, "server/head")
	server := start(t, head)
	stranger := configure(t, "agent/n1")
	stranger.Key = bytes.Repeat([]byte{2}, 32)
	if err := start(t, stranger).join(t.Context(), head.Advertise); err == nil || server.list.NumMembers() != 1 {
		t.Fatalf("joined with another key: %v", err)
	}
}

func TestPortInUse(t *testing.T) {
	config := configure(t, "agent/n1")
	_, config.Bind = listen(t)
	if _, err := Start(config); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Fatalf("got %v", err)
	}
}
