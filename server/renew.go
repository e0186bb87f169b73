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
