package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/server"
)

const (
	defaultSkippedIDs = 1_000_000
	maxSkippedIDs     = 1_000_000_000_000
)

func backupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the queue, history, policy and keys, while the cluster runs",
		Long: `Save the queue, the history, the policy and the cluster's keys as they are at
one moment. FILE is replaced only once the backup is whole; - is stdout.
Whoever can read a backup can run anything on the cluster.`,
		Example: `  batchd cluster backup /root/batchd.backup`,
		Args:    needs("the file to write", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] != "-" {
				return backUpToFile(cmd.Context(), a, args[0])
			}
			if isTerminal(os.Stdout) {
				return usagef("a backup is not text: redirect it, or name a file")
			}
			return backUp(cmd.Context(), a, os.Stdout, func() error {
				return errors.New("the backup broke off, so what was written is useless: take it again")
			})
		},
	}
}

func backUpToFile(ctx context.Context, a *app, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file: name one, or - for stdout", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = file.Cleanup() }()
	err = backUp(ctx, a, file, func() error {
		_, err := file.Seek(0, io.SeekStart)
		return errors.Join(err, file.Truncate(0))
	})
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return err
	}
	return host.SyncDir(filepath.Dir(path))
}

// backUp calls rewind before it writes a backup that has had to begin again.
func backUp(ctx context.Context, a *app, to io.Writer, rewind func() error) error {
	c, err := a.dial()
	if err != nil {
		return err
	}
	written, stale := false, false
	return client.Follow(ctx, c, func(ctx context.Context) (api.BatchBackupClientStream, error) {
		stale = written
		return c.Backup(ctx, &api.BackupRequest{})
	}, func(chunk *api.BackupChunk) error {
		if stale {
			if err := rewind(); err != nil {
				return err
			}
		}
		written, stale = true, false
		_, err := to.Write(chunk.Data)
		return err
	})
}

func restoreCommand() *cobra.Command {
	return rescueCommand(&cobra.Command{
		Use:   "restore FILE",
		Short: "Make a server's data directory from a backup",
		Long: `Make a server's data directory from a backup, with every server stopped. That
server becomes the only one. Running jobs go on, job IDs move on by a million,
and nothing starts until batchd cluster resume.`,
		Example: `  batchd cluster restore /root/batchd.backup
  batchd cluster restore --dry-run /root/batchd.backup   check a backup`,
		Args: needs("a backup file", 1, 1),
	}, "the host name", func(ctx context.Context, settings server.Rescue, args []string) (server.Rescued, error) {
		if err := completeConfig(&settings.Config); err != nil {
			return server.Rescued{}, err
		}
		return server.Restore(ctx, settings, args[0])
	})
}

func recoverCommand() *cobra.Command {
	return rescueCommand(&cobra.Command{
		Use:   "recover",
		Short: "Go on from one server, when no majority is left",
		Long: `Go on from what this server has, when more than half of the servers are lost
for good, or the only server's files are damaged. Stop every server first. This
one becomes the only one. Running jobs go on, job IDs move on by a million, and
nothing starts until batchd cluster resume.`,
		Example: `  batchd cluster recover
  batchd cluster recover --dry-run   see how much this server knows`,
		Args: noArguments,
	}, "the one it has", func(ctx context.Context, settings server.Rescue, _ []string) (server.Rescued, error) {
		return server.Recover(ctx, settings)
	})
}

func rescueCommand(cmd *cobra.Command, defaultName string, run func(context.Context, server.Rescue, []string) (server.Rescued, error)) *cobra.Command {
	var settings server.Rescue
	flags := cmd.Flags()
	flags.StringVar(&settings.DataDir, "data-dir", defaultDataDir(api.Role_ROLE_SERVER), "the server's `DIR`")
	flags.StringVar(&settings.Name, "name", "", "the server's `NAME` (default: "+defaultName+")")
	alsoFromEnv(flags, "data-dir", "name")
	flags.Uint64Var(&settings.SkipJobs, "skip-ids", defaultSkippedIDs, "move job IDs on by `N`, at least as many as may have been issued since")
	flags.BoolVar(&settings.DryRun, "dry-run", false, "say what there is, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if settings.SkipJobs < defaultSkippedIDs || settings.SkipJobs > maxSkippedIDs {
			return usagef("--skip-ids %d must be from %d to %d", settings.SkipJobs, defaultSkippedIDs, maxSkippedIDs)
		}
		settings.Log = newLog(slog.LevelError)
		r, err := run(cmd.Context(), settings, args)
		if err != nil {
			return err
		}
		fmt.Printf("cluster %s as it was at %s: log entry %d, last job %d\n", r.Cluster, r.KnownUntil.Format(time.RFC3339), r.Index, r.LastJob)
		for _, loss := range r.Losses {
			notef(os.Stderr, "warning: %s", loss)
		}
		if r.KeptIn != "" {
			notef(os.Stderr, "the files that were replaced are in %s", r.KeptIn)
		}
		if !settings.DryRun {
			notef(os.Stderr, "%s is the only server, and the next job is %d: start it, look through batchd status, then run batchd cluster resume", r.Server, r.NextJob)
		}
		return nil
	}
	return cmd
}
