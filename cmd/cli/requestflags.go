package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/pbs"
)

// requestFlags are the flags that describe a job. A command adds the groups that suit it.
// Values are checked as they are parsed, and applied after the script's directives.
type requestFlags struct {
	lists        []pbs.Option
	resources    pbs.ResourceFlags
	dependencies []*api.Dependency
	edits        []func(*pbs.Request) error
	// given counts the flags on the command line.
	given int
}

// applyTo lays the flags over a request and finishes it.
func (f *requestFlags) applyTo(r *pbs.Request) error {
	if err := r.Apply(f.lists); err != nil {
		return usageError{err}
	}
	r.Flags = f.resources
	if len(f.dependencies) > 0 {
		if err := r.SetDependencies(f.dependencies); err != nil {
			return usageError{err}
		}
	}
	for _, edit := range f.edits {
		if err := edit(r); err != nil {
			return err
		}
	}
	return r.Finish()
}

// add defines a flag that takes a value.
func (f *requestFlags) add(flags *pflag.FlagSet, name, short, usage string, set func(string) error) {
	flags.FuncP(name, short, usage, func(text string) error {
		f.given++
		return set(text)
	})
}

// addSwitch defines a flag that needs no value, and takes =false.
func (f *requestFlags) addSwitch(flags *pflag.FlagSet, name, usage string, set func(*pbs.Request, bool)) {
	apply := edit(f, strconv.ParseBool, set)
	flags.BoolFunc(name, usage, func(text string) error {
		f.given++
		return apply(text)
	})
}

// edit makes a flag's setter from how its value is read and what that does to a request.
func edit[T any](f *requestFlags, parse func(string) (T, error), set func(*pbs.Request, T)) func(string) error {
	return fallibleEdit(f, parse, func(r *pbs.Request, value T) error {
		set(r, value)
		return nil
	})
}

func fallibleEdit[T any](f *requestFlags, parse func(string) (T, error), set func(*pbs.Request, T) error) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		f.edits = append(f.edits, func(r *pbs.Request) error { return set(r, value) })
		return err
	}
}

// store makes the setter of a flag whose value is nil unless given.
func store[T any](target **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		*target = &value
		return err
	}
}

func countFrom(least, most uint32) func(string) (uint32, error) {
	return func(text string) (uint32, error) { return pbs.ParseCount(text, least, most) }
}

func anyText(text string) (string, error) { return text, nil }

// nameOrNone takes an empty name, which undoes a directive or an earlier request.
func nameOrNone(what string) func(string) (string, error) {
	return func(name string) (string, error) {
		if name == "" {
			return "", nil
		}
		return name, api.CheckName(what, name)
	}
}

func someText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

// addResources adds the flags that say what a job needs and who pays, which suit every kind of job.
func (f *requestFlags) addResources(flags *pflag.FlagSet) {
	f.add(flags, "name", "N", "the job's `NAME`", fallibleEdit(f, someText, (*pbs.Request).SetName))
	f.add(flags, "queue", "q", "the `QUEUE` to put it in", edit(f,
		func(text string) (string, error) { return text, api.CheckName("queue", text) },
		func(r *pbs.Request, queue string) { r.Spec.Queue = queue }))
	f.add(flags, "account", "A", "the `ACCOUNT` to charge", edit(f, anyText, func(r *pbs.Request, account string) { r.Spec.Account = account }))
	f.add(flags, "qos", "", "its quality of service, a `NAME` from the policy", edit(f, nameOrNone("the QOS"), (*pbs.Request).SetQOS))
	f.add(flags, "reservation", "", "run only inside the reservation `NAME`", edit(f, nameOrNone("the reservation"), func(r *pbs.Request, name string) { r.Spec.Reservation = name }))
	f.add(flags, "nodes", "", "`N` different nodes", store(&f.resources.Nodes, countFrom(1, api.MaxChunks)))
	f.add(flags, "cpus", "", "`N` CPUs on each node", store(&f.resources.CPUs, countFrom(1, pbs.MaxCPUs)))
	f.add(flags, "mem", "", "memory on each node, a `SIZE` such as 4G", store(&f.resources.MemBytes, units.ParseSize))
	f.add(flags, "gpus", "", "`N` GPUs on each node", store(&f.resources.GPUs, countFrom(0, api.MaxNodeGPUs)))
	f.add(flags, "feature", "", "only nodes with the feature `NAME`; repeatable", func(text string) error {
		f.resources.Features = append(f.resources.Features, strings.Split(text, ",")...)
		return nil
	})
	f.addSwitch(flags, "exclusive", "share no node with another job", func(r *pbs.Request, on bool) { r.Flags.Exclusive = &on })
	f.addSwitch(flags, "single-user", "share no node with another user's job", func(r *pbs.Request, on bool) { r.Flags.SingleUser = &on })
	f.add(flags, "node-set", "", "only nodes that agree on the feature `KEY`, such as switch", store(&f.resources.NodeSet, func(key string) (string, error) {
		if key == "" {
			return "", nil
		}
		return key, pbs.CheckNodeSet(key)
	}))
	f.add(flags, "walltime", "", "the longest it may run, a `DURATION` such as 2h30m or 02:30:00", fallibleEdit(f, parseWalltime, setWalltime))
	f.add(flags, "resources", "l", "`RESOURCES` in PBS syntax, such as nodes=2:ppn=8,mem=16gb; repeatable", func(text string) error {
		f.lists = append(f.lists, pbs.Option{Flag: 'l', Value: text})
		return nil
	})
	f.add(flags, "priority", "", "its rank among your own jobs, `N` from -1024 to 1023", edit(f, pbs.ParsePriority, func(r *pbs.Request, n int32) { r.Spec.Priority = n }))
}

// addBatch adds the flags of a job that runs unattended.
func (f *requestFlags) addBatch(flags *pflag.FlagSet) {
	f.add(flags, "output", "o", "the file or directory for its output, a `PATH`", edit(f, someText, (*pbs.Request).SetOutput))
	f.add(flags, "error", "e", "a separate file or directory for its errors, a `PATH`", edit(f, someText, (*pbs.Request).SetError))
	f.add(flags, "begin", "", "the earliest start, a `TIME` such as 18:00 or +2h", fallibleEdit(f,
		func(text string) (time.Time, error) { return units.ParseTime(text, time.Now()) }, (*pbs.Request).SetBegin))
	f.add(flags, "retries", "", "run it again up to `N` times after a non-zero exit", edit(f, countFrom(0, math.MaxInt32), func(r *pbs.Request, n uint32) { r.Spec.Retries = n }))
	f.addSwitch(flags, "no-rerun", "never run it again after a lost node or a preemption", func(r *pbs.Request, on bool) { r.Spec.NoRerun = on })
}

// addStart adds the flags that say where and after what a new job starts.
func (f *requestFlags) addStart(flags *pflag.FlagSet) {
	f.add(flags, "dir", "", "the `DIR` to start in", edit(f, someText, (*pbs.Request).SetDir))
	f.add(flags, "env", "", "add `NAME=VALUE` to its environment; repeatable", fallibleEdit(f, someText, func(r *pbs.Request, variable string) error {
		if err := r.SetVariable(variable); err != nil {
			return usagef("--env: %w", err)
		}
		return nil
	}))
	for _, after := range []struct {
		name, usage string
		condition   api.Condition
	}{
		{"after-ok", "start once job `ID` has completed; repeatable", api.Condition_CONDITION_COMPLETED},
		{"after-fail", "start once job `ID` has failed or been cancelled; repeatable", api.Condition_CONDITION_FAILED},
		{"after-any", "start once job `ID` has ended in any way; repeatable", api.Condition_CONDITION_ENDED},
	} {
		f.add(flags, after.name, "", after.usage, func(ids string) (err error) {
			f.dependencies, err = pbs.AppendDependencies(f.dependencies, after.condition, ids)
			return err
		})
	}
}

// walltime is a limit, or with a sign a change to one.
type walltime struct {
	time.Duration
	relative bool
}

func parseWalltime(text string) (w walltime, err error) {
	rest, less := strings.CutPrefix(text, "-")
	if !less {
		rest = strings.TrimPrefix(text, "+")
	}
	if w.Duration, err = units.ParseDuration(rest); err == nil && w.Duration == 0 {
		err = errors.New("it must be at least one second")
	}
	if w.relative = rest != text; less {
		w.Duration = -w.Duration
	}
	return w, err
}

func setWalltime(r *pbs.Request, w walltime) error {
	if w.relative {
		before := r.Walltime()
		if before == 0 {
			return errors.New("there is no walltime to change: give --walltime without a sign")
		}
		if w.Duration += before; w.Duration <= 0 {
			return fmt.Errorf("--walltime cannot change a walltime of %s by that much", units.FormatDuration(before))
		}
	}
	r.Flags.Walltime = &w.Duration
	return nil
}
