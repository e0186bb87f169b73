package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
)

// jobFilter is the flags that choose jobs.
type jobFilter struct {
	users, queues, states []string
}

func (f *jobFilter) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.users, "user", "u", nil, "only the jobs of `USER`[,USER...]")
	flags.StringArrayVarP(&f.queues, "queue", "q", nil, "only the jobs in `QUEUE`[,QUEUE...]")
	flags.StringArrayVar(&f.states, "state", nil, "only the jobs in `STATE`[,STATE...]")
}

// isSet reports whether any of the flags was given.
func (f *jobFilter) isSet() bool { return len(f.users)+len(f.queues)+len(f.states) > 0 }

// build joins the flags with ID arguments. Its errors are usage errors.
func (f *jobFilter) build(ids []string) (*api.JobFilter, error) {
	split := func(values []string) (words []string) {
		for _, value := range values {
			for word := range strings.SplitSeq(value, ",") {
				words = append(words, strings.TrimSpace(word))
			}
		}
		return words
	}
	filter := &api.JobFilter{Users: split(f.users), Queues: split(f.queues)}
	// An unset shell variable must not widen what a command acts on.
	if slices.Contains(filter.Users, "") || slices.Contains(filter.Queues, "") {
		return nil, usagef("--user and --queue take names, and one is empty")
	}
	for _, word := range split(f.states) {
		state, err := api.ParseJobState(word)
		if err != nil {
			return nil, usageError{err}
		}
		filter.States = append(filter.States, state)
	}
	for _, id := range ids {
		target, err := api.ParseTarget(id)
		if err != nil {
			return nil, usageError{err}
		}
		filter.Ids = append(filter.Ids, target.Text())
	}
	return filter, nil
}

// refuseForeign fails if an argument is the ID of another server's job. It makes a call only if one names a server.
func (a *app) refuseForeign(ctx context.Context, args ...string) (err error) {
	var site *api.Site
	for _, arg := range args {
		if _, malformed := api.ParseTarget(arg); malformed != nil || api.ServerOf(arg) == "" {
			continue
		}
		if site == nil {
			if site, err = ask(ctx, a, api.BatchClient.GetSite, &api.GetSiteRequest{}); err != nil {
				return err
			}
		}
		if err := api.CheckFrom(arg, site.Name); err != nil {
			return err
		}
	}
	return nil
}
