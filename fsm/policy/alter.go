package policy

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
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
	// WhileRunning means that the change also holds for a job or member that has been placed.
	WhileRunning bool
	// harmless means that a placed job could take the change, and longer that it may run for longer than before.
	harmless, longer bool
	// words names each thing that changed.
	words []string
}

func (a Alteration) touches(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(a.words, word) })
}

// Alterer is someone who changes jobs under a policy.
type Alterer struct {
	Policy   *api.Policy
	Operator bool
	// Fits is as for Admit.
	Fits func(*api.JobSpec) error
}

// Alter gives the spec that a job gets when asked is laid over it. Only an operator's boost and
// longer walltime pass what a submission could not. members are an array's that have a record.
func (a Alterer) Alter(job *api.Job, members iter.Seq[*api.Job], asked *api.JobSpec) (*api.JobSpec, Alteration, error) {
	spec, change, err := a.judge(job, asked)
	switch {
	case err != nil:
		return nil, change, err
	case job.Index != nil && change.touches("queue", "account", "QOS", "reservation"):
		// The limits on queued jobs count an array as one, so they would not see its members move.
		return nil, change, fmt.Errorf("a member keeps its array's queue, account, QOS and reservation: alter job %d as a whole", job.Number)
	case job.Array == nil || change.WhileRunning:
		return spec, change, nil
	}
	for member := range members {
		if !member.State.Waiting() || alike(member.Spec, job.Spec) {
			continue
		}
		next := Rebase(member.Spec, job.Spec, spec)
		admitted, _, err := a.judge(member, next)
		if err == nil && (admitted.Qos != next.Qos || admitted.Queue != next.Queue) {
			err = errors.New("it would not get the same queue and QOS")
		}
		if err != nil {
			coded := CallError(err)
			return nil, change, refusal{coded.Code(), fmt.Sprintf("member %s differs from its array and cannot take the change: %s", member.ID(), coded.Message())}
		}
	}
	return spec, change, nil
}

// alike reports whether the policy sees no difference between two specs of one owner's.
func alike(a, b *api.JobSpec) bool {
	return a.Queue == b.Queue && a.Account == b.Account && a.Qos == b.Qos && a.Reservation == b.Reservation && a.Boost == b.Boost && proto.Equal(a.Resources, b.Resources)
}

func (a Alterer) judge(job *api.Job, asked *api.JobSpec) (spec *api.JobSpec, change Alteration, err error) {
	old := job.Spec
	if err := check(asked); err != nil {
		return nil, change, err
	}
	spec = api.Shallow(asked)
	spec.QosIsDefault = spec.QosIsDefault && old.QosIsDefault && spec.Qos == old.Qos
	spec.Resources = cmp.Or(spec.Resources, &api.Resources{})
	q := Queue(a.Policy, old.Queue)
	if spec.Resources.WalltimeSeconds == 0 && old.Resources.WalltimeSeconds != 0 && spec.Queue == old.Queue {
		spec.Resources = withWalltime(spec.Resources, usualWalltime(q))
	}
	if change, err = compare(old, spec); err != nil {
		return nil, change, err
	}
	if err := CheckBoost(old.Boost, spec.Boost, a.Operator); err != nil {
		return nil, change, err
	}
	switch {
	case old.Boost > 0 && !a.Operator && (change.longer || change.touches("queue", "resources", "array limit", "retries")):
		return nil, change, denyf("an operator boosted job %s as it is, so only an operator can change its size, queue or retries", job.ID())
	case change.harmless && (a.Operator || !change.longer):
		// A job keeps what it was admitted with, whatever the policy says by now.
		change.WhileRunning = true
		return spec, change, a.checkWalltime(job, q, spec, change)
	case change.harmless && job.Array == nil && job.State.Placed():
		return nil, change, denyf("job %s is %s, so only an operator can extend its walltime", job.ID(), job.State.Word())
	case !change.touches("queue", "account", "QOS", "reservation", "resources", "walltime"):
		return spec, change, nil
	}
	if spec, err = admit(a.Policy, spec, old.Queue, a.Fits); err != nil {
		return nil, change, err
	}
	change, err = compare(old, spec)
	return spec, change, err
}

// checkWalltime refuses one below the queue's minimum, or one that the job's reservation cannot hold.
func (a Alterer) checkWalltime(job *api.Job, q *api.Queue, spec *api.JobSpec, change Alteration) error {
	switch {
	case change.longer && spec.Reservation != "" && !job.State.Placed():
		return a.Fits(inQueue(spec, &api.Queue{Name: spec.Queue}, nil))
	case !change.longer && change.touches("walltime"):
		return CheckSize(&api.Queue{Name: spec.Queue, Min: &api.Bounds{WalltimeSeconds: q.GetMin().GetWalltimeSeconds()}}, spec.Resources)
	}
	return nil
}

// alterable gives a field's name for users, if the field may change after submission.
func alterable(field protoreflect.Name) (word string, ok bool) {
	switch field {
	case "name", "queue", "account", "project", "resources", "priority", "retries", "output", "error", "reservation", "boost":
		return string(field), true
	case "qos", "qos_is_default":
		return "QOS", true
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

func isLonger(old, next *api.Resources) bool {
	return old.WalltimeSeconds != 0 && (next.WalltimeSeconds == 0 || next.WalltimeSeconds > old.WalltimeSeconds)
}

// compare describes a change between specs, or refuses it.
func compare(old, next *api.JobSpec) (Alteration, error) {
	if !slices.EqualFunc(old.Array.GetRanges(), next.Array.GetRanges(), func(a, b *api.IndexRange) bool { return proto.Equal(a, b) }) {
		return Alteration{}, fmt.Errorf("a job's array indices cannot be altered: cancel members, or submit more")
	}
	alteration := Alteration{harmless: true, longer: isLonger(old.Resources, next.Resources)}
	for _, field := range changedFields(old, next) {
		word, ok := alterable(field.Name())
		if !ok {
			return Alteration{}, fmt.Errorf("a job's %s cannot be altered: submit it again", strings.ReplaceAll(string(field.Name()), "_", " "))
		}
		if word == "resources" && onlyWalltimeDiffers(old.Resources, next.Resources) {
			word = "walltime"
		}
		alteration.harmless = alteration.harmless && slices.Contains([]string{"name", "retries", "walltime", "array limit", "boost"}, word)
		if !alteration.touches(word) {
			alteration.words = append(alteration.words, word)
		}
	}
	alteration.Summary = strings.Join(alteration.words, ", ")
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
	if old.Queue != next.Queue || old.Account != next.Account {
		spec.Qos, spec.QosIsDefault = next.Qos, next.QosIsDefault
	}
	if spec.Array = nil; spec.Resources != member.Resources && onlyWalltimeDiffers(old.Resources, next.Resources) {
		seconds, own := next.Resources.WalltimeSeconds, member.Resources.WalltimeSeconds
		// Anyone may shorten an array, and that must not lengthen a member that runs.
		if own != 0 && !isLonger(old.Resources, next.Resources) {
			seconds = min(seconds, own)
		}
		spec.Resources = withWalltime(member.Resources, seconds)
	}
	return spec
}
