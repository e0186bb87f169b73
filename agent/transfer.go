package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
)

const (
	// The pauses between tries double, and add up to long enough for a daemon to restart.
	firstTransferPause = 50 * time.Millisecond
	lastTransferPause  = 7 * time.Second
	defaultUmask       = 0o022
)

// measure notes the size of the file that a spooled stream is to join, so that
// a delivery which is interrupted can be resumed.
func (a *agent) measure(ctx context.Context, s step) {
	delivery := new(api.Delivery)
	*s.stream.delivery(s.note) = delivery
	if info, err := os.Stat((*s.stream.location(s.report)).Path); err == nil {
		delivery.SpooledBytes = info.Size()
	}
	err := a.transfer(ctx, s.note.Job.Spec, "", func(_, there files.Host) error {
		for {
			status, err := there.Stat(ctx, s.stream.wanted(s.note, *s.stream.location(s.report)))
			if err != nil || !status.Directory || delivery.InDirectory {
				delivery.SizeBefore = status.GetSize()
				return err
			}
			delivery.InDirectory = true
		}
	})
	if err != nil {
		a.endDelivery(ctx, s, err)
	}
}

func (a *agent) deliver(ctx context.Context, s step) {
	spec, spooled := s.note.Job.Spec, *s.stream.location(s.report)
	umask := *cmp.Or(spec.Umask, new(uint32(defaultUmask)))
	a.endDelivery(ctx, s, a.transfer(ctx, spec, "", func(here, there files.Host) error {
		target := &api.FileTarget{Path: s.stream.wanted(s.note, spooled), Mode: 0o666 &^ umask}
		if s.resumed {
			target.ResumeAt = &(*s.stream.delivery(s.note)).SizeBefore
		}
		s.resumed = true
		return files.Copy(ctx, here, &api.ReadFileRequest{Path: spooled.Path}, there, target)
	}))
}

func (a *agent) endDelivery(ctx context.Context, s step, err error) {
	delivery := *s.stream.delivery(s.note)
	delivery.Done = true
	if err != nil && ctx.Err() == nil {
		a.config.Log.Warn("keeping output that cannot be delivered", "job", s.note.Job.ID(), "path", (*s.stream.location(s.report)).Path, "cause", err)
	}
	if err != nil {
		delivery.Failure = brief(err.Error())
	}
}

// stageOut copies all that it can, and remarks on the first failure.
func (a *agent) stageOut(ctx context.Context, note *api.PartNote) {
	spec := note.Job.Spec
	var failures []string
	inTmp := false
	for _, item := range spec.StageOut {
		if err := a.stage(ctx, spec, item, false); err != nil {
			failures = append(failures, fmt.Sprintf("%s on %s was not staged out: %v", item.NodePath, a.config.Name, err))
			inTmp = inTmp || strings.HasPrefix(filepath.Clean(item.NodePath)+"/", note.TmpDir+"/")
		}
	}
	spec.StageOut = nil
	// An agent that is stopping tries again when it is back.
	if inTmp && ctx.Err() == nil {
		a.keepTmpDir(note)
	}
	if len(failures) == 1 {
		note.Remarks = append(note.Remarks, brief(failures[0]))
	} else if len(failures) > 1 {
		note.Remarks = append(note.Remarks, brief(fmt.Sprintf("%s (and %d more)", failures[0], len(failures)-1)))
	}
}

// keepTmpDir moves a TMPDIR that holds the only copy of results out of the directory that the supervisor clears, unless it is empty.
func (a *agent) keepTmpDir(note *api.PartNote) {
	if unix.Rmdir(note.TmpDir) == nil {
		return
	}
	kept := fmt.Sprintf("%s/../../job-%d.%s", note.TmpDir, note.Job.Number, strings.ToLower(rand.Text()[:10]))
	if kept = filepath.Clean(kept); os.Rename(note.TmpDir, kept) == nil {
		note.Remarks = append(note.Remarks, brief(fmt.Sprintf("its TMPDIR is kept on %s as %s", a.config.Name, kept)))
	}
}

func (a *agent) stage(ctx context.Context, spec *api.JobSpec, item *api.Staging, in bool) error {
	return a.transfer(ctx, spec, item.Host, func(here, there files.Host) error {
		from, source, to, target := here, item.NodePath, there, item.HostPath
		if in {
			from, source, to, target = to, target, from, source
		}
		return files.Copy(ctx, from, &api.ReadFileRequest{Path: source, Archive: true}, to, &api.FileTarget{Path: target, Archive: true})
	})
}

// transfer gives try the owner's files on this node and on another host, and
// repeats it while that host cannot be reached. Its error is fit to show.
func (a *agent) transfer(ctx context.Context, spec *api.JobSpec, hostName string, try func(here, there files.Host) error) error {
	owner, err := identify(spec)
	if err != nil {
		return err
	}
	here := files.Local(owner, a.spool)
	for wait := firstTransferPause; ; wait *= 2 {
		there, err := a.reach(ctx, owner, daemonsNamed(hostName, spec.SubmitHost))
		if err == nil {
			err = try(here, there)
		}
		if err == nil {
			return nil
		} else if !files.Transient(err) || wait > lastTransferPause || ctx.Err() != nil {
			return errors.New(client.Message(err))
		}
		pause(ctx, wait)
	}
}

// daemonsNamed lists the daemons that a host name, as a user wrote it, may mean.
func daemonsNamed(name, submitHost string) (daemons []string) {
	name = name[strings.IndexByte(name, '@')+1:]
	short, _, _ := strings.Cut(name, ".")
	submitShort, _, _ := strings.Cut(api.HostName(submitHost), ".")
	if name == "" || name == "localhost" || strings.EqualFold(name, api.HostName(submitHost)) || strings.EqualFold(name, submitShort) {
		return []string{submitHost}
	}
	for _, name := range []string{name, strings.ToLower(short)} {
		daemons = append(daemons, api.Host(api.Role_ROLE_AGENT, name), api.Host(api.Role_ROLE_SERVER, name))
	}
	return daemons
}

// reach gives the owner's files on the first of daemons that exists. It waits
// for a leader without limit, since without one no outcome can be reported either.
func (a *agent) reach(ctx context.Context, owner *account.User, daemons []string) (files.Host, error) {
	for _, daemon := range daemons {
		if a.config.Private || api.HostName(daemon) == a.config.Name {
			return files.Local(owner, a.spool), nil
		}
		a.leader.await(ctx)
		address, err := a.leader.locate(ctx, daemon)
		if err == nil {
			return files.Remote(a.daemon.As(host.User{Name: owner.Name, System: account.IsSystem(owner.UID)}, daemon, address)), nil
		} else if client.Transient(err) {
			return nil, err
		}
	}
	return nil, connect.Errorf(connect.CodeFailedPrecondition, "%q is not a host of this cluster: name the submit host, or another that runs batchd", api.HostName(daemons[0]))
}
