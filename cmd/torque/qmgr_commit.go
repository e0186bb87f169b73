package torque

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

const (
	// commitTries bounds the repeats against operators who change the policy without pause.
	commitTries = 100
	// maxRefused bounds the commands that are taken out one by one for the others to hold together.
	maxRefused = 100
)

// settings is what qmgr works on, as the cluster had it at one time.
type settings struct {
	policy *api.Policy
	nodes  []*api.NodeStatus
}

func (c *Call) read(ctx context.Context, withNodes bool) (s settings, err error) {
	if s.policy, err = Ask(ctx, c, api.BatchClient.GetPolicy, &api.GetPolicyRequest{}); err != nil || !withNodes {
		return s, err
	}
	nodes, err := Ask(ctx, c, api.BatchClient.ListNodes, &api.ListNodesRequest{})
	s.nodes = nodes.GetNodes()
	return s, err
}

func (s settings) edit() (*qmgr.Editor, *policy.File, error) {
	file, err := policy.ReadFile(s.policy.Text)
	if err != nil {
		return nil, nil, fmt.Errorf("this batchd cannot read the cluster's policy: %w", err)
	}
	return qmgr.NewEditor(file, s.policy, s.nodes), file, nil
}

// change is what a run of commands comes to.
type change struct {
	*qmgr.Editor
	text     string
	warnings []string
	// refused has the error of each command that is left out, by its number from 1.
	refused map[int]error
}

// plan carries out as many of the requests as give a valid policy. With abort it stops at the first that does not.
func (s settings) plan(requests []request, abort bool) (*change, error) {
	c := &change{refused: map[int]error{}}
	for range maxRefused {
		editor, file, err := s.edit()
		if err != nil {
			return c, err
		}
		if c.Editor = editor; !c.apply(requests, abort) {
			continue
		}
		if err := errors.Join(editor.Finish(), editor.FinishNodes()); err != nil {
			return c, err
		}
		p, warnings, origin, _, err := file.Check()
		if err == nil {
			c.text, c.warnings = p.Text, newWarnings(s.policy.Text, warnings)
			return c, nil
		} else if origin == 0 || c.refused[origin] != nil {
			return c, err
		}
		c.refused[origin] = err
	}
	return c, fmt.Errorf("more than %d commands are at fault", maxRefused)
}

// apply reports false if a command that failed may have left a trace.
func (c *change) apply(requests []request, abort bool) bool {
	for i, r := range requests {
		if c.refused[i+1] == nil {
			if err := c.Apply(i+1, r.Command); err != nil {
				if c.refused[i+1] = err; r.All || len(r.Names) > 1 || len(r.Assignments) > 1 || r.Verb == qmgr.Create && len(r.Assignments) > 0 {
					return false
				}
			}
		}
		if abort && c.refused[i+1] != nil {
			break
		}
	}
	return true
}

// newWarnings leaves out the line numbers, and the warnings that the text before had too.
func newWarnings(before string, warnings []string) (fresh []string) {
	_, old, _ := policy.Review(before)
	for _, warning := range warnings {
		if _, text, ok := strings.Cut(warning, ": "); ok && !slices.ContainsFunc(old, func(o string) bool { return strings.HasSuffix(o, text) }) {
			fresh = append(fresh, text)
		}
	}
	return fresh
}

// commit makes the pending changes as one. It starts again from the new policy if another operator got there first.
func (m *manager) commit(ctx context.Context) {
	requests := m.pending
	if m.pending, m.size = nil, 0; len(requests) == 0 {
		return
	}
	withNodes := slices.ContainsFunc(requests, func(r request) bool {
		return r.Object == qmgr.Node || strings.Contains(strings.ToLower(r.text), "acl_hosts")
	})
	c, err := m.tryCommit(ctx, requests, withNodes)
	for try := 1; connect.CodeOf(err) == connect.CodeAborted && try < commitTries; try++ {
		time.Sleep(rand.N(time.Duration(try) * 5 * time.Millisecond))
		c, err = m.tryCommit(ctx, requests, withNodes)
	}
	for _, number := range slices.Sorted(maps.Keys(c.refused)) {
		m.fail(requests[number-1].text, c.refused[number])
	}
	if err != nil {
		m.fail("the policy is unchanged", Refusal(err, pbs.ErrUnknownNode))
		return
	}
	for _, note := range c.Notes {
		if text := requests[note.Origin-1].text; note.Fate == qmgr.Unsupported {
			m.fail(text, note.Verdict)
		} else if !m.options.Has("z") {
			m.Notef("%.200s: %s", text, note.Why)
		}
	}
	if !m.options.Has("z") {
		m.Warn(c.warnings)
	}
	for _, drain := range c.Drains {
		m.fail("", Refusal(m.controlNodes(ctx, drain), pbs.ErrUnknownNode))
	}
	if c.Scheduling != nil {
		_, err := Ask(ctx, m.Call, api.BatchClient.PauseCluster, &api.PauseClusterRequest{Key: client.NewKey(), Resume: *c.Scheduling, Reason: "qmgr"})
		m.fail("", Refusal(err, pbs.ErrSystem))
	}
}

func (m *manager) tryCommit(ctx context.Context, requests []request, withNodes bool) (*change, error) {
	now, err := m.read(ctx, withNodes)
	if err != nil {
		return &change{}, err
	}
	c, err := now.plan(requests, m.options.Has("a"))
	if err != nil || len(c.refused) == len(requests) {
		return c, err
	}
	// A node that still has jobs refuses, and then keeps its listing too.
	if len(c.Removals) > 0 {
		if err := m.controlNodes(ctx, &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_REMOVE, Names: c.Removals}); err != nil {
			return c, err
		}
	}
	_, err = Ask(ctx, m.Call, api.BatchClient.ApplyPolicy, &api.ApplyPolicyRequest{Key: client.NewKey(), Text: c.text, Replaces: pki.Hash([]byte(now.policy.Text))})
	return c, err
}

func (m *manager) controlNodes(ctx context.Context, request *api.ControlNodesRequest) error {
	request.Key = client.NewKey()
	_, err := Ask(ctx, m.Call, api.BatchClient.ControlNodes, request)
	return err
}
