package host

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/pki"
)

const userHeader = "Batchd-User"

// User is a person as a daemon vouches for them.
type User struct {
	Name string
	// System marks root and system accounts.
	System bool
	// Admin marks root and the daemon's own user. It gives rights only when a server says it.
	Admin bool
}

func userOf(found *account.User, daemonUID uint32) User {
	return User{Name: found.Name, System: account.IsSystem(found.UID), Admin: found.UID == 0 || found.UID == daemonUID}
}

func (u User) write(header http.Header) {
	header.Set(userHeader, url.Values{
		"name":   {u.Name},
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

// authenticated tells handlers who called over TLS.
func authenticated(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if peer, ok := pki.PeerOf(r.TLS); ok {
			claim, _ := url.ParseQuery(r.Header.Get(userHeader))
			user := User{Name: claim.Get("name"), System: claim.Get("system") == "true", Admin: claim.Get("admin") == "true" && peer.IsServer()}
			user.System = user.System || user.Name == "root"
			r = r.WithContext(WithCaller(r.Context(), Caller{peer, user}))
		}
		next.ServeHTTP(w, r)
	})
}
