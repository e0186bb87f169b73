package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/agent"
	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/server"
)

const exitInterrupted = 130

func localCommand(a *app) *cobra.Command {
	var l localDaemons
	cmd := &cobra.Command{
		Use:   "local [SCRIPT...]",
		Short: "Run a cluster of one on this machine, with no root and no set-up",
		Long: `Run a server and an agent in one process, for you alone.

Given scripts, it runs them on a throw-away cluster, shows their output and
exits with the status of the first that failed. Given none, it stays up and
keeps its queue across restarts, and the other commands find it by themselves.`,
		Example: `  batchd local job.pbs
  batchd local --cpus 4 &
  batchd submit --array 1-100 job.pbs`,
	}
	cmd.Flags().StringVar(&l.config.DataDir, "data-dir", "", "the `DIR` for the queue (default: ~/.local/state/batchd; with scripts, a temporary one)")
	checkCapacity := capacityFlags(cmd.Flags(), &l.agent)
	allFromEnv(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, scripts []string) error {
		if len(scripts) == 0 {
			l.config.DataDir = cmp.Or(l.config.DataDir, client.LocalDir())
			l.config.Socket = cmp.Or(a.socket, client.LocalSocket(l.config.DataDir))
			return runDaemon(cmd.Context(), checkCapacity, func(ctx context.Context) error { return l.run(ctx, stayUp) })
		}
		// BATCHD_SOCKET names some other cluster, which a throw-away one must leave alone.
		if a.socket != os.Getenv("BATCHD_SOCKET") {
			l.config.Socket = a.socket
		}
		return runDaemon(cmd.Context(), checkCapacity, func(ctx context.Context) error { return l.runScripts(ctx, scripts) })
	}
	return cmd
}

// localDaemons is a server and an agent that share a process and talk over loopback.
type localDaemons struct {
	config host.Config
	agent  agent.Config
}

func stayUp(ctx context.Context, c *client.Client) error {
	fmt.Fprintf(os.Stderr, "batchd local is ready on %s; Ctrl-C stops it, and running jobs go on\n", c.Socket)
	<-ctx.Done()
	return nil
}

// run keeps the cluster up for as long as use takes.
func (l *localDaemons) run(parent context.Context, use func(context.Context, *client.Client) error) error {
	// The name is fixed, since a laptop's host name changes and the queue must outlast that.
	l.config.Name, l.config.Bind, l.config.Private, l.config.Log = "localhost", "127.0.0.1:0", true, newLog(slog.LevelError)
	if err := completeConfig(&l.config); err != nil {
		return err
	}
	if err := os.MkdirAll(l.config.DataDir, 0o700); err != nil {
		return fmt.Errorf("cannot make the data directory: %w: choose another with --data-dir", err)
	}
	ctx, stop := context.WithCancel(parent)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	leading := make(chan string, 1)
	head := server.Config{Config: l.config, Services: files.Register, Leading: func(address string) {
		select {
		case leading <- address:
		default:
		}
	}}
	head.DataDir = filepath.Join(l.config.DataDir, "server")
	group.Go(func() error { return server.Run(ctx, head) })
	group.Go(func() error {
		select {
		case address := <-leading:
			l.agent.Config = l.config
			l.agent.DataDir = filepath.Join(l.config.DataDir, "agent")
			l.agent.Join, l.agent.TokenFile = []string{address}, server.TokenPath(head.DataDir, api.Role_ROLE_AGENT)
			group.Go(func() error { return agent.Run(ctx, l.agent) })
		case <-ctx.Done():
			return nil
		}
		defer stop()
		c, err := dialWhenReady(ctx, l.config.Socket)
		if err == nil {
			err = use(ctx, c)
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	return group.Wait()
}

// dialWhenReady waits for the node, so that a request that is too large for it is refused and does not wait.
func dialWhenReady(ctx context.Context, socket string) (*client.Client, error) {
	c, err := client.Dial(socket)
	for ; err == nil; time.Sleep(time.Millisecond) {
		var list *api.ListNodesResponse
		if list, err = client.Call(ctx, c, c.ListNodes, &api.ListNodesRequest{}); len(list.GetNodes()) > 0 && list.Nodes[0].State != "suspect" {
			break
		}
	}
	return c, err
}

func (l *localDaemons) runScripts(ctx context.Context, scripts []string) error {
	requests := make([]*api.SubmitRequest, len(scripts))
	for i, script := range scripts {
		var err error
		if requests[i], err = readScriptRequest(script); err != nil {
			return err
		}
		if requests[i].Spec.Hold {
			return fmt.Errorf("%s asks to be held, and nobody could release it on a throw-away cluster: remove its -h", script)
		}
	}
	dir, err := throwAwayDir(l.config.DataDir)
	if err != nil {
		return err
	}
	l.config.DataDir, l.config.Socket, l.agent.Ephemeral = dir, cmp.Or(l.config.Socket, client.LocalSocket(dir)), true
	status := exitInterrupted
	err = l.run(ctx, func(ctx context.Context, c *client.Client) error {
		result, err := runRequests(ctx, c, requests, dir)
		if ctx.Err() == nil {
			status = result
		}
		return err
	})
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil || status == 0 {
		return err
	}
	return exitStatus(status)
}

// throwAwayDir makes a directory in parent, or else in a temporary directory that is short enough for a socket.
func throwAwayDir(parent string) (string, error) {
	const prefix = "batchd-local-"
	if parent != "" {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
	} else if len(client.LocalSocket(filepath.Join(os.TempDir(), prefix+"4294967295"))) > host.MaxSocketPath {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, prefix)
}

// runRequests submits all the jobs, then shows their output one after another.
func runRequests(ctx context.Context, c *client.Client, requests []*api.SubmitRequest, dir string) (status int, err error) {
	ids := make([]string, len(requests))
	for i, request := range requests {
		// Every run begins at job 1, so a default name in the user's directory would be an earlier run's file.
		if spec := request.Spec; spec.Output == "" {
			spec.Output = dir + "/"
		}
		response, err := client.Call(ctx, c, c.Submit, request)
		if err != nil {
			return 0, err
		}
		for _, warning := range response.Warnings {
			fmt.Fprintf(os.Stderr, "batchd: warning: %s\n", warning)
		}
		ids[i] = strconv.FormatUint(response.Number, 10)
	}
	for _, id := range ids {
		job, err := followOutput(ctx, c, id, os.Stdout, os.Stderr)
		if err != nil {
			return 0, err
		}
		status = cmp.Or(status, steps.StatusOf(job))
	}
	return status, nil
}
