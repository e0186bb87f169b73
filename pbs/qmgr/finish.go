package qmgr

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// Finish settles what depends on several commands. The nodes reach the file with FinishNodes.
func (e *Editor) Finish() error {
	err := e.finishDefault()
	for _, name := range e.file.Names("queue") {
		if said := e.said[name]; said != nil {
			err = errors.Join(err, e.finishRoute(name, said), e.finishAccess(name, said), e.finishHosts(name, said))
			if created, ok := said["create"]; ok && !said["enabled"].on {
				e.note(created.origin, Changed, "queue %[1]s takes no jobs until it is enabled: qenable %[1]s", name)
			}
		}
	}
	return err
}

// finishDefault keeps the default queue what it was when more are created. The queue of an
// empty policy goes only if the run names another default, as the output of print server does.
func (e *Editor) finishDefault() error {
	was := e.policy.DefaultQueue
	named := strings.Join(e.file.Get("default_queue"), "")
	if e.implied && e.created && cmp.Or(named, was) == was {
		if err := e.file.Add("queue", was); err != nil {
			return err
		}
	}
	if named != "" || !e.created || !e.file.Has("queue", was) || len(e.file.Names("queue")) == 1 {
		return nil
	}
	return e.file.Set([]string{"default_queue"}, was)
}

func (e *Editor) finishRoute(name string, said map[string]statement) error {
	path := []string{"queue", name, "route"}
	kind, typed := said["queue_type"]
	route, origin := e.file.Get(path...), cmp.Or(said["route_destinations"].origin, kind.origin)
	e.At(origin)
	if typed && !kind.on && len(route) > 0 {
		e.note(origin, Unneeded, "queue %s is an execution queue, so it has no route", name)
		return e.store(path, nil)
	}
	if e.importing {
		for _, next := range route {
			if !e.hasQueue(next) {
				e.note(origin, Unsupported, "there is no queue %.130s to route to", next)
			}
		}
		route = slices.DeleteFunc(route, func(next string) bool { return !e.hasQueue(next) })
		if err := e.store(path, route); err != nil {
			return err
		}
	}
	switch {
	case !kind.on || len(route) > 0:
	case e.importing:
		e.note(kind.origin, Changed, "queue %s has nowhere to route to, so it is not enabled", name)
		return e.file.Set([]string{"queue", name, "enabled"}, "false")
	default:
		e.note(kind.origin, Changed, "queue %s routes jobs once it has route_destinations", name)
	}
	return nil
}

// finishAccess drops a list that is switched off, closes a queue whose list is on and empty, and joins two lists as Torque does.
func (e *Editor) finishAccess(name string, said map[string]statement) error {
	for _, kind := range []string{"user", "group"} {
		path := []string{"queue", name, kind + "s"}
		enable, switched := said["acl_"+kind+"_enable"]
		list, listed := said["acl_"+kind+"s"]
		e.At(cmp.Or(list.origin, enable.origin))
		switch has := e.file.Has(path...); {
		case has && !enable.on && (switched || e.importing && listed):
			e.note(e.origin, Unneeded, "acl_%[1]s_enable is not True for queue %[2]s, so it has no list of %[1]ss", kind, name)
			e.file.Unset(path...)
		case !has && enable.on:
			e.note(enable.origin, Changed, "queue %s has no acl_%ss, so the list admits nobody", name, kind)
			if err := e.file.Set(path, "-"); err != nil {
				return err
			}
		}
	}
	users, groups := e.file.Get("queue", name, "users"), e.file.Get("queue", name, "groups")
	origin := max(said["acl_users"].origin, said["acl_groups"].origin, said["acl_user_enable"].origin, said["acl_group_enable"].origin)
	if len(users) == 0 || len(groups) == 0 || origin == 0 {
		return nil
	}
	e.At(origin)
	either, told := said["acl_logic_or"]
	if !told {
		either = e.said[""]["acl_logic_or"]
	}
	switch both := said["acl_user_enable"].on && said["acl_group_enable"].on; {
	case either.on:
		return e.store([]string{"queue", name, "users"}, without(users, "-"))
	case !both:
		e.note(origin, Changed, "queue %s has users and groups: the first entry that matches decides, users first", name)
		return nil
	}
	return e.requireBoth(name, users, groups)
}

// requireBoth words, as one list after another, that a user must pass both.
func (e *Editor) requireBoth(name string, users, groups []string) error {
	usersPath, groupsPath := []string{"queue", name, "users"}, []string{"queue", name, "groups"}
	switch {
	case slices.Contains(users, "+"):
		return e.store(usersPath, slices.DeleteFunc(users, func(entry string) bool { return entry[0] != '-' }))
	case slices.Equal(groups, []string{"-"}):
		return e.store(usersPath, nil)
	case !slices.Equal(groups, []string{"+"}):
		e.note(e.origin, Changed, "Torque wants a user on both lists of queue %s, and batchd cannot: it admits the listed users, whatever their groups", name)
	}
	return e.store(groupsPath, nil)
}

// finishHosts reads acl_hosts as Maui does, as the nodes that the queue's jobs run on.
func (e *Editor) finishHosts(name string, said map[string]statement) error {
	hosts, listed := said["acl_hosts"]
	if enable := said["acl_host_enable"]; enable.on {
		for _, origin := range []int{enable.origin, cmp.Or(hosts.origin, enable.origin)} {
			e.note(origin, Unsupported, "a queue takes jobs from every host that runs an agent")
		}
		return nil
	} else if !listed {
		return nil
	}
	e.At(hosts.origin)
	return e.Tie(name, e.nodes.ties[name]...)
}
