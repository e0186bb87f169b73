package pbs

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/batchd/batchd/api"
)

// SetDependencies replaces the dependencies, and warns if there were any.
func (r *Request) SetDependencies(dependencies []*api.Dependency) error {
	if len(dependencies) > api.MaxDependencies {
		return tooManyDependencies()
	}
	if len(r.Spec.Dependencies) > 0 {
		r.Warnings.add("", "the command line's dependencies replace the earlier ones, such as that on job %v", r.Spec.Dependencies[0].Job.ID())
	}
	r.Spec.Dependencies = dependencies
	return nil
}

func tooManyDependencies() error {
	return fmt.Errorf("there are more dependencies than the limit of %d: depend on a whole array", api.MaxDependencies)
}

// AppendDependencies adds a dependency on each job in a list such as 41,42[1-5].
func AppendDependencies(dependencies []*api.Dependency, condition api.Condition, ids string) ([]*api.Dependency, error) {
	for _, id := range splitOutsideBrackets(ids, ',') {
		id, _, _ = strings.Cut(strings.TrimSpace(id), "@")
		target, err := api.ParseTarget(id)
		if err != nil {
			return nil, err
		}
		if uint64(len(dependencies))+max(api.CountIndices(target.Ranges), 1) > api.MaxDependencies {
			return nil, tooManyDependencies()
		}
		first := len(dependencies)
		if len(target.Ranges) == 0 {
			dependencies = append(dependencies, &api.Dependency{Condition: condition, Job: &api.JobRef{Number: target.Number}})
		}
		for index := range api.Indices(target.Ranges) {
			dependencies = append(dependencies, &api.Dependency{Condition: condition, Job: &api.JobRef{Number: target.Number, Index: &index}})
		}
		if api.ServerOf(id) != "" {
			dependencies[first].Written = id
		}
	}
	return dependencies, nil
}

// addDependencies reads type:id[:id...][,type:...].
func (r *Request) addDependencies(text string, l *layer) (err error) {
	for _, clause := range splitOutsideBrackets(text, ',') {
		kind, ids, _ := strings.Cut(clause, ":")
		if kind = strings.ToLower(kind); kind == "on" {
			r.Spec.Awaited, err = ParseCount(ids, 1, api.MaxDependencies)
		} else {
			l.dependencies, err = appendClause(l.dependencies, kind, ids)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func appendClause(dependencies []*api.Dependency, kind, ids string) ([]*api.Dependency, error) {
	outcome, after := strings.CutPrefix(kind, "after")
	before := false
	if !after {
		outcome, before = strings.CutPrefix(kind, "before")
	}
	outcome, ofArray := strings.CutSuffix(outcome, "array")
	condition, known := map[string]api.Condition{
		"": api.Condition_CONDITION_STARTED, "start": api.Condition_CONDITION_STARTED, "ok": api.Condition_CONDITION_COMPLETED,
		"notok": api.Condition_CONDITION_FAILED, "any": api.Condition_CONDITION_ENDED,
	}[outcome]
	switch {
	case !known || !after && !before:
		return nil, fmt.Errorf("the dependency type %s is not supported: use after, afterok, afternotok, afterany, or their before and array forms", show(kind))
	case ids == "":
		return nil, fmt.Errorf("%s names no job: write %[1]s:42", kind)
	case strings.Contains(ids, "$"):
		return nil, fmt.Errorf("variables are not expanded in %s: give the dependency on the command line", show(ids))
	}
	for _, id := range splitOutsideBrackets(ids, ':') {
		id, members, err := cutMembers(id)
		if err != nil {
			return nil, err
		}
		if ofArray {
			members = cmp.Or(members, api.EveryMember)
		}
		start := len(dependencies)
		if dependencies, err = AppendDependencies(dependencies, condition, id); err != nil {
			return nil, err
		}
		for _, d := range dependencies[start:] {
			if d.Before = before; d.Job.Index == nil {
				d.Members = members
			}
		}
	}
	return dependencies, nil
}

// cutMembers splits 123[][5] or 123[].server[5] into the array and the count, which is 0 if there is none.
func cutMembers(id string) (array string, members uint32, err error) {
	array, rest, _ := strings.Cut(id, "[]")
	server, count, counted := strings.Cut(rest, "[")
	if !counted {
		return id, 0, nil
	}
	count, after, _ := strings.Cut(count, "]")
	members, err = ParseCount(count, 1, api.MaxArrayMembers)
	return array + "[]" + server + after, members, err
}
