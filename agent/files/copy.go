package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

// stallTimeout is how long a copy may go without moving a byte.
const stallTimeout = time.Minute

// Host is one user's files on one machine.
type Host interface {
	Read(ctx context.Context, request *api.ReadFileRequest, w io.Writer) error
	// Write stores what fill writes, and returns once that is on disk.
	Write(ctx context.Context, target *api.FileTarget, fill func(io.Writer) error) error
	Stat(ctx context.Context, path string) (*api.FileStatus, error)
}

// Copy streams from one host to another, and gives up when the stream stalls.
func Copy(ctx context.Context, from Host, source *api.ReadFileRequest, to Host, target *api.FileTarget) error {
	return watched(ctx, func(ctx context.Context, moved func()) error {
		return to.Write(ctx, target, func(w io.Writer) error {
			return from.Read(ctx, source, writerFunc(func(data []byte) error {
				moved()
				_, err := w.Write(data)
				return err
			}))
		})
	})
}

// watched ends work when it stops calling moved.
func watched(parent context.Context, work func(ctx context.Context, moved func()) error) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	err := work(ctx, func() { stalled.Reset(stallTimeout) })
	if err != nil && ctx.Err() != nil && parent.Err() == nil {
		return refusal(connect.CodeAborted, fmt.Sprintf("nothing moved for %v: a file system may be hung", stallTimeout))
	}
	return err
}

// Remote is the files of another daemon's host.
func Remote(daemon *connect.Client) Host { return remote{api.NewFilesClient(daemon)} }

type remote struct{ files api.FilesClient }

func (r remote) Read(ctx context.Context, request *api.ReadFileRequest, w io.Writer) error {
	return client.ReadFile(ctx, r.files, request, w)
}

func (r remote) Write(ctx context.Context, target *api.FileTarget, fill func(io.Writer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.files.WriteFile(ctx)
	if err != nil {
		return err
	}
	// Send fails with io.EOF when the other side has answered, and the answer has the cause.
	sent := stream.Send(&api.WriteFileRequest{Target: target})
	if err = sent; err == nil {
		err = fill(writerFunc(func(data []byte) error {
			sent = stream.Send(&api.WriteFileRequest{Data: data})
			return sent
		}))
	}
	if err != nil && !errors.Is(sent, io.EOF) {
		return err
	}
	if _, answer := stream.CloseAndReceive(); answer != nil {
		return answer
	}
	return err
}

func (r remote) Stat(ctx context.Context, path string) (status *api.FileStatus, err error) {
	err = watched(ctx, func(ctx context.Context, _ func()) error {
		status, err = r.files.StatFile(ctx, &api.StatFileRequest{Path: path})
		return err
	})
	return status, err
}
