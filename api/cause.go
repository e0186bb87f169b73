package api

import (
	"errors"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
)

// WithCause marks a call's error, so that a client need not read its text.
func WithCause(err *connect.Error, cause Cause) *connect.Error {
	// A message of one number always encodes.
	detail, _ := connectproto.NewErrorDetail(&Problem{Cause: cause})
	return err.WithDetail(detail)
}

// CauseOf gives the mark that WithCause left on an error, if any.
func CauseOf(err error) Cause {
	if answer, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range answer.Details() {
			message, _ := connectproto.UnmarshalErrorDetail(detail)
			if problem, ok := message.(*Problem); ok {
				return problem.Cause
			}
		}
	}
	return Cause_CAUSE_UNSPECIFIED
}
