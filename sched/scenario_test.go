package sched

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/fsm"
)

var update = flag.Bool("update", false, "write what the scenarios print into their files")

// TestScenarios plays each file in testdata. A line is a command, and the lines after it
// that begin with ">" are what it prints. "== title" begins afresh, and "|" lines are a policy.
func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			wanted := strings.Split(string(want), "\n")
			for i, line := range strings.Split(got, "\n") {
				if i >= len(wanted) || line != wanted[i] {
					t.Fatalf("%s:%d: got\n%s\nin place of\n%s", file, i+1, line, wanted[min(i, len(wanted)-1)])
				}
			}
		})
	}
}

type scenario struct {
	*world
	out    strings.Builder
	names  map[string]uint64
	policy string
	began  time.Time
}

func play(t *testing.T, text string) string {
	var s scenario
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, ">") {
			s.out.WriteString(line)
		}
		switch words := strings.Fields(line); {
		case len(words) == 0 || words[0][0] == '#' || words[0][0] == '>':
		case words[0] == "==":
			s.world, s.names = newWorld(t), map[string]uint64{}
			s.began = s.now
		case words[0] == "|":
			s.policy += line[1:]
		default:
			if s.policy != "" {
				s.setPolicy(s.policy)
				s.policy = ""
			}
			s.do(words[0], words[1:])
		}
	}
	return s.out.String()
}

func (s *scenario) printf(format string, args ...any) { fmt.Fprintf(&s.out, "> "+format+"\n", args...) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type settings map[string]string

func settingsOf(words []string) settings {
	found := settings{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		found[key] = value
	}
	return found
}

func (s settings) has(key string) bool { _, ok := s[key]; return ok }

func setting[T any](s settings, key string, parse func(string) (T, error)) (value T) {
	if s.has(key) {
		value = must(parse(s[key]))
	}
	return value
}

func (s settings) count(key string) uint32 { return uint32(setting(s, key, strconv.Atoi)) }

func (s settings) list(key string) []string {
	return strings.FieldsFunc(s[key], func(r rune) bool { return r == ',' })
}

func (s *scenario) do(command string, args []string) {
	switch command {
	case "nodes":
		set := settingsOf(args[1:])
		for _, name := range must(units.ExpandNames(args[0])) {
			s.addNode(name, &api.Capacity{Cpus: set.count("cpus"), Gpus: set.count("gpus"), MemBytes: setting(set, "mem", units.ParseSize), Features: set.list("features")})
		}
	case "hosts":
		var names []string
		for _, part := range s.job(args[0]).Run.Parts {
			names = append(names, part.Node)
		}
		s.printf("%s", strings.Join(names, " "))
	case "submit":
		for _, name := range must(units.ExpandNames(args[0])) {
			s.submitNamed(name, settingsOf(args[1:]))
		}
	case "plan":
		s.settle(s.printPlan)
	case "after":
		s.runUntil(s.now.Add(must(units.ParseDuration(args[0]))), s.printPlan)
	case "skip":
		s.runUntil(s.now.Add(must(units.ParseDuration(args[0]))), func(Decisions) {})
	case "end":
		for _, name := range args {
			s.exit(s.job(name))
		}
		s.settle(s.printPlan)
	case "busy":
		s.busy[args[0]] = strings.Join(args[1:], " ")
	case "calm":
		delete(s.busy, args[0])
	case "status":
		for _, name := range args {
			why := s.explainer().Explain(s.job(name))
			s.printf("%s is %s (%s): %s", name, s.job(name).State.Word(), why.Reason, why.Detail)
		}
	case "why":
		s.printWhy(s.explainer().InFull(s.job(args[0])))
	case "order":
		var names []string
		for turn := range s.explainer().InOrder() {
			names = append(names, turn.Job.Spec.Name)
		}
		s.printf("%s", strings.Join(names, " "))
	case "shares":
		for _, share := range Shares(s.view(), s.now) {
			s.printf("%s %s: target %.2f, used %.2f", share.Kind, share.Name, share.Target, share.Used)
		}
	case "free":
		for _, o := range FreeNow(s.view(), s.health, must(s.admit(&api.JobSpec{})), s.now) {
			s.printf("%d CPUs on %d nodes, ending by %s", o.CPUs, o.Nodes, s.since(o.Until))
		}
	default:
		s.t.Fatalf("there is no command %q", command)
	}
}

func (s *scenario) submitNamed(name string, set settings) {
	chunk := &api.Chunk{Count: set.count("nodes"), Cpus: set.count("cpus"), Gpus: new(set.count("gpus")), MemBytes: setting(set, "mem", units.ParseSize), Features: set.list("features")}
	spec := &api.JobSpec{
		Name: name, User: set["user"], Groups: set["group"], Queue: set["queue"], Account: set["account"], Qos: set["qos"], Reservation: set["reservation"],
		Priority: int32(set.count("priority")), Boost: int32(set.count("boost")), NoRerun: set.has("no-rerun"),
		Resources: &api.Resources{
			Chunks: []*api.Chunk{chunk}, WalltimeSeconds: int64(setting(set, "walltime", units.ParseDuration).Seconds()),
			Exclusive: set.has("exclusive"), SingleUser: set.has("single-user"), NodeSet: set["set"],
		},
	}
	if set.has("chunks") {
		chunk.Count, spec.Resources.Arrangement = set.count("chunks"), api.Arrangement_ARRANGEMENT_FREE
	}
	if set.has("before") {
		spec.Dependencies = []*api.Dependency{{Job: s.job(set["before"]).ID().Ref(), Before: true}}
	}
	if set.has("array") {
		spec.Array = &api.ArraySpec{Ranges: []*api.IndexRange{{First: 1, Last: set.count("array")}}, Limit: set.count("limit")}
	}
	number, err := s.submit(spec)
	if s.names[name] = number; err != nil {
		s.printf("refused: %v", err)
	} else if set.has("run") {
		s.runs[number] = setting(set, "run", units.ParseDuration)
	}
}

func (s *scenario) job(name string) *api.Job { return s.view().Job(api.WholeJob(s.names[name])) }

func (s *scenario) name(ref *api.JobRef) string {
	name := s.view().Job(ref.ID()).Spec.Name
	if ref.Index != nil {
		name += fmt.Sprintf("[%d]", *ref.Index)
	}
	return name
}

func (s *scenario) since(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return units.FormatDuration(t.Sub(s.began).Round(time.Second))
}

func (s *scenario) printPlan(d Decisions) {
	at := s.since(s.now)
	for _, op := range d.Preemptions {
		if len(op.Victims) == 0 {
			s.printf("%s: %s now claims %q", at, s.name(op.Claim.Job), nodeNames(op.Claim.Parts))
		}
		for _, v := range op.Victims {
			s.printf("%s: %s %s for %s", at, strings.ToLower(strings.TrimPrefix(v.Mode.String(), "PREEMPTION_")), s.name(v.Job), s.name(op.Claim.Job))
		}
	}
	for _, op := range d.Resumes {
		s.printf("%s: resume %s", at, s.name(op.Job))
	}
	for _, start := range d.Starts {
		var gpus string
		if slices.ContainsFunc(start.Parts, func(part *api.Part) bool { return len(part.Gpus) > 0 }) {
			gpus = fmt.Sprintf(" with GPUs %v", start.Parts[0].Gpus)
		}
		s.printf("%s: start %s on %s%s", at, s.name(start.Job), nodeNames(start.Parts), gpus)
	}
}

func (s *scenario) printWhy(x *api.Explanation) {
	s.printf("%s: %s", x.Job.Reason, x.Job.Detail)
	text := fmt.Sprintf("priority %.1f", x.Priority)
	for _, part := range x.Parts {
		text += fmt.Sprintf(", %s %.1f", part.Name, part.Value*part.Weight)
	}
	s.printf("%s; %d ahead; overdue %v, firm %v", text, x.Ahead, x.Overdue, x.Firm)
	start := "unknown"
	if x.ExpectedStartNs != 0 && x.ExpectedStartNs < fsm.Forever {
		start = "at " + s.since(time.Unix(0, x.ExpectedStartNs))
	}
	s.printf("start %s: %s", start, x.StartNote)
	for _, r := range x.Alternatives {
		c := r.Chunks[0]
		s.printf("would start now: %d x %d CPUs, %d GPUs, %s for %s", c.Count, c.Cpus, c.GetGpus(), units.FormatSize(c.MemBytes), units.FormatDuration(time.Duration(r.WalltimeSeconds)*time.Second))
	}
}
