// Package torque is Torque's commands, and the plumbing that Maui's share with
// them. Each parses, calls and prints; the formats are in pbs, and no rule about jobs lives here.
package torque

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/cmd/console"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

// Commands are Torque's commands.
func Commands() []Command {
	return []Command{
		{"qsub", qsubUsage, qsub},
		{"qstat", qstatUsage, qstat},
		{"qselect", qselectUsage, qselect},
		{"qdel", "[-t range] {job... | all}", qdel},
		{"qhold", "[-h holds] [-t range] job...", qhold},
		{"qrls", "[-h holds] [-t range] job...", qrls},
		{"qalter", qalterUsage, qalter},
		{"qmove", "queue job...", qmove},
		{"qrerun", "job...", qrerun},
		{"qrun", "[-H host[+host...]] [-a] job...", qrun},
		{"qsig", "[-s signal] job...", qsig},
		{"tracejob", "[-v] job...", tracejob},
		{"pbsnodes", pbsnodesUsage, pbsnodes},
		{"pbsdsh", pbsdshUsage, pbsdsh},
		{"qmgr", qmgrUsage, runQmgr},
		queueSwitch("qenable", "enabled", "True"), queueSwitch("qdisable", "enabled", "False"),
		queueSwitch("qstart", "started", "True"), queueSwitch("qstop", "started", "False"),
	}
}

// Command is what the binary does when it is called by Name.
type Command struct {
	Name string
	// Usage is what follows the name in the usage line.
	Usage string
	// Run's error is reported as by Call.Fail.
	Run func(ctx context.Context, c *Call) error
}

const (
	outputBuffer = 64 << 10
	// restartWait is how long a daemon that has no socket is awaited, since a script may take any failure for a job's end.
	restartWait = 5 * time.Second
)

// Call is one run of a command.
type Call struct {
	steps.Voice
	Args []string
	// Out is standard output. It is flushed at the end and before each error, and a failure to write it fails the command.
	Out *bufio.Writer

	usage  string
	status int
	client *client.Client
	site   *api.Site
	// environments are those of the page that EachJob is passing on, by hash.
	environments map[string][]byte
}

// Main runs a command line and gives its exit status.
func (command Command) Main(args []string) int {
	c := &Call{Voice: steps.Voice(command.Name), Args: args, Out: bufio.NewWriterSize(os.Stdout, outputBuffer), usage: "usage: " + command.Name + " " + command.Usage}
	// A listing streams through a tiny heap, which would otherwise be collected every few pages.
	debug.SetGCPercent(400)
	run := command.Run
	switch {
	case slices.Equal(args, []string{"--version"}):
		run = printVersion
	case slices.Equal(args, []string{"--help"}):
		run = printUsage
	}
	err := run(context.Background(), c)
	c.Fail(cmp.Or(err, c.Out.Flush()))
	return c.status
}

func printUsage(_ context.Context, c *Call) error {
	_, err := fmt.Fprintln(c.Out, c.usage)
	return err
}

// printVersion shows the dialect, since programs choose their commands by it.
func printVersion(ctx context.Context, c *Call) error {
	label := "Version: "
	if _, err := client.Dial(os.Getenv("BATCHD_SOCKET")); err == nil {
		site, err := c.Site(ctx)
		if err != nil {
			return err
		}
		if site.PbsPro {
			label = "pbs_version = PBSPro_"
		}
	}
	_, err := fmt.Fprintln(c.Out, label+pbs.Version())
	return err
}

// Client connects, once, to this host's daemon. BATCHD_SOCKET and BATCHD_TIMEOUT stand for batchd's flags.
func (c *Call) Client() (_ *client.Client, err error) {
	if c.client != nil {
		return c.client, nil
	}
	patience := client.DefaultPatience
	if text := os.Getenv("BATCHD_TIMEOUT"); text != "" {
		if patience, err = units.ParseDuration(text); err != nil {
			return nil, Usagef("BATCHD_TIMEOUT: %w", err)
		}
	}
	if c.client, err = console.DialInJob(os.Getenv("BATCHD_SOCKET"), min(patience, restartWait)); err != nil {
		return nil, unreachable{err}
	}
	c.client.Patience = patience
	return c.client, nil
}

// Ask connects and makes one call, repeated until it is answered:
//
//	Ask(ctx, c, api.BatchClient.ListNodes, request)
func Ask[Request, Response any](ctx context.Context, c *Call, method func(api.BatchClient, context.Context, Request) (Response, error), request Request) (response Response, err error) {
	daemon, err := c.Client()
	if err != nil {
		return response, err
	}
	return client.Call(ctx, daemon, func(ctx context.Context, request Request) (Response, error) { return method(daemon, ctx, request) }, request)
}

// Site gives the cluster's name and dialect. It costs no call during or after EachJob.
func (c *Call) Site(ctx context.Context) (_ *api.Site, err error) {
	if c.site == nil {
		c.site, err = Ask(ctx, c, api.BatchClient.GetSite, &api.GetSiteRequest{})
	}
	return c.site, err
}

// EachJob streams a listing.
func (c *Call) EachJob(ctx context.Context, request *api.ListJobsRequest, each func(*api.Job) error) error {
	daemon, err := c.Client()
	if err != nil {
		return err
	}
	return daemon.EachPage(ctx, request, func(page *api.JobPage) error {
		c.site, c.environments = page.Site, make(map[string][]byte, len(page.Environments))
		for _, blob := range page.Environments {
			c.environments[string(blob.Hash)] = blob.Data
		}
		for _, job := range page.Jobs {
			if err := each(job); err != nil {
				return err
			}
		}
		return nil
	})
}
