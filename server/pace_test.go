package server

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// pacedListing does slices of work that each take listingSlice, until there have been enough or ctx ends.
func pacedListing(ctx context.Context, p *pacer, user string, slices int) (done int) {
	pace := p.begin(user)
	defer pace.end()
	for ; done < slices; done++ {
		time.Sleep(listingSlice)
		for range rowsPerLook {
			if pace.step(ctx) != nil {
				return done
			}
		}
	}
	return done
}

func TestPollersSlowOnlyThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pollers, period, slices = 50, time.Minute, 20
		p, began := &pacer{cores: 2}, time.Now()
		if pacedListing(t.Context(), p, "alice", 100*slices); time.Since(began) != 100*slices*listingSlice {
			t.Errorf("a listing on a quiet server took %v", time.Since(began))
		}

		ctx, stop := context.WithTimeout(t.Context(), period)
		defer stop()
		done := make(chan int)
		for range pollers {
			go func() { done <- pacedListing(ctx, p, "bob", 1e9) }()
		}
		time.Sleep(period / 2)
		began = time.Now()
		// Each of her slices waits for one of Bob's, and then for its own.
		if pacedListing(t.Context(), p, "alice", slices); time.Since(began) > slices*(2*coresPerListingCore/2+1)*listingSlice {
			t.Errorf("a listing beside the pollers took %v", time.Since(began))
		}
		var worked time.Duration
		for range pollers {
			worked += time.Duration(<-done) * listingSlice
		}
		if share := (period + listingCredit) * 2 / coresPerListingCore; worked > share || worked < share*9/10 {
			t.Errorf("the pollers worked for %v, and their share is %v", worked, share)
		}
	})
}
