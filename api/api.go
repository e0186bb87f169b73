// Package api is the schema of everything that batchd sends or stores, with the
// small pure functions that read it. It holds no rule of scheduling and does no I/O.
package api

//go:generate buf generate

import (
	"fmt"
	"runtime/debug"
	"strings"
	"time"
)

// Format numbers the layout of the Raft log, snapshots, the history, the
// supervisor's journal and credentials.
const Format = 1

// CheckFormat refuses stored data that a newer batchd wrote. what names the data.
func CheckFormat(what string, format uint32) error {
	switch {
	case format == 0:
		return fmt.Errorf("%s has no format number: it is damaged or not batchd's", what)
	case format > Format:
		return NewerFormatError{what, format}
	}
	return nil
}

// NewerFormatError is stored data that only a newer batchd can read.
type NewerFormatError struct {
	What   string
	Format uint32
}

func (e NewerFormatError) Error() string {
	return fmt.Sprintf("%s has format %d, but this batchd reads only up to format %d: run a newer batchd", e.What, e.Format, Format)
}

// Limits on what a request may hold.
const (
	MaxScriptBytes  = 4 << 20
	MaxEnvBytes     = 2 << 20
	MaxPolicyBytes  = 16 << 20
	MaxArrayMembers = 10_000_000
	MaxChunks       = 100_000
	MaxDependencies = 100_000
	MaxNodeGPUs     = 64
	MaxNameBytes    = 256
	// MaxListedCPUs and MaxListedFeatures bound what the policy says of one node.
	MaxListedCPUs     = 1 << 16
	MaxListedFeatures = 100
	// MaxQueuedBytes bounds the different scripts and environments of one user's unfinished jobs.
	MaxQueuedBytes = 2 << 30
	// MaxMessageBytes bounds any one message on the wire.
	MaxMessageBytes = 64 << 20
)

const (
	// HeartbeatInterval is the longest that either end of a stream stays silent.
	HeartbeatInterval = time.Second
	// SilenceTimeout is how long a silent stream is believed.
	SilenceTimeout = 3500 * time.Millisecond
	// MaxRetry is the longest that a client repeats one call.
	MaxRetry = 10 * time.Minute
)

// Version is this binary's version.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

// Word is the role as users write it: server or agent.
func (r Role) Word() string {
	return strings.ToLower(strings.TrimPrefix(r.String(), "ROLE_"))
}

// Host names a daemon as role/name, since a server and an agent may share a name.
func Host(role Role, name string) string { return role.Word() + "/" + name }

// HostName is the name in a role/name.
func HostName(host string) string { return host[strings.IndexByte(host, '/')+1:] }
