package client

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect/v2"
)

func TestCallRepeatsAllButARefusal(t *testing.T) {
	unavailable := connect.NewError(connect.CodeUnavailable, "no leader").WithRemote()
	refusal := connect.NewError(connect.CodePermissionDenied, "not yours").WithRemote()
	for _, test := range []struct {
		answers []error
		want    error
	}{
		{[]error{io.ErrUnexpectedEOF, unavailable, nil}, nil},
		{[]error{unavailable, refusal, nil}, refusal},
		{[]error{unavailable}, ErrNoAnswer},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			_, err := Call(t.Context(), &Client{Patience: time.Minute}, func(context.Context, string) (string, error) {
				calls++
				return "", test.answers[min(calls, len(test.answers))-1]
			}, "")
			if !errors.Is(err, test.want) {
				t.Errorf("the answers %v give %v, want %v", test.answers, err, test.want)
			}
		})
	}
}

// countdown sends that many messages, and then ends or, if it stalls, says nothing more.
type countdown struct {
	ctx    context.Context
	left   int
	stalls bool
}

func (c *countdown) Close() error { return nil }

func (c *countdown) Receive() (int, error) {
	if c.left--; c.left < 0 && !c.stalls {
		return 0, io.EOF
	} else if c.left < 0 {
		<-c.ctx.Done()
	}
	return c.left, c.ctx.Err()
}

func TestFollowTimesTheClusterAndNotTheReader(t *testing.T) {
	for stalls, want := range map[bool]error{false: nil, true: ErrNoAnswer} {
		synctest.Test(t, func(t *testing.T) {
			read := 0
			open := func(ctx context.Context) (*countdown, error) { return &countdown{ctx, 3, stalls}, nil }
			err := Follow(t.Context(), &Client{Patience: time.Minute}, open, func(int) error {
				read++
				time.Sleep(time.Hour)
				return nil
			})
			if read != 3 || !errors.Is(err, want) {
				t.Errorf("read %d of 3 messages and got %v, want %v", read, err, want)
			}
		})
	}
}
