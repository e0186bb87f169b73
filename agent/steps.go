package agent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
)

// maxRemarkBytes keeps the growth of a note within the room that the supervisor reserves for it.
const maxRemarkBytes = 230

// perform does a step. It runs beside the node, and touches nothing of the node's.
func (a *agent) perform(ctx context.Context, s step) stepResult {
	switch s.kind {
	case stepIdentify:
		owner, err := identify(s.job.Spec)
		if err != nil {
			return stepResult{failure: failure(api.Ending_ENDING_START_FAILED, "%v", err)}
		}
		return stepResult{owner: owner}
	case stepSetUp:
		return stepResult{failure: a.setUp(ctx, s)}
	case stepEpilogue:
		a.runEpilogue(ctx, s.note, s.report)
	case stepStageOut:
		a.stageOut(ctx, s.note)
	case stepMeasure:
		a.measure(ctx, s)
	case stepDeliver:
		a.deliver(ctx, s)
	}
	return stepResult{note: s.note}
}

// identify finds whom a job runs as. A name that is an ordinary user's on the
// submit host may be a system account's here, so this node's own uid decides.
func identify(spec *api.JobSpec) (*account.User, error) {
	user, err := account.ByName(spec.User)
	// The agent's own user is at home where their other programs are, whatever the account says.
	if home := os.Getenv("HOME"); err == nil && int(user.UID) == os.Geteuid() && home != "" {
		own := *user
		own.Home = home
		user = &own
	}
	switch {
	case err != nil:
		return nil, err
	case account.IsSystem(user.UID) && !spec.SystemAccount:
		return nil, fmt.Errorf("%s is a system account on this node (uid %d), which may not run jobs", user.Name, user.UID)
	case os.Geteuid() != 0 && int(user.UID) != os.Geteuid():
		return nil, fmt.Errorf("the agent does not run as root, so it cannot run jobs as %s", user.Name)
	case spec.Group == "":
		return user, nil
	}
	gid, err := account.GroupID(spec.Group)
	if err != nil {
		return nil, err
	} else if !slices.Contains(user.Groups, gid) {
		return nil, fmt.Errorf("%s is not a member of the group %q", user.Name, spec.Group)
	}
	member := *user
	member.GID = gid
	return &member, nil
}

func (a *agent) setUp(ctx context.Context, s step) *api.Outcome {
	if a.config.Prologue != "" {
		if outcome := a.runPrologue(ctx, s.note, s.owner); outcome != nil {
			return outcome
		}
	}
	for _, item := range s.stageIn {
		if err := a.stage(ctx, s.note.Job.Spec, item, true); err != nil {
			return failure(api.Ending_ENDING_START_FAILED, "cannot stage in %s: %v", item.HostPath, err)
		}
	}
	return nil
}

// brief cuts the middle out of a long remark, since its cause comes last.
func brief(text string) string {
	if len(text) <= maxRemarkBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxRemarkBytes/2]+"..."+text[len(text)-maxRemarkBytes/2:], "")
}
