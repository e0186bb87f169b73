package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/fsm/policy"
)

// starterPolicy means the same as the empty policy, and is something to edit.
const starterPolicy = `# Edit this, then run: batchd config apply FILE

default_queue = "batch"
# operators = ["alice"]

[queue.batch]
# default = { walltime = "1h" }
# max = { walltime = "7d", nodes = 64 }
`

func configCommand(a *app) *cobra.Command {
	var asJSON bool
	show := &cobra.Command{
		Use:     "show",
		Short:   "Print the policy in force",
		Example: `  batchd config show > policy.toml`,
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			current, err := currentPolicy(cmd.Context(), a)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printPolicyJSON(current)
			}
			return printFile(os.Stdout, current.Text)
		},
	}
	check := withPolicyFile(&cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a policy file, with no cluster",
		Example: `  batchd config check policy.toml
  batchd config check --json policy.toml     how it was read`,
	}, func(_ context.Context, name string, p *api.Policy) error {
		if asJSON {
			return printPolicyJSON(p)
		}
		_, err := fmt.Printf("%s is valid: %s\n", printable(name), policySummary(p))
		return err
	})
	jsonFlag(show, &asJSON)
	jsonFlag(check, &asJSON)
	return parentOf(&cobra.Command{Use: "config", Short: "Show, check and change the policy"},
		show,
		check,
		withPolicyFile(&cobra.Command{
			Use:     "diff [FILE]",
			Short:   "Show what applying a policy file would change",
			Example: `  batchd config diff policy.toml`,
		}, a.diffPolicy),
		withPolicyFile(&cobra.Command{
			Use:   "apply [FILE]",
			Short: "Replace the policy, whole and at once",
			Example: `  batchd config apply policy.toml
  generate-policy | batchd config apply -`,
		}, a.applyPolicy))
}

func currentPolicy(ctx context.Context, a *app) (*api.Policy, error) {
	current, err := ask(ctx, a, api.BatchClient.GetPolicy, &api.GetPolicyRequest{})
	if err == nil {
		current.Text = cmp.Or(current.Text, starterPolicy)
	}
	return current, err
}

func (a *app) diffPolicy(ctx context.Context, name string, next *api.Policy) error {
	current, err := currentPolicy(ctx, a)
	if err != nil {
		return err
	}
	changes := diff.Diff("in force", []byte(current.Text), name, []byte(cmp.Or(next.Text, starterPolicy)))
	if current.Text = next.Text; proto.Equal(current, next) {
		notef(os.Stderr, "no setting would change")
	}
	return printFile(os.Stdout, string(changes))
}

func (a *app) applyPolicy(ctx context.Context, name string, p *api.Policy) error {
	if name == stdinName && p.Text == "" {
		// A failed command at the head of a pipe must not wipe the policy.
		return errors.New("stdin is empty: to go back to the empty policy, apply /dev/null")
	}
	_, err := ask(ctx, a, api.BatchClient.ApplyPolicy, &api.ApplyPolicyRequest{Key: client.NewKey(), Text: p.Text})
	if err == nil {
		notef(os.Stderr, "applied %s: %s", name, policySummary(p))
	}
	return err
}

func policySummary(p *api.Policy) string {
	return fmt.Sprintf("%s, default %s, %s", counted(len(p.Queues), "queue"), p.DefaultQueue, counted(len(p.Operators), "operator"))
}

const stdinName = "stdin"

// withPolicyFile makes cmd read the policy in its argument, or on stdin.
func withPolicyFile(cmd *cobra.Command, run func(ctx context.Context, name string, p *api.Policy) error) *cobra.Command {
	cmd.Args = needs("one file", 0, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && isTerminal(os.Stdin) {
			return usagef("%s needs a policy file, or one on stdin", cmd.Name())
		}
		name, p, err := loadPolicy(args)
		if err != nil {
			return err
		}
		return run(cmd.Context(), name, p)
	}
	return cmd
}

// loadPolicy reads the policy in the one file named, or on stdin, and prints its warnings.
func loadPolicy(args []string) (name string, _ *api.Policy, _ error) {
	name, text, err := readPolicyFile(args)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return name, nil, fmt.Errorf("cannot read the policy %s: %w", name, unreadable.Err)
	} else if err != nil {
		return name, nil, err
	}
	p, warnings, err := policy.Review(string(text))
	if err != nil {
		return name, nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, warning := range warnings {
		warn([]string{name + ": " + warning})
	}
	return name, p, nil
}

// readPolicyFile stops just past the limit, which is enough for the parser to refuse it.
func readPolicyFile(args []string) (name string, text []byte, err error) {
	name, file := stdinName, os.Stdin
	if len(args) == 1 && args[0] != "-" {
		name = args[0]
		if file, err = os.Open(name); err != nil {
			return name, nil, err
		}
		defer file.Close()
	}
	text, err = io.ReadAll(io.LimitReader(file, api.MaxPolicyBytes+1))
	return name, text, err
}
