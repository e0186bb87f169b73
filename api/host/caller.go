package host

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"syscall"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/pki"
)

const (
	userHeader = "Batchd-User"
	// maxStrangerBytes bounds a call without a certificate, which can only be an enrolment.
	maxStrangerBytes = 8 << 10
)

// User is a person as a daemon vouches for them.
type User struct {
	Name string
	// System marks root and system accounts.
	System bool
	// Admin marks root and the daemon's own user. It gives rights only when a server says it.
	Admin bool
	// Groups is the user's groups, the primary one first, joined by colons. Only the calls that need them carry them.
	Groups string
}

func userOf(found *account.User, daemonUID uint32, procedure string) (user User, err error) {
	user = User{Name: found.Name, System: account.IsSystem(found.UID), Admin: found.UID == 0 || found.UID == daemonUID}
	if procedure == api.BatchSubmitProcedure || procedure == api.BatchListOpeningsProcedure {
		user.Groups, err = found.GroupNames()
	}
	return user, err
}

func (u User) write(header http.Header) {
	header.Set(userHeader, url.Values{
		"name":   {u.Name},
		"groups": {u.Groups},
		"system": {strconv.FormatBool(u.System)},
		"admin":  {strconv.FormatBool(u.Admin)},
	}.Encode())
}

// Caller is the daemon that a call came from, and the user for whom it speaks, if any.
type Caller struct {
	Peer pki.Peer
	User User
}

type callerKey struct{}

// CallerOf gives the authenticated origin of the call that ctx belongs to.
func CallerOf(ctx context.Context) (Caller, bool) {
	caller, ok := ctx.Value(callerKey{}).(Caller)
	return caller, ok
}

// WithCaller marks ctx as that of a call from caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// AccountOf gives this host's account of the user for whom a call is made, if the
// caller may speak for that user. self is the daemon that asks, as role/name.
func AccountOf(ctx context.Context, self string) (*account.User, error) {
	caller, ok := CallerOf(ctx)
	if !ok || caller.User.Name == "" {
		return nil, connect.NewError(connect.CodeUnauthenticated, "only a user of an enrolled host may make this call")
	}
	user, err := account.ByName(caller.User.Name)
	if err != nil {
		return nil, connect.Errorf(connect.CodeFailedPrecondition, "%s: %v", api.HostName(self), err)
	}
	if err := caller.maySpeakFor(user, self, uint32(os.Geteuid())); err != nil {
		return nil, err
	}
	return user, nil
}

func (c Caller) maySpeakFor(user *account.User, self string, daemonUID uint32) error {
	switch name := api.HostName(self); {
	case c.Peer.IsServer() || c.Peer.Host() == self:
	case c.User.System || account.IsSystem(user.UID):
		return connect.Errorf(connect.CodePermissionDenied, "%s is a system account on %s, for which only a server may speak", user.Name, name)
	case self == api.Host(api.Role_ROLE_SERVER, name) && user.UID == daemonUID:
		// That account can read the cluster's keys.
		return connect.Errorf(connect.CodePermissionDenied, "the server %s runs as %s, for whom only a server may speak there", name, user.Name)
	}
	return nil
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn.(*tls.Conn).NetConn())
}

// RelayGone reports whether a call came through another daemon whose connection
// has since closed. If so, the call's end says nothing about the client behind it.
func RelayGone(ctx context.Context) bool {
	conn, relayed := ctx.Value(connectionKey{}).(syscall.Conn)
	if !relayed {
		return false
	}
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// authenticated tells handlers who called over TLS, and turns away a daemon that is locked out.
func (d *Daemon) authenticated(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if peer, ok := pki.PeerOf(r.TLS); ok {
			if err := d.door.admit(r.Context().Value(connectionKey{}).(net.Conn), peer); err != nil {
				refuse(w, r, err)
				return
			}
			claim, _ := url.ParseQuery(r.Header.Get(userHeader))
			user := User{Name: claim.Get("name"), Groups: claim.Get("groups"), System: claim.Get("system") == "true", Admin: claim.Get("admin") == "true" && peer.IsServer()}
			user.System = user.System || user.Name == "root"
			r = r.WithContext(WithCaller(r.Context(), Caller{peer, user}))
			done, err := d.turns.take(w, r, user.Name, false)
			if err != nil {
				refuse(w, r, err)
				return
			}
			defer done()
		} else {
			r.Body = http.MaxBytesReader(w, r.Body, maxStrangerBytes)
		}
		next.ServeHTTP(w, r)
	})
}
