package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

type queueStatusJSON struct {
	queueJSON
	IsDefault bool   `json:"is_default"`
	Running   uint64 `json:"running"`
	Pending   uint64 `json:"pending"`
	Held      uint64 `json:"held"`
}

func (b boundsJSON) String() string {
	gpus := ""
	if b.GPUs != nil {
		gpus = fmt.Sprint("gpus=", *b.GPUs)
	}
	return joinSet(",",
		textIf(b.WalltimeSeconds > 0, formatSeconds(b.WalltimeSeconds)),
		textIf(b.Nodes > 0, fmt.Sprint("nodes=", b.Nodes)),
		textIf(b.CPUs > 0, fmt.Sprint("cpus=", b.CPUs)),
		textIf(b.MemBytes > 0, "mem="+units.FormatSize(b.MemBytes)),
		gpus)
}

// String writes cpus=30/80 for a soft and a hard limit, and cpus=30/- for a soft one alone.
func (l limitsJSON) String() string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		name, isSize := strings.CutSuffix(key, "_bytes")
		format := func(n uint64) string { return cmp.Or(textIf(isSize, units.FormatSize(n)), fmt.Sprint(n)) }
		text := name + "=" + format(l[key].Soft)
		if hard := l[key].Hard; hard == nil {
			text += "/-"
		} else if *hard != l[key].Soft {
			text += "/" + format(*hard)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ",")
}

func queuesCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:   "queues",
		Short: "List queues, their bounds, limits and load",
		Long: `List the queues. A * marks the default one. An array's members count one by one.
A limit such as cpus=30/80 is soft at 30 and hard at 80.`,
		Example: `  batchd queues
  batchd queues --json`,
		Args: noArguments,
	}, func(ctx context.Context, _ []string) ([]queueStatusJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.ListQueues, &api.ListQueuesRequest{})
		queues := []queueStatusJSON{}
		t := &table{columns: []column{
			{title: "NAME"},
			{title: "STATE", sparse: true},
			{title: "RUNNING", right: true},
			{title: "PENDING", right: true},
			{title: "HELD", right: true},
			{title: "PRIORITY", right: true},
			{title: "MAX", least: 12, sparse: true},
			{title: "ROUTE", least: 12, sparse: true},
			{title: "LIMIT", least: 12, sparse: true},
			{title: "USER LIMIT", least: 12, sparse: true},
			{title: "QOS", sparse: true},
			{title: "MIN", least: 12, sparse: true},
			{title: "FEATURES", least: 8, sparse: true},
			{title: "DEFAULT", least: 12, sparse: true},
		}}
		for _, status := range response.GetQueues() {
			q := queueStatusJSON{newQueueJSON(status.Queue), status.IsDefault, status.Running, status.Pending, status.Held}
			queues = append(queues, q)
			t.add(q.Name+textIf(q.IsDefault, "*"), joinSet(",", textIf(!q.Enabled, "disabled"), textIf(!q.Started, "stopped")),
				fmt.Sprint(q.Running), fmt.Sprint(q.Pending), fmt.Sprint(q.Held),
				fmt.Sprint(q.Priority), q.Max.String(), joinSet(" ", textIf(q.RouteOnly, "(routed only)"), textIf(len(q.Route) > 0, "to "+strings.Join(q.Route, ","))),
				q.Limit.String(), q.UserLimit.String(), q.QOS, q.Min.String(), strings.Join(q.Features, ","), q.Defaults.String())
		}
		return queues, t, err
	})
}
