package site

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

const partitionKey = "partition"

func (m *maui) setNode(o origin, name, attribute, op string, values ...string) error {
	return m.editor.Apply(int(o), qmgr.Command{
		Verb: qmgr.Set, Object: qmgr.Node, Names: []string{name}, Assignments: []qmgr.Assignment{{Path: []string{attribute}, Op: op, Values: values}},
	})
}

func (m *maui) carryNodes() {
	usualNode, known := m.byName[[2]string{"NODECFG", usual}], m.editor.NodeNames()
	for _, s := range m.subjects["NODECFG"] {
		if s == usualNode {
			continue
		} else if len(known) > 0 && m.editor.Listed(s.name) == nil {
			m.judgeAll(s, qmgr.Unneeded.Because("Torque has no such node, so it had no effect"))
			continue
		}
		for _, key := range s.order {
			m.do(s.attributes[key].origin, func() error { return m.nodeAttribute(s.name, key, s.attributes[key]) })
		}
	}
	for _, key := range cmp.Or(usualNode, &subject{}).order {
		given := usualNode.attributes[key]
		if key == "MAXLOAD" {
			m.maxLoad(given)
			continue
		} else if !slices.Contains(mauiAttributes()["NODECFG"], key) || len(known) == 0 {
			m.judge(given.origin, cmp.Or(m.nodeVerdict(key), errors.New("it needs the nodes: give their file with --nodes")))
			continue
		}
		for _, name := range known {
			if own := m.byName[[2]string{"NODECFG", name}]; own == nil || own.attributes[key].origin == 0 {
				m.do(given.origin, func() error { return m.nodeAttribute(name, key, given) })
			}
		}
	}
	if m.partitions {
		m.completePartitions()
	}
}

func (m *maui) nodeVerdict(key string) error {
	if key == "MAXLOAD" {
		return errors.New("start that node's agent with --max-load")
	} else if slices.Contains(mauiAttributes()["NODECFG"], key) {
		return nil
	}
	return attributeVerdict("NODECFG", key)
}

func (m *maui) nodeAttribute(name, key string, given parameter) error {
	switch key {
	case "FEATURES":
		return m.setNode(given.origin, name, "properties", "+=", list(given.value)...)
	case "PARTITION":
		m.partitions = true
		return cmp.Or(m.setNode(given.origin, name, "properties", "+=", partitionKey+"="+given.value), m.set("placement.node_sets", partitionKey))
	case "MAXPROC":
		cpus, err := pbs.ParseCount(given.value, 1, api.MaxListedCPUs)
		if listed := m.editor.Listed(name).GetCpus(); err != nil || listed != 0 && listed <= cpus {
			return err
		}
		return m.setNode(given.origin, name, "np", "=", given.value)
	}
	return m.nodeVerdict(key)
}

// completePartitions puts the nodes that have no partition in one, as Maui does, since a job that spans nodes needs one.
func (m *maui) completePartitions() {
	for _, name := range m.editor.NodeNames() {
		if !slices.ContainsFunc(m.editor.Listed(name).Features, func(f string) bool { return strings.HasPrefix(f, partitionKey+"=") }) {
			if err := m.setNode(0, name, "properties", "+=", partitionKey+"="+usual); err != nil {
				m.warn("node %s: %v", name, err)
			}
		}
	}
	m.warn("a job that spans nodes stays within a partition, so a node that is added later needs a feature such as %s=%s", partitionKey, usual)
}

func (p party) partition(names []string) error {
	features := p.file.Get(p.key("features")...)
	if len(names) != 1 || slices.ContainsFunc(features, func(f string) bool { return strings.HasPrefix(f, partitionKey+"=") && f != partitionKey+"="+names[0] }) {
		return errors.New("a queue's jobs run in one partition, or in any")
	} else if !p.partitions {
		return qmgr.Unneeded.Because("no node has a PARTITION, so it had no effect")
	}
	return p.extend(p.key("features"), partitionKey+"="+names[0])
}

// hosts reads a list of names and regular expressions. An expression matches anywhere in a name, as in Maui.
func (m *maui) hosts(value string) (names []string, _ error) {
	var known []string
	for _, host := range qmgr.Values(strings.ReplaceAll(value, " ", ",")) {
		if m.editor.Listed(host) != nil {
			names = append(names, host)
			continue
		} else if known == nil {
			known = m.editor.NodeNames()
		}
		if host == "ALL" {
			host = "."
		}
		expression, err := regexp.Compile("(?i)" + host)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%.100q is not a regular expression", host)
		case len(known) == 0 && api.CheckName("", host) == nil:
			names = append(names, host)
			continue
		}
		matches := slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !expression.MatchString(name) })
		if len(matches) == 0 {
			return nil, fmt.Errorf("no node matches %.100q: give the nodes file with --nodes", host)
		}
		names = qmgr.Union(names, matches...)
	}
	if len(names) == 0 {
		return nil, errors.New("it names no node")
	}
	return qmgr.Union(nil, names...), nil
}
