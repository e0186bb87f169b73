package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/batchd/batchd/api"
)

// refusal is the policy's answer to a request that is well formed.
type refusal struct {
	code connect.Code
	text string
}

func (r refusal) Error() string { return r.text }

// caused is a refusal that clients tell from others of its code.
type caused struct {
	error
	cause api.Cause
}

func denyf(format string, args ...any) error {
	return refusal{connect.CodePermissionDenied, fmt.Sprintf(format, args...)}
}

// CallError gives an error of Admit's or Alter's the code with which a call fails.
func CallError(err error) *connect.Error {
	if c, ok := errors.AsType[caused](err); ok {
		return api.WithCause(CallError(c.error), c.cause)
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded
	}
	r, _ := errors.AsType[refusal](err)
	return connect.NewError(cmp.Or(r.code, connect.CodeInvalidArgument), err.Error())
}

// fewOf lists the first of some names.
func fewOf(names []string) string {
	const most = 10
	if len(names) > most {
		return strings.Join(names[:most], ", ") + ", and more"
	}
	return strings.Join(names, ", ")
}

// unknown refuses a name that is not among the items.
func unknown[T interface{ GetName() string }](kind, name string, items []T) error {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.GetName()
	}
	if len(names) == 0 {
		return fmt.Errorf("there is no %s %.100q: the cluster has none, so leave it out", kind, name)
	}
	return fmt.Errorf("there is no %s %.100q: choose from %s", kind, name, fewOf(names))
}

// checkAccess applies the access lists of a thing such as "queue low", and names the entry that refuses.
func checkAccess(access *api.Access, spec *api.JobSpec, kind, name string) error {
	if admitted, _ := Admits(access, spec); admitted || Open(access) {
		return nil
	}
	return refuseAccess(access, spec, kind+" "+name, nil)
}

// refuseAccess words a refusal. others are what the thing admits beside users and groups.
func refuseAccess(access *api.Access, spec *api.JobSpec, thing string, others []string) error {
	_, entry := Admits(access, spec)
	if len(entry) > 1 {
		kind := "group"
		if _, byUser := Admits(&api.Access{Users: access.Users}, spec); byUser != "" {
			kind = "user"
		}
		return denyf("%s %s may not use %s (its %ss list has %q)", kind, entry[1:], thing, kind, entry)
	}
	users, closed := admittedBy("user", access.GetUsers())
	groups, _ := admittedBy("group", access.GetGroups())
	if closed {
		groups = nil
	}
	if admitted := slices.Concat(users, groups, others); len(admitted) > 0 {
		return denyf("user %s may not use %s, which is only for %s", spec.User, thing, fewOf(admitted))
	}
	return denyf("user %s may not use %s, which admits nobody", spec.User, thing)
}

// admittedBy names those whom a list admits, and reports whether it refuses all others.
func admittedBy(kind string, entries []string) (admitted []string, closed bool) {
	for _, entry := range entries {
		if entry == "-" {
			return admitted, true
		} else if entry[0] != '-' {
			admitted = append(admitted, kind+" "+strings.TrimPrefix(entry, "+"))
		}
	}
	return admitted, false
}

// chargedGroup is the first that the policy names of the group asked for and the owner's groups, so
// that asking for another is no way out of a group's limits. Else it is the one asked for, or the primary one.
func chargedGroup(p *api.Policy, spec *api.JobSpec) (string, error) {
	groups := slices.Collect(Groups(spec))
	switch {
	case spec.Group != "" && !slices.Contains(groups, spec.Group):
		return "", denyf("user %s is not in the group %q: choose from %s", spec.User, spec.Group, fewOf(groups))
	case spec.Group != "":
		groups = slices.Insert(groups, 0, spec.Group)
	case len(groups) == 0:
		return "", nil
	}
	return groups[max(0, slices.IndexFunc(groups, func(name string) bool { return Named(p.Groups, name) != nil }))], nil
}

// chooseAccount gives a job its default account, or checks the one that it asks for.
func chooseAccount(p *api.Policy, spec *api.JobSpec) error {
	usual := cmp.Or(Party(p.Users, spec.User).GetAccount(), Party(p.Groups, spec.ChargedGroup).GetAccount())
	spec.Account = cmp.Or(spec.Account, usual)
	// An account is free text, and a made-up one must not shed the limits or the use of the owner's own.
	if own := Party(p.Accounts, usual); spec.Account != usual && Named(p.Accounts, spec.Account) == nil && (own.GetLimit() != nil || own.GetShare() > 0 || own.GetQos() != "") {
		return denyf("the policy has no account %.100q: name one that it has, or leave it out to charge %s", spec.Account, usual)
	}
	return checkAccess(Party(p.Accounts, spec.Account).GetAccess(), spec, "account", spec.Account)
}

// gain says what a job would win by having one QOS in place of its usual one, which may be nil. It is empty if nothing.
func gain(q, usual *api.Qos) string {
	const safe = api.Preemption_PREEMPTION_NONE
	switch {
	case q.Preemptor:
		return "preempts"
	case q.Priority > usual.GetPriority() || q.ExpansionTarget > 0:
		return "goes ahead"
	case q.Preemptee == safe && usual.GetPreemptee() != safe:
		return "cannot be preempted"
	case (usual.GetLimit() != nil || usual.GetUserLimit() != nil) && q.Priority == usual.Priority && (q.Preemptee == safe || usual.Preemptee != safe):
		return "is outside the limits of QOS " + usual.Name
	}
	return ""
}

// chooseQos gives a job in a queue its default QOS, or checks the one that it asks for.
func chooseQos(p *api.Policy, queue *api.Queue, spec *api.JobSpec) error {
	usual := cmp.Or(Party(p.Users, spec.User).GetQos(), Party(p.Accounts, spec.Account).GetQos(), Party(p.Groups, spec.ChargedGroup).GetQos(), queue.Qos)
	if spec.Qos == "" || spec.QosIsDefault {
		spec.Qos, spec.QosIsDefault = usual, usual != ""
		return nil
	}
	switch q := Named(p.Qos, spec.Qos); {
	case spec.Qos == usual:
		return nil
	case q == nil:
		return unknown("QOS", spec.Qos, p.Qos)
	case !Open(q.Access):
		return checkAccess(q.Access, spec, "QOS", q.Name)
	default:
		if won := gain(q, Named(p.Qos, usual)); won != "" {
			return denyf("user %s may not ask for QOS %s: it %s, and the policy gives it no users or groups who may", spec.User, q.Name, won)
		}
		return nil
	}
}

// CheckNamedReservation refuses a job that names a reservation which is not among these, or does not admit it.
func CheckNamedReservation(reservations []*api.Reservation, spec *api.JobSpec) error {
	i := slices.IndexFunc(reservations, func(r *api.Reservation) bool { return r.Name == spec.Reservation })
	if i < 0 {
		return unknown("reservation", spec.Reservation, reservations)
	}
	r := reservations[i]
	if InReservation(r, spec) {
		return nil
	}
	var others []string
	if _, entry := Admits(r.Access, spec); entry == "" {
		for i, names := range [][]string{r.Accounts, r.Queues, r.Qos} {
			for _, name := range names {
				others = append(others, [...]string{"account ", "queue ", "QOS "}[i]+name)
			}
		}
	}
	return refuseAccess(r.Access, spec, "reservation "+r.Name, others)
}

// CheckBoost refuses a change of boost by anyone but an operator.
func CheckBoost(from, to int32, operator bool) error {
	if from != to && !operator {
		return denyf("only an operator can boost a job: --priority orders your own jobs")
	}
	return nil
}
