package qmgr

import (
	"fmt"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
)

// File is the policy's text, open for changes. The package that knows its grammar provides it.
type File interface {
	fmt.Stringer
	Canonical(path []string) ([]string, error)
	Has(path ...string) bool
	IsTable(path ...string) bool
	CheckValue(path []string, items ...string) error
	Get(path ...string) []string
	Names(path ...string) []string
	Add(path ...string) error
	Set(path []string, items ...string) error
	Unset(path ...string)
	Comment(text string, path ...string)
	ListNodes(changes map[string]*api.ListedNode) error
	SetOrigin(origin int)
	Check() (p *api.Policy, warnings []string, origin int, path []string, err error)
}

// Editor carries out a run of commands on a policy. Torque's attributes depend on each
// other in any order, so the policy is whole only after Finish.
type Editor struct {
	// Notes has the verdicts on settings that were not simply carried over.
	Notes []Note
	// Scheduling, Drains and Removals are what the commands ask of the cluster beyond its policy.
	Scheduling *bool
	Drains     []*api.ControlNodesRequest
	Removals   []string

	file   File
	policy *api.Policy
	// importing means that the commands are all of a site's settings, so that what they leave out is off.
	importing bool
	origin    int
	// said has the attributes that the run has set, by queue, with the server's under "".
	said map[string]map[string]statement
	// implied says that the policy has no queue but the one that an empty policy has.
	implied, created bool
	managers         []string
	nodes            nodeSet
}

// statement is where an attribute was last set, and for a switch, which way.
type statement struct {
	origin int
	on     bool
}

// NewEditor begins changes to a cluster's policy, of which file is the text.
func NewEditor(file File, p *api.Policy, nodes []*api.NodeStatus) *Editor {
	return &Editor{file: file, policy: p, said: map[string]map[string]statement{}, implied: len(file.Names("queue")) == 0, nodes: newNodeSet(p, nodes)}
}

// NewImporter begins a policy in an empty file. It makes the queues and nodes that are set without being created.
func NewImporter(file File) *Editor {
	e := NewEditor(file, &api.Policy{}, nil)
	e.importing, e.implied = true, false
	return e
}

// refusal is an error with Torque's number for it.
type refusal struct {
	errno pbs.Errno
	text  string
}

func (r refusal) Error() string { return r.text }

func (r refusal) Unwrap() error { return r.errno }

func refuse(errno pbs.Errno, format string, args ...any) error {
	return refusal{errno, fmt.Sprintf(format, args...)}
}

// Apply carries out a command that changes something. origin, which is above zero, comes back in notes and
// from the file's Check. After an error, a command with several names or attributes may be partly done.
func (e *Editor) Apply(origin int, c Command) (err error) {
	e.At(origin)
	names := []string{""}
	if c.Object != Server {
		if names = e.resolve(c); len(names) == 0 {
			return refuse(pbs.ErrInvalidRequest, "name a %[1]s, or choose one with: active %[1]s NAME", c.Object)
		}
	}
	for _, name := range names {
		switch c.Object {
		case Queue:
			err = e.openQueue(c.Verb, name)
		case Node:
			err = e.openNode(c.Verb, name)
		case Server:
		}
		for _, a := range c.Assignments {
			if err == nil {
				err = e.assign(c.Object, name, a)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// At sets the origin of the changes that follow, also of those made to the file directly.
func (e *Editor) At(origin int) {
	e.origin = origin
	e.file.SetOrigin(origin)
}

func (e *Editor) note(origin int, fate Fate, format string, args ...any) {
	note := Note{origin, Verdict{fate, fmt.Sprintf(format, args...)}}
	if last := len(e.Notes) - 1; last < 0 || e.Notes[last] != note {
		e.Notes = append(e.Notes, note)
	}
}

func (e *Editor) resolve(c Command) []string {
	switch {
	case !c.All:
		return c.Names
	case c.Object == Node:
		return e.NodeNames()
	}
	return e.queueNames()
}

func (e *Editor) queueNames() []string {
	if names := e.file.Names("queue"); len(names) > 0 || !e.implied {
		return names
	}
	return []string{e.policy.DefaultQueue}
}

func (e *Editor) hasQueue(name string) bool {
	return e.file.Has("queue", name) || e.implied && name == e.policy.DefaultQueue
}

func unknownQueue(name string) error {
	return refuse(pbs.ErrUnknownQueue, "%s %.200s", pbs.ErrUnknownQueue, name)
}

func (e *Editor) openQueue(verb Verb, name string) error {
	switch {
	case verb == Create && e.file.Has("queue", name) && !e.importing:
		return refuse(pbs.ErrInvalidRequest, "queue %s already exists", name)
	case verb == Create:
		isNew := !e.hasQueue(name)
		if err := e.file.Add("queue", name); err != nil || !isNew {
			return err
		}
		// As in Torque, a queue takes no jobs while its limits and access lists are still being set.
		e.created = true
		e.say(name, "create", true)
		return e.file.Set([]string{"queue", name, "enabled"}, "false")
	case !e.hasQueue(name) && !e.importing:
		return unknownQueue(name)
	case verb != Delete:
		return e.file.Add("queue", name)
	case name == e.policy.DefaultQueue && len(e.queueNames()) == 1:
		return refuse(pbs.ErrInvalidRequest, "%s is the only queue: create another first", name)
	}
	e.file.Unset("queue", name)
	delete(e.said, name)
	e.implied = e.implied && name != e.policy.DefaultQueue
	return nil
}

func (e *Editor) say(queue, attribute string, on bool) {
	if e.said[queue] == nil {
		e.said[queue] = map[string]statement{}
	}
	e.said[queue][attribute] = statement{e.origin, on}
}
