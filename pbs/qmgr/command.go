// Package qmgr is the language of Torque's qmgr: it reads commands, carries them out on a
// policy, and writes a policy as commands. It holds the one mapping between Torque's
// attributes and the policy's keys, which import uses too. It does no I/O.
package qmgr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api/units"
)

// Verb is what a command does.
type Verb string

// The verbs, in the order in which an abbreviation is matched.
const (
	Create Verb = "create"
	Delete Verb = "delete"
	Set    Verb = "set"
	Unset  Verb = "unset"
	List   Verb = "list"
	Print  Verb = "print"
	Active Verb = "active"
	Help   Verb = "help"
	Quit   Verb = "quit"
	Exit   Verb = "exit"
)

// Object is the kind of thing that a command acts on.
type Object string

// The objects.
const (
	Server Object = "server"
	Queue  Object = "queue"
	Node   Object = "node"
)

// Command is one request.
type Command struct {
	Verb   Verb
	Object Object
	// Names has no server part. All stands for @server, which means every queue or node.
	Names []string
	All   bool
	// Assignments have no operator or values after unset, list and print.
	Assignments []Assignment
}

// Assignment is an attribute with its operator, which is =, += or -=, and its values.
type Assignment struct {
	// Path is the attribute's name, split at its dots.
	Path   []string
	Op     string
	Values []string
}

// Name is the attribute as it is written.
func (a Assignment) Name() string {
	parts := make([]string, len(a.Path))
	for i, part := range a.Path {
		parts[i] = quote(part, ".")
	}
	return strings.Join(parts, ".")
}

func (a Assignment) String() string {
	if a.Op == "" {
		return a.Name()
	}
	return a.Name() + " " + a.Op + " " + strings.Join(a.Values, ",")
}

// Changes reports whether a command alters anything.
func (c Command) Changes() bool { return slices.Contains([]Verb{Create, Delete, Set, Unset}, c.Verb) }

// Split gives the commands of a line, which semicolons separate and a # ends.
func Split(line string) (commands []string) {
	line, _, _ = cut(line, "#")
	for _, command := range split(line, ";") {
		if command != "" {
			commands = append(commands, command)
		}
	}
	return commands
}

// Parse reads one command.
func Parse(text string) (c Command, err error) {
	verb, rest, _ := cut(text, blanks)
	if c.Verb = complete(verb, Create, Delete, Set, Unset, List, Print, Active, Help, Quit, Exit); c.Verb == "" {
		return c, fmt.Errorf("%.60q is no command: use create, delete, set, unset, list, print, active, help or quit", verb)
	} else if c.Verb == Help || c.Verb == Quit || c.Verb == Exit {
		return c, nil
	}
	object, rest, _ := cut(rest, blanks)
	if c.Object = complete(object, Server, Queue, Node); c.Object == "" {
		return c, fmt.Errorf("%s needs server, queue or node, not %.60q", c.Verb, object)
	}
	if _, _, closed := cut(rest+"\x00", "\x00"); !closed {
		return c, errors.New("a quotation mark or a bracket is not closed")
	}
	if rest, err = c.readNames(rest); err != nil {
		return c, err
	}
	if err := c.readAssignments(rest); err != nil {
		return c, err
	}
	switch some := len(c.Assignments) > 0; {
	case !some && (c.Verb == Set || c.Verb == Unset):
		return c, fmt.Errorf("%s needs an attribute", c.Verb)
	case some && (c.Verb == Delete || c.Verb == Active):
		return c, fmt.Errorf("%s takes no attributes", c.Verb)
	case c.Object == Server && (c.Verb == Create || c.Verb == Delete):
		return c, fmt.Errorf("qmgr cannot %s a server: see batchd server and batchd cluster", c.Verb)
	}
	return c, nil
}

func complete[T ~string](word string, choices ...T) T {
	for _, choice := range choices {
		if word != "" && strings.HasPrefix(string(choice), strings.ToLower(word)) {
			return choice
		}
	}
	return ""
}

// readNames takes the list of names from the start of text, if that is not an attribute already.
func (c *Command) readNames(text string) (rest string, err error) {
	var list strings.Builder
	for rest = text; list.Len() == 0 || strings.HasSuffix(list.String(), ",") || strings.HasPrefix(rest, ","); {
		var word string
		if word, rest, _ = cut(rest, blanks); word == "" {
			break
		}
		list.WriteString(word)
	}
	_, _, assigns := cut(list.String(), "=")
	assigns = assigns || strings.HasPrefix(strings.TrimLeft(rest, "+-"), "=")
	alone := rest == "" && !strings.HasPrefix(text, "@") && (c.Verb == Unset || c.Object == Server && c.Verb != Active)
	if assigns || alone || text == "" {
		return text, nil
	}
	for _, name := range split(list.String(), ",") {
		name, _, _ = strings.Cut(unquote(name), "@")
		names := []string{name}
		if c.Object == Node && name != "" {
			if names, err = units.ExpandNames(name); err != nil {
				return "", err
			}
		}
		if c.All = c.All || name == ""; name != "" && c.Object != Server {
			c.Names = append(c.Names, names...)
		}
		if len(c.Names) > units.MaxNames {
			return "", fmt.Errorf("the command has more than the limit of %d names", units.MaxNames)
		}
	}
	return rest, nil
}

func (c *Command) readAssignments(text string) error {
	valued := c.Verb == Set || c.Verb == Create
	for _, field := range split(text, ",") {
		name, value, assigns := cut(field, "=")
		a := Assignment{}
		if assigns {
			a.Op = "="
			if trimmed := strings.TrimRight(name, "+-"); len(name)-len(trimmed) == 1 {
				name, a.Op = strings.TrimSpace(trimmed), name[len(trimmed):]+"="
			}
		}
		_, _, spaced := cut(name, blanks)
		switch last := len(c.Assignments) - 1; {
		case text == "":
			return nil
		case field == "":
			return errors.New("a comma has nothing after it")
		case valued && !assigns && last >= 0:
			c.Assignments[last].Values = append(c.Assignments[last].Values, Values(unquote(field))...)
			continue
		case valued && value == "":
			return fmt.Errorf("%.60q needs a value: write attribute = value", field)
		case !valued && assigns:
			return fmt.Errorf("%s takes attributes without values", c.Verb)
		case name == "" || spaced:
			return fmt.Errorf("%.60q is not an attribute's name", name)
		}
		for _, part := range split(name, ".") {
			a.Path = append(a.Path, unquote(part))
		}
		a.Values = Values(unquote(value))
		c.Assignments = append(c.Assignments, a)
	}
	return nil
}
