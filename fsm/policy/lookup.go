package policy

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// anyone names the entry that stands for each user, group or account without one.
const anyone = "*"

// Named is the item of that name in a list sorted by name, or nil.
func Named[T interface{ GetName() string }](items []T, name string) (item T) {
	if i, ok := slices.BinarySearchFunc(items, name, func(item T, name string) int { return cmp.Compare(item.GetName(), name) }); ok {
		return items[i]
	}
	return item
}

// Queue is the policy's queue of that name, or nil.
func Queue(p *api.Policy, name string) *api.Queue { return Named(p.Queues, name) }

// Party is the settings of a user, group or account, or nil. A job without an account has no such party.
func Party(parties []*api.Party, name string) *api.Party {
	if len(parties) == 0 || name == "" {
		return nil
	}
	return cmp.Or(Named(parties, name), Named(parties, anyone))
}

// Groups yields the groups of a job's owner.
func Groups(spec *api.JobSpec) iter.Seq[string] {
	return strings.FieldsFuncSeq(spec.Groups, func(r rune) bool { return r == ':' })
}

// Open reports whether access lists are empty.
func Open(access *api.Access) bool { return len(access.GetUsers())+len(access.GetGroups()) == 0 }

// Admits applies access lists to a job's owner, and gives the entry that decided, if one did.
func Admits(access *api.Access, spec *api.JobSpec) (admitted bool, entry string) {
	matching := func(entries []string, has func(string) bool) int {
		return slices.IndexFunc(entries, func(entry string) bool {
			name := strings.TrimLeft(entry, "+-")
			return name == "" || has(name)
		})
	}
	if i := matching(access.GetUsers(), func(name string) bool { return name == spec.User }); i >= 0 {
		entry = access.Users[i]
	} else if i := matching(access.GetGroups(), func(name string) bool { return slices.Contains(slices.Collect(Groups(spec)), name) }); i >= 0 {
		entry = access.Groups[i]
	}
	return entry != "" && entry[0] != '-', entry
}

// InReservation reports whether a job may use a reservation's nodes while it is open.
func InReservation(r *api.Reservation, spec *api.JobSpec) bool {
	if r.ByName && spec.Reservation != r.Name {
		return false
	}
	if admitted, entry := Admits(r.Access, spec); entry != "" {
		return admitted
	}
	return slices.Contains(r.Accounts, spec.Account) || slices.Contains(r.Queues, spec.Queue) || slices.Contains(r.Qos, spec.Qos)
}
