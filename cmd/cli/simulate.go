package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched/sim"
)

// simulateFlags is a command line of simulate's.
type simulateFlags struct {
	policies        []string
	cpus            uint32
	history, asJSON bool
	since, until    string
	scale           float64
	html            string
}

// simulation is one workload, and how it fared in each case.
type simulation struct {
	source   string
	workload *sim.Workload
	// recorded is what really happened, for a history.
	recorded *scenario
	replays  []*scenario
}

// scenario is a column of the report.
type scenario struct {
	name   string
	policy *api.Policy
	*sim.Result
}

// scenarios gives the columns. The first is what the others are compared with.
func (s *simulation) scenarios() []*scenario {
	if s.recorded == nil {
		return s.replays
	}
	return slices.Concat([]*scenario{s.recorded}, s.replays)
}

func simulateCommand(a *app) *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate {TRACE.swf[.gz] | --history}",
		Short: "Replay a workload under a policy, or two side by side",
		Long: `Replay a log in Standard Workload Format, or this cluster's own jobs, through the
real scheduler, and report slowdown, waits and utilisation. It changes nothing,
and a log needs no cluster.`,
		Example: `  batchd simulate --history --policy next.toml     what it would have done to the last 30 days
  batchd simulate --policy easy.toml --policy /dev/null log.swf.gz     EASY against the default
  batchd simulate --history --scale-arrivals 0.8 --html busier.html`,
		Args: needs("one log", 0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(cmd, args); err != nil {
				return err
			}
			return a.simulate(cmd.Context(), f, args)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.policies, "policy", nil, "the policy `FILE`; twice to compare two (default: the empty policy, or with --history the one in force)")
	flags.Uint32Var(&f.cpus, "cpus", 0, "the log's machine has `N` processors (default: its MaxProcs)")
	flags.BoolVar(&f.history, "history", false, "replay this cluster's own jobs on its nodes")
	flags.StringVar(&f.since, "since", "", "with --history, the period begins at this `TIME`, or this long ago (default: 30d before its end)")
	flags.StringVar(&f.until, "until", "", "with --history, the period ends at this `TIME`, or this long ago (default: now)")
	flags.Float64Var(&f.scale, "scale-arrivals", 1, "multiply the times between arrivals by `X`; below 1 raises the load")
	flags.StringVar(&f.html, "html", "", "also write a page with plots to this `FILE`")
	jsonFlag(cmd, &f.asJSON)
	return cmd
}

func (f simulateFlags) check(cmd *cobra.Command, args []string) error {
	given := cmd.Flags().Changed
	stdins := len(slices.DeleteFunc(slices.Concat(args, f.policies), func(name string) bool { return name != "-" }))
	switch {
	case f.history == (len(args) == 1):
		return usagef("simulate needs either a log or --history")
	case len(f.policies) > 2:
		return usagef("simulate compares two policies at most, and was given %d", len(f.policies))
	case f.history && given("cpus"):
		return usagef("--cpus is for a log: --history replays on the cluster's nodes, and on any that the policy lists")
	case !f.history && (given("since") || given("until")):
		return usagef("--since and --until are for --history")
	case given("cpus") && (f.cpus == 0 || f.cpus > sim.MaxCPUs):
		return usagef("--cpus %d must be from 1 to %d", f.cpus, sim.MaxCPUs)
	case !(f.scale > 0) || math.IsInf(f.scale, 0):
		return usagef("--scale-arrivals %g must be a number above 0", f.scale)
	case stdins > 1:
		return usagef("only one file can be read from stdin")
	case f.html != "" && slices.ContainsFunc(slices.Concat(args, f.policies), func(input string) bool { return isOneFile(input, f.html) }):
		return usagef("--html %s would overwrite an input", f.html)
	}
	_, _, err := f.period(time.Now())
	return err
}

func isOneFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && first.Mode().IsRegular() && os.SameFile(first, second)
}

func (a *app) simulate(ctx context.Context, f simulateFlags, args []string) (err error) {
	// A replay keeps little and throws much away.
	debug.SetGCPercent(400)
	s := &simulation{}
	if s.replays, err = a.policiesToReplay(ctx, f); err != nil {
		return err
	}
	if f.history {
		err = a.readHistory(ctx, f, s)
	} else {
		err = readTrace(args[0], f.cpus, s)
	}
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(s.workload.Jobs, func(job sim.Job) bool { return !job.Background }) {
		s.printOmissions()
		return fmt.Errorf("%s has no job to replay", s.source)
	}
	if err := s.workload.ScaleArrivals(f.scale); err != nil {
		return err
	}
	if f.scale != 1 {
		s.source += fmt.Sprintf(", with arrivals scaled by %g", f.scale)
	}
	if err := s.replay(); err != nil {
		return err
	}
	if f.asJSON {
		err = printJSON(os.Stdout, s.json())
	} else {
		err = s.print(os.Stdout)
	}
	if s.printOmissions(); err != nil || f.html == "" {
		return err
	}
	if err := os.WriteFile(f.html, s.page(), 0o666); err != nil {
		return fmt.Errorf("cannot write the page %s: %w", f.html, errors.Unwrap(err))
	}
	return nil
}

func (a *app) policiesToReplay(ctx context.Context, f simulateFlags) (replays []*scenario, err error) {
	if len(f.policies) == 0 {
		only := &scenario{name: "default"}
		if f.history {
			only.name = "in force"
			only.policy, err = currentPolicy(ctx, a)
		} else {
			only.policy, err = policy.Parse("")
		}
		return []*scenario{only}, err
	}
	for _, path := range f.policies {
		name, p, err := loadPolicy([]string{path})
		switch {
		case err != nil:
			return nil, err
		case path == os.DevNull:
			name = "default"
		case len(f.policies) == 1 || filepath.Base(f.policies[0]) != filepath.Base(f.policies[1]):
			name = filepath.Base(name)
		}
		replays = append(replays, &scenario{name: printable(name), policy: p})
	}
	return replays, nil
}

func readTrace(path string, cpus uint32, s *simulation) (err error) {
	file := os.Stdin
	if s.source = stdinName; path != "-" {
		s.source = path
		file, err = os.Open(path)
	}
	if err == nil {
		defer file.Close()
		s.workload, err = sim.ReadSWF(file, cpus)
	}
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read the log %s: %w", s.source, unreadable.Err)
	} else if errors.Is(err, sim.ErrNoSize) {
		return fmt.Errorf("%s: %w: give the machine's size with --cpus", s.source, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.source, err)
	}
	s.source = filepath.Base(s.source)
	return nil
}

// period is what --since and --until mean at a time.
func (f simulateFlags) period(now time.Time) (since, until time.Time, err error) {
	if until, err = units.ParsePast(cmp.Or(f.until, "now"), now); err != nil {
		return since, until, usagef("--until: %v", err)
	}
	if since = until.AddDate(0, 0, -30); f.since != "" {
		if since, err = units.ParsePast(f.since, now); err != nil {
			return since, until, usagef("--since: %v", err)
		}
	}
	if !since.Before(until) {
		return since, until, usagef("--since %s is not before the period's end, %s", since.Format(time.DateTime), until.Format(time.DateTime))
	}
	return since, until, nil
}

func (a *app) readHistory(ctx context.Context, f simulateFlags, s *simulation) error {
	now := time.Now()
	since, until, err := f.period(now)
	if err != nil {
		return err
	}
	c, err := a.dial()
	if err != nil {
		return err
	}
	nodes, err := client.Call(ctx, c, c.ListNodes, &api.ListNodesRequest{})
	if err != nil {
		return err
	}
	history, arrays := sim.NewHistory(nodes.Nodes, since, until, now), []string(nil)
	add := func(job *api.Job) error {
		members, err := history.Add(job)
		if members {
			arrays = append(arrays, job.ID().String())
		}
		return err
	}
	if err := c.EachJob(ctx, &api.ListJobsRequest{All: true}, add); err != nil {
		return err
	}
	if len(arrays) > 0 {
		if err := c.EachJob(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Ids: arrays}, Members: true}, add); err != nil {
			return err
		}
	}
	s.source = fmt.Sprintf("the history from %s to %s", since.Format(time.DateTime), until.Format(time.DateTime))
	s.recorded = &scenario{name: "recorded"}
	s.workload, s.recorded.Result = history.Finish()
	return nil
}

// replay runs each policy at the same time.
func (s *simulation) replay() error {
	bar := startProgress(len(s.replays) * len(s.workload.Jobs))
	defer bar.stop()
	var group errgroup.Group
	for _, r := range s.replays {
		group.Go(func() (err error) {
			before := 0
			r.Result, err = sim.Replay(s.workload, r.policy, func(done int) {
				bar.done.Add(int64(done - before))
				before = done
			})
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
