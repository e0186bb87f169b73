package server

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

func TestOnlyABadTokenIsLoggedAsOne(t *testing.T) {
	for err, blamed := range map[error]bool{
		checkToken(&fsm.View{}, &api.EnrolRequest{Secret: "wrong"}):      true,
		context.DeadlineExceeded:                                         false,
		context.Canceled:                                                 false,
		connect.NewError(connect.CodeAlreadyExists, "the name is taken"): false,
	} {
		var logged strings.Builder
		logEnrolment(slog.New(slog.NewTextHandler(&logged, nil)), err)
		if logged.Len() == 0 || strings.Contains(logged.String(), "join token") != blamed {
			t.Errorf("%v is logged as %q", err, &logged)
		}
	}
}
