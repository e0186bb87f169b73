package server

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/units"
)

// leastFreeBytes is what a server needs beyond room for its next snapshot.
const leastFreeBytes = 32 << 20

// measureRoom notes whether this server's disk has room for more work.
func (s *server) measureRoom() {
	var disk syscall.Statfs_t
	cause, needed := "", leastFreeBytes+s.replica.lastSnapshotBytes.Load()
	if !s.raft.store.Reserve() || syscall.Statfs(s.config.DataDir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < needed {
		cause = fmt.Sprintf("the disk of the server %s is full (%s needs %s free)", s.config.Name, s.config.DataDir, units.FormatSize(needed>>20<<20))
	}
	switch before := s.noRoom.swap(cause); {
	case cause != "" && before == "":
		s.log.Error(cause)
	case cause == "" && before != "":
		s.log.Info("the disk has room again")
		s.replica.snapshotDue.raise()
	}
}

// judgeRoom keeps the lead with a server that has room. When full disks leave no majority with room, it
// stops taking and starting jobs, so that what room is left serves to record how the running ones end.
func (t *term) judgeRoom(ctx context.Context, states map[string]*api.ProbeResponse) {
	voters := t.server.raft.voters()
	var full []string
	roomy := 0
	for _, voter := range voters {
		if state := states[string(voter.ID)]; state.GetNoRoom() != "" {
			full = append(full, state.NoRoom)
		} else if state != nil {
			roomy++
		}
	}
	cause := ""
	if roomy <= len(voters)/2 {
		cause = strings.Join(full, "; ")
	} else if t.noRoom.get() != "" {
		t.handOver(ctx)
		return
	}
	t.refusesWork.swap(cause)
	if view := t.replica.view(); cause != "" && view.Paused == "" || cause == "" && view.PausedForRoom() {
		ctx, cancel := context.WithTimeout(ctx, host.CallTimeout)
		defer cancel()
		_, _ = t.propose(ctx, &api.Command{Op: &api.Command_NoRoom{NoRoom: cause}})
	}
}

func (t *term) checkRoom() error {
	if cause := t.refusesWork.get(); cause != "" {
		return connect.Errorf(connect.CodeResourceExhausted, "no job can be submitted until an administrator makes room: %s", cause)
	}
	return nil
}

// leader names a full disk as the likely cause of there being no leader.
func (s *server) leader(ctx context.Context) (host.Leader, error) {
	leader, err := s.raft.leader(ctx)
	if cause := s.noRoom.get(); err != nil && cause != "" {
		err = connect.Errorf(connect.CodeUnavailable, "%s, and %s", cause, client.Message(err))
	}
	return leader, err
}
