package qmgr

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Fate is what became of a setting.
type Fate int

// The fates.
const (
	Carried Fate = iota
	// Changed is carried over, but does not work quite as it did.
	Changed
	Unneeded
	Unsupported
)

func (f Fate) String() string {
	return [...]string{"carried over", "carried over with a difference", "no longer needed", "not supported"}[f]
}

// Verdict is a setting's fate with the reason. As an error it means that the setting was understood, but not carried over as it is.
type Verdict struct {
	Fate Fate
	Why  string
}

func (v Verdict) Error() string { return v.Fate.String() + ": " + v.Why }

// Because gives a fate its reason.
func (f Fate) Because(format string, args ...any) error {
	return Verdict{f, fmt.Sprintf(format, args...)}
}

// Note is a verdict on the setting that came with an origin.
type Note struct {
	Origin int
	Verdict
}

// Likely gives ": did you mean NAME?" for the known name that a few edits turn name into, or nothing.
func Likely(name string, known []string) string { return within(len(name)/3, name, known) }

// Misspelt is Likely among names that differ little from each other, where only a slip of one letter is a sign.
func Misspelt(name string, known []string) string { return within(min(len(name)/5, 1), name, known) }

func within(edits int, name string, known []string) string {
	name = strings.ToLower(fmt.Sprintf("%.60s", name))
	best, least := "", edits+1
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate)); distance < least {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return ": did you mean " + best + "?"
}

// Group is settings that share a verdict. Names are separated by spaces, and one that ends in * stands for all that begin so.
type Group struct {
	Names string
	Verdict
}

// Groups is a table of settings that are not carried over.
type Groups []Group

// Find gives the verdict on a name in any letter case, or nil.
func (groups Groups) Find(name string) error {
	for _, group := range groups {
		for known := range strings.FieldsSeq(group.Names) {
			prefix, open := strings.CutSuffix(known, "*")
			if strings.EqualFold(known, name) || open && len(name) > len(prefix) && strings.EqualFold(prefix, name[:len(prefix)]) {
				return group.Verdict
			}
		}
	}
	return nil
}

// Names lists the names that are spelt out.
func (groups Groups) Names() (names []string) {
	for _, group := range groups {
		for name := range strings.FieldsSeq(group.Names) {
			if !strings.HasSuffix(name, "*") {
				names = append(names, name)
			}
		}
	}
	return names
}

// For makes a group.
func (f Fate) For(names, why string) Group { return Group{names, Verdict{f, why}} }
