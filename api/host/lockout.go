package host

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/pki"
)

// lastAnswer is how long a locked-out daemon's connections stay open, since the command that removed it may have come through it.
const lastAnswer = 500 * time.Millisecond

// door knows which keys are locked out, and which connections each key has open.
type door struct {
	sync.Mutex
	revoked map[string]bool
	newest  int64
	open    map[net.Conn]string
}

// admit notes a daemon's connection, unless the daemon is locked out.
func (d *door) admit(conn net.Conn, peer pki.Peer) error {
	d.Lock()
	defer d.Unlock()
	if d.revoked[peer.KeyID] {
		return api.LockedOut(peer.Role, peer.Name)
	}
	if d.open == nil {
		d.open = map[net.Conn]string{}
	}
	d.open[conn] = peer.KeyID
	return nil
}

func (d *door) connectionState(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		d.Lock()
		defer d.Unlock()
		delete(d.open, conn.(*tls.Conn).NetConn())
	}
}

// lock gives the revocations that are news.
func (d *door) lock(revoked []*api.Revocation) (news []*api.Revocation) {
	d.Lock()
	defer d.Unlock()
	if d.revoked == nil {
		d.revoked = map[string]bool{}
	}
	for _, r := range revoked {
		if !d.revoked[r.KeyId] {
			d.revoked[r.KeyId], d.newest, news = true, max(d.newest, r.AtNs), append(news, r)
		}
	}
	if len(news) == 0 {
		return nil
	}
	for conn, key := range d.open {
		if d.revoked[key] {
			time.AfterFunc(lastAnswer, func() { _ = conn.Close() })
		}
	}
	return news
}

// LockOut refuses these keys from now on, after a restart too, and closes the connections that they have open.
func (d *Daemon) LockOut(revoked []*api.Revocation) {
	news := d.door.lock(revoked)
	if len(news) == 0 {
		return
	}
	// A pooled connection would go on reaching a daemon that is locked out.
	d.transports.close()
	expired := func(r *api.Revocation) bool { return r.AtNs < news[0].AtNs-int64(api.CertificateLife) }
	if err := d.store(func(c *api.Credentials) { c.Revoked = append(slices.DeleteFunc(c.Revoked, expired), news...) }); err != nil {
		d.Log.Warn("cannot store the list of removed daemons", "error", err)
	}
}

// RevokedUntil is the time of the newest revocation that the daemon knows.
func (d *Daemon) RevokedUntil() int64 {
	d.door.Lock()
	defer d.door.Unlock()
	return d.door.newest
}

// ClientTLS connects to a daemon of this cluster that wanted accepts, and that is not locked out.
func (d *Daemon) ClientTLS(wanted func(pki.Peer) bool, protocols ...string) *tls.Config {
	return d.Identity.ClientTLS(func(peer pki.Peer) bool {
		d.door.Lock()
		defer d.door.Unlock()
		return !d.door.revoked[peer.KeyID] && wanted(peer)
	}, protocols...)
}

// Epoch is the newest epoch that the daemon has been in.
func (d *Daemon) Epoch() uint64 { return d.stored().Epoch }

// EnterEpoch remembers an epoch, so that the daemon never goes back to the servers of an earlier one.
func (d *Daemon) EnterEpoch(epoch uint64) {
	if epoch <= d.Epoch() {
		return
	}
	if err := d.store(func(c *api.Credentials) { c.Epoch = epoch }); err != nil {
		d.Log.Warn("cannot store the cluster's epoch", "error", err)
	}
}
