package torque

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// exitOutage is no error number's status, so that no program takes an outage for news of a job.
	exitOutage = 75
)

type usageError struct{ error }

// Usagef is the error of a command line that makes no sense. It prints the usage line, and the exit status is 2.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// IsMisuse reports whether an error is one of Usagef's.
func IsMisuse(err error) bool {
	_, misused := errors.AsType[usageError](err)
	return misused
}

// unreachable means that this host has no daemon to ask.
type unreachable struct{ error }

// IsOutage reports whether the cluster did not answer. A command then gives up on its other operands too.
func IsOutage(err error) bool {
	_, absent := errors.AsType[unreachable](err)
	return absent || errors.Is(err, client.ErrNoAnswer)
}

// Refusal gives the cluster's refusal in Torque's words, with batchd's after MSG=. Any other error stays as it is.
// notFound is what it means if the thing that was named does not exist.
func Refusal(err error, notFound pbs.Errno) error {
	answer, ok := errors.AsType[*connect.Error](err)
	if !ok || !answer.IsRemote() {
		return err
	}
	return fmt.Errorf("%w MSG=%s", errnoOf(answer, notFound), answer.Message())
}

func errnoOf(answer *connect.Error, notFound pbs.Errno) pbs.Errno {
	switch api.CauseOf(answer) {
	case api.Cause_CAUSE_UNKNOWN_QUEUE:
		return pbs.ErrUnknownQueue
	case api.Cause_CAUSE_QUEUE_DISABLED:
		return pbs.ErrQueueDisabled
	case api.Cause_CAUSE_QUEUE_FULL:
		return pbs.ErrQueueFull
	}
	switch answer.Code() {
	case connect.CodeNotFound, connect.CodeDataLoss:
		return notFound
	case connect.CodePermissionDenied, connect.CodeUnauthenticated:
		return pbs.ErrUnauthorized
	case connect.CodeFailedPrecondition:
		return pbs.ErrBadState
	case connect.CodeOutOfRange:
		return pbs.ErrResourceLimits
	case connect.CodeResourceExhausted:
		return pbs.ErrUserQueueFull
	case connect.CodeInvalidArgument:
		return pbs.ErrInvalidRequest
	default:
		return pbs.ErrSystem
	}
}

// Fail reports an error, if there is one, and sets the exit status: that of a
// pbs.Errno or a steps.ExitStatus in it, 2 for wrong usage, 75 for an outage, else 1.
// The command may go on with its other operands.
func (c *Call) Fail(err error) {
	if err == nil {
		return
	}
	_ = c.Out.Flush()
	status, silent := errors.AsType[steps.ExitStatus](err)
	errno, numbered := errors.AsType[pbs.Errno](err)
	switch {
	case silent:
		c.status = cmp.Or(int(status), c.status)
	case IsOutage(err):
		c.Notef("cannot connect to server: %v", err)
		c.status = exitOutage
	case IsMisuse(err):
		c.Notef("%v", err)
		fmt.Fprintln(os.Stderr, c.usage)
		c.status = exitUsage
	case numbered:
		c.Notef("%v", err)
		c.status = errno.ExitStatus()
	default:
		c.Notef("%s", client.Message(err))
		c.status = exitFailure
	}
}
