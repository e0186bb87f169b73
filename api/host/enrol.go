package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

// credentials is the daemon's stored identity and the servers that it knows.
type credentials struct {
	sync.Mutex
	stored *api.Credentials
}

// CredentialsName is the file in a data directory that holds the daemon's key and certificate.
const CredentialsName = "credentials"

func (d *Daemon) credentialsPath() string { return filepath.Join(d.DataDir, CredentialsName) }

func (d *Daemon) loadCredentials() error {
	path, stored := d.credentialsPath(), &api.Credentials{Format: api.Format}
	d.credentials.stored = stored
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		stored.PrivateKey, err = pki.NewKey()
		return err
	} else if err != nil {
		return err
	}
	stored.Reset()
	if err := proto.Unmarshal(data, stored); err != nil || stored.Format == 0 {
		return &DamagedError{path, cmp.Or(err, errors.New("it has no format number"))}
	}
	if err := api.CheckFormat(path, stored.Format); err != nil || stored.Enrolment == nil {
		return err
	}
	if d.Identity, err = pki.NewIdentity(stored); err != nil {
		return &DamagedError{path, err}
	}
	d.door.lock(stored.Revoked)
	if d.Identity.Role != d.Role || d.Identity.Name != d.Name {
		return fmt.Errorf("%s belongs to the %s named %s, not to the %s named %s: correct --name, or choose another --data-dir",
			d.DataDir, d.Identity.Role.Word(), d.Identity.Name, d.Role.Word(), d.Name)
	}
	return nil
}

// DamagedError is credentials that cannot be read.
type DamagedError struct {
	Path  string
	Cause error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("%s is damaged (%v): delete it, and join again with a token", e.Path, e.Cause)
}

// store changes the credentials, on disk first.
func (d *Daemon) store(change func(*api.Credentials)) error {
	d.credentials.Lock()
	defer d.credentials.Unlock()
	next := proto.CloneOf(d.credentials.stored)
	change(next)
	data, err := proto.Marshal(next)
	if err != nil {
		return err
	}
	if err := WriteFile(d.credentialsPath(), data); err != nil {
		return err
	}
	d.credentials.stored = next
	return nil
}

// WriteFile replaces a private file so that a power cut leaves the old one or the new.
func WriteFile(path string, data []byte) error {
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a directory outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (d *Daemon) stored() *api.Credentials {
	d.credentials.Lock()
	defer d.credentials.Unlock()
	return d.credentials.stored
}

func (d *Daemon) become(enrolment *api.EnrolResponse) (err error) {
	if err := d.store(func(c *api.Credentials) { c.Enrolment = enrolment }); err != nil {
		return err
	}
	d.Identity, err = pki.NewIdentity(d.stored())
	return err
}

// Found makes this server the first of a new cluster.
func (d *Daemon) Found() error {
	founding, err := pki.Found(d.Name, time.Now())
	if err != nil {
		return err
	}
	credentials, err := pki.NewCredentials(founding, d.Role, d.Name, time.Now())
	if err != nil {
		return err
	}
	credentials.Founding = founding
	return d.Assume(credentials)
}

// Assume replaces the directory's credentials with ones that were made from the cluster's secrets.
func (d *Daemon) Assume(credentials *api.Credentials) error {
	d.credentials.stored = credentials
	return d.become(credentials.Enrolment)
}

// Remembered gives the daemon's name and its servers, as far as the directory's credentials can be read.
func (d *Daemon) Remembered() (name string, servers []string) {
	reader := &Daemon{Config: d.Config}
	if _ = reader.loadCredentials(); reader.Identity == nil {
		return "", nil
	}
	return reader.Identity.Name, reader.Servers()
}

// Founding is the secrets that Found made, until Founded.
func (d *Daemon) Founding() *api.Founding { return d.stored().Founding }

// Founded drops the secrets once Raft has them.
func (d *Daemon) Founded() error { return d.store(func(c *api.Credentials) { c.Founding = nil }) }

// Enrol gets the daemon its identity with its token, unless it has one. It
// waits for a server that is not up yet, and fails when one refuses.
func (d *Daemon) Enrol(ctx context.Context) error {
	// A server makes its own certificates.
	if d.Identity != nil && (d.Identity.IsServer() || time.Now().Before(d.Identity.Expiry())) {
		return nil
	}
	token, err := d.readToken()
	if err != nil && d.Identity != nil {
		return fmt.Errorf("this agent's certificate expired on %s, unless this host's clock is wrong: start it once with --join and a valid --token-file", d.Identity.Expiry().Format(time.DateOnly))
	} else if err != nil {
		return err
	}
	public, err := pki.PublicKey(d.stored().PrivateKey)
	if err != nil {
		return err
	}
	if err := d.store(func(*api.Credentials) {}); err != nil {
		return err
	}
	request := &api.EnrolRequest{Role: d.Role, Name: d.Name, Secret: token.Secret, PublicKey: public}
	transport := newTransport(token.ClientTLS())
	defer transport.CloseIdleConnections()
	var enrolment *api.EnrolResponse
	err = d.SeekLeader(ctx, func(ctx context.Context, address string) (err error) {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		enrolment, err = api.NewClusterClient(client.Over(transport, "https://"+address)).Enrol(ctx, request)
		if errors.Is(err, pki.ErrOtherCluster) {
			return connect.NewError(connect.CodeUnauthenticated, pki.ErrOtherCluster.Error()).WithRemote()
		}
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("joining with the token in %s was refused: %s", d.TokenFile, client.Message(err))
	}
	return d.become(enrolment)
}

func (d *Daemon) readToken() (pki.Token, error) {
	if len(d.Join) == 0 || d.TokenFile == "" {
		return pki.Token{}, fmt.Errorf("this %[1]s has not joined a cluster: give both --join HEAD and --token-file %[1]s.token", d.Role.Word())
	}
	text, err := os.ReadFile(d.TokenFile)
	if err != nil {
		return pki.Token{}, fmt.Errorf("cannot read the token: %w", err)
	}
	token, err := pki.ParseToken(string(text))
	if err != nil {
		return pki.Token{}, fmt.Errorf("%s: %w", d.TokenFile, err)
	}
	return token, nil
}

// Servers is every server address that the daemon was given or has learnt.
func (d *Daemon) Servers() []string {
	var addresses, heard []string
	if hear := d.heard.Load(); hear != nil {
		heard = (*hear)()
	}
	for _, address := range slices.Concat(d.Join, d.stored().GetEnrolment().GetServers(), heard) {
		if address = WithPort(address, ServerPort); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// HearOfServers adds to Servers the addresses that gossip knows.
func (d *Daemon) HearOfServers(heard func() []string) { d.heard.Store(&heard) }

// SetServers remembers the servers, so that a restart does not depend on the one in --join.
func (d *Daemon) SetServers(addresses []string) error {
	if slices.Equal(addresses, d.stored().Enrolment.Servers) {
		return nil
	}
	return d.store(func(c *api.Credentials) { c.Enrolment.Servers = addresses })
}
