package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

type clusterJSON struct {
	Name    string       `json:"name"`
	Leader  string       `json:"leader"`
	Servers []serverJSON `json:"servers"`
}

type serverJSON struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
	Healthy bool   `json:"healthy"`
	Version string `json:"version"`
}

func clusterCommand(a *app) *cobra.Command {
	status := listing(&cobra.Command{
		Use:   "status",
		Short: "List the servers, and say which leads",
		Example: `  batchd cluster status
  batchd cluster status --json | jq -r .leader`,
		Args: noArguments,
	}, func(ctx context.Context, _ []string) (clusterJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.GetCluster, &api.GetClusterRequest{})
		cluster := clusterJSON{response.GetName(), response.GetLeader(), []serverJSON{}}
		t := &table{columns: []column{{title: "NAME"}, {title: "ROLE"}, {title: "STATE", state: true}, {title: "ADDRESS", least: 16}, {title: "VERSION", least: 8}}}
		for _, s := range response.GetServers() {
			cluster.Servers = append(cluster.Servers, serverJSON{s.Name, s.Address, s.Voter, s.Healthy, s.Version})
			role, state := "follower", "unreachable"
			if s.Name == cluster.Leader {
				role = "leader"
			} else if !s.Voter {
				role = "non-voter"
			}
			if s.Healthy {
				state = "healthy"
			}
			t.add(s.Name, role, state, s.Address, s.Version)
		}
		return cluster, t, err
	})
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
	return parentOf(&cobra.Command{Use: "cluster", Short: "See and change the set of servers"}, status, remove)
}
