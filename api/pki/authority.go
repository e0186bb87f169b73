// Package pki is the cluster's certificate authority, its join tokens and each
// daemon's TLS identity. It touches no file and decides no one's rights.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/batchd/batchd/api"
)

const (
	authorityLife = 30 * 365 * 24 * time.Hour
	// backdating lets a node whose clock runs behind join a new cluster.
	backdating     = 24 * time.Hour
	gossipKeyBytes = 32
)

// NewKey makes a private key, in PKCS #8.
func NewKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}

func parseKey(der []byte) (crypto.Signer, error) {
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a %T cannot sign", key)
	}
	return signer, nil
}

// PublicKey is the PKIX form of a private key's public half.
func PublicKey(privateKey []byte) ([]byte, error) {
	key, err := parseKey(privateKey)
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKIXPublicKey(key.Public())
}

// KeyID tells apart the daemons that have borne one name.
func KeyID(publicKey []byte) string {
	sum := sha256.Sum256(publicKey)
	return hex.EncodeToString(sum[:16])
}

// Found makes the secrets of a new cluster.
func Found(name string, now time.Time) (*api.Founding, error) {
	keyDER, err := NewKey()
	if err != nil {
		return nil, err
	}
	key, err := parseKey(keyDER)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "batchd cluster " + name},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	gossipKey := make([]byte, gossipKeyBytes)
	rand.Read(gossipKey)
	return &api.Founding{Name: name, CaCertificate: certificate, CaKey: keyDER, GossipKey: gossipKey}, nil
}

// NewCredentials makes a daemon's key, and certifies it.
func NewCredentials(founding *api.Founding, role api.Role, name string, now time.Time) (*api.Credentials, error) {
	private, err := NewKey()
	if err != nil {
		return nil, err
	}
	public, err := PublicKey(private)
	if err != nil {
		return nil, err
	}
	enrolment, err := Issue(founding, role, name, public, now)
	return &api.Credentials{Format: api.Format, PrivateKey: private, Enrolment: enrolment}, err
}

// Issue certifies a public key as a daemon's, and adds the secrets that every daemon gets.
func Issue(founding *api.Founding, role api.Role, name string, publicKey []byte, now time.Time) (*api.EnrolResponse, error) {
	authority, err := x509.ParseCertificate(founding.CaCertificate)
	if err != nil {
		return nil, err
	}
	key, err := parseKey(founding.CaKey)
	if err != nil {
		return nil, err
	}
	public, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{role.Word()}},
		// A clock that is ahead here, or behind there, does not make the certificate unusable.
		NotBefore:   authority.NotBefore,
		NotAfter:    now.Add(api.CertificateLife),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, authority, public, key)
	if err != nil {
		return nil, err
	}
	return &api.EnrolResponse{Certificate: certificate, CaCertificate: founding.CaCertificate, GossipKey: founding.GossipKey}, nil
}
