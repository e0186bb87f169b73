package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// hostPatience is how long a host may stay silent before output is sought without it.
const hostPatience = 10 * time.Second

// ReadOutput copies a job's output from offset to its present end, or to that of a delivery. It asks the
// location's host and, failing that, reads the path on this machine, which may
// share the file system. A file that is nowhere gives an error that matches fs.ErrNotExist.
func (c *Client) ReadOutput(ctx context.Context, location *api.Location, offset int64, w io.Writer) (n int64, err error) {
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	out := &outputSink{to: w, silence: time.AfterFunc(hostPatience, cancel)}
	defer out.silence.Stop()
	if out.room = math.MaxInt64; location.Length != nil {
		out.room = max(location.Offset+*location.Length-offset, 0)
	}
	host, transport := c.host(location.Host)
	defer transport.CloseIdleConnections()

	remote := ReadFile(asking, api.NewFilesClient(host), &api.ReadFileRequest{Path: location.Path, Offset: offset}, out)
	switch {
	case remote == nil || out.failure != nil:
		return out.written, out.failure
	case ctx.Err() != nil:
		return out.written, ctx.Err()
	}
	local := CopyFile(out, location.Path, offset+out.written)
	switch {
	case local == nil || out.failure != nil:
		return out.written, out.failure
	case errors.Is(remote, fs.ErrNotExist):
		return out.written, &fs.PathError{Op: "open", Path: location.Path, Err: fs.ErrNotExist}
	}
	cause := Message(remote)
	if asking.Err() != nil {
		cause = "no reply"
	}
	return out.written, fmt.Errorf("cannot read %s on %s: %s", location.Path, api.HostName(location.Host), cause)
}

// outputSink tells a failure to write from a failure to read, and a slow reader from a silent host.
type outputSink struct {
	to      io.Writer
	silence *time.Timer
	// What comes past room belongs to a later attempt or another job.
	written, room int64
	failure       error
}

func (s *outputSink) Write(data []byte) (n int, err error) {
	s.silence.Stop()
	defer s.silence.Reset(hostPatience)
	n, s.failure = s.to.Write(data[:min(int64(len(data)), s.room-s.written)])
	if s.written += int64(n); s.failure != nil {
		return n, s.failure
	}
	return len(data), nil
}

// ReadFile copies what a daemon's Files service sends for request.
func ReadFile(ctx context.Context, files api.FilesClient, request *api.ReadFileRequest, w io.Writer) error {
	stream, err := files.ReadFile(ctx, request)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	for {
		message, err := stream.Receive()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case connect.CodeOf(err) == CodeNoFile:
			return errors.Join(err, fs.ErrNotExist)
		case err != nil:
			return err
		}
		if _, err := w.Write(message.Data); err != nil {
			return err
		}
	}
}

// CodeNoFile is how the Files service says that a file does not exist. It
// differs from not found, which is the answer for a host that does not exist.
const CodeNoFile = connect.CodeOutOfRange

// CopyFile copies a file of this machine from offset to its present end. A
// device or a pipe has no size, and so gives nothing.
func CopyFile(w io.Writer, path string, offset int64) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || info.Size() <= offset {
		return err
	}
	_, err = io.Copy(w, io.NewSectionReader(file, offset, info.Size()-offset))
	return err
}
