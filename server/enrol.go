package server

import (
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/server/damage"
)

// clusterService answers other daemons.
type clusterService struct{ *server }

// becomeMember gives a new server its identity: from the cluster that it joins, or from one that it makes.
func (s *server) becomeMember(ctx context.Context) error {
	if used, _ := raft.HasExistingState(s.raft.store, s.raft.store, s.raft.store.Snapshots); s.daemon.Identity == nil && (used || s.history.Last() > 0) {
		return damage.Errorf(filepath.Join(s.config.DataDir, host.CredentialsName), "it is missing")
	}
	if s.daemon.Identity == nil && len(s.config.Join) == 0 && s.config.TokenFile == "" {
		if err := s.daemon.Found(); err != nil {
			return err
		}
		s.log.Info("made a new cluster", "agent_token", s.tokenPath(api.Role_ROLE_AGENT), "server_token", s.tokenPath(api.Role_ROLE_SERVER))
	}
	if s.daemon.Founding() != nil {
		_, err := s.firstTokens()
		return err
	}
	return s.daemon.Enrol(ctx)
}

func (s *server) tokenPath(role api.Role) string { return TokenPath(s.config.DataDir, role) }

// TokenPath is where the first server writes the join token of a role.
func TokenPath(dataDir string, role api.Role) string {
	return filepath.Join(dataDir, role.Word()+".token")
}

// firstTokens writes the first server's token files, unless an earlier start did.
func (s *server) firstTokens() (tokens []*api.Token, err error) {
	caHash := pki.Hash(s.daemon.Founding().CaCertificate)
	for _, role := range []api.Role{api.Role_ROLE_SERVER, api.Role_ROLE_AGENT} {
		text, _ := os.ReadFile(s.tokenPath(role))
		token, err := pki.ParseToken(string(text))
		if err != nil || !bytes.Equal(token.CAHash, caHash) {
			token = pki.Token{Role: role, CAHash: caHash, Secret: pki.NewSecret()}
			if err := host.WriteFile(s.tokenPath(role), []byte(token.String()+"\n")); err != nil {
				return nil, err
			}
		}
		tokens = append(tokens, newToken(role, pki.Hash([]byte(token.Secret)), s.config.Name))
	}
	return tokens, nil
}

func newToken(role api.Role, secretHash []byte, by string) *api.Token {
	return &api.Token{Id: pki.TokenID(secretHash), Role: role, SecretHash: secretHash, CreatedAtNs: time.Now().UnixNano(), CreatedBy: by}
}

// found moves a new cluster's secrets into the log.
func (t *term) found(ctx context.Context) error {
	founding := t.daemon.Founding()
	if founding == nil {
		return nil
	}
	tokens, tokenErr := t.firstTokens()
	empty, policyErr := policy.Parse("")
	if err := errors.Join(tokenErr, policyErr); err != nil {
		return err
	}
	op := &api.FoundOp{Founding: founding, Server: &api.Server{Name: t.config.Name, KeyId: t.daemon.Identity.KeyID}, Tokens: tokens, Policy: empty}
	if _, err := t.propose(ctx, &api.Command{Op: &api.Command_Found{Found: op}}); err != nil {
		return err
	}
	return t.daemon.Founded()
}

func (c clusterService) Enrol(ctx context.Context, request *api.EnrolRequest) (*api.EnrolResponse, error) {
	t, err := c.leading(ctx)
	if err != nil {
		return nil, err
	}
	info, _ := connect.CallInfoForServerContext(ctx)
	log := c.log.With("role", request.Role.Word(), "name", request.Name[:min(len(request.Name), api.MaxNameBytes)], "from", info.PeerAddr)
	response, err := t.enrol(ctx, request)
	logEnrolment(log, err)
	return response, err
}

// logEnrolment blames the token only where the token is at fault.
func logEnrolment(log *slog.Logger, err error) {
	switch code := connect.CodeOf(err); {
	case err == nil:
		log.Info("a daemon joined")
	case code == connect.CodeUnavailable:
	case code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied:
		log.Warn("refused a daemon's join token", "error", client.Message(err))
	default:
		log.Warn("a daemon's attempt to join failed", "error", client.Message(err))
	}
}

func (t *term) enrol(ctx context.Context, request *api.EnrolRequest) (*api.EnrolResponse, error) {
	view, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkToken(view, request); err != nil {
		return nil, err
	}
	if err := api.CheckName("the name", request.Name); err != nil {
		return nil, invalid(err)
	}
	response, err := pki.Issue(view.Founding, request.Role, request.Name, request.PublicKey, time.Now())
	if err != nil {
		return nil, invalid(err)
	}
	peer := pki.Peer{Role: request.Role, Name: request.Name, KeyID: pki.KeyID(request.PublicKey)}
	if taken, err := t.nameIsTaken(ctx, view, peer); err != nil {
		return nil, err
	} else if taken {
		return nil, connect.Errorf(connect.CodeAlreadyExists, "another %s named %s is running: choose a different --name", peer.Role.Word(), peer.Name)
	}
	op := &api.EnrolOp{Role: peer.Role, Name: peer.Name, KeyId: peer.KeyID}
	if _, err := t.propose(ctx, &api.Command{Op: &api.Command_Enrol{Enrol: op}}); err != nil {
		return nil, err
	}
	response.Servers = *t.addresses.Load()
	return response, nil
}

func checkToken(view *fsm.View, request *api.EnrolRequest) error {
	hash := pki.Hash([]byte(request.Secret))
	for _, token := range view.Tokens {
		switch {
		case subtle.ConstantTimeCompare(token.SecretHash, hash) != 1:
		case fsm.Expired(token, time.Now().UnixNano()):
			return connect.NewError(connect.CodeUnauthenticated, "the token has expired: make another with batchd token create")
		case token.Role != request.Role:
			return connect.Errorf(connect.CodePermissionDenied, "the token admits %ss, not %ss", token.Role.Word(), request.Role.Word())
		default:
			return nil
		}
	}
	return connect.NewError(connect.CodeUnauthenticated, "the token is wrong, or has expired: copy it again, or make another with batchd token create")
}

// nameIsTaken reports whether another daemon that holds a newcomer's name still answers.
func (t *term) nameIsTaken(ctx context.Context, view *fsm.View, newcomer pki.Peer) (bool, error) {
	switch holder := view.Server(newcomer.Name); {
	case enrolled(view, newcomer):
	case !newcomer.IsServer() && view.Node(newcomer.Name) != nil && view.Node(newcomer.Name).KeyId != "":
		return t.presence.connected(newcomer.Name, time.Now())
	case newcomer.IsServer() && holder != nil:
		return slices.ContainsFunc(t.probeServers(ctx, time.Second), func(server probed) bool {
			return string(server.ID) == holder.KeyId && server.state != nil
		}), nil
	}
	return false, nil
}

func (c clusterService) Locate(ctx context.Context, request *api.LocateRequest) (*api.LocateResponse, error) {
	if _, _, err := c.member(ctx); err != nil {
		return nil, err
	}
	address, err := c.locate(ctx, request.Host)
	return &api.LocateResponse{Address: address}, err
}

func (s *server) locate(_ context.Context, wanted string) (string, error) {
	view, name := s.replica.view(), api.HostName(wanted)
	if node := view.Node(name); node != nil && node.Facts.GetAddress() != "" && wanted == api.Host(api.Role_ROLE_AGENT, name) {
		return node.Facts.Address, nil
	}
	if server := view.Server(name); server != nil && wanted == api.Host(api.Role_ROLE_SERVER, name) {
		for _, member := range s.raft.members() {
			if string(member.ID) == server.KeyId {
				return s.addressOf(member), nil
			}
		}
	}
	if s.term.Load() == nil {
		// A follower's view may be behind.
		return "", connect.Errorf(connect.CodeUnavailable, "this server knows no daemon %.200q", wanted)
	}
	return "", connect.Errorf(connect.CodeNotFound, "the cluster has no daemon %.200q", wanted)
}
