// Package files reads and writes users' files for a daemon: output, its
// delivery, and staging. It never opens a user's path in the daemon itself,
// only in a child process that runs as that user.
package files

import (
	"context"
	"errors"
	"io"
	"os"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
)

// Register adds the Files service to the services of the daemon self, as role/name.
// The program's main must call Main when it is called by the name Program.
func Register(services *connect.Server, self string) { RegisterWithSpool(services, self, "") }

// RegisterWithSpool is Register for a daemon that also serves each user's files in a spool directory.
func RegisterWithSpool(services *connect.Server, self, spool string) {
	api.RegisterFilesHandler(services, service{self, spool})
}

type service struct{ self, spool string }

// open gives the files of the user for whom a call is made, if the caller may speak for that user.
func (s service) open(ctx context.Context) (Host, error) {
	user, err := host.AccountOf(ctx, s.self)
	if err != nil {
		return nil, err
	}
	if own := uint32(os.Geteuid()); own != 0 && own != user.UID {
		return nil, connect.Errorf(connect.CodePermissionDenied, "batchd on %s does not run as root, so it cannot act as %s", api.HostName(s.self), user.Name)
	}
	return Local(user, s.spool), nil
}

func (s service) ReadFile(ctx context.Context, request *api.ReadFileRequest, stream api.FilesReadFileServerStream) error {
	files, err := s.open(ctx)
	if err != nil {
		return err
	}
	return files.Read(ctx, request, writerFunc(func(data []byte) error { return stream.Send(&api.FileData{Data: data}) }))
}

func (s service) WriteFile(ctx context.Context, stream api.FilesWriteFileServerStream) (*api.WriteFileResponse, error) {
	files, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	message, err := stream.Receive()
	if err != nil {
		return nil, err
	} else if message.Target == nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, "the first message names no file")
	}
	return &api.WriteFileResponse{}, files.Write(ctx, message.Target, func(w io.Writer) error {
		for {
			if _, err := w.Write(message.Data); err != nil {
				return err
			}
			if message, err = stream.Receive(); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

func (s service) StatFile(ctx context.Context, request *api.StatFileRequest) (*api.FileStatus, error) {
	files, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	return files.Stat(ctx, request.Path)
}

type writerFunc func([]byte) error

func (f writerFunc) Write(data []byte) (int, error) {
	if err := f(data); err != nil {
		return 0, err
	}
	return len(data), nil
}
