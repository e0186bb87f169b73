package server

import (
	"context"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
)

func (c clusterService) Renew(ctx context.Context, request *api.RenewRequest) (*api.RenewResponse, error) {
	_, caller, err := c.member(ctx)
	if err != nil {
		return nil, err
	}
	if pki.KeyID(request.PublicKey) != caller.Peer.KeyID {
		return nil, connect.NewError(connect.CodeInvalidArgument, "a daemon may renew only the certificate of its own key")
	}
	issued, err := pki.Issue(c.replica.view().Founding, caller.Peer.Role, caller.Peer.Name, request.PublicKey, time.Now())
	return &api.RenewResponse{Certificate: issued.GetCertificate()}, err
}

// issue renews this server's own certificate. It asks no other server, so it works when all their certificates have expired.
func (s *server) issue(ctx context.Context, publicKey []byte) ([]byte, error) {
	for s.replica.view().Founding == nil {
		if !pause(ctx, retryPause) {
			return nil, ctx.Err()
		}
	}
	issued, err := pki.Issue(s.replica.view().Founding, api.Role_ROLE_SERVER, s.config.Name, publicKey, time.Now())
	return issued.GetCertificate(), err
}
