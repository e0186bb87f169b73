package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/units"
)

type clusterJSON struct {
	Name    string       `json:"name"`
	Leader  string       `json:"leader"`
	Servers []serverJSON `json:"servers"`
	Paused  string       `json:"paused"`
	Unheard []string     `json:"unheard_nodes"`
	Strays  []strayJSON  `json:"strays"`
}

type serverJSON struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
	Healthy bool   `json:"healthy"`
	Trouble string `json:"trouble"`
	Version string `json:"version"`
}

type strayJSON struct {
	ID   string `json:"id"`
	User string `json:"user"`
	Node string `json:"node"`
	CPUs uint32 `json:"cpus"`
}

func clusterStatus(response *api.GetClusterResponse) (clusterJSON, *table) {
	cluster := clusterJSON{response.GetName(), response.GetLeader(), []serverJSON{}, response.GetPaused(), orEmpty(response.GetUnheard()), []strayJSON{}}
	t := &table{columns: []column{{title: "NAME"}, {title: "ROLE"}, {title: "STATE", state: true}, {title: "ADDRESS", least: 16}, {title: "VERSION", least: 8}}}
	for _, s := range response.GetServers() {
		cluster.Servers = append(cluster.Servers, serverJSON{s.Name, s.Address, s.Voter, s.Healthy, s.NoRoom, s.Version})
		role, state := "follower", "unreachable"
		if s.Name == cluster.Leader {
			role = "leader"
		} else if !s.Voter {
			role = "non-voter"
		}
		if s.Healthy {
			state = "healthy"
		} else if s.NoRoom != "" {
			state = "disk-full"
		}
		t.add(s.Name, role, state, s.Address, s.Version)
	}
	for _, stray := range response.GetStrays() {
		cluster.Strays = append(cluster.Strays, strayJSON{stray.Job.ID().String(), stray.User, stray.Part.Node, stray.Part.Cpus})
	}
	return cluster, t
}

// remarks is what an operator must know beyond the table of servers.
func (c clusterJSON) remarks() (lines []string) {
	const listed = 20
	if c.Paused != "" {
		lines = append(lines, "scheduling is paused: "+c.Paused)
	}
	if len(c.Unheard) > 0 {
		lines = append(lines, "not heard from yet: "+units.FoldNames(c.Unheard))
	}
	for _, stray := range c.Strays[:min(len(c.Strays), listed)] {
		lines = append(lines, fmt.Sprintf("stray: job %s of %s runs on %s, but the cluster has no record of it", stray.ID, stray.User, stray.Node))
	}
	if more := len(c.Strays) - listed; more > 0 {
		lines = append(lines, fmt.Sprintf("--json lists %s more", counted(more, "stray")))
	}
	return lines
}

func clusterCommand(a *app) *cobra.Command {
	status := &cobra.Command{
		Use:   "status",
		Short: "List the servers, and say which leads",
		Example: `  batchd cluster status
  batchd cluster status --json | jq -r .leader`,
		Args: noArguments,
	}
	var remarks []string
	listing(status, func(ctx context.Context, _ []string) (clusterJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.GetCluster, &api.GetClusterRequest{})
		cluster, t := clusterStatus(response)
		remarks = cluster.remarks()
		return cluster, t, err
	}).PostRun = func(cmd *cobra.Command, _ []string) {
		if asJSON, _ := cmd.Flags().GetBool("json"); !asJSON {
			for _, line := range remarks {
				fmt.Fprintln(cmd.OutOrStdout(), printable(line))
			}
		}
	}
	remove := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Take a server out of the cluster for good",
		Example: `  batchd cluster remove head3`,
		Args:    needs("one server's name", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := ask(cmd.Context(), a, api.BatchClient.RemoveServer, &api.RemoveServerRequest{Key: client.NewKey(), Name: args[0]})
			if err == nil {
				notef(os.Stderr, "removed the server %s", args[0])
			}
			return err
		},
	}
	return parentOf(&cobra.Command{Use: "cluster", Short: "See, pause, back up and repair the cluster"},
		status, pauseCommand(a), resumeCommand(a), remove, backupCommand(a), restoreCommand(), recoverCommand())
}

func pauseCommand(a *app) *cobra.Command {
	request := &api.PauseClusterRequest{}
	cmd := &cobra.Command{
		Use:     "pause",
		Short:   "Start no more jobs",
		Long:    "Start and preempt no more jobs. Running jobs go on, and jobs can still be\nsubmitted. Each waiting job shows the reason.",
		Example: `  batchd cluster pause --reason 'file server upgrade until 14:00'`,
		Args:    noArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return setPause(cmd, a, request, "paused") },
	}
	cmd.Flags().StringVar(&request.Reason, "reason", "", "the `TEXT` that waiting jobs show")
	return cmd
}

func resumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "resume",
		Short:   "Start jobs again, after a pause, a restore or a recovery",
		Example: `  batchd cluster resume`,
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return setPause(cmd, a, &api.PauseClusterRequest{Resume: true}, "resumed")
		},
	}
}

func setPause(cmd *cobra.Command, a *app, request *api.PauseClusterRequest, done string) error {
	request.Key = client.NewKey()
	_, err := ask(cmd.Context(), a, api.BatchClient.PauseCluster, request)
	if err == nil {
		notef(os.Stderr, "%s scheduling", done)
	}
	return err
}
