package pki

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func enrol(cluster *api.Founding, role api.Role, name string) *Identity {
	key := must(NewKey())
	return must(NewIdentity(&api.Credentials{PrivateKey: key, Enrolment: must(Issue(cluster, role, name, must(PublicKey(key)), time.Now()))}))
}

// handshake gives the role/name that the called daemon sees, if any, and the caller's verdict on it.
func handshake(caller *tls.Config, called *Identity) (seen string, err error) {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", called.ServerTLS()))
	defer listener.Close()
	verdict := make(chan error)
	go func() {
		conn, err := tls.Dial("tcp", listener.Addr().String(), caller)
		if err == nil {
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
		verdict <- err
	}()
	conn := must[net.Conn](listener.Accept()).(*tls.Conn)
	if conn.Handshake() == nil {
		if peer, ok := PeerOf(new(conn.ConnectionState())); ok {
			seen = peer.Host()
		}
	}
	_ = conn.Close()
	return seen, <-verdict
}

func TestDaemonsKnowEachOther(t *testing.T) {
	ours, theirs := must(Found("c", time.Now())), must(Found("c", time.Now()))
	head, node := enrol(ours, api.Role_ROLE_SERVER, "head"), enrol(ours, api.Role_ROLE_AGENT, "n1")
	foreign := enrol(theirs, api.Role_ROLE_SERVER, "head")
	token := Token{CAHash: Hash(ours.CaCertificate)}
	// The CA's certificate is public, so showing it must prove nothing.
	impostor := enrol(theirs, api.Role_ROLE_SERVER, "head")
	impostor.certificate.Load().Certificate[1], impostor.roots = ours.CaCertificate, head.roots
	for name, test := range map[string]struct {
		caller   *tls.Config
		called   *Identity
		seen     string
		accepted bool
	}{
		"an agent calls a server":              {node.ClientTLS(Peer.IsServer), head, "agent/n1", true},
		"an agent answers for a server":        {head.ClientTLS(Peer.IsServer), node, "", false},
		"another cluster's server answers":     {node.ClientTLS(Peer.IsServer), foreign, "", false},
		"another cluster's server calls":       {impostor.ClientTLS(Peer.IsServer), head, "", true},
		"a newcomer calls a server":            {token.ClientTLS(), head, "", true},
		"a newcomer reaches an agent":          {token.ClientTLS(), node, "", false},
		"a newcomer is shown the CA by others": {token.ClientTLS(), impostor, "", false},
	} {
		if seen, err := handshake(test.caller, test.called); seen != test.seen || (err == nil) != test.accepted {
			t.Errorf("%s: the caller is seen as %q, and says %v", name, seen, err)
		}
	}
	if _, err := handshake(token.ClientTLS(), foreign); !errors.Is(err, ErrOtherCluster) {
		t.Errorf("a token of another cluster gives %v", err)
	}
}

func TestTokensAreReadAsPeopleSaveThem(t *testing.T) {
	token := Token{api.Role_ROLE_AGENT, Hash(nil), NewSecret()}
	text := token.String()
	for _, saved := range []string{text, "\ufeff" + text + "\r\n", " " + strings.ToUpper(text) + "\n\n"} {
		if got, err := ParseToken(saved); err != nil || !reflect.DeepEqual(got, token) {
			t.Errorf("%q is read as %v, %v", saved, got, err)
		}
	}
	for _, bad := range []string{"", text[:40], strings.TrimSuffix(text, token.Secret), strings.Replace(text, "agent", "unspecified", 1)} {
		if _, err := ParseToken(bad); err == nil {
			t.Errorf("%q is taken for a token", bad)
		}
	}
}
