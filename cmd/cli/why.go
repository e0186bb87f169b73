package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

type whyJSON struct {
	ID            string            `json:"id"`
	State         string            `json:"state"`
	Reason        string            `json:"reason"`
	Detail        string            `json:"detail"`
	Priority      float64           `json:"priority"`
	PriorityParts []partJSON        `json:"priority_parts"`
	Boost         int32             `json:"boost"`
	Overdue       bool              `json:"overdue"`
	Ahead         uint32            `json:"ahead"`
	MoreAhead     bool              `json:"more_ahead"`
	ExpectedStart jsonTime          `json:"expected_start"`
	StartNote     string            `json:"start_note"`
	Reserved      bool              `json:"reserved"`
	Firm          bool              `json:"firm"`
	Alternatives  []alternativeJSON `json:"alternatives"`
}

type partJSON struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Weight float64 `json:"weight"`
	Points float64 `json:"points"`
}

type alternativeJSON struct {
	NodeCount       uint64 `json:"node_count"`
	TotalCPUs       uint64 `json:"total_cpus"`
	TotalGPUs       uint64 `json:"total_gpus"`
	TotalMemBytes   uint64 `json:"total_mem_bytes"`
	WalltimeSeconds int64  `json:"walltime_seconds"`
	// Flags are alter's. They are empty where none would make the change.
	Flags []string `json:"flags"`
}

func whyCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "why ID",
		Short: "Say what holds a job back, and when it should start",
		Long: `Say what holds a job back, how its priority is made up, when it should start, and
which smaller or shorter request would start now. The scheduler itself answers.
For an array the answer is about the member that is next.`,
		Example: `  batchd why 42
  batchd why '43[7]' --json`,
		Args: needs("one job ID", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := api.ParseJobID(args[0])
			if err != nil {
				return usageError{err}
			}
			e, err := ask(cmd.Context(), a, api.BatchClient.ExplainJob, &api.ExplainJobRequest{Id: id.String()})
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), newWhyJSON(e))
			}
			_, err = io.WriteString(cmd.OutOrStdout(), whyText(e, time.Now()))
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func newWhyJSON(e *api.Explanation) whyJSON {
	job := e.Job
	return whyJSON{
		job.ID().String(), job.State.Word(), job.Reason, job.Detail, e.Priority,
		eachAsJSON(e.Parts, func(p *api.PriorityPart) partJSON { return partJSON{p.Name, p.Value, p.Weight, p.Value * p.Weight} }),
		job.Spec.Boost, e.Overdue, e.Ahead, e.MoreAhead, jsonTime(e.ExpectedStartNs), e.StartNote, e.Reserved, e.Firm,
		eachAsJSON(e.Alternatives, func(r *api.Resources) alternativeJSON {
			t := r.Totals()
			return alternativeJSON{t.Chunks, t.CPUs, t.GPUs, t.MemBytes, r.WalltimeSeconds, orEmpty(flagsTowards(job.Spec.Resources, r))}
		}),
	}
}

func whyText(e *api.Explanation, now time.Time) string {
	var s sheet
	job := e.Job
	s.line("Job", fmt.Sprintf("%s (%s) is %s", job.ID(), job.Spec.Name, job.State.Word())+textIf(job.State.Placed() && job.Array == nil, " on "+units.FoldNames(jobNodes(job))))
	s.line("Members", job.Array.Summary())
	s.line("Reason", reasonText(job))
	if job.State != api.Pending && job.Array.GetPending() == 0 {
		return s.String()
	}
	s.line("Request", requestText(job.Spec.Resources))
	s.line("Ahead of it", textIf(e.Ahead > 0, textIf(e.MoreAhead, "more than ")+counted(e.Ahead, "job")))
	s.line("Start", joinSet("; ", expectedText(e, now), e.StartNote))
	s.line("Room", textIf(e.Firm, "its reservation is firm: no job that might delay it starts"))
	if rank := joinSet(", and ",
		textIf(job.Spec.Boost > 0, "an operator has put it before other jobs"), textIf(job.Spec.Boost < 0, "an operator has put it after other jobs"),
		textIf(e.Overdue, "it is overdue, so it goes first")); len(e.Parts) > 0 || rank != "" {
		s.line("Priority", joinSet("; ", rounded(e.Priority), rank))
	}
	for _, part := range e.Parts {
		if points := part.Value * part.Weight; math.Abs(points) >= 0.01 {
			s.line("", fmt.Sprintf("%10s  %s: %s x weight %s", rounded(points), part.Name, rounded(part.Value), rounded(part.Weight)))
		}
	}
	for i, r := range e.Alternatives {
		s.line(textIf(i == 0, "Starts now"), "with "+requestText(r))
		if flags := flagsTowards(job.Spec.Resources, r); len(flags) > 0 {
			s.line("", fmt.Sprintf("  batchd alter %s %s", strings.Join(flags, " "), strings.NewReplacer("[", "_", "]", "").Replace(job.ID().String())))
		}
	}
	return s.String()
}

func expectedText(e *api.Explanation, now time.Time) string {
	wait := time.Unix(0, e.ExpectedStartNs).Sub(now)
	switch {
	case e.ExpectedStartNs == 0:
		return "unknown"
	case wait < time.Second:
		return "now"
	case wait >= time.Hour:
		wait = wait.Round(time.Minute)
	}
	return fmt.Sprintf("%s (in %s)", windowTime(e.ExpectedStartNs, time.Local), units.FormatDuration(max(wait, 0).Round(time.Second)))
}

func requestText(r *api.Resources) string {
	t := r.Totals()
	return joinSet(", ", textIf(t.Chunks > 1 && r.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER, counted(t.Chunks, "node")),
		amounts(t.CPUs, t.MemBytes, t.GPUs), cmp.Or(textIf(r.WalltimeSeconds > 0, "walltime "+formatSeconds(r.WalltimeSeconds)), "no walltime"))
}

// flagsTowards gives the flags with which alter turns one request into another, or nil if there are none.
func flagsTowards(from, to *api.Resources) (flags []string) {
	add := func(differs bool, flag, value string) {
		if differs {
			flags = append(flags, flag, value)
		}
	}
	if from.Totals() != to.Totals() {
		if len(from.Chunks) != 1 || len(to.Chunks) != 1 {
			return nil
		}
		was, is := from.Chunks[0], to.Chunks[0]
		switch {
		case to.Arrangement == api.Arrangement_ARRANGEMENT_SCATTER:
			add(was.Count != is.Count, "--nodes", fmt.Sprint(is.Count))
		case to.Arrangement == api.Arrangement_ARRANGEMENT_FREE && proto.Equal(is, &api.Chunk{Count: is.Count, Cpus: 1}):
			add(true, "-l", fmt.Sprint("procs=", is.Count))
		case was.Count != is.Count:
			return nil
		}
		add(was.Cpus != is.Cpus, "--cpus", fmt.Sprint(is.Cpus))
		add(was.GetGpus() != is.GetGpus(), "--gpus", fmt.Sprint(is.GetGpus()))
		add(was.MemBytes != is.MemBytes, "--mem", fmt.Sprintf("%dM", is.MemBytes>>20))
	}
	add(from.WalltimeSeconds != to.WalltimeSeconds, "--walltime", formatSeconds(to.WalltimeSeconds))
	return flags
}

// rounded writes a number to at most two decimals, or three below 1.
func rounded(x float64) string {
	scale := 100.0
	if math.Abs(x) < 1 {
		scale = 1000
	}
	// Adding zero turns a negative zero into a plain one.
	return strconv.FormatFloat(math.Round(x*scale)/scale+0, 'f', -1, 64)
}
