package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	// maxListedNames and maxListedBytes bound what the [node] tables expand to, where a node may be in several.
	maxListedNames = 10 * units.MaxNames
	maxListedBytes = api.MaxPolicyBytes
)

// expandNodes reads the name of a [node] table.
func (d *draft) expandNodes(pattern string) error {
	if d.nodeNames[pattern] != nil {
		return nil
	}
	names, err := units.ExpandNames(pattern)
	if err != nil {
		return err
	}
	if d.nodeCount += len(names); d.nodeCount > maxListedNames {
		return fmt.Errorf("the [node] tables hold more than the limit of %d names", maxListedNames)
	}
	for _, name := range names {
		if err := api.CheckName("the node name", name); err != nil {
			return err
		}
	}
	if d.nodeNames == nil {
		d.nodeNames = map[string][]string{}
	}
	d.nodeNames[pattern] = names
	return nil
}

// finishNodes gives each node what all the tables that name it say.
func (d *draft) finishNodes() error {
	nodes, size := map[string]*api.ListedNode{}, 0
	for _, pattern := range sortedNames(d.nodes) {
		table, path := d.nodes[pattern], "node."+pathPart(pattern)
		for _, name := range d.nodeNames[pattern] {
			if nodes[name] == nil {
				nodes[name] = &api.ListedNode{Name: name}
			}
			if err := mergeListing(nodes[name], table); err != nil {
				return d.doc.errorAtKey(path, err)
			}
			size += len(name)
			for _, feature := range table.Features {
				size += len(feature) + 1
			}
			if len(nodes) > units.MaxNames || size > maxListedBytes {
				return d.doc.errorAtKey(path, fmt.Errorf("the policy lists more than the limit of %d nodes, or %d MiB of their names and features", units.MaxNames, maxListedBytes>>20))
			}
		}
	}
	for _, name := range sortedNames(nodes) {
		d.Nodes = append(d.Nodes, nodes[name])
	}
	return nil
}

func mergeListing(node, table *api.ListedNode) error {
	differ := func(a, b *uint32) bool { return a != nil && b != nil && *a != *b }
	if differ(node.Cpus, table.Cpus) || differ(node.Gpus, table.Gpus) || node.MemBytes != 0 && table.MemBytes != 0 && node.MemBytes != table.MemBytes {
		return fmt.Errorf("another [node] table gives %s different cpus, mem or gpus: take it out of one of them", node.Name)
	}
	node.Cpus, node.Gpus, node.MemBytes = cmp.Or(node.Cpus, table.Cpus), cmp.Or(node.Gpus, table.Gpus), cmp.Or(node.MemBytes, table.MemBytes)
	for _, feature := range table.Features {
		if !slices.Contains(node.Features, feature) {
			node.Features = append(node.Features, feature)
		}
		if len(node.Features) > api.MaxListedFeatures {
			return fmt.Errorf("node %s has more than the limit of %d features", node.Name, api.MaxListedFeatures)
		}
	}
	return nil
}
