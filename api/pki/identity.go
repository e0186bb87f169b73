package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/batchd/batchd/api"
)

// Peer is whom a certificate names.
type Peer struct {
	Role  api.Role
	Name  string
	KeyID string
}

// Host is the peer as role/name.
func (p Peer) Host() string { return api.Host(p.Role, p.Name) }

// IsServer reports whether the peer is a head node.
func (p Peer) IsServer() bool { return p.Role == api.Role_ROLE_SERVER }

func peerIn(certificate *x509.Certificate) Peer {
	peer := Peer{Name: certificate.Subject.CommonName, KeyID: KeyID(certificate.RawSubjectPublicKeyInfo)}
	if units := certificate.Subject.OrganizationalUnit; len(units) == 1 {
		peer.Role, _ = ParseRole(units[0])
	}
	return peer
}

// PeerOf gives the client of an accepted connection, if it showed a certificate of the cluster's.
func PeerOf(state *tls.ConnectionState) (Peer, bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return Peer{}, false
	}
	return peerIn(state.VerifiedChains[0][0]), true
}

// Identity is an enrolled daemon's own certificate and secrets.
type Identity struct {
	Peer
	GossipKey   []byte
	certificate atomic.Pointer[tls.Certificate]
	roots       *x509.CertPool
}

// NewIdentity reads the credentials of an enrolled daemon.
func NewIdentity(credentials *api.Credentials) (*Identity, error) {
	enrolment := credentials.GetEnrolment()
	key, keyErr := parseKey(credentials.PrivateKey)
	leaf, leafErr := x509.ParseCertificate(enrolment.GetCertificate())
	authority, authorityErr := x509.ParseCertificate(enrolment.GetCaCertificate())
	if err := errors.Join(keyErr, leafErr, authorityErr); err != nil {
		return nil, err
	}
	id := &Identity{Peer: peerIn(leaf), GossipKey: enrolment.GossipKey, roots: poolOf(authority)}
	id.certificate.Store(&tls.Certificate{Certificate: [][]byte{leaf.Raw, authority.Raw}, PrivateKey: key, Leaf: leaf})
	return id, nil
}

// Expiry is when the certificate runs out.
func (id *Identity) Expiry() time.Time { return id.certificate.Load().Leaf.NotAfter }

// Renew takes a later certificate of the same daemon into use, for each connection from now on.
func (id *Identity) Renew(certificate []byte) error {
	leaf, err := x509.ParseCertificate(certificate)
	if err != nil {
		return err
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: id.roots}); err != nil {
		return err
	}
	if peerIn(leaf) != id.Peer || !leaf.NotAfter.After(id.Expiry()) {
		return errors.New("the certificate is another daemon's, or lasts no longer than the present one")
	}
	next := *id.certificate.Load()
	next.Certificate, next.Leaf = [][]byte{leaf.Raw, next.Certificate[1]}, leaf
	id.certificate.Store(&next)
	return nil
}

func poolOf(authority *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(authority)
	return pool
}

// ServerTLS accepts connections. A client may come without a certificate, to
// enrol, so handlers must ask PeerOf.
func (id *Identity) ServerTLS(protocols ...string) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.certificate.Load(), nil },
		ClientAuth:     tls.VerifyClientCertIfGiven,
		ClientCAs:      id.roots,
		NextProtos:     protocols,
	}
}

// ClientTLS connects to a daemon of this cluster that wanted accepts.
func (id *Identity) ClientTLS(wanted func(Peer) bool, protocols ...string) *tls.Config {
	config := verifying(func([]*x509.Certificate) (*x509.CertPool, error) { return id.roots, nil }, wanted)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.certificate.Load(), nil }
	config.NextProtos = protocols
	return config
}

// ErrOtherCluster means that a server's CA is not the one that a token names.
var ErrOtherCluster = errors.New("the token is for another cluster")

// ClientTLS connects to a server of the cluster that made the token.
func (t Token) ClientTLS() *tls.Config {
	return verifying(func(chain []*x509.Certificate) (*x509.CertPool, error) {
		authority := chain[len(chain)-1]
		if !bytes.Equal(Hash(authority.Raw), t.CAHash) {
			return nil, ErrOtherCluster
		}
		return poolOf(authority), nil
	}, Peer.IsServer)
}

// verifying replaces the check of a host name with one of role and name, since daemons are reached by any address.
func verifying(rootsFor func([]*x509.Certificate) (*x509.CertPool, error), wanted func(Peer) bool) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			roots, err := rootsFor(state.PeerCertificates)
			if err != nil {
				return err
			}
			leaf := state.PeerCertificates[0]
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots}); err != nil {
				return err
			}
			if peer := peerIn(leaf); !wanted(peer) {
				return fmt.Errorf("%s answered, which is not the daemon that was called, or was removed", peer.Host())
			}
			return nil
		},
	}
}
