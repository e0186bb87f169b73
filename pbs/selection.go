package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Selection is the conditions of qselect that a listing's filter cannot hold.
type Selection struct {
	// Pro spells states as PBS Pro does.
	Pro        bool
	conditions []func(*api.Job) bool
}

// Matches reports whether a job meets every condition.
func (s *Selection) Matches(job *api.Job) bool {
	return !slices.ContainsFunc(s.conditions, func(holds func(*api.Job) bool) bool { return !holds(job) })
}

// Add reads one of qselect's options.
func (s *Selection) Add(flag byte, value string, now time.Time) (err error) {
	var holds func(*api.Job) bool
	switch flag {
	case 'A':
		holds = func(job *api.Job) bool { return job.Spec.Account == value }
	case 'P':
		holds = func(job *api.Job) bool { return job.Spec.Project == value }
	case 'N':
		holds = func(job *api.Job) bool { return job.Spec.Name == value || jobName(job) == value }
	case 'h':
		err = onlyLetters(value, "uosn")
		holds = func(job *api.Job) bool { return strings.Contains(value, holdTypes(job)) }
	case 's':
		err = onlyLetters(value, "BCEFHMQRSTUWX")
		holds = func(job *api.Job) bool { return strings.IndexByte(value, StateLetter(job, s.Pro)) >= 0 }
	case 'r':
		var rerun bool
		rerun, err = parseBool(value)
		holds = func(job *api.Job) bool { return job.Spec.NoRerun != rerun }
	case 'p':
		holds, err = comparison(value, parseInteger, func(job *api.Job) int64 { return int64(job.Spec.Priority) })
	case 'a':
		holds, err = comparison(value, func(text string) (int64, error) {
			at, _, err := parseBegin(text, now)
			return at.Unix(), err
		}, func(job *api.Job) int64 { return job.Spec.BeginNs / 1e9 })
	case 'l':
		return s.addResources(value)
	}
	if err != nil {
		return fmt.Errorf("-%c %s: %w", flag, show(value), err)
	}
	s.conditions = append(s.conditions, holds)
	return nil
}

func onlyLetters(value, letters string) error {
	if value == "" || strings.Trim(value, letters) != "" {
		return fmt.Errorf("write any of the letters %s", letters)
	}
	return nil
}

func parseInteger(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, errors.New("write a whole number")
	}
	return n, nil
}

func (s *Selection) addResources(list string) error {
	for field := range strings.SplitSeq(list, ",") {
		at := max(strings.IndexAny(field, ".="), 0)
		name, condition := strings.ToLower(field[:at]), strings.TrimPrefix(field[at:], "=")
		parse, of := parseInteger, func(job *api.Job) int64 { return int64(job.Spec.Resources.Totals().CPUs) }
		switch name {
		case "ncpus", "procs":
		case "nodes", "nodect":
			of = nodeCount
		case "ngpus", "gpus":
			of = func(job *api.Job) int64 { return int64(job.Spec.Resources.Totals().GPUs) }
		case "mem":
			of = func(job *api.Job) int64 { return int64(job.Spec.Resources.Totals().MemBytes) }
			parse = func(text string) (int64, error) {
				bytes, err := units.ParseSize(text)
				return int64(bytes), err
			}
		case "walltime":
			of = func(job *api.Job) int64 { return job.Spec.Resources.GetWalltimeSeconds() }
			parse = func(text string) (int64, error) {
				d, err := units.ParseDuration(text)
				return seconds(d), err
			}
		default:
			return fmt.Errorf("-l %s: compare ncpus, nodect, ngpus, mem or walltime, as in ncpus.gt.4", show(field))
		}
		holds, err := comparison(condition, parse, of)
		if err != nil {
			return fmt.Errorf("-l %s: %w", show(field), err)
		}
		s.conditions = append(s.conditions, holds)
	}
	return nil
}

// comparison reads [.op.]value.
func comparison(text string, parse func(string) (int64, error), of func(*api.Job) int64) (func(*api.Job) bool, error) {
	op := "eq"
	if rest, found := strings.CutPrefix(text, "."); found {
		op, text, _ = strings.Cut(rest, ".")
	}
	// Whether the comparison holds for less, equal and greater.
	holds, known := map[string][3]bool{
		"lt": {true, false, false}, "le": {true, true, false}, "eq": {false, true, false},
		"ne": {true, false, true}, "ge": {false, true, true}, "gt": {false, false, true},
	}[strings.ToLower(op)]
	if !known {
		return nil, errors.New("a comparison is eq, ne, lt, le, gt or ge, between dots")
	}
	value, err := parse(text)
	return func(job *api.Job) bool { return holds[1+cmp.Compare(of(job), value)] }, err
}

// UserNames reads user[@host],... for the names alone.
func UserNames(list string) (names []string) {
	for entry := range strings.SplitSeq(list, ",") {
		name, _, _ := strings.Cut(strings.TrimSpace(entry), "@")
		names = append(names, name)
	}
	return names
}

// PinToHosts ties a request to qrun's host[+host...]: one host for all its shares, or one for each.
func PinToHosts(r *api.Resources, list string) error {
	hosts := strings.Split(list, "+")
	for i, entry := range hosts {
		hosts[i] = strings.TrimLeft(entry, "(")
		if at := strings.IndexAny(hosts[i], ":/)"); at >= 0 {
			hosts[i] = hosts[i][:at]
		}
		if err := api.CheckName("the host", hosts[i]); err != nil {
			return err
		}
	}
	if shares := r.Totals().Chunks; len(hosts) > 1 && uint64(len(hosts)) != shares {
		return fmt.Errorf("the job asks for %d nodes or chunks, and %d hosts are named", shares, len(hosts))
	}
	var pinned []*api.Chunk
	for _, c := range r.Chunks {
		if len(hosts) == 1 {
			c.Host, pinned = hosts[0], append(pinned, c)
			continue
		}
		for range max(c.Count, 1) {
			share := api.Shallow(c)
			share.Count, share.Host = 1, hosts[len(pinned)]
			pinned = append(pinned, share)
		}
	}
	r.Chunks = pinned
	return nil
}
