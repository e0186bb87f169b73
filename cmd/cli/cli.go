// Package cli is the batchd commands. Each parses, calls and prints; no rule about jobs lives here.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
)

const (
	exitFailure  = 1
	exitUsage    = 2
	exitNoAnswer = 75
)

// exitStatus ends a command with that status and no message.
type exitStatus = steps.ExitStatus

// usageError is a command line that makes no sense, whatever the cluster's state.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app holds the flags that every command takes.
type app struct {
	socket  string
	timeout time.Duration
	// links are the other names that the binary answers to.
	links []string
}

// dial connects to this host's daemon.
func (a *app) dial() (*client.Client, error) {
	c, err := client.Dial(a.socket)
	if err == nil {
		c.Patience = a.timeout
	}
	return c, err
}

// Main runs a command line and gives its exit status. links are the names that batchd links makes.
func Main(args, links []string) int {
	a := &app{timeout: client.DefaultPatience, links: links}
	root := newRoot(a, args)
	// cobra reports wrong flags, arguments and commands before it runs this.
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := flagsFromEnv(cmd.Flags())
		if err == nil && a.timeout <= 0 {
			err = errors.New("--timeout must be more than 0")
		}
		understood = err == nil
		return err
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if _, ok := errors.AsType[usageError](err); ok || !understood {
		notef(os.Stderr, "%s (see %s --help)", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())
		return exitUsage
	}
	if errors.Is(err, client.ErrNoAnswer) {
		notef(os.Stderr, "%s; the outcome is unknown", err)
		return exitNoAnswer
	}
	notef(os.Stderr, "%s", client.Message(err))
	return exitFailure
}

// newRoot has the command that args name, or else all.
func newRoot(a *app, args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "batchd",
		Short: "Run batch jobs on a cluster",
		Example: `  batchd local job.pbs     run a script here, with no set-up
  batchd submit job.pbs    queue it on the cluster
  batchd status            see what is running and why the rest waits`,
		Version:       api.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	wrapFlagHelp(root)
	flags := root.PersistentFlags()
	flags.StringVar(&a.socket, "socket", "", "the unix socket of this host's daemon, a `PATH`")
	flags.Var(durationValue(&a.timeout), "timeout", "wait this long for a reply, 10m at most")
	alsoFromEnv(flags, "socket", "timeout")
	for _, group := range []struct {
		title    string
		commands func(*app) []*cobra.Command
	}{
		{"Jobs:", submitCommands}, {"Jobs:", taskCommands}, {"Jobs:", jobCommands}, {"Cluster:", adminCommands}, {"Daemons:", daemonCommands},
	} {
		if !root.ContainsGroup(group.title) {
			root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		}
		commands := group.commands(a)
		for _, cmd := range commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
		// Making every command's flags would be a tenth of the cost of a submission.
		if len(args) > 0 && slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == args[0] }) {
			break
		}
	}
	return root
}

// wrapFlagHelp keeps the list of flags within 80 columns.
func wrapFlagHelp(root *cobra.Command) {
	const columns = 80
	usage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		var text strings.Builder
		out, flags := cmd.OutOrStderr(), cmd.LocalFlags()
		cmd.SetOut(&text)
		err := usage(cmd)
		cmd.SetOut(out)
		fmt.Fprint(out, strings.Replace(text.String(), flags.FlagUsages(), flags.FlagUsagesWrapped(columns), 1))
		return err
	})
}

const envAnnotation = "env"

// alsoFromEnv lets BATCHD_DATA_DIR stand for --data-dir, and so on.
func alsoFromEnv(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, envAnnotation, []string{"BATCHD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))})
	}
}

func flagsFromEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[envAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
				if err = flags.Set(flag.Name, value); err != nil {
					err = fmt.Errorf("%s: %w", variable, err)
				}
			}
		}
	})
	return err
}
