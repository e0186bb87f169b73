// Package agent converges one node on the assignments that the leader streams
// to it, and says when the node is busy. It never decides where a job runs, and
// never ends a job because it is itself stopping.
package agent

import (
	"context"
	"errors"
	"time"

	"github.com/batchd/batchd/api/host"
)

// Config is an agent's settings.
type Config struct {
	host.Config
	// CPUs, GPUs and MemBytes are detected when nil.
	CPUs, GPUs *uint32
	MemBytes   *uint64
	Features   []string
	// The node is busy from a load above MaxLoad until one below IdealLoad. Zero is off.
	MaxLoad, IdealLoad float64
	// HealthCheck is a shell command, run every HealthInterval or else every 10 seconds.
	HealthCheck        string
	HealthInterval     time.Duration
	Prologue, Epilogue string
	// ScratchDir holds each job's TMPDIR.
	ScratchDir string
	// Ephemeral makes Run end every job, and the supervisor, before it returns.
	Ephemeral bool
}

// Run is the agent. It returns nil when ctx ends, and leaves jobs running.
func Run(ctx context.Context, config Config) error {
	return errors.New("this build has no agent")
}
