package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// File is a policy's text, open for changes that keep its comments and layout. A path
// is a key with the tables above it, such as queue, normal, max, walltime. Each change
// is checked alone, and Check judges the whole.
type File struct {
	top *branch
	// last is the last section, and lastOfKind the last of the queues, of the users and so on.
	last       *entry
	lastOfKind map[string]*entry
	origin     int
}

// branch is a key or a table, however the text spells it.
type branch struct {
	name     string
	parent   *branch
	children map[string]*branch
	// serial orders a branch among its parent's children, and made counts its own.
	serial, made int
	entry        *entry
	// home is where a key of this table goes. It is nil for a table that only a longer header implies.
	home *entry
	// origin is that of the latest change here or below.
	origin int
}

func (b *branch) path() []string {
	if b.parent == nil {
		return nil
	}
	return append(b.parent.path(), b.name)
}

func (b *branch) isValue() bool { return b.entry != nil && !b.entry.isTable }

func (b *branch) ordered() []*branch {
	children := make([]*branch, 0, len(b.children))
	for _, child := range b.children {
		children = append(children, child)
	}
	slices.SortFunc(children, func(x, y *branch) int { return x.serial - y.serial })
	return children
}

// locate follows a path through the grammar, which spells its keys in lower case and leaves names as they are.
// depth is how much of the path a [header] usually takes.
func locate(path []string) (spelt []string, at place, depth int, err error) {
	keys := newDraft("").keys()
	at = place{setting: setting{keys: func() []key { return keys }}}
	for i, name := range path {
		named := at.member != nil
		if at, err = at.child(name); err != nil {
			return nil, at, 0, err
		}
		if !named {
			name = strings.ToLower(name)
		}
		if spelt = append(spelt, name); named || i == 0 && !at.isValue() && name != "default" && name != "max" {
			depth = i + 1
		}
	}
	return spelt, at, depth, nil
}

func canonical(path []string) ([]string, error) {
	spelt, _, _, err := locate(path)
	return spelt, err
}

// Canonical spells a path as Get and the others want it, or says why the policy has no such key.
func (f *File) Canonical(path []string) ([]string, error) { return canonical(path) }

// nearest gives the last branch that exists along a path, and how much of the path leads to it.
func (f *File) nearest(path []string) (b *branch, depth int) {
	for b = f.top; depth < len(path) && b.children[path[depth]] != nil; depth++ {
		b = b.children[path[depth]]
	}
	return b, depth
}

func (f *File) find(path []string) *branch {
	if b, depth := f.nearest(path); depth == len(path) {
		return b
	}
	return nil
}

// grow makes the branches of a path. Those that it makes have their keys in home.
func (f *File) grow(path []string, home *entry) *branch {
	b, depth := f.nearest(path)
	for _, name := range path[depth:] {
		if b.children == nil {
			b.children = map[string]*branch{}
		}
		b.made++
		b.children[name] = &branch{name: name, parent: b, serial: b.made, home: home}
		b = b.children[name]
	}
	f.blame(b)
	return b
}

func (f *File) blame(b *branch) {
	for ; b != nil; b = b.parent {
		b.origin = f.origin
	}
}

func (f *File) link(section *entry, path []string, after *entry) {
	section.branch = f.grow(path, nil)
	section.branch.entry, section.branch.home = section, section
	section.next, after.next = after.next, section
	if f.lastOfKind[path[0]] = section; after == f.last {
		f.last = section
	}
}

func (f *File) attach(within *entry, path []string, isTable bool) *entry {
	e := &entry{branch: f.grow(path, within), within: within, isTable: isTable}
	if e.branch.entry = e; isTable {
		e.branch.home = e
	}
	within.members = append(within.members, e)
	return e
}

// SetOrigin labels the changes that follow, for Check. Zero is the label of the text that was read.
func (f *File) SetOrigin(origin int) { f.origin = origin }

// Has reports whether the text gives a key or a table.
func (f *File) Has(path ...string) bool { return f.find(path) != nil }

// Get gives a key's value, or the items of its list. A table has none.
func (f *File) Get(path ...string) []string {
	if b := f.find(path); b != nil && b.isValue() {
		return slices.Clone(b.entry.items)
	}
	return nil
}

// IsTable reports whether the text gives a table at a path.
func (f *File) IsTable(path ...string) bool {
	b := f.find(path)
	return b != nil && !b.isValue()
}

// Names lists what a table holds, in the order of the text.
func (f *File) Names(path ...string) (names []string) {
	if b := f.find(path); b != nil {
		for _, child := range b.ordered() {
			names = append(names, child.name)
		}
	}
	return names
}

// Add makes a table, unless it is there.
func (f *File) Add(path ...string) error {
	path, at, depth, err := locate(path)
	if err != nil {
		return err
	} else if at.isValue() {
		return fmt.Errorf("%s is not a table", at.path)
	}
	if !f.Has(path...) {
		f.create(path, depth, true)
	}
	return nil
}

// Set gives a key a value or a list, in place of any that it had.
func (f *File) Set(path []string, items ...string) error {
	path, _, depth, err := locate(path)
	if err != nil {
		return err
	}
	value, err := literal(path, items)
	if err != nil {
		return err
	}
	b := f.find(path)
	if b == nil || b.entry == nil || b.entry.isSection() {
		f.Unset(path...)
		b = f.create(path, depth, false).branch
	}
	for _, child := range b.ordered() {
		child.remove()
	}
	e := b.entry
	e.touch()
	e.value, e.items, e.isTable, e.edited, e.members = value, slices.Clone(items), false, false, nil
	f.blame(b)
	return nil
}

// create adds a key or a table that is not there: as a section down to depth, and inline below.
func (f *File) create(path []string, depth int, isTable bool) *entry {
	b, reached := f.nearest(path)
	if b.isValue() {
		f.unfold(b)
		if b, reached = f.nearest(path); reached == len(path) {
			return b.entry
		}
	}
	if reached <= depth && depth > 0 && (b.home == nil || reached < depth && b.home.isSection()) {
		section := &entry{lead: "\n", key: "[" + dotted(path[:depth]) + "]\n", isTable: true, edited: true}
		after := f.lastOfKind[path[0]]
		if after == nil {
			after = f.last
		}
		f.link(section, path[:depth], after)
		b, reached = section.branch, depth
	}
	for b.home == nil {
		b = b.parent
	}
	e := b.home
	for ; reached < len(path); reached++ {
		within := e
		within.touch()
		e = f.attach(within, path[:reached+1], isTable || reached+1 < len(path))
		e.key, e.edited = dotted(path[len(within.branch.path()):reached+1])+" = ", e.isTable
		if e.tail = "\n"; within == f.top.entry && len(within.members) == 1 {
			f.beginTop(e)
		}
	}
	return e
}

// beginTop puts the file's first key below its opening comment, and apart from the first section.
func (f *File) beginTop(e *entry) {
	top := f.top.entry
	if e.lead, top.tail = top.tail, ""; e.lead != "" && !strings.HasSuffix(e.lead, "\n\n") {
		e.lead += "\n"
	}
	if top.next != nil && !strings.HasPrefix(top.next.lead, "\n") {
		top.tail = "\n"
	}
}

// unfold turns a value that is short for a table into that table: a limit's is its hard part, and any other is for every key.
func (f *File) unfold(b *branch) {
	path, e := b.path(), b.entry
	_, at, _, _ := locate(path)
	items, keys := e.items, at.keys()
	e.touch()
	e.items, e.isTable, e.edited, b.home = nil, true, true, e
	for _, k := range keys {
		if k.name != "soft" {
			// "none" is no amount, and leaves the table empty.
			_ = f.Set(append(slices.Clip(path), k.name), items...)
		}
	}
}

// Unset takes out a key or a table, and any table that this leaves empty, short of a named one such as a queue.
func (f *File) Unset(path ...string) {
	b := f.find(path)
	if b == nil || b == f.top {
		return
	}
	_, _, depth, _ := locate(path)
	for len(path) > depth+1 && len(b.parent.children) == 1 && (b.parent.entry == nil || !b.parent.entry.isSection()) {
		b, path = b.parent, path[:len(path)-1]
	}
	b.remove()
	f.blame(b.parent)
	// Dotted keys may have been all that made the table.
	if owner := b.parent; len(path) > depth && depth > 1 && owner.entry == nil && len(owner.children) == 0 {
		owner.remove()
		f.create(path[:depth], depth, true)
	}
}

func (b *branch) remove() {
	for _, child := range b.ordered() {
		child.remove()
	}
	if e := b.entry; e != nil {
		if e.removed = true; !e.isSection() {
			e.within.touch()
		}
	}
	delete(b.parent.children, b.name)
}

// Comment puts lines of printable text above a key or a table, or with no path, at the top of the file.
func (f *File) Comment(text string, path ...string) {
	b := f.find(path)
	for b != nil && (b.entry == nil || !b.entry.isSection() && !b.entry.within.isSection()) {
		b = b.parent
	}
	if b == nil {
		return
	}
	for line := range strings.Lines(text) {
		b.entry.lead += strings.TrimRight("# "+line, " \n") + "\n"
	}
	if b == f.top {
		b.entry.lead += "\n"
	}
}

// Check parses the text. If a change is at fault, the error comes with that change's origin and the path to take out.
func (f *File) Check() (p *api.Policy, warnings []string, origin int, path []string, err error) {
	p, warnings, err = Review(f.String())
	if fault, ok := errors.AsType[lineError](err); ok && fault.path != "" {
		if b := f.top.spelt("", fault.path); b != nil {
			origin, path = b.origin, b.path()
		}
	}
	return p, warnings, origin, path, withoutLine(err)
}

// spelt finds the branch whose path the parser writes as wanted.
func (b *branch) spelt(own, wanted string) *branch {
	if own == wanted {
		return b
	}
	for _, child := range b.ordered() {
		if path := strings.TrimPrefix(own+"."+pathPart(child.name), "."); strings.HasPrefix(wanted+".", path+".") {
			return child.spelt(path, wanted)
		}
	}
	return nil
}

// CheckValue says why Set would refuse a value. A key that takes no items at all takes a list.
func (f *File) CheckValue(path []string, items ...string) error {
	_, err := literal(path, items)
	return err
}
