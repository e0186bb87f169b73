package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/server/damage"
	"github.com/batchd/batchd/server/history"
	"github.com/batchd/batchd/server/raftlog"
)

// The parts of a server's data directory.
const (
	raftName    = "raft"
	historyName = "history.db"
)

// Rescue is the settings of a restore or a recovery. Either works on the data
// directory of a stopped server, and makes that server the only one of a new epoch.
type Rescue struct {
	// Config needs Name and DataDir only.
	host.Config
	SkipJobs uint64
	// DryRun reads everything and changes nothing.
	DryRun bool
}

// Rescued is what the state knew, and what was done about the rest.
type Rescued struct {
	Cluster, Server string
	// KnownUntil is the time of the last entry that the state has, and Index its place in the log.
	KnownUntil       time.Time
	Index            uint64
	LastJob, NextJob uint64
	// Losses says what could not be read.
	Losses []string
	// KeptIn is where the files that were replaced are.
	KeptIn string
}

// rescue builds the new files in a directory of their own, and moves them into place last.
type rescue struct {
	Rescue
	Rescued
	daemon  *host.Daemon
	staging string
	restart fsm.Restart
}

func (settings Rescue) run(work func(*rescue) error) (Rescued, error) {
	if info, err := os.Stat(settings.DataDir); err == nil {
		if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
			return Rescued{}, fmt.Errorf("%s belongs to the uid %d, which could not read what another wrote there: run this as that user", settings.DataDir, owner)
		}
	}
	daemon, err := host.OpenDirectory(api.Role_ROLE_SERVER, settings.Config)
	if err != nil {
		return Rescued{}, err
	}
	defer daemon.Close()
	r := &rescue{Rescue: settings, daemon: daemon, staging: filepath.Join(settings.DataDir, "rescue.tmp")}
	if err := errors.Join(os.RemoveAll(r.staging), os.Mkdir(r.staging, 0o700)); err != nil {
		return Rescued{}, err
	}
	err = work(r)
	return r.Rescued, errors.Join(err, os.RemoveAll(r.staging))
}

// Restore makes a data directory from a backup.
func Restore(ctx context.Context, settings Rescue, backup string) (Rescued, error) {
	if settings.DryRun {
		header, machine, err := readBackup(backup, func(*api.HistoryPage) error { return nil })
		if err != nil {
			return Rescued{}, err
		}
		r := &rescue{Rescue: settings}
		r.describe(machine.Peek(), header.TakenAtNs)
		return r.Rescued, nil
	}
	return settings.run(func(r *rescue) error {
		for _, name := range []string{host.CredentialsName, raftName, historyName} {
			if _, err := os.Lstat(filepath.Join(r.DataDir, name)); err == nil {
				return fmt.Errorf("%s holds a server's state, which a restore never replaces: move the directory aside, or choose another --data-dir", r.DataDir)
			}
		}
		store, err := history.Open(filepath.Join(r.staging, historyName))
		if err != nil {
			return err
		}
		header, machine, err := readBackup(backup, store.Append)
		if err = errors.Join(err, store.Close()); err != nil {
			return err
		}
		r.describe(machine.Peek(), header.TakenAtNs)
		r.restart = fsm.Restart{Cause: "restored from a backup of " + r.KnownUntil.Format(time.RFC3339), HistoryNumber: store.Last(), Salvaged: store.Last()}
		return r.finish(ctx, machine, header.Servers)
	})
}

// Recover makes a cluster of what one server has, when there is no majority left or its own files are damaged.
// An empty name keeps the server's own.
func Recover(ctx context.Context, settings Rescue) (Rescued, error) {
	dir := filepath.Join(settings.DataDir, raftName)
	if _, err := os.Stat(dir); err != nil {
		return Rescued{}, fmt.Errorf("there is no server's state to recover (%w): correct --data-dir, or use batchd cluster restore", err)
	}
	return settings.run(func(r *rescue) error {
		name, servers := r.daemon.Remembered()
		if r.Name = cmp.Or(r.Name, name); r.Name == "" {
			return fmt.Errorf("the credentials in %s cannot be read: give the server's --name", r.DataDir)
		}
		replica := newReplica(func(fsm.Effects) {}, math.MaxUint64)
		err := raftlog.Replay(dir, replica)
		view := replica.machine.Peek()
		switch broken, ok := errors.AsType[*damage.Error](err); {
		case replica.unreadable != nil:
			return replica.unreadable
		case err != nil && !ok:
			return err
		case view.Founding == nil && ok:
			return fmt.Errorf("nothing can be recovered, since %s is damaged (%w): recover another server, or use batchd cluster restore", broken.Path, broken.Cause)
		case view.Founding == nil:
			return errors.New("this server never had the cluster's state: recover another, or use batchd cluster restore")
		case ok:
			r.Losses = append(r.Losses, fmt.Sprintf("%s is damaged (%v): what came after entry %d is lost", broken.Path, broken.Cause, view.Index))
		}
		r.describe(view, view.Now())
		r.restart.Cause = "recovered from the server " + r.Name + " as it was at " + r.KnownUntil.Format(time.RFC3339)
		if r.DryRun {
			return nil
		}
		if err := r.salvageHistory(view); err != nil {
			return err
		}
		return r.finish(ctx, replica.machine, servers)
	})
}

func (r *rescue) describe(view *fsm.View, untilNs int64) {
	r.Cluster, r.Server, r.KnownUntil, r.Index = view.Founding.Name, r.Name, time.Unix(0, untilNs), view.Index
	r.LastJob, r.NextJob = view.LastJob, view.LastJob+r.SkipJobs+1
}

func (r *rescue) salvageHistory(view *fsm.View) (err error) {
	r.restart.HistoryNumber, r.restart.Salvaged, err = history.Salvage(filepath.Join(r.DataDir, historyName), filepath.Join(r.staging, historyName))
	if lost := max(view.Evicted, r.restart.HistoryNumber) - r.restart.Salvaged; lost > 0 {
		r.Losses = append(r.Losses, fmt.Sprintf("the records of %d finished jobs are missing from the history or damaged, and are lost", lost))
	}
	return err
}

// finish gives the server a new key, so that no server of the old epoch can take it for the one it knew.
func (r *rescue) finish(ctx context.Context, machine *fsm.Machine, oldServers []string) error {
	if err := api.CheckName("the name", r.Name); err != nil {
		return fmt.Errorf("%w: choose another with --name", err)
	}
	credentials, err := pki.NewCredentials(machine.Peek().Founding, api.Role_ROLE_SERVER, r.Name, time.Now())
	if err != nil {
		return err
	}
	if r.daemon.Identity, err = pki.NewIdentity(credentials); err != nil {
		return err
	}
	for _, a := range canvass(ctx, r.daemon, oldServers) {
		if a.state != nil {
			return fmt.Errorf("a server of this cluster is running at %s: stop every server first, since the cluster's nodes would leave it for this one", a.address)
		}
	}
	key := r.daemon.Identity.KeyID
	r.restart.NowNs, r.restart.SkipJobs, r.restart.Server = time.Now().UnixNano(), r.SkipJobs, &api.Server{Name: r.Name, KeyId: key}
	machine.BeginEpoch(r.restart)
	// The server corrects its address once it leads.
	voter := raft.Server{ID: raft.ServerID(key), Address: raftAddress(key, "")}
	if err := raftlog.Create(filepath.Join(r.staging, raftName), machine.Peek().Index, voter, machine.Peek().WriteSnapshot); err != nil {
		return err
	}
	if err := r.install(); err != nil {
		return err
	}
	return r.daemon.Assume(credentials)
}

// install takes the old credentials away first. A server does not start on state without them, so it never runs on a mixture.
func (r *rescue) install() error {
	kept := filepath.Join(r.DataDir, "before-"+time.Unix(0, r.restart.NowNs).Format("2006-01-02T15.04.05.000"))
	for _, name := range []string{host.CredentialsName, historyName, raftName} {
		if _, err := os.Lstat(filepath.Join(r.DataDir, name)); err == nil {
			r.KeptIn = kept
			if err := errors.Join(os.MkdirAll(kept, 0o700), os.Rename(filepath.Join(r.DataDir, name), filepath.Join(kept, name))); err != nil {
				return err
			}
		}
		if name != host.CredentialsName {
			if err := os.Rename(filepath.Join(r.staging, name), filepath.Join(r.DataDir, name)); err != nil {
				return err
			}
		}
	}
	return host.SyncDir(filepath.Join(r.DataDir, raftName))
}
