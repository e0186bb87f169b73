package api

import (
	"sort"
	"time"

	"connectrpc.com/connect/v2"
)

// CertificateLife is how long a daemon's certificate is valid, and so how long a revocation must be kept.
const CertificateLife = 2 * 365 * 24 * time.Hour

// RevokedAfter gives the revocations that are later than a time.
func RevokedAfter(revoked []*Revocation, ns int64) []*Revocation {
	return revoked[sort.Search(len(revoked), func(i int) bool { return revoked[i].AtNs > ns }):]
}

// LockedOut is the refusal that a daemon gets when its name is no longer its own.
func LockedOut(role Role, name string) error {
	cause := "or another has joined under its name"
	if role == Role_ROLE_SERVER {
		cause = "or another has joined under its name, or the cluster was restored or recovered without it"
	}
	return connect.Errorf(connect.CodePermissionDenied, "the %s %s was removed from the cluster, %s: to join again, empty its data directory and give it a token", role.Word(), name, cause)
}
