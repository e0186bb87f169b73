package server

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

const maxKeyBytes = 128

// batchService answers users.
type batchService struct{ *server }

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err.Error()) }

// reader admits a user's call, and gives a view with every acknowledged write.
func (b batchService) reader(ctx context.Context) (*term, user, *fsm.View, error) {
	t, u, err := b.user(ctx)
	if err != nil {
		return nil, u, nil, err
	}
	view, err := t.read(ctx)
	return t, u, view, err
}

// change makes a user's call act once, however often it comes. admit turns the
// request into a decision, and runs again if the state overtakes that decision.
func (t *term) change(ctx context.Context, u user, key string, admit func(records, *api.Command) error) (*api.Result, error) {
	if key == "" || len(key) > maxKeyBytes {
		return nil, connect.Errorf(connect.CodeInvalidArgument, "the call needs a key of 1 to %d bytes, the same on each retry", maxKeyBytes)
	}
	view := t.replica.view()
	for verified := false; ; {
		if result := view.Receipt(u.name(), key); result != nil {
			return result, nil
		}
		command := &api.Command{Actor: u.name(), Key: key}
		err := admit(records{view, t.finished}, command)
		switch {
		case err == nil:
			result, err := t.propose(ctx, command)
			if !errors.Is(err, fsm.ErrStale) {
				return result, err
			}
			view = t.replica.view()
		case verified || connect.CodeOf(err) == connect.CodeUnavailable:
			return nil, err
		default:
			// A refusal never passes through the log, so it must not rest on a deposed leader's view.
			current, readErr := t.read(ctx)
			if readErr != nil || current == view {
				return nil, cmp.Or(readErr, err)
			}
			view, verified = current, true
		}
	}
}
