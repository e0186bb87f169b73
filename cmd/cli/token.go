package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

type tokenJSON struct {
	ID        string   `json:"id"`
	Role      string   `json:"role"`
	CreatedBy string   `json:"created_by"`
	CreatedAt jsonTime `json:"created_at"`
	ExpiresAt jsonTime `json:"expires_at"`
}

func tokenCommand(a *app) *cobra.Command {
	return parentOf(&cobra.Command{Use: "token", Short: "Make, list and revoke the tokens that let daemons join"}, tokenCreateCommand(a), tokenListCommand(a), tokenRevokeCommand(a))
}

func tokenCreateCommand(a *app) *cobra.Command {
	roleWord, ttl := "", 24*time.Hour
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Print a new join token",
		Long:  "Print a token with which any number of daemons of one role may join until it\nexpires. The cluster keeps only its hash, so it cannot be shown again.",
		Example: `  (umask 077; batchd token create > agent.token)
  batchd token create --role server --ttl 10m`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			role, ok := pki.ParseRole(roleWord)
			if !ok {
				return usagef("--role %q is not a role: use agent or server", roleWord)
			}
			secret := pki.NewSecret()
			response, err := ask(cmd.Context(), a, api.BatchClient.CreateToken, &api.CreateTokenRequest{
				Key: client.NewKey(), Role: role, SecretHash: pki.Hash([]byte(secret)),
				// Rounding down would turn a short life into none, which never expires.
				TtlSeconds: int64(ttl/time.Second + min(ttl%time.Second, 1)),
			})
			if err == nil {
				_, err = fmt.Println(pki.Token{Role: role, CAHash: response.CaHash, Secret: secret})
			}
			return err
		},
	}
	cmd.Flags().StringVar(&roleWord, "role", "agent", "the `ROLE` that may join: agent or server")
	cmd.Flags().Var(durationValue(&ttl), "ttl", "how long it is valid; 0 is for ever")
	return cmd
}

func tokenListCommand(a *app) *cobra.Command {
	return listing(&cobra.Command{
		Use:     "list",
		Short:   "List the valid tokens, without their secrets",
		Example: `  batchd token list`,
		Args:    noArguments,
	}, func(ctx context.Context, _ []string) ([]tokenJSON, *table, error) {
		response, err := ask(ctx, a, api.BatchClient.ListTokens, &api.ListTokensRequest{})
		tokens := []tokenJSON{}
		t := &table{columns: []column{{title: "ID"}, {title: "ROLE"}, {title: "BY", least: 8}, {title: "CREATED"}, {title: "EXPIRES"}}}
		for _, token := range response.GetTokens() {
			tokens = append(tokens, tokenJSON{token.Id, token.Role.Word(), token.CreatedBy, jsonTime(token.CreatedAtNs), jsonTime(token.ExpiresAtNs)})
			t.add(token.Id, token.Role.Word(), token.CreatedBy, localTime(token.CreatedAtNs), cmp.Or(localTime(token.ExpiresAtNs), "never"))
		}
		return tokens, t, err
	})
}

func tokenRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID...",
		Short: "Make tokens invalid at once",
		Long:  "Make tokens invalid at once. A token itself may stand for its ID. Daemons that\nhave joined with one stay: batchd node remove and cluster remove lock those out.",
		Example: `  batchd token revoke 3f9a1c04be77
  batchd token revoke "$(cat agent.token)"`,
		Args: needs("the IDs that batchd token list gives", 1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			request := &api.RevokeTokenRequest{Key: client.NewKey()}
			for _, id := range args {
				if token, err := pki.ParseToken(id); err == nil {
					id = pki.TokenID(pki.Hash([]byte(token.Secret)))
				}
				request.Ids = append(request.Ids, strings.ToLower(id))
			}
			_, err := ask(cmd.Context(), a, api.BatchClient.RevokeToken, request)
			if err == nil {
				notef(os.Stderr, "revoked %s", strings.Join(request.Ids, ", "))
			}
			return err
		},
	}
}
