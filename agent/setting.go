package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
)

// The part's files, by their names with the supervisor.
const (
	nodeFile = "nodes"
	gpuFile  = "gpus"
)

// setting is an assignment as it is to run here: as whom, where, and with which variables.
type setting struct {
	*api.Assignment
	spec       *api.JobSpec
	node       nodeSettings
	cluster    string
	supervisor supervisorOrders
	owner      *account.User
	env        environment
	// givenPath is the PATH that the job was submitted with.
	givenPath string
}

func newSetting(node nodeSettings, cluster string, supervisor supervisorOrders, a *api.Assignment, owner *account.User, env []byte) *setting {
	s := &setting{Assignment: a, spec: a.Job.Spec, node: node, cluster: cluster, supervisor: supervisor, owner: owner, env: parseEnvironment(env)}
	s.givenPath = s.env["PATH"]
	s.complete()
	return s
}

func (s *setting) dir() string       { return cmp.Or(s.spec.Dir, s.owner.Home) }
func (s *setting) submitDir() string { return cmp.Or(s.spec.SubmitDir, s.dir()) }
func (s *setting) pbsID() string     { return s.Job.ID().String() + "." + s.cluster }

func slots(part *api.Part) uint32 { return cmp.Or(part.Slots, part.Cpus) }

// parts is the whole placement on the first node. The others know only the first part and their own.
func (s *setting) parts() []*api.Part {
	parts := s.Job.Run.GetParts()
	if int(s.Rank) >= len(parts) {
		return append(slices.Clip(parts), s.Part)
	}
	return parts
}

func (s *setting) hasGPUs() bool {
	return slices.ContainsFunc(s.parts(), func(part *api.Part) bool { return len(part.Gpus) > 0 })
}

func (s *setting) partSpec(note []byte) *api.PartSpec {
	var nodes, gpus []byte
	for _, part := range s.parts() {
		nodes = append(nodes, bytes.Repeat([]byte(part.Node+"\n"), int(slots(part)))...)
		for _, index := range part.Gpus {
			gpus = fmt.Appendf(gpus, "%s-gpu%d\n", part.Node, index)
		}
	}
	spec := &api.PartSpec{
		Owner: &api.Owner{Uid: s.owner.UID, Gid: s.owner.GID, Groups: s.owner.Groups},
		Cpus:  s.Part.Cpus, MemBytes: s.Part.MemBytes, Gpus: s.Part.Gpus,
		Files: []*api.PartFile{{Name: nodeFile, Data: nodes}},
		Note:  note, KeepTmp: len(s.staging(s.spec.StageOut)) > 0,
	}
	if s.hasGPUs() {
		spec.Files = append(spec.Files, &api.PartFile{Name: gpuFile, Data: gpus})
	}
	return spec
}

// program runs a command where and how the job's script runs.
func (s *setting) program(args []string, terminal *api.TerminalSize) *api.Program {
	return &api.Program{Args: args, Env: s.withLaunchers().list(), Dir: s.dir(), Umask: s.spec.Umask, Terminal: terminal}
}

func (s *setting) launch(script []byte, terminal *api.TerminalSize) *api.Launch {
	launch := &api.Launch{
		Program: s.program(s.spec.Args, terminal), Script: script,
		Shell:       cmp.Or(s.spec.Shell, usableShell(s.owner.Shell)),
		WalltimeNs:  int64(time.Duration(s.spec.GetResources().GetWalltimeSeconds()) * time.Second),
		Interactive: s.spec.Interactive, Login: s.spec.Login, GivenPath: s.givenPath,
	}
	if !s.spec.Interactive {
		launch.Output = s.outputPath(outputStream, s.spec.Output)
		if s.spec.Error != "" {
			launch.Error = s.outputPath(errorStream, s.spec.Error)
		}
	}
	return launch
}

// usableShell passes over the shell by which sites bar logins on their nodes.
func usableShell(shell string) string {
	if name := path.Base(shell); name == "nologin" || name == "false" {
		return "/bin/sh"
	}
	return shell
}

func (s *setting) note() *api.PartNote {
	spec := s.spec
	note := &api.PartNote{
		Job: &api.Job{Number: s.Job.Number, Index: s.Job.Index, Spec: &api.JobSpec{
			Name: spec.Name, Queue: spec.Queue, Account: spec.Account, User: spec.User, Group: spec.Group,
			SystemAccount: spec.SystemAccount, SubmitHost: spec.SubmitHost, Umask: spec.Umask, StageOut: s.staging(spec.StageOut),
			Error: spec.Error, JoinToError: spec.JoinToError, DottedIndex: spec.DottedIndex,
		}},
		EpilogueDue: s.node.epilogue,
		Tenancy:     &api.Tenancy{Part: s.Part, Rank: s.Rank, Attempt: s.Job.Run.GetAttempt()},
	}
	if len(note.Job.Spec.StageOut) > 0 {
		note.TmpDir = s.supervisor.TmpDir(s.Placement)
	}
	if s.node.prologue || s.node.epilogue {
		note.Hook = &api.HookFacts{PbsId: s.pbsID(), Requested: requestedResources(s.Assignment), Rank: s.Rank}
	}
	return note
}
