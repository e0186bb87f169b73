package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// queueJSON is a queue's settings.
type queueJSON struct {
	Name     string     `json:"name"`
	Priority int64      `json:"priority"`
	Features []string   `json:"features"`
	Defaults boundsJSON `json:"default"`
	Max      boundsJSON `json:"max"`
}

type boundsJSON struct {
	WalltimeSeconds int64   `json:"walltime_seconds,omitempty"`
	Nodes           uint32  `json:"nodes,omitempty"`
	CPUs            uint32  `json:"cpus,omitempty"`
	MemBytes        uint64  `json:"mem_bytes,omitempty"`
	GPUs            *uint32 `json:"gpus,omitempty"`
}

type queueStatusJSON struct {
	queueJSON
	IsDefault bool   `json:"is_default"`
	Running   uint64 `json:"running"`
	Pending   uint64 `json:"pending"`
	Held      uint64 `json:"held"`
}

func newQueueJSON(q *api.Queue) queueJSON {
	bounds := func(b *api.Bounds) boundsJSON {
		if b == nil {
			return boundsJSON{}
		}
		return boundsJSON{b.WalltimeSeconds, b.Nodes, b.Cpus, b.MemBytes, b.Gpus}
	}
	return queueJSON{q.Name, q.Priority, orEmpty(q.Features), bounds(q.Defaults), bounds(q.Max)}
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

func queuesCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:   "queues",
		Short: "List queues, their bounds and their load",
		Long:  "List the queues. A * marks the default one. An array's members count one by one.",
		Example: `  batchd queues
  batchd queues --json`,
		Args: noArguments,
	}, func(ctx context.Context, _ []string) ([]queueStatusJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.ListQueues, &api.ListQueuesRequest{})
		queues := []queueStatusJSON{}
		t := &table{columns: []column{
			{title: "NAME"},
			{title: "RUNNING", right: true},
			{title: "PENDING", right: true},
			{title: "HELD", right: true},
			{title: "PRIORITY", right: true},
			{title: "MAX", least: 12, sparse: true},
			{title: "FEATURES", least: 8, sparse: true},
			{title: "DEFAULT", least: 12, sparse: true},
		}}
		for _, status := range response.GetQueues() {
			q := queueStatusJSON{newQueueJSON(status.Queue), status.IsDefault, status.Running, status.Pending, status.Held}
			queues = append(queues, q)
			t.add(q.Name+textIf(q.IsDefault, "*"), fmt.Sprint(q.Running), fmt.Sprint(q.Pending), fmt.Sprint(q.Held),
				fmt.Sprint(q.Priority), q.Max.String(), strings.Join(q.Features, ","), q.Defaults.String())
		}
		return queues, t, err
	})
}
