package qmgr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

// Field is an attribute with its values.
type Field struct {
	Name   string
	Values []string
}

// Cluster is what list and print show beside the policy and the nodes.
type Cluster struct {
	Name   string
	Paused bool
	Queues []*api.QueueStatus
}

// Show answers list and print.
func (e *Editor) Show(c Command, cluster Cluster) (string, error) {
	var out strings.Builder
	names := []string{cluster.Name}
	if c.All = c.All || len(c.Names) == 0; c.Object != Server {
		names = e.resolve(c)
	}
	whole := c.Verb == Print && c.Object == Server && len(c.Assignments) == 0
	if whole {
		text, _ := e.Show(Command{Verb: Print, Object: Queue}, cluster)
		out.WriteString(text)
	}
	if c.Verb == Print {
		out.WriteString("#\n# " + map[Object]string{
			Server: "Set server attributes.", Queue: "Create queues and set their attributes.", Node: "Create nodes and set their properties.",
		}[c.Object] + "\n#\n")
	}
	for _, name := range names {
		fields, err := e.fields(c, name, !cluster.Paused)
		if err != nil {
			return out.String(), err
		}
		if c.Verb == List {
			fields = append(e.status(cluster, c.Object, name), fields...)
		}
		if fields, err = e.choose(c, name, fields); err != nil {
			return "", err
		}
		if c.Verb == List {
			writeListing(&out, c.Object, name, fields)
		} else {
			writeCommands(&out, c.Object, name, fields)
		}
	}
	if whole {
		e.writeListedNodes(&out)
	}
	return out.String(), nil
}

func (e *Editor) fields(c Command, name string, scheduling bool) ([]Field, error) {
	switch {
	case c.Object == Server:
		return e.ServerFields(scheduling), nil
	case c.Object == Queue && e.hasQueue(name):
		return e.QueueFields(name), nil
	case c.Object == Queue:
		return nil, unknownQueue(name)
	case !e.nodes.has(name):
		return nil, unknownNode(name)
	}
	offer := e.nodes.live[name].GetFacts().GetCapacity()
	if offer == nil {
		return nil, nil
	}
	shown := &api.ListedNode{Cpus: &offer.Cpus, Features: offer.Features, MemBytes: e.Listed(name).GetMemBytes()}
	if offer.GetGpus() > 0 {
		shown.Gpus = &offer.Gpus
	}
	return nodeFields(shown), nil
}

// status is the read-only attributes.
func (e *Editor) status(cluster Cluster, object Object, name string) []Field {
	field := func(name, format string, args ...any) Field {
		return Field{name, []string{fmt.Sprintf(format, args...)}}
	}
	if object == Node {
		return []Field{{"state", pbs.NodeStates(cmp.Or(e.nodes.live[name], &api.NodeStatus{State: "down"}))}}
	}
	var c pbs.Counts
	for _, q := range cluster.Queues {
		if object == Server || q.Queue.Name == name {
			c.Queued, c.Held, c.Running = c.Queued+q.Pending, c.Held+q.Held, c.Running+q.Running
		}
	}
	return []Field{field("total_jobs", "%d", c.Total()), field("state_count", "%s", c)}
}

// choose keeps the fields that a command names, if it names any.
func (e *Editor) choose(c Command, name string, fields []Field) ([]Field, error) {
	if len(c.Assignments) == 0 {
		return fields, nil
	}
	var chosen []Field
	for _, a := range c.Assignments {
		before := len(chosen)
		under := func(name string) bool {
			return strings.HasPrefix(strings.ToLower(name)+".", strings.ToLower(a.Name())+".")
		}
		for _, field := range fields {
			if under(field.Name) {
				chosen = append(chosen, field)
			}
		}
		path := a.Path
		if c.Object != Server {
			path = slices.Concat([]string{string(c.Object), name}, path)
		}
		if _, err := e.file.Canonical(path); err != nil && len(chosen) == before && !slices.ContainsFunc(knownNames(c.Object), under) {
			return nil, refuse(pbs.ErrUnknownAttribute, "a %s has no attribute %.100s%s", c.Object, a.Name(), Likely(a.Name(), knownNames(c.Object)))
		}
	}
	return chosen, nil
}

// QueueFields is a queue's settings, under Torque's names where it has them.
func (e *Editor) QueueFields(name string) []Field {
	prefix := []string{"queue", name}
	get := func(key string) []string { return e.file.Get("queue", name, key) }
	kind := "Execution"
	if len(get("route")) > 0 {
		kind = "Route"
	}
	// Torque has no way to say that one list comes before the other.
	twoLists := len(get("users")) > 0 && len(get("groups")) > 0
	fields := []Field{{"queue_type", []string{kind}}}
	for _, field := range e.keys(Queue, prefix, without(e.file.Names(prefix...), "enabled", "started"), twoLists) {
		if field.Name == "acl_users" || field.Name == "acl_groups" {
			fields = append(fields, Field{strings.TrimSuffix(field.Name, "s") + "_enable", []string{"True"}})
		}
		fields = append(fields, field)
	}
	for _, key := range []string{"enabled", "started"} {
		fields = append(fields, Field{key, []string{writeTruth(!slices.Contains(get(key), "false"))}})
	}
	return fields
}

// ServerFields is all of the policy but its queues and nodes.
func (e *Editor) ServerFields(scheduling bool) []Field {
	return append([]Field{{"scheduling", []string{writeTruth(scheduling)}}, {"default_queue", []string{e.policy.DefaultQueue}}},
		e.keys(Server, nil, without(e.file.Names(), "queue", "node", "default_queue"), false)...)
}

// keys gives a field for each key at or below some names in a table: first those with a name of Torque's, in its order.
func (e *Editor) keys(object Object, prefix, names []string, twoLists bool) []Field {
	known, own := map[int]Field{}, []Field{}
	var walk func(key []string)
	walk = func(key []string) {
		path := slices.Concat(prefix, key)
		items, below := e.file.Get(path...), e.file.Names(path...)
		for _, name := range below {
			walk(append(slices.Clip(key), name))
		}
		if len(below) > 0 {
			return
		} else if e.file.IsTable(path...) {
			items = []string{emptyTable}
		}
		name := Assignment{Path: key}.Name()
		for i, a := range attributes()[object] {
			if a.key != name || e.file.IsTable(path...) || twoLists && strings.HasPrefix(a.name, "acl_") {
				continue
			}
			if values := a.write(items); len(values) > 0 {
				known[i] = Field{a.name, values}
				return
			}
		}
		own = append(own, Field{name, items})
	}
	for _, name := range names {
		walk([]string{name})
	}
	var fields []Field
	for _, i := range slices.Sorted(maps.Keys(known)) {
		fields = append(fields, known[i])
	}
	return append(fields, own...)
}

func nodeFields(n *api.ListedNode) (fields []Field) {
	if n.Cpus != nil {
		fields = append(fields, Field{"np", []string{fmt.Sprint(*n.Cpus)}})
	}
	if len(n.Features) > 0 {
		fields = append(fields, Field{"properties", n.Features})
	}
	if n.Gpus != nil {
		fields = append(fields, Field{"gpus", []string{fmt.Sprint(*n.Gpus)}})
	}
	if n.MemBytes > 0 {
		fields = append(fields, Field{"mem", []string{units.ExactSize(n.MemBytes)}})
	}
	return fields
}

// writeListedNodes writes the nodes that are part of the policy, those that are alike as one range.
func (e *Editor) writeListedNodes(out *strings.Builder) {
	var order []string
	alike := map[string][]string{}
	for _, node := range e.policy.Nodes {
		likeness := fmt.Sprintf("%q", nodeFields(node))
		if alike[likeness] == nil {
			order = append(order, likeness)
		}
		alike[likeness] = append(alike[likeness], node.Name)
	}
	for _, likeness := range order {
		writeCommands(out, Node, units.FoldNames(alike[likeness]), nodeFields(e.Listed(alike[likeness][0])))
	}
}

func writeCommands(out *strings.Builder, object Object, name string, fields []Field) {
	subject := string(object)
	if object != Server {
		subject += " " + name
		fmt.Fprintf(out, "#\n# Create and define %[1]s\n#\ncreate %[1]s\n", subject)
	}
	for _, field := range fields {
		if len(field.Values) == 0 {
			field.Values = []string{""}
		}
		for i, value := range field.Values {
			fmt.Fprintf(out, "set %s %s %s %s\n", subject, field.Name, [...]string{"=", "+="}[min(i, 1)], quote(value, ""))
		}
	}
}

// listingWidth is the column before which a listing breaks a list.
const listingWidth = 80

func writeListing(out *strings.Builder, object Object, name string, fields []Field) {
	fmt.Fprintf(out, "%s%s %s\n", strings.ToUpper(string(object[:1])), object[1:], name)
	for _, field := range fields {
		indent := len("        " + field.Name + " = ")
		fmt.Fprintf(out, "\t%s = ", field.Name)
		column := indent
		for i, value := range field.Values {
			if column += len(value) + 1; i > 0 && column >= listingWidth {
				out.WriteString("\n" + strings.Repeat(" ", indent))
				column = indent + len(value)
			}
			if out.WriteString(units.Escape(value, "")); i+1 < len(field.Values) {
				out.WriteString(",")
			}
		}
		out.WriteString("\n")
	}
	out.WriteString("\n")
}
