package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/batchd/batchd/agent"
	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/server"
)

const ballastBytes = 16 << 20

func daemonCommands(a *app) []*cobra.Command {
	return []*cobra.Command{serverCommand(a), agentCommand(a), localCommand(a)}
}

func serverCommand(a *app) *cobra.Command {
	config := server.Config{Services: files.Register}
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run a head node",
		Long: `Run a head node. The first one makes the cluster, and writes server.token and
agent.token into its data directory. Three servers survive the loss of one.
The same command line restarts a server. Each flag can also be set as
BATCHD_DATA_DIR and so on.`,
		Example: `  batchd server                                          the first head node
  batchd server --join head1 --token-file server.token   each further one`,
		Args: cobra.NoArgs,
	}
	complete := daemonFlags(cmd, a, api.Role_ROLE_SERVER, &config.Config)
	cmd.Flags().Var(sizeValue(&config.SnapshotBytes), "snapshot-bytes", "how much log makes a snapshot due")
	_ = cmd.Flags().MarkHidden("snapshot-bytes")
	allFromEnv(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A server with few jobs has a small heap and much garbage. These pages are never touched, and make collections rarer.
		defer runtime.KeepAlive(make([]byte, ballastBytes))
		return runDaemon(cmd.Context(), complete, func(ctx context.Context) error { return server.Run(ctx, config) })
	}
	return cmd
}

func agentCommand(a *app) *cobra.Command {
	var config agent.Config
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run jobs on this node",
		Long: `Run jobs on this node, and let its users reach the cluster. The same command
line restarts an agent, and running jobs go on meanwhile. Each flag can also be
set as BATCHD_DATA_DIR and so on.`,
		Example: `  batchd agent --join head1 --token-file agent.token
  batchd agent --join head1,head2 --token-file agent.token --feature ib
  batchd agent --join head1 --token-file agent.token --cpus 0   a login node`,
		Args: cobra.NoArgs,
	}
	complete := daemonFlags(cmd, a, api.Role_ROLE_AGENT, &config.Config)
	flags := cmd.Flags()
	checkCapacity := capacityFlags(flags, &config)
	flags.Float64Var(&config.MaxLoad, "max-load", 0, "be busy above this `LOAD`; 0 is off")
	flags.Float64Var(&config.IdealLoad, "ideal-load", 0, "stay busy until below this `LOAD` (default: --max-load)")
	flags.StringVar(&config.HealthCheck, "health-check", "", "a shell `COMMAND`: failing or hanging means busy, and its first line is the reason")
	flags.Var(durationValue(&config.HealthInterval), "health-interval", "how often the health check runs (default 10s)")
	flags.StringVar(&config.Prologue, "prologue", "", "a program to run as root before each job, a `PATH`")
	flags.StringVar(&config.Epilogue, "epilogue", "", "a program to run as root after each job, a `PATH`")
	flags.StringVar(&config.ScratchDir, "scratch-dir", "", "the `DIR` that holds each job's TMPDIR (default: the system's)")
	allFromEnv(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !(config.MaxLoad >= config.IdealLoad && config.IdealLoad >= 0) {
			return usagef("--ideal-load %v must be between 0 and --max-load %v", config.IdealLoad, config.MaxLoad)
		}
		if err := checkCapacity(); err != nil {
			return err
		}
		return runDaemon(cmd.Context(), complete, func(ctx context.Context) error { return agent.Run(ctx, config) })
	}
	return cmd
}

// daemonFlags declares what servers and agents share. The function that it gives fills in the defaults.
func daemonFlags(cmd *cobra.Command, a *app, role api.Role, config *host.Config) (complete func() error) {
	port := map[api.Role]int{api.Role_ROLE_SERVER: host.ServerPort, api.Role_ROLE_AGENT: host.AgentPort}[role]
	flags := cmd.Flags()
	flags.StringVar(&config.DataDir, "data-dir", defaultDataDir(role), "the `DIR` for this daemon's state")
	flags.StringVar(&config.Name, "name", "", "this daemon's `NAME` (default: the host name)")
	flags.StringVar(&config.Bind, "bind", fmt.Sprintf(":%d", port), "the `HOST:PORT` to listen on; gossip takes PORT+1")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which others reach this daemon (default: detected)")
	flags.StringSliceVar(&config.Join, "join", nil, "servers to join, as `ADDR[,ADDR...]`")
	flags.Uint8Var(&config.GossipSlowdown, "gossip-slowdown", 1, "gossip `N` times more slowly")
	_ = flags.MarkHidden("gossip-slowdown")
	flags.StringVar(&config.TokenFile, "token-file", "", "the `FILE` with the join token, needed once")
	return func() error {
		if config.Socket = a.socket; config.Socket == "" {
			config.Socket = client.DefaultSocket(role)
		}
		config.Log = newLog(slog.LevelInfo)
		return completeConfig(config)
	}
}

func defaultDataDir(role api.Role) string { return "/var/lib/batchd/" + role.Word() }

func completeConfig(config *host.Config) (err error) {
	if config.Name == "" {
		if config.Name, err = os.Hostname(); err != nil {
			return err
		}
	}
	// Jobs and the supervisor work in other directories.
	for _, path := range []*string{&config.DataDir, &config.Socket} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	return nil
}

// capacityFlags declares what a node offers. The function that it gives checks the values and leaves the unset ones to detection.
func capacityFlags(flags *pflag.FlagSet, config *agent.Config) (check func() error) {
	cpus := flags.Uint32("cpus", 0, "offer `N` CPUs; 0 makes a login node (default: detected)")
	gpus := flags.Uint32("gpus", 0, "offer `N` GPUs (default: detected)")
	memory := new(uint64)
	flags.Var(sizeValue(memory), "mem", "the memory to offer (default: detected)")
	flags.StringSliceVar(&config.Features, "feature", nil, "a `NAME` that jobs can ask for; repeatable")
	return func() error {
		if flags.Changed("cpus") {
			config.CPUs = cpus
		}
		if flags.Changed("gpus") {
			config.GPUs = gpus
		}
		if flags.Changed("mem") {
			config.MemBytes = memory
		}
		if *gpus > api.MaxNodeGPUs {
			return usagef("--gpus %d is more than the limit of %d", *gpus, api.MaxNodeGPUs)
		}
		for _, feature := range config.Features {
			if feature == "" || len(feature) > api.MaxNameBytes || strings.ContainsFunc(feature, func(r rune) bool { return r <= ' ' }) {
				return usagef("--feature %.300q must be one word of at most %d bytes", feature, api.MaxNameBytes)
			}
		}
		return nil
	}
}

func allFromEnv(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) { alsoFromEnv(flags, flag.Name) })
}

func newLog(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}

// runDaemon runs until a signal asks it to stop. A second signal ends the process at once.
func runDaemon(ctx context.Context, complete func() error, run func(context.Context) error) error {
	if err := complete(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)
	return run(ctx)
}
