package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
)

type shareJSON struct {
	Kind        string  `json:"kind"`
	Name        string  `json:"name"`
	Share       float64 `json:"share"`
	Target      float64 `json:"target"`
	Used        float64 `json:"used"`
	CPUSeconds  float64 `json:"cpu_seconds"`
	GPUSeconds  float64 `json:"gpu_seconds"`
	RunningCPUs uint64  `json:"running_cpus"`
	RunningGPUs uint64  `json:"running_gpus"`
	QueuedJobs  uint64  `json:"queued_jobs"`
	Priority    float64 `json:"priority"`
}

func sharesCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:   "shares [NAME...]",
		Short: "Show each user's, group's and account's fair share against its use",
		Long: `Show fairshare. TARGET is the part of the cluster's use that each is due, and
USED the part that it has had, with older use counting for less. PRIORITY is what
the difference adds to the priority of its waiting jobs. CPUS and GPUS are in use now.`,
		Example: `  batchd shares
  batchd shares alice physics --json`,
	}, func(ctx context.Context, names []string) ([]shareJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.ListShares, &api.ListSharesRequest{})
		if err != nil {
			return nil, nil, err
		}
		shares := []shareJSON{}
		t := &table{columns: []column{
			{title: "KIND"},
			{title: "NAME", least: 8},
			{title: "SHARE", right: true},
			{title: "TARGET", right: true},
			{title: "USED", right: true},
			{title: "PRIORITY", right: true},
			{title: "CPUS", right: true},
			{title: "GPUS", right: true, sparse: true},
			{title: "QUEUED", right: true},
			{title: "CPU-HOURS", right: true, optional: true},
			{title: "GPU-HOURS", right: true, optional: true, sparse: true},
		}}
		percent := func(part float64) string { return fmt.Sprintf("%.1f%%", 100*part) }
		hours := func(seconds float64) string { return fmt.Sprintf("%.1f", seconds/time.Hour.Seconds()) }
		for _, s := range response.Shares {
			if len(names) > 0 && !slices.Contains(names, s.Name) {
				continue
			}
			shares = append(shares, shareJSON{s.Kind, s.Name, s.Share, s.Target, s.Used, s.CpuSeconds, s.GpuSeconds, s.RunningCpus, s.RunningGpus, s.QueuedJobs, s.Priority})
			t.add(s.Kind, s.Name, rounded(s.Share), percent(s.Target), percent(s.Used), rounded(s.Priority), fmt.Sprint(s.RunningCpus),
				textIf(s.RunningGpus > 0, fmt.Sprint(s.RunningGpus)), fmt.Sprint(s.QueuedJobs), hours(s.CpuSeconds), textIf(s.GpuSeconds > 0, hours(s.GpuSeconds)))
		}
		for _, name := range names {
			if !slices.ContainsFunc(shares, func(s shareJSON) bool { return s.Name == name }) {
				return nil, nil, fmt.Errorf("fairshare has no record of %.200q: batchd shares lists those that it counts", name)
			}
		}
		return shares, t, nil
	})
}
