package policy

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/batchd/batchd/api"
)

// Alteration is the difference between two specs of one job.
type Alteration struct {
	// Summary names what changed. It is empty if nothing did.
	Summary string
	// Harmless means that a job which has been placed can take the change.
	Harmless bool
	// Longer means that the job may run for longer than before.
	Longer bool
}

// alterable gives a field's name for users, if the field may change after submission.
func alterable(field protoreflect.Name) (word string, ok bool) {
	switch field {
	case "name", "queue", "account", "project", "resources", "priority", "retries", "output", "error":
		return string(field), true
	case "array":
		return "array limit", true
	case "begin_ns":
		return "start time", true
	case "no_rerun":
		return "rerun setting", true
	case "dir":
		return "directory", true
	case "mail_points", "mail_users":
		return "mail settings", true
	}
	return "", false
}

func changedFields(old, next *api.JobSpec) (changed []protoreflect.FieldDescriptor) {
	a, b := old.ProtoReflect(), next.ProtoReflect()
	fields := a.Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); a.Has(f) != b.Has(f) || !a.Get(f).Equal(b.Get(f)) {
			changed = append(changed, f)
		}
	}
	return changed
}

func withWalltime(r *api.Resources, seconds int64) *api.Resources {
	r = api.Shallow(r)
	r.WalltimeSeconds = seconds
	return r
}

func onlyWalltimeDiffers(old, next *api.Resources) bool {
	return proto.Equal(withWalltime(old, next.WalltimeSeconds), next)
}

// Compare describes a change between resolved specs, or refuses it.
func Compare(old, next *api.JobSpec) (Alteration, error) {
	if !slices.EqualFunc(old.Array.GetRanges(), next.Array.GetRanges(), func(a, b *api.IndexRange) bool { return proto.Equal(a, b) }) {
		return Alteration{}, fmt.Errorf("a job's array indices cannot be altered: cancel members, or submit more")
	}
	before, after := old.Resources.WalltimeSeconds, next.Resources.WalltimeSeconds
	alteration := Alteration{Harmless: true, Longer: before != 0 && (after == 0 || after > before)}
	var words []string
	for _, field := range changedFields(old, next) {
		word, ok := alterable(field.Name())
		if !ok {
			return Alteration{}, fmt.Errorf("a job's %s cannot be altered: submit it again", strings.ReplaceAll(string(field.Name()), "_", " "))
		}
		if word == "resources" && onlyWalltimeDiffers(old.Resources, next.Resources) {
			word = "walltime"
		}
		alteration.Harmless = alteration.Harmless && slices.Contains([]string{"name", "retries", "walltime", "array limit"}, word)
		words = append(words, word)
	}
	alteration.Summary = strings.Join(slices.Compact(words), ", ")
	return alteration, nil
}

// Rebase makes in a member's spec the change that its array's spec went through.
func Rebase(member, old, next *api.JobSpec) *api.JobSpec {
	spec := api.Shallow(member)
	to, from := spec.ProtoReflect(), next.ProtoReflect()
	for _, field := range changedFields(old, next) {
		if from.Has(field) {
			to.Set(field, from.Get(field))
		} else {
			to.Clear(field)
		}
	}
	if spec.Array = nil; spec.Resources != member.Resources && onlyWalltimeDiffers(old.Resources, next.Resources) {
		spec.Resources = withWalltime(member.Resources, next.Resources.WalltimeSeconds)
	}
	return spec
}
