package qmgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

// nodeSet is the nodes as the run has left them so far.
type nodeSet struct {
	listed map[string]*api.ListedNode
	live   map[string]*api.NodeStatus
	// changed has nil for a node that is taken out.
	changed map[string]*api.ListedNode
	// ties has the assignments to each queue's acl_hosts.
	ties map[string][]Assignment
	// features has those that the policy is known to take.
	features map[string]bool
}

func newNodeSet(p *api.Policy, live []*api.NodeStatus) nodeSet {
	s := nodeSet{
		listed: map[string]*api.ListedNode{}, live: map[string]*api.NodeStatus{}, changed: map[string]*api.ListedNode{},
		ties: map[string][]Assignment{}, features: map[string]bool{},
	}
	for _, node := range p.Nodes {
		s.listed[node.Name] = node
	}
	for _, node := range live {
		s.live[node.Name] = node
	}
	return s
}

func (s nodeSet) has(name string) bool { return s.listed[name] != nil || s.live[name] != nil }

// edit gives a listing that may be changed.
func (s nodeSet) edit(name string) *api.ListedNode {
	if s.changed[name] == nil {
		s.changed[name] = api.Shallow(cmp.Or(s.listed[name], &api.ListedNode{Name: name}))
		s.listed[name] = s.changed[name]
	}
	return s.changed[name]
}

// Listed is what the policy says of a node so far, or nil.
func (e *Editor) Listed(name string) *api.ListedNode { return e.nodes.listed[name] }

// NodeNames lists the nodes that are listed or have joined.
func (e *Editor) NodeNames() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(e.nodes.listed)), maps.Keys(e.nodes.live)))))
}

// DetectsCPUs reports whether the run has set auto_node_np.
func (e *Editor) DetectsCPUs() bool { return e.said[""]["auto_node_np"].on }

// FinishNodes writes the nodes that have changed into the file.
func (e *Editor) FinishNodes() error {
	defer clear(e.nodes.changed)
	return e.file.ListNodes(e.nodes.changed)
}

func unknownNode(name string) error {
	return refuse(pbs.ErrUnknownNode, "%s %.200s", pbs.ErrUnknownNode, name)
}

func (e *Editor) openNode(verb Verb, name string) error {
	s := e.nodes
	if err := api.CheckName("the node name", name); err != nil {
		return refusal{pbs.ErrInvalidRequest, err.Error()}
	}
	switch {
	case verb == Create && s.listed[name] != nil && !e.importing:
		return refuse(pbs.ErrInvalidRequest, "node %s already exists", name)
	case verb == Delete && s.has(name):
		if s.live[name].GetFacts().GetAddress() != "" {
			e.Removals = append(e.Removals, name)
		}
		delete(s.live, name)
		delete(s.listed, name)
		s.changed[name] = nil
	case verb == Delete || verb != Create && !e.importing && !s.has(name):
		return unknownNode(name)
	case s.listed[name] == nil && len(s.listed) >= units.MaxNames:
		return refuse(pbs.ErrInvalidRequest, "there are more nodes than the limit of %d", units.MaxNames)
	case verb == Create || e.importing:
		s.edit(name)
	}
	return nil
}

func nodeAttributes() []string {
	return []string{"np", "cpus", "gpus", "mem", "properties", "features", "state", "note"}
}

func (e *Editor) assignNode(name, attribute string, a Assignment) error {
	value := strings.Join(a.Values, ",")
	switch attribute {
	case "state":
		return e.assignState(name, a)
	case "note":
		if last := len(e.Drains) - 1; last >= 0 && e.Drains[last].Names[0] == name {
			e.Drains[last].Reason = value
			return nil
		}
		return Unsupported.Because("a note is the reason for draining a node: batchd node drain --reason")
	case "properties", "features":
		return e.assignFeatures(name, a)
	case "mem":
		bytes, err := units.ParseSize(cmp.Or(value, "0"))
		if err == nil && len(a.Op) > 1 {
			return errors.New("memory is set with =")
		} else if err == nil {
			e.nodes.edit(name).MemBytes = bytes
		}
		return err
	}
	listed, offered := cmp.Or(e.nodes.listed[name], &api.ListedNode{}), e.nodes.live[name].GetFacts().GetCapacity()
	old, most := *cmp.Or(listed.Cpus, new(offered.GetCpus())), uint32(api.MaxListedCPUs)
	if attribute == "gpus" {
		old, most = *cmp.Or(listed.Gpus, new(offered.GetGpus())), api.MaxNodeGPUs
	}
	count, err := changeCount(old, most, a)
	if err != nil {
		return err
	}
	if attribute == "gpus" {
		e.nodes.edit(name).Gpus = count
	} else {
		e.nodes.edit(name).Cpus = count
	}
	return nil
}

// changeCount gives nil for unset.
func changeCount(old, most uint32, a Assignment) (_ *uint32, err error) {
	value := strings.Join(a.Values, ",")
	if a.Op == "" {
		return nil, nil
	} else if a.Op != "=" {
		if value, err = add(fmt.Sprint(old), a); err != nil {
			return nil, err
		}
	}
	count, err := pbs.ParseCount(value, 0, most)
	return &count, err
}

func (e *Editor) assignFeatures(name string, a Assignment) error {
	features := slices.Clone(e.nodes.listed[name].GetFeatures())
	switch a.Op {
	case "+=":
		features = Union(features, a.Values...)
	case "-=":
		if own := without(e.nodes.live[name].GetFacts().GetCapacity().GetFeatures(), features...); len(without(own, a.Values...)) < len(own) {
			return errors.New("the node's agent declares that feature: start it without that --feature")
		}
		features = without(features, a.Values...)
	default:
		features = Union(nil, a.Values...)
	}
	if len(features) > api.MaxListedFeatures {
		return fmt.Errorf("a node has at most %d features", api.MaxListedFeatures)
	}
	for _, feature := range features {
		if !e.nodes.features[feature] {
			if err := e.file.CheckValue([]string{"node", name, "features"}, feature); err != nil {
				return err
			}
			e.nodes.features[feature] = true
		}
	}
	e.nodes.edit(name).Features = features
	return nil
}

// assignState knows offline and free. Every other state is found out, not set.
func (e *Editor) assignState(name string, a Assignment) error {
	offline := slices.Contains(a.Values, "offline")
	action := api.NodeAction_NODE_ACTION_RESUME
	switch {
	case e.importing && offline:
		return Unsupported.Because("draining is no part of the policy: once it is applied, run batchd node drain %s", name)
	case e.importing || !offline && a.Op != "" && !slices.Contains(a.Values, "free"):
		return Unneeded.Because("a node's agent reports its state")
	case offline && a.Op != "-=":
		action = api.NodeAction_NODE_ACTION_DRAIN
	}
	e.Drains = append(e.Drains, &api.ControlNodesRequest{Action: action, Names: []string{name}})
	return nil
}

// Tie changes the nodes that a queue's jobs run on, by giving the queue and those nodes a feature of their own.
func (e *Editor) Tie(queue string, changes ...Assignment) error {
	feature, path := "queue-"+queue, []string{"queue", queue, "features"}
	var before []string
	byShortName := map[string]string{}
	for _, name := range e.NodeNames() {
		short, _, _ := strings.Cut(name, ".")
		byShortName[short] = name
		if slices.Contains(e.Listed(name).GetFeatures(), feature) {
			before = append(before, name)
		}
	}
	tied := map[string]bool{}
	for _, a := range slices.Insert(changes, 0, Assignment{Op: "=", Values: before}) {
		if len(a.Op) <= 1 {
			clear(tied)
		}
		for _, host := range a.Values {
			if short, _, _ := strings.Cut(host, "."); !e.nodes.has(host) {
				host = cmp.Or(byShortName[short], host)
			}
			if api.CheckName("", host) != nil {
				e.note(e.origin, Unsupported, "%.130s is not one node's name", host)
			} else if tied[host] = true; a.Op == "-=" {
				delete(tied, host)
			}
		}
	}
	for _, name := range Union(before, slices.Sorted(maps.Keys(tied))...) {
		op := map[bool]string{true: "+=", false: "-="}[tied[name]]
		if err := e.assignFeatures(name, Assignment{Op: op, Values: []string{feature}}); err != nil {
			e.note(e.origin, Unsupported, "node %s: %v", name, err)
		}
	}
	if len(tied) == 0 {
		return e.store(path, without(e.file.Get(path...), feature))
	}
	return e.store(path, Union(e.file.Get(path...), feature))
}
