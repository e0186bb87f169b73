package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/units"
)

const (
	hookTimeout = 300 * time.Second
	hookPath    = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// exitAbort is how a prologue says that its job must not run anywhere.
	exitAbort = 1
)

// checkHook gives the absolute path of a hook that can run, and that no user can rewrite.
func checkHook(flag, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: give the path of a program", flag, path, errors.Unwrap(err))
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	first, _ := bufio.NewReader(file).ReadSlice('\n')
	script := bytes.HasPrefix(first, []byte("#!"))
	switch owner := info.Sys().(*syscall.Stat_t).Uid; {
	case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return "", fmt.Errorf("%s %s is not an executable file: give one, or chmod +x it", flag, path)
	case info.Mode()&0o002 != 0 || owner != 0 && int(owner) != os.Geteuid():
		return "", fmt.Errorf("%s %s can be changed by other users, who would gain the agent's rights: chown it, and chmod o-w", flag, path)
	case script && bytes.HasSuffix(first, []byte("\r\n")) || !script && !bytes.HasPrefix(first, []byte("\x7fELF")):
		return "", fmt.Errorf("%s %s cannot be run: start it with a line such as #!/bin/sh, and save it with Unix line endings", flag, path)
	}
	return filepath.Abs(path)
}

// runPrologue gives the outcome of a part whose prologue fails.
func (a *agent) runPrologue(ctx context.Context, note *api.PartNote, owner *account.User) *api.Outcome {
	spec := note.Job.Spec
	result := a.runHook(ctx, a.config.Prologue, note, account.GroupName(owner.GID), note.Hook.Requested, spec.Queue, spec.Account)
	switch {
	case result.failure == nil:
		return nil
	case result.exitCode == exitAbort:
		return failure(api.Ending_ENDING_ABORTED, "%s", result.describe("prologue"))
	}
	return failure(api.Ending_ENDING_START_FAILED, "%s", result.describe("prologue"))
}

func (a *agent) runEpilogue(ctx context.Context, note *api.PartNote, report *api.Report) {
	note.EpilogueDue = false
	// An agent may restart without the hook.
	if a.config.Epilogue == "" {
		return
	}
	spec := note.Job.Spec
	group := spec.Group
	if owner, err := identify(spec); err == nil {
		group = account.GroupName(owner.GID)
	}
	// A job has no single session, and all its processes are dead by now.
	const sessionID = "0"
	result := a.runHook(ctx, a.config.Epilogue, note, group,
		sessionID, note.Hook.Requested, usedResources(report), spec.Queue, spec.Account, decimal(report.Outcome.TorqueStatus()))
	if result.failure != nil && ctx.Err() == nil {
		note.Remarks = append(note.Remarks, brief(fmt.Sprintf("on %s %s", a.config.Name, result.describe("epilogue"))))
		a.config.Log.Warn("the epilogue failed", "job", note.Job.ID(), "cause", result.describe("epilogue"))
	}
}

func (a *agent) runHook(ctx context.Context, path string, note *api.PartNote, group string, rest ...string) programResult {
	env := []string{hookPath, "BATCHD_JOB_ID=" + note.Job.ID().String(), "BATCHD_NODE=" + a.config.Name, "PBS_NODENUM=" + decimal(note.Hook.Rank)}
	args := append([]string{note.Hook.PbsId, note.Job.Spec.User, group, note.Job.Spec.Name}, rest...)
	return runProgram(ctx, hookTimeout, env, path, args...)
}

func (r programResult) describe(hook string) string {
	if r.firstLine == "" {
		return fmt.Sprintf("the %s %v", hook, r.failure)
	}
	return fmt.Sprintf("the %s %v: %s", hook, r.failure, r.firstLine)
}

func requestedResources(a *api.Assignment) string {
	resources := a.Job.Spec.GetResources()
	totals := resources.Totals()
	text := fmt.Sprintf("nodes=%d:ppn=%d", a.NodeCount, a.Part.Cpus)
	if len(a.Part.Gpus) > 0 {
		text += fmt.Sprintf(":gpus=%d", len(a.Part.Gpus))
	}
	if totals.MemBytes > 0 {
		text += fmt.Sprintf(",mem=%dkb", totals.MemBytes>>10)
	}
	if seconds := resources.GetWalltimeSeconds(); seconds > 0 {
		text += ",walltime=" + string(units.AppendClock(nil, seconds))
	}
	return text
}

func usedResources(report *api.Report) string {
	outcome, walltime := report.Outcome, int64(0)
	if report.StartedAtNs != 0 {
		walltime = max(outcome.EndedAtNs-report.StartedAtNs, 0)
	}
	return fmt.Sprintf("cput=%s,mem=%dkb,walltime=%s",
		units.AppendClock(nil, outcome.CpuTimeNs/int64(time.Second)), outcome.PeakMemBytes>>10, units.AppendClock(nil, walltime/int64(time.Second)))
}
