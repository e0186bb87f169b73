package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
)

const (
	// childrenPerUser bounds the processes that one user's hung mount can collect.
	childrenPerUser = 32
	maxAnswerBytes  = 8 << 10
)

// children holds a semaphore for each uid.
var children sync.Map

// Local is a user's files on this machine, including theirs in spool, which may be empty.
func Local(user *account.User, spool string) Host { return local{user, spool} }

type local struct {
	user  *account.User
	spool string
}

// readSpooled needs no child, since only the daemon can name or replace a file in its spool.
func (l local) readSpooled(request *api.ReadFileRequest, w io.Writer) error {
	info, err := os.Lstat(request.Path)
	if err != nil {
		return refusal(client.CodeNoFile, err.Error())
	} else if !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Uid != l.user.UID {
		return refusal(connect.CodeFailedPrecondition, fmt.Sprintf("%s is not output of %s", request.Path, l.user.Name))
	}
	return client.CopyFile(w, request.Path, max(request.Offset, 0))
}

func (l local) Read(ctx context.Context, request *api.ReadFileRequest, w io.Writer) error {
	operation := opRead
	if request.Archive {
		operation = opPack
	} else if dir, _ := filepath.Split(request.Path); l.spool != "" && dir == l.spool+"/" {
		return l.readSpooled(request, w)
	}
	return l.run(ctx, operation, request.Path, []int64{request.Offset}, func(child *os.File) error {
		_, err := io.Copy(w, child)
		return err
	})
}

func (l local) Write(ctx context.Context, target *api.FileTarget, fill func(io.Writer) error) error {
	operation, resumeAt := opAppend, int64(noResume)
	if target.Archive {
		operation = opUnpack
	}
	if target.ResumeAt != nil {
		resumeAt = *target.ResumeAt
	}
	return l.run(ctx, operation, target.Path, []int64{resumeAt, int64(target.Mode)}, func(child *os.File) error {
		var written error
		err := fill(writerFunc(func(data []byte) error {
			_, written = child.Write(data)
			return written
		}))
		if written != nil {
			return errHungUp
		}
		return err
	})
}

func (l local) Stat(ctx context.Context, path string) (*api.FileStatus, error) {
	status := new(api.FileStatus)
	return status, watched(ctx, func(ctx context.Context, _ func()) error {
		return l.run(ctx, opStat, path, nil, func(child *os.File) error {
			answer, err := io.ReadAll(io.LimitReader(child, maxAnswerBytes))
			return errors.Join(err, proto.Unmarshal(answer, status))
		})
	})
}

var errHungUp = errors.New("the copy ended early")

// run does one operation in a child, with which talk exchanges the data. It
// returns when ctx ends even if the child cannot be killed, as on a hung mount.
func (l local) run(ctx context.Context, operation, path string, numbers []int64, talk func(child *os.File) error) error {
	if !filepath.IsAbs(path) {
		path = l.user.Home + "/" + path
	}
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{Program, operation, path}, Dir: "/", Env: []string{}}
	for _, number := range numbers {
		cmd.Args = append(cmd.Args, strconv.FormatInt(number, 10))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: l.user.UID, Gid: l.user.GID, Groups: l.user.Groups}
	}
	pipe, ended, err := l.start(ctx, cmd, operation == opAppend || operation == opUnpack)
	if err != nil {
		return err
	}
	abandon := func() {
		_ = cmd.Process.Kill()
		_ = pipe.Close()
	}
	defer abandon()
	defer context.AfterFunc(ctx, abandon)()
	talked := talk(pipe)
	if talked != nil && !errors.Is(talked, errHungUp) {
		return talked
	}
	_ = pipe.Close()
	select {
	case err := <-ended:
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		return talked
	case <-ctx.Done():
		return ctx.Err()
	}
}

// start gives a pipe to the child's input, or else from its output, and the child's verdict.
func (l local) start(ctx context.Context, cmd *exec.Cmd, input bool) (*os.File, <-chan error, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	if input {
		ours, theirs = theirs, ours
		cmd.Stdin = theirs
	} else {
		cmd.Stdout = theirs
	}
	defer func() { _ = theirs.Close() }()
	var complaint []byte
	cmd.Stderr = writerFunc(func(data []byte) error {
		complaint = append(complaint, data[:min(len(data), maxAnswerBytes-len(complaint))]...)
		return nil
	})
	// Reading and writing have a semaphore each, since a copy holds one of both.
	entry, _ := children.LoadOrStore(fmt.Sprint(l.user.UID, input), make(chan struct{}, childrenPerUser))
	slots := entry.(chan struct{})
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, errors.Join(ctx.Err(), ours.Close())
	}
	if err := cmd.Start(); err != nil {
		<-slots
		_ = ours.Close()
		return nil, nil, refusal(connect.CodeFailedPrecondition, fmt.Sprintf("cannot start a process as %s: %v", l.user.Name, err))
	}
	ended := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		<-slots
		switch text := strings.TrimSpace(string(complaint)); {
		case err == nil:
			ended <- nil
		case cmd.ProcessState.ExitCode() == exitNoFile:
			ended <- refusal(client.CodeNoFile, text)
		case text != "":
			ended <- refusal(connect.CodeFailedPrecondition, text)
		default:
			ended <- refusal(connect.CodeFailedPrecondition, "the copy failed: "+err.Error())
		}
	}()
	return ours, ended, nil
}

// refusal is a failure that trying again will not cure.
func refusal(code connect.Code, text string) error {
	return connect.NewError(code, strings.ToValidUTF8(text, "?"))
}

// Transient reports whether a failed copy is worth another try.
func Transient(err error) bool {
	switch connect.CodeOf(err) {
	case client.CodeNoFile, connect.CodeFailedPrecondition, connect.CodeAborted:
		return false
	default:
		return client.Transient(err)
	}
}
