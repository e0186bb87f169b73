package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// ListNodes replaces all that the text says of some nodes. A nil listing takes a node out.
// Nodes that are alike share a table, and a table whose nodes all change alike keeps its place.
func (f *File) ListNodes(changes map[string]*api.ListedNode) error {
	alike := map[string][]string{}
	for name, listed := range changes {
		if listed != nil {
			alike[likeness(listed)] = append(alike[likeness(listed)], name)
		}
	}
	tables := map[string]*api.ListedNode{}
	for _, names := range alike {
		tables[units.FoldNames(names)] = changes[names[0]]
	}
	for _, pattern := range f.Names("node") {
		names, err := units.ExpandNames(pattern)
		if err != nil {
			return err
		}
		kept := slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, changed := changes[name]; return changed })
		switch folded := units.FoldNames(names); {
		case len(kept) == len(names):
		case tables[folded] != nil:
			if err := f.writeListing(pattern, tables[folded]); err != nil {
				return err
			}
			delete(tables, folded)
		case len(kept) == 0:
			f.Unset("node", pattern)
		default:
			if err := f.narrow(pattern, kept); err != nil {
				return err
			}
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(tables)) {
		if err := f.writeListing(pattern, tables[pattern]); err != nil {
			return err
		}
	}
	return nil
}

// likeness is the same for two listings that differ in name alone.
func likeness(listed *api.ListedNode) string { return fmt.Sprintf("%q", listingValues(listed)) }

// listingValues follows the order of nodeKeys.
func listingValues(n *api.ListedNode) [4][]string {
	count := func(n *uint32) []string {
		if n == nil {
			return nil
		}
		return []string{fmt.Sprint(*n)}
	}
	values := [4][]string{count(n.Cpus), nil, count(n.Gpus), n.Features}
	if n.MemBytes > 0 {
		values[1] = []string{units.ExactSize(n.MemBytes)}
	}
	return values
}

func (f *File) writeListing(pattern string, listed *api.ListedNode) error {
	err, values := f.Add("node", pattern), listingValues(listed)
	for i, k := range nodeKeys(&api.ListedNode{}) {
		switch path := []string{"node", pattern, k.name}; {
		case len(values[i]) == 0:
			f.Unset(path...)
		case !slices.Equal(values[i], f.Get(path...)):
			err = cmp.Or(err, f.Set(path, values[i]...))
		}
	}
	return err
}

// narrow leaves a table with only some of its nodes.
func (f *File) narrow(pattern string, kept []string) error {
	name := units.FoldNames(kept)
	for f.Has("node", name) {
		// Tables may overlap, but no two may be spelt the same.
		name += "," + kept[0]
	}
	b := f.find([]string{"node", pattern})
	if e := b.entry; e != nil && e.isSection() {
		header, comment, commented := strings.Cut(e.key, "#")
		if e.key = "[" + dotted([]string{"node", name}) + header[strings.LastIndexByte(header, ']'):]; commented {
			e.key += "#" + comment
		}
		delete(b.parent.children, pattern)
		b.name, b.parent.children[name] = name, b
		return nil
	}
	err := f.Add("node", name)
	for _, key := range f.Names("node", pattern) {
		err = cmp.Or(err, f.Set([]string{"node", name, key}, f.Get("node", pattern, key)...))
	}
	f.Unset("node", pattern)
	return err
}
