package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
)

// MaxSocketPath is the longest path that a unix socket can have.
const MaxSocketPath = 107

func (d *Daemon) listenOnSocket() (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot listen on the socket %s: %w: choose another with --socket", d.Socket, err)
		}
	}()
	if len(d.Socket) > MaxSocketPath {
		return fmt.Errorf("its path is over %d bytes long", MaxSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(d.Socket), 0o755); err != nil {
		return err
	}
	if conn, err := net.Dial("unix", d.Socket); err == nil {
		_ = conn.Close()
		return errors.New("another batchd is using it")
	}
	if info, err := os.Lstat(d.Socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(d.Socket); err != nil {
			return err
		}
	}
	if d.socket, err = net.Listen("unix", d.Socket); err != nil {
		return err
	}
	if d.Private {
		return os.Chmod(d.Socket, 0o600)
	}
	return os.Chmod(d.Socket, 0o666)
}

type uidKey struct{}

// withPeerUID notes the uid that the kernel gives for a unix connection.
func withPeerUID(ctx context.Context, conn net.Conn) context.Context {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return ctx
	}
	known := ctx
	_ = raw.Control(func(fd uintptr) {
		if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
			known = context.WithValue(ctx, uidKey{}, peer.Uid)
		}
	})
	return known
}

// gateway serves the unix socket: it names the user and passes the call to the
// leader, or to the host that the call asks for.
type gateway struct {
	daemon *Daemon
	routes Routes
	own    http.Handler
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := g.route(w, r); err != nil {
		refuse(w, r, err)
	}
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	code := connect.CodeOf(err)
	if code == connect.CodeUnknown || code == connect.CodeCanceled {
		code = connect.CodeUnavailable
	}
	_ = connecthttp.NewErrorWriter().Write(w, r, connect.NewError(code, client.Message(err)))
}

func (g *gateway) route(w http.ResponseWriter, r *http.Request) error {
	user, err := g.user(r.Context(), r.URL.Path)
	if err != nil {
		return err
	}
	// The daemon lends its certificate to users' services only, never to those between daemons.
	if strings.Contains(r.URL.Path, api.ClusterName) {
		return connect.NewError(connect.CodePermissionDenied, "only daemons may make this call")
	}
	done, err := g.daemon.turns.take(w, r, user.Name, true)
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	host, address := r.Header.Get(client.HostHeader), ""
	switch host {
	case g.daemon.Identity.Host():
	case "":
		leader, err := g.routes.Leader(ctx)
		if err != nil {
			return err
		}
		defer context.AfterFunc(leader.Term, cancel)()
		host, address = anyServer, leader.Address
	default:
		if address, err = g.routes.Locate(ctx, host); err != nil {
			return err
		}
	}
	if address == "" {
		user.Admin = user.Admin && g.daemon.Identity.IsServer()
		g.own.ServeHTTP(w, r.WithContext(WithCaller(ctx, Caller{g.daemon.Identity.Peer, user})))
		return nil
	}
	g.proxy(user, host, address).ServeHTTP(w, r.WithContext(ctx))
	return nil
}

func (g *gateway) user(ctx context.Context, procedure string) (User, error) {
	uid, ok := ctx.Value(uidKey{}).(uint32)
	own := uint32(os.Geteuid())
	if !ok || g.daemon.Private && uid != own {
		return User{}, connect.NewError(connect.CodePermissionDenied, "this batchd local serves only the user who started it")
	}
	found, err := account.ByUID(uid)
	if errors.Is(err, account.ErrUnknown) {
		return User{}, connect.Errorf(connect.CodeUnauthenticated, "your uid %d has no user name on %s: ask for an account", uid, g.daemon.Name)
	} else if err != nil {
		return User{}, err
	}
	return userOf(found, own, procedure)
}

func (g *gateway) proxy(user User, host, address string) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", address
			user.write(r.Out.Header)
			// The end of a stream that runs both ways must break the wait for the client's next
			// message. That takes the real body, which the proxy keeps the transport from closing.
			if r.In.ProtoMajor == 2 && r.Out.Body != nil {
				r.Out.Body = r.In.Body
			}
		},
		Transport:  g.daemon.transport(host),
		BufferPool: &copyBuffers,
		ErrorLog:   log.New(connectionLog{g.daemon}, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			refuse(w, r, fmt.Errorf("%s at %s: %w", host, address, err))
		},
	}
}

type bufferPool struct{ pool sync.Pool }

type copyBuffer [32 << 10]byte

var copyBuffers bufferPool

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
