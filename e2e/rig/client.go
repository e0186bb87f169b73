package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Client runs commands as one user. Its methods give changed copies.
type Client struct {
	Account
	cluster *Cluster
	via     *Daemon
	env     []string
	stdin   string
}

// As gives a client for an account.
func (c *Cluster) As(account Account) Client { return Client{Account: account, cluster: c} }

// Via sends commands to that daemon's socket. Otherwise they go to the first server that is running.
func (u Client) Via(d *Daemon) Client {
	u.via = d
	return u
}

// Env adds NAME=value settings to the commands' environment.
func (u Client) Env(settings ...string) Client {
	u.env = slices.Concat(u.env, settings)
	return u
}

// Stdin gives the commands their input.
func (u Client) Stdin(text string) Client {
	u.stdin = text
	return u
}

func (u Client) socket() string {
	if u.via != nil {
		return u.via.Socket
	}
	for _, server := range u.cluster.Servers {
		if server.wanted && !server.paused {
			return server.Socket
		}
	}
	// Naming no socket would reach a real batchd on this machine.
	return u.cluster.Path("none.sock")
}

// Command prepares any program to run as the user, in the work directory. "batchd" and its links, such as "qsub", are the built ones.
func (u Client) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	c := u.cluster
	if built := filepath.Join(filepath.Dir(c.binary), program); exists(built) {
		program = built
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.SysProcAttr, cmd.WaitDelay = c.Work, u.attributes(), 5*time.Second
	cmd.Env = slices.Concat(c.environment(u.Account), []string{"BATCHD_SOCKET=" + u.socket()}, u.env)
	if u.stdin != "" {
		cmd.Stdin = strings.NewReader(u.stdin)
	}
	return cmd
}

// Result is how a command ended. Exit is -1 if it did not start, or was killed.
type Result struct {
	Args           []string
	Exit           int
	Stdout, Stderr string
}

func (r Result) String() string {
	return fmt.Sprintf("%q: exit %d\nstdout: %s\nstderr: %s", r.Args, r.Exit, r.Stdout, r.Stderr)
}

// Exec runs any program. It never fails the test, so any goroutine may call it on a client with Via.
func (u Client) Exec(program string, args ...string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := u.Command(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() < 0 {
		fmt.Fprintln(&stderr, "rig:", err)
	}
	return Result{append([]string{program}, args...), cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Try is Exec for a batchd command.
func (u Client) Try(args ...string) Result { return u.Exec("batchd", args...) }

// Run runs a batchd command that must succeed, and gives its output without the last newline.
func (u Client) Run(args ...string) string {
	u.cluster.t.Helper()
	return u.Output("batchd", args...)
}

// Output is Run for any program, such as qsub.
func (u Client) Output(program string, args ...string) string {
	u.cluster.t.Helper()
	result := u.Exec(program, args...)
	if result.Exit != 0 {
		u.cluster.t.Fatalf("as %s: %s", u.Name, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// Submit queues a shell script and gives the job's ID.
func (u Client) Submit(script string, flags ...string) string {
	u.cluster.t.Helper()
	return u.Stdin("#!/bin/sh\n" + script + "\n").Run(slices.Concat([]string{"submit"}, flags, []string{"-"})...)
}

// JSON runs a batchd listing and decodes it.
func JSON[V any](u Client, args ...string) (value V) {
	u.cluster.t.Helper()
	out := u.Run(slices.Concat(args, []string{"--json"})...)
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		u.cluster.t.Fatalf("batchd %q: %v in %s", args, err, out)
	}
	return value
}
