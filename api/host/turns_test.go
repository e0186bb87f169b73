package host

import (
	"context"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

func TestAUserWhoUsesUpTheirTurnsHoldsUpOnlyThemselves(t *testing.T) {
	var all turns
	ended, end := context.WithCancel(t.Context())
	end()
	take := func(ctx context.Context, user, procedure string, wait bool) (func(), error) {
		return all.take(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "POST", procedure, nil), user, wait)
	}
	var taken []func()
	must := func(done func(), err error) {
		t.Helper()
		if taken = append(taken, done); err != nil {
			t.Fatal(err)
		}
	}
	for range allowanceBytes / leastCallBytes {
		must(take(t.Context(), "ann", api.BatchSubmitProcedure, false))
	}
	for _, wait := range []bool{false, true} {
		if _, err := take(ended, "ann", api.BatchSubmitProcedure, wait); connect.CodeOf(err) != connect.CodeUnavailable {
			t.Fatalf("one call too many gave %v", err)
		}
	}
	must(take(t.Context(), "bob", api.BatchSubmitProcedure, false))
	must(take(t.Context(), "ann", api.FilesReadFileProcedure, false))
	go taken[0]()
	must(take(t.Context(), "ann", api.BatchSubmitProcedure, true))
}

func TestACrowdOfHandshakesIsSpreadOrTurnedAway(t *testing.T) {
	var h handshakes
	now, admitted := time.Unix(1_800_000_000, 0), 0
	if wait, ok := h.turn(now); wait > 0 || !ok {
		t.Fatalf("a lone handshake waits %v", wait)
	}
	for range 1_000_000 {
		if wait, ok := h.turn(now); ok && wait <= handshakeSlack {
			admitted++
		}
	}
	if cpu := time.Duration(admitted) * handshakeCost / time.Duration(runtime.GOMAXPROCS(0)); cpu < handshakeSlack || cpu > dialTimeout {
		t.Fatalf("%d handshakes were admitted at once, which take %v", admitted, cpu)
	}
	if _, ok := h.turn(now.Add(handshakeSlack)); !ok {
		t.Fatal("those that were turned away still count")
	}
}
