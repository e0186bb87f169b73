package cli

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

const anyNumber = math.MaxInt

// needs checks the number of a command's arguments. what says which it takes.
func needs(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("%s needs %s", cmd.Name(), what)
		case len(args) > most:
			return usagef("%s takes %s, so %q is one too many", cmd.Name(), what, args[most])
		}
		return nil
	}
}

func noArguments(cmd *cobra.Command, args []string) error {
	return needs("no arguments", 0, 0)(cmd, args)
}

// parentOf makes cmd a command that only holds others, and shows their examples.
func parentOf(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	var names, examples []string
	for _, child := range children {
		example, _, _ := strings.Cut(child.Example, "\n")
		names, examples = append(names, child.Name()), append(examples, example)
	}
	cmd.Example = strings.Join(examples, "\n")
	// The wrong word is the fault to name, not a flag that the right one would have taken.
	cmd.FParseErrWhitelist.UnknownFlags = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		wrong := "needs a command"
		if len(args) > 0 {
			wrong = fmt.Sprintf("has no command %q", args[0])
		}
		return usagef("%s %s: use %s", cmd.Name(), wrong, strings.Join(names, ", "))
	}
	return cmd
}

func jsonFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "json", false, "print JSON")
}

// ask connects and makes one call, repeated until it is answered:
//
//	ask(ctx, a, api.BatchClient.ListNodes, request)
func ask[Request, Response any](ctx context.Context, a *app, method func(api.BatchClient, context.Context, Request) (Response, error), request Request) (response Response, err error) {
	c, err := a.dial()
	if err != nil {
		return response, err
	}
	return client.Call(ctx, c, func(ctx context.Context, request Request) (Response, error) { return method(c, ctx, request) }, request)
}

// listing makes cmd print what one call gives: as a table or, with --json, as JSON.
func listing[JSON any](cmd *cobra.Command, list func(ctx context.Context, args []string) (JSON, *table, error)) *cobra.Command {
	var asJSON bool
	jsonFlag(cmd, &asJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		value, t, err := list(cmd.Context(), args)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(cmd.OutOrStdout(), value)
		}
		return t.print(cmd.OutOrStdout())
	}
	return cmd
}
