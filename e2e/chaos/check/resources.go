package check

import (
	"slices"
	"strings"
)

// part is an attempt's share of one node. It holds that at least from its first line to its last.
type part struct {
	id, node string
	attempt  int
}

func (l Line) part() part { return part{l.ID, l.Node, l.Attempt} }

type holding struct {
	part
	*Submission
	gpus []string
}

// addUpResources finds the moments at which a node's jobs hold more than it has.
func (j *judge) addUpResources() {
	last := map[part]int{}
	for i, line := range j.Ledger {
		last[line.part()] = i
	}
	nodes := map[string][]holding{}
	for i, line := range j.Ledger {
		s, held := j.Submissions[line.Name], nodes[line.Node]
		if s == nil {
			continue
		}
		at := slices.IndexFunc(held, func(h holding) bool { return h.part == line.part() })
		if at < 0 {
			at, held = len(held), append(held, holding{line.part(), s, strings.FieldsFunc(line.Data, func(r rune) bool { return r == ',' || r == '-' })})
			if len(held[at].gpus) != s.GPUs {
				j.report("allocation", line.ID, "job %s asked for %d GPUs, and has %q at line %d", line.ID, s.GPUs, line.Data, i+1)
			}
		}
		if what := j.exceeded(held, at); what != "" {
			var ids []string
			for _, h := range held {
				ids = append(ids, h.id)
			}
			j.report("allocation", held[len(held)-1].id, "the jobs %v have too much of the %s of %s at line %d", ids, what, line.Node, i+1)
		}
		if last[line.part()] == i {
			held = slices.Delete(held, at, at+1)
		}
		nodes[line.Node] = held
	}
}

// exceeded names what a node is short of while the part at that index writes. Any other
// that can be suspended may be so at that moment, and then its CPUs are free for preemptors only.
func (j *judge) exceeded(held []holding, writer int) string {
	var running, ordinary, mem int
	var gpus []string
	for i, h := range held {
		if !h.Suspendable || i == writer {
			running += h.CPUs
		}
		if !h.Preemptor {
			ordinary += h.CPUs
		}
		mem, gpus = mem+h.MemMiB, append(gpus, h.gpus...)
	}
	slices.Sort(gpus)
	switch {
	case max(running, ordinary) > j.Node.CPUs:
		return "CPUs"
	case mem > j.Node.MemMiB:
		return "memory"
	case len(gpus) > j.Node.GPUs || len(slices.Compact(gpus)) < len(gpus):
		return "GPUs"
	}
	return ""
}
