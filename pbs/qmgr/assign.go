package qmgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
)

// assign sets or unsets one attribute of the server, a queue or a node.
func (e *Editor) assign(object Object, name string, a Assignment) error {
	err := e.dispatch(object, name, a)
	if verdict, ok := errors.AsType[Verdict](err); ok {
		e.note(e.origin, verdict.Fate, "%s", verdict.Why)
		return nil
	} else if _, numbered := errors.AsType[refusal](err); err != nil && !numbered {
		return refusal{pbs.ErrBadValue, err.Error()}
	}
	return err
}

func (e *Editor) dispatch(object Object, name string, a Assignment) error {
	attribute, value := strings.ToLower(a.Name()), strings.Join(a.Values, ",")
	var prefix []string
	if object == Queue {
		prefix = []string{"queue", name}
	}
	switch known := findAttribute(object, attribute); {
	case object == Node && slices.Contains(nodeAttributes(), attribute):
		return e.assignNode(name, attribute, a)
	case object == Node:
	case known != nil:
		return e.assignKnown(name, prefix, *known, a)
	case slices.Contains(switches(object), attribute):
		on, err := Truth(cmp.Or(value, "false"))
		if err == nil {
			err = e.turn(name, attribute, on)
		}
		return err
	case object == Queue && attribute == "queue_type":
		kind := complete(cmp.Or(value, "execution"), "execution", "route")
		if kind == "" {
			return errors.New("write Execution or Route")
		}
		e.say(name, attribute, kind == "route")
		return nil
	case object == Queue && attribute == "acl_hosts":
		e.say(name, attribute, true)
		e.nodes.ties[name] = append(e.nodes.ties[name], a)
		return nil
	case object == Server && attribute == "acl_roots":
		return e.file.Set([]string{"allow_root"}, strconv.FormatBool(a.Op != "" && a.Op != "-="))
	case object == Server && attribute == "query_other_jobs":
		if on, _ := Truth(value); on {
			return Unneeded.Because("everyone sees every job")
		}
	}
	if verdict := uncarried()[object].Find(attribute); verdict != nil {
		return verdict
	}
	path, err := e.file.Canonical(slices.Concat(prefix, a.Path))
	likely := Likely(attribute, knownNames(object))
	switch {
	case object != Node && err == nil && (object == Queue || path[0] != "queue" && path[0] != "node"):
		return e.assignKey(path, a)
	case strings.HasPrefix(attribute, "resources_") && len(a.Path) == 2 && Likely(a.Path[1], resourceNames()) == "":
		return Unsupported.Because("batchd bounds only walltime, nodes, CPUs, memory and GPUs")
	case likely == "" && err != nil && object != Node && !e.importing:
		likely = ": as a key of the policy, " + err.Error()
	}
	return refuse(pbs.ErrUnknownAttribute, "a %s has no attribute %.100s%s", object, a.Name(), likely)
}

func resourceNames() []string {
	return []string{"walltime", "mem", "ncpus", "nodes", "nodect", "neednodes", "procs", "procct", "gpus"}
}

func (e *Editor) turn(queue, attribute string, on bool) error {
	e.say(queue, attribute, on)
	switch {
	case attribute == "auto_node_np" && on:
		return Unneeded.Because("an agent detects its CPUs unless the policy lists them")
	case attribute == "auto_node_np":
		return Unneeded.Because("the CPUs that the policy lists for a node always count")
	case attribute == "scheduling" && e.importing:
		return Unneeded.Because("the scheduler is part of the server: batchd cluster pause stops it")
	case attribute == "scheduling":
		e.Scheduling = &on
	}
	return nil
}

// assignKnown changes the key that stands for one of Torque's attributes.
func (e *Editor) assignKnown(queue string, prefix []string, known attribute, a Assignment) error {
	path := slices.Concat(prefix, strings.Split(known.key, "."))
	if e.file.Has(append(slices.Clip(path), "soft")...) {
		path = append(path, "hard")
	}
	e.say(queue, known.name, true)
	if a.Op == "" && known.name == "enabled" || a.Op == "" && known.name == "started" {
		a = Assignment{Op: "=", Values: []string{"False"}}
	}
	if strings.HasSuffix(known.name, ".nodes") && a.Op == "=" && strings.Contains(strings.Join(a.Values, ""), ":") {
		return e.assignNodeSpec(queue, prefix, known, strings.Join(a.Values, ","))
	}
	if known.key == "operators" {
		return e.assignOperators(known, a)
	}
	items, err := e.combine(path, known.codec, a)
	if err != nil {
		return err
	}
	if err := e.store(path, items); err != nil || a.Op == "" || a.Op == "-=" {
		return err
	}
	return e.difference(known, a.Values, items)
}

// difference is the verdict on an attribute whose key does not mean quite the same.
func (e *Editor) difference(known attribute, values, items []string) error {
	hasHost := slices.ContainsFunc(values, func(entry string) bool { _, host := cutHost(entry); return host != "" && host != "*" })
	switch {
	case known.name == "acl_users" && hasHost:
		return Changed.Because("an entry holds on every host")
	case known.name == "route_destinations" && hasHost:
		return Changed.Because("a route leads only to a queue of this cluster")
	case known.key == "features" && len(items) == 0:
		return Unneeded.Because("it names no feature, so it ties the queue to no nodes")
	case known.name == "resources_default.mem" && e.importing:
		return Changed.Because("it is for each of a job's nodes, and the job is held to it")
	case (known.name == "resources_max.ncpus" || known.name == "resources_min.ncpus") && e.importing:
		return Changed.Because("it bounds all of a job's CPUs, also those asked for with nodes= and ppn=")
	}
	return nil
}

func (e *Editor) store(path, items []string) error {
	if len(items) == 0 {
		e.file.Unset(path...)
		return nil
	}
	return e.file.Set(path, items...)
}

// maxListItems keeps the cost of a list that grows line by line small.
const maxListItems = 5000

// combine gives a key's value once an assignment is applied to it.
func (e *Editor) combine(path []string, c codec, a Assignment) ([]string, error) {
	old := e.file.Get(path...)
	switch {
	case a.Op == "":
		return nil, nil
	case a.Op == "=":
		return c.read(a.Values)
	case !c.isList:
		sum, err := add(cmp.Or(strings.Join(old, ","), "0"), a)
		if err != nil {
			return nil, err
		}
		return c.read([]string{sum})
	case a.Op == "-=":
		gone, err := c.read(a.Values)
		return without(old, gone...), err
	case len(old) >= maxListItems:
		return nil, fmt.Errorf("+= adds to a list of at most %d items: put users in a group", maxListItems)
	}
	if values := c.write(old); values != nil {
		old = values
	}
	return c.read(slices.Concat(old, a.Values))
}

func add(old string, a Assignment) (string, error) {
	before, err1 := strconv.ParseInt(old, 0, 33)
	step, err2 := strconv.ParseInt(strings.Join(a.Values, ","), 10, 33)
	if err1 != nil || err2 != nil {
		return "", fmt.Errorf("%s works only on a list or a whole number: use =", a.Op)
	} else if a.Op == "-=" {
		step = -step
	}
	return strconv.FormatInt(before+step, 10), nil
}

// assignNodeSpec takes a value such as 1:ppn=4:gpus=1.
func (e *Editor) assignNodeSpec(queue string, prefix []string, known attribute, spec string) error {
	parts := strings.Split(spec, ":")
	if err := e.assignKnown(queue, prefix, known, Assignment{Op: "=", Values: parts[:1]}); err != nil {
		return err
	}
	for _, part := range parts[1:] {
		name, count, _ := strings.Cut(part, "=")
		if key := map[string]string{"ppn": "cpus", "gpus": "gpus"}[name]; key == "" || known.key != "default.nodes" {
			e.note(e.origin, Changed, "%.60s is left out", part)
		} else if err := e.file.Set(slices.Concat(prefix, []string{"default", key}), count); err != nil {
			return err
		}
	}
	return nil
}

// assignOperators keeps Torque's two lists in the policy's one, so that setting either does not empty the other.
func (e *Editor) assignOperators(known attribute, a Assignment) error {
	if known.name == "managers" && a.Op == "" {
		return errors.New("managers and operators are one list: use operators -= NAME")
	} else if known.name == "managers" && a.Op == "=" {
		a.Op = "+="
	}
	path := []string{known.key}
	names, err := e.combine(path, known.codec, a)
	if err != nil {
		return err
	}
	given, _ := known.read(a.Values)
	if a.Op == "-=" || a.Op == "" {
		e.managers = without(e.managers, given...)
		return e.store(path, names)
	} else if known.name == "managers" {
		e.managers = Union(e.managers, given...)
	}
	if len(given) == 0 {
		e.note(e.origin, Unneeded, "root on a server is always an operator, and on any other host never")
	}
	for _, entry := range a.Values {
		if name, host := cutHost(entry); name == "root" || host == "" || host == "*" {
			continue
		} else if api.CheckName("", host) != nil {
			e.note(e.origin, Changed, "an operator acts from a server, or from a host named in admin_hosts")
		} else if err := e.file.Set([]string{"admin_hosts"}, Union(e.file.Get("admin_hosts"), host)...); err != nil {
			return err
		}
	}
	return e.store(path, Union(slices.Clone(e.managers), names...))
}

// emptyTable is the value that makes a table with no keys, such as a QOS that only has a name.
const emptyTable = "{}"

// assignKey changes a key of the policy that is named as the file names it.
func (e *Editor) assignKey(path []string, a Assignment) error {
	if a.Op == "" {
		e.file.Unset(path...)
		return nil
	} else if a.Op == "=" && slices.Equal(a.Values, []string{emptyTable}) && e.file.Add(path...) == nil {
		return nil
	}
	asIs := codec{
		isList: e.file.CheckValue(path) == nil, write: slices.Clone[[]string],
		read: func(values []string) ([]string, error) { return Union(nil, values...), nil },
	}
	items, err := e.combine(path, asIs, a)
	if err != nil {
		return err
	}
	return e.file.Set(path, items...)
}
