package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

const (
	firstPause = 5 * time.Millisecond
	lastPause  = 100 * time.Millisecond
)

// ErrNoAnswer means that the client ran out of patience. A change that was asked for may or may not have been made.
var ErrNoAnswer = errors.New("the cluster did not answer")

// Transient reports whether a failed call is worth repeating: anything but the other side's own refusal.
func Transient(err error) bool {
	answer, ok := errors.AsType[*connect.Error](err)
	if !ok || !answer.IsRemote() {
		return connect.CodeOf(err) != connect.CodeResourceExhausted
	}
	code := answer.Code()
	return code == connect.CodeUnavailable || code == connect.CodeCanceled || code == connect.CodeDeadlineExceeded
}

// Message is an error's text for a person, without the protocol's code.
func Message(err error) string {
	if answer, ok := errors.AsType[*connect.Error](err); ok && answer.Message() != "" {
		return answer.Message()
	}
	return err.Error()
}

// Call repeats a call until it is answered or the client's patience ends:
//
//	client.Call(ctx, c, c.Submit, request)
func Call[Request, Response any](ctx context.Context, c *Client, call func(context.Context, Request) (Response, error), request Request) (Response, error) {
	var response Response
	err := c.retry(ctx, func(ctx context.Context, _ unhurried) (err error) {
		response, err = call(ctx, request)
		return err
	})
	return response, err
}

// Receiver is the client's end of a stream of messages.
type Receiver[Message any] interface {
	Receive() (Message, error)
	Close() error
}

// Follow passes each message of a stream to each until the stream ends. A
// broken stream is opened again, so open must resume, or each must bear
// repeats. Every message renews the client's patience, and the time that each takes does not count.
func Follow[Stream Receiver[Message], Message any](ctx context.Context, c *Client, open func(context.Context) (Stream, error), each func(Message) error) error {
	var refused error
	err := c.retry(ctx, func(ctx context.Context, offTheClock unhurried) error {
		stream, err := open(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		for {
			message, err := stream.Receive()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if offTheClock(func() { refused = each(message) }); refused != nil {
				return nil
			}
		}
	})
	return errors.Join(err, refused)
}

// unhurried runs work with the client's patience stopped, and then renews it.
type unhurried func(work func())

func (c *Client) retry(parent context.Context, try func(context.Context, unhurried) error) error {
	patience := min(c.Patience, api.MaxRetry)
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	timer := time.AfterFunc(patience, cancel)
	defer timer.Stop()
	cause := "no reply"
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := try(ctx, func(work func()) {
			timer.Stop()
			work()
			timer.Reset(patience)
		})
		if err == nil || !Transient(err) {
			return err
		}
		if ctx.Err() == nil {
			cause = Message(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if parent.Err() != nil {
				return parent.Err()
			}
			return fmt.Errorf("%w within %v (%s)", ErrNoAnswer, patience, cause)
		}
	}
}
