package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unicode"
)

const (
	maxLineBytes = 300
	// outputGrace is how long a program's first line is awaited from a process that it left behind.
	outputGrace = 20 * time.Millisecond
)

var errHung = errors.New("hung")

// programResult is how one of the site's programs ended.
type programResult struct {
	// failure completes a sentence that starts with the program's name. It is nil after exit 0.
	failure error
	// exitCode is -1 unless the program exited by itself.
	exitCode  int
	firstLine string
}

// runProgram runs a hook or health check. Past timeout, or when ctx ends, it
// kills the process group and returns without waiting for what cannot be killed.
func runProgram(ctx context.Context, timeout time.Duration, env []string, path string, args ...string) programResult {
	result := programResult{exitCode: -1}
	reader, writer, err := os.Pipe()
	if err != nil {
		result.failure = fmt.Errorf("could not start: %w", err)
		return result
	}
	line := make(chan string, 1)
	go func() {
		line <- firstLine(reader)
		// A daemon that the program started may go on writing.
		_, _ = io.Copy(io.Discard, reader)
		_ = reader.Close()
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w for %v and was killed", errHung, timeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, "/", writer, writer
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	ended := make(chan error, 1)
	go func() {
		// The kernel sends Pdeathsig when the forking thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Run()
		_ = writer.Close()
		ended <- err
	}()
	select {
	case err = <-ended:
	case <-ctx.Done():
		select {
		case err = <-ended:
		case <-time.After(outputGrace):
			err = ctx.Err()
		}
	}

	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return programResult{}
	case ctx.Err() != nil:
		result.failure = context.Cause(ctx)
	case exited && exit.Exited():
		result.exitCode, result.failure = exit.ExitCode(), fmt.Errorf("exited with status %d", exit.ExitCode())
	case exited:
		result.failure = fmt.Errorf("ended with %w", err)
	default:
		result.failure = fmt.Errorf("could not start: %w", err)
	}
	select {
	case result.firstLine = <-line:
	case <-time.After(outputGrace):
	}
	return result
}

// firstLine reads up to the end of the first line that is not blank, and makes it fit to show.
func firstLine(r io.Reader) string {
	var text string
	buffer := make([]byte, maxLineBytes)
	for !strings.Contains(text, "\n") && len(text) < maxLineBytes {
		n, err := r.Read(buffer[:maxLineBytes-len(text)])
		if text = strings.TrimLeftFunc(text+string(buffer[:n]), unicode.IsSpace); err != nil {
			break
		}
	}
	text, _, _ = strings.Cut(text, "\n")
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text))
}
