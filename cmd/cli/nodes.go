package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
)

type nodeJSON struct {
	Name         string   `json:"name"`
	State        string   `json:"state"`
	Reason       string   `json:"reason"`
	CPUs         uint32   `json:"cpus"`
	CPUsUsed     uint32   `json:"cpus_used"`
	MemBytes     uint64   `json:"mem_bytes"`
	MemBytesUsed uint64   `json:"mem_bytes_used"`
	GPUs         uint32   `json:"gpus"`
	GPUsUsed     uint32   `json:"gpus_used"`
	Features     []string `json:"features"`
	Jobs         []string `json:"jobs"`
	Containment  string   `json:"containment"`
	Address      string   `json:"address"`
	Version      string   `json:"version"`
	Witnesses    []string `json:"witnesses"`
}

func newNodeJSON(node *api.NodeStatus) nodeJSON {
	facts, capacity := node.GetFacts(), node.GetFacts().GetCapacity()
	jobs := make([]string, len(node.Jobs))
	for i, job := range node.Jobs {
		jobs[i] = job.ID().String()
	}
	return nodeJSON{
		Name: node.Name, State: node.State, Reason: node.Reason,
		CPUs: capacity.GetCpus(), CPUsUsed: node.CpusUsed,
		MemBytes: capacity.GetMemBytes(), MemBytesUsed: node.MemBytesUsed,
		GPUs: capacity.GetGpus(), GPUsUsed: node.GpusUsed,
		Features: orEmpty(capacity.GetFeatures()), Jobs: jobs,
		Containment: facts.GetContainment(), Address: facts.GetAddress(), Version: facts.GetVersion(), Witnesses: orEmpty(node.Witnesses),
	}
}

func nodesCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:   "nodes [NAME...]",
		Short: "List nodes, their use and their health",
		Long:  "List the nodes. CPUs, memory and GPUs are shown as allocated/offered. Only a\nnode that is up takes work; the others say why not.",
		Example: `  batchd nodes
  batchd nodes 'n[001-016]' --json`,
	}, func(ctx context.Context, args []string) ([]nodeJSON, *table, error) {
		names, err := expandNodeNames(args)
		if err != nil {
			return nil, nil, err
		}
		response, err := ask(ctx, a, api.BatchClient.ListNodes, &api.ListNodesRequest{})
		if err != nil {
			return nil, nil, err
		}
		nodes, listed := []nodeJSON{}, map[string]bool{}
		for _, node := range response.Nodes {
			if _, named := slices.BinarySearch(names, node.Name); named || len(args) == 0 {
				nodes, listed[node.Name] = append(nodes, newNodeJSON(node)), true
			}
		}
		if unknown := slices.DeleteFunc(names, func(name string) bool { return listed[name] }); len(unknown) > 0 {
			return nil, nil, fmt.Errorf("there is no node %.200s: batchd nodes lists those that there are", units.FoldNames(unknown))
		}
		if len(nodes) == 0 {
			notef(os.Stderr, "no node has joined: run batchd agent on each")
		}
		return nodes, nodeTable(nodes), nil
	})
}

func nodeTable(nodes []nodeJSON) *table {
	t := &table{columns: []column{
		{title: "NAME"},
		{title: "STATE", state: true},
		{title: "CPUS", right: true},
		{title: "MEMORY", right: true},
		{title: "GPUS", right: true, sparse: true},
		{title: "JOBS", right: true},
		{title: "FEATURES", least: 8, sparse: true},
		{title: "CONTAINMENT", optional: true},
		{title: "REASON", least: 16, sparse: true},
	}}
	for _, n := range nodes {
		t.add(n.Name, n.State, fmt.Sprintf("%d/%d", n.CPUsUsed, n.CPUs),
			units.FormatSize(n.MemBytesUsed)+"/"+units.FormatSize(n.MemBytes),
			textIf(n.GPUs > 0, fmt.Sprintf("%d/%d", n.GPUsUsed, n.GPUs)),
			fmt.Sprint(len(n.Jobs)), strings.Join(n.Features, ","), n.Containment, n.Reason)
	}
	return t
}

// expandNodeNames gives each name once, sorted.
func expandNodeNames(args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	names, err := units.ExpandNames(strings.Join(args, ","))
	if err != nil {
		return nil, usageError{err}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func nodeCommand(a *app) *cobra.Command {
	var reason string
	acting := func(action api.NodeAction, done string, cmd *cobra.Command) *cobra.Command {
		cmd.Args = needs("node names", 1, anyNumber)
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			names, err := expandNodeNames(args)
			if err != nil {
				return err
			}
			request := &api.ControlNodesRequest{Key: client.NewKey(), Action: action, Names: names, Reason: reason}
			if _, err = ask(cmd.Context(), a, api.BatchClient.ControlNodes, request); err == nil {
				notef(os.Stderr, "%s %s", done, units.FoldNames(names))
			}
			return err
		}
		return cmd
	}
	drain := acting(api.NodeAction_NODE_ACTION_DRAIN, "draining", &cobra.Command{
		Use:     "drain NAME...",
		Short:   "Give nodes no new jobs, and let the running ones finish",
		Example: `  batchd node drain 'n[001-016]' --reason 'new disks'`,
	})
	drain.Flags().StringVarP(&reason, "reason", "r", "", "`TEXT` that batchd nodes shows")
	return parentOf(&cobra.Command{Use: "node", Short: "Take nodes out of service, and put them back"},
		drain,
		acting(api.NodeAction_NODE_ACTION_RESUME, "resumed", &cobra.Command{
			Use:     "resume NAME...",
			Short:   "Let drained or quarantined nodes take jobs again",
			Example: `  batchd node resume 'n[001-016]'`,
		}),
		acting(api.NodeAction_NODE_ACTION_DECLARE_DEAD, "declared dead:", &cobra.Command{
			Use:   "declare-dead NAME...",
			Short: "Assert that nodes are powered off, so that their jobs can rerun",
			Long: `Assert that nodes are powered off. Their rerunnable jobs are queued again and
the others fail as node-lost. Be sure: if a node is only cut off, its jobs then
run twice.`,
			Example: `  batchd node declare-dead n007`,
		}),
		acting(api.NodeAction_NODE_ACTION_REMOVE, "removed", &cobra.Command{
			Use:     "remove NAME...",
			Short:   "Forget nodes and lock them out",
			Example: `  batchd node remove n007`,
		}))
}
