package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/batchd/batchd/api/units"
	"github.com/batchd/batchd/sched/sim"
)

const (
	// usersShown and causesShown keep the report to a screen. --json has all.
	usersShown  = 10
	causesShown = 5
)

// roughly writes a duration to its two largest units.
func roughly(d time.Duration) string {
	switch {
	case d >= 24*time.Hour:
		d = d.Round(time.Hour)
	case d >= time.Hour:
		d = d.Round(time.Minute)
	case d >= 10*time.Second:
		d = d.Round(time.Second)
	}
	return units.FormatDuration(d.Round(100 * time.Millisecond))
}

func oneDecimal(x float64) string { return strconv.FormatFloat(x, 'f', 1, 64) }

func (s *simulation) title() string {
	return fmt.Sprintf("%s: %s", printable(s.source), counted(s.workload.CPUs(), "CPU"))
}

// overview has a column for each scenario, and with several, the last as a multiple of the one before.
func (s *simulation) overview() *table {
	scenarios := s.scenarios()
	t := &table{columns: []column{{title: "ALL JOBS"}}}
	for _, c := range scenarios {
		t.columns = append(t.columns, column{title: c.name, right: true})
	}
	if len(scenarios) > 1 {
		t.columns = append(t.columns, column{title: "RATIO", right: true})
	}
	row := func(label string, value func(*sim.Result) float64, format func(float64) string) {
		cells := []string{label}
		for _, c := range scenarios {
			cells = append(cells, textIf(c.Jobs > 0 || label == "jobs", format(value(c.Result))))
		}
		if n := len(scenarios); n > 1 {
			before, last := value(scenarios[n-2].Result), value(scenarios[n-1].Result)
			cells = append(cells, textIf(before > 0 && scenarios[n-1].Jobs > 0, fmt.Sprintf("%.2f", last/before)))
		}
		if cells[len(cells)-1] == "" {
			cells[len(cells)-1] = "-"
		}
		t.add(cells...)
	}
	whole := func(x float64) string { return fmt.Sprintf("%.0f", x) }
	duration := func(ns float64) string { return roughly(time.Duration(ns)) }
	row("jobs", func(r *sim.Result) float64 { return float64(r.Jobs) }, whole)
	if slices.ContainsFunc(scenarios, func(c *scenario) bool { return c.CPUs != s.workload.CPUs() }) {
		row("CPUs", func(r *sim.Result) float64 { return float64(r.CPUs) }, whole)
	}
	row("mean bounded slowdown", func(r *sim.Result) float64 { return r.MeanSlowdown }, oneDecimal)
	row("mean wait", func(r *sim.Result) float64 { return float64(r.MeanWait) }, duration)
	row("median wait", func(r *sim.Result) float64 { return float64(r.Waits[50]) }, duration)
	row("95% wait at most", func(r *sim.Result) float64 { return float64(r.Waits[95]) }, duration)
	row("longest wait", func(r *sim.Result) float64 { return float64(r.MaxWait()) }, duration)
	row("utilisation", func(r *sim.Result) float64 { return r.Utilization }, func(x float64) string { return oneDecimal(100*x) + "%" })
	return t
}

// jobGroup is the jobs of one user or width, with their figures in each scenario in which any ran.
type jobGroup struct {
	name    string
	order   float64
	figures []*sim.Figures
}

// groups lines up the scenarios' figures. each passes on one scenario's, with a number by which they are sorted.
func (s *simulation) groups(each func(*sim.Result, func(name string, order float64, f *sim.Figures))) (groups []*jobGroup) {
	byName, scenarios := map[string]*jobGroup{}, s.scenarios()
	for i, c := range scenarios {
		each(c.Result, func(name string, order float64, f *sim.Figures) {
			if byName[name] == nil {
				byName[name] = &jobGroup{name, order, make([]*sim.Figures, len(scenarios))}
				groups = append(groups, byName[name])
			}
			byName[name].figures[i] = f
		})
	}
	slices.SortStableFunc(groups, func(a, b *jobGroup) int { return cmp.Compare(a.order, b.order) })
	return groups
}

func (s *simulation) byUser() []*jobGroup {
	return s.groups(func(r *sim.Result, add func(string, float64, *sim.Figures)) {
		for i, u := range r.Users {
			add(u.User, -u.CPUSeconds, &r.Users[i].Figures)
		}
	})
}

func (s *simulation) byWidth() []*jobGroup {
	largest := slices.MaxFunc(s.scenarios(), func(a, b *scenario) int { return cmp.Compare(a.CPUs, b.CPUs) }).CPUs
	return s.groups(func(r *sim.Result, add func(string, float64, *sim.Figures)) {
		for i, w := range r.Widths {
			most := w.Most
			if most >= s.workload.CPUs() {
				most = max(most, largest)
			}
			add(fmt.Sprint(w.Least)+textIf(most > w.Least, fmt.Sprintf("-%d", most)), float64(w.Least), &r.Widths[i].Figures)
		}
	})
}

// breakdown has a row for each group in each scenario.
func (s *simulation) breakdown(title string, groups []*jobGroup) *table {
	scenarios := s.scenarios()
	t := &table{columns: []column{
		{title: title, least: 8}, {title: "POLICY", least: 8, sparse: true}, {title: "JOBS", right: true}, {title: "CPU-HOURS", right: true, optional: true},
		{title: "SLOWDOWN", right: true}, {title: "MEAN WAIT", right: true}, {title: "LONGEST", right: true},
	}}
	for _, g := range groups {
		for i, f := range g.figures {
			if name := textIf(len(scenarios) > 1, scenarios[i].name); f == nil {
				t.add(g.name, name, "0", "-", "-", "-", "-")
			} else {
				t.add(g.name, name, strconv.Itoa(f.Jobs), oneDecimal(f.CPUSeconds/3600), oneDecimal(f.MeanSlowdown), roughly(f.MeanWait), roughly(f.MaxWait()))
			}
		}
	}
	return t
}

func (s *simulation) print(w io.Writer) error {
	users := s.byUser()
	fmt.Fprintln(w, s.title())
	for _, t := range []*table{s.overview(), s.breakdown("CPUS", s.byWidth()), s.breakdown("USER", users[:min(len(users), usersShown)])} {
		if len(t.rows) == 0 {
			continue
		}
		fmt.Fprintln(w)
		if err := t.print(w); err != nil {
			return err
		}
	}
	if len(users) > usersShown {
		fmt.Fprintf(w, "and %s, whom --json and --html list\n", counted(len(users)-usersShown, "lighter user"))
	}
	return nil
}

// omissions says which jobs the figures lack or have changed, and why.
func (s *simulation) omissions() (lines []string) {
	tell := func(what string, causes *sim.Causes) {
		list, left := causes.List(), causes.Jobs()
		for _, cause := range list[:min(len(list), causesShown)] {
			left -= cause.Jobs
			lines = append(lines, fmt.Sprintf("%s %s (%sjob %s): %s", what, counted(cause.Jobs, "job"), textIf(cause.Jobs > 1, "such as "), cause.First, cause.Reason))
		}
		if left > 0 {
			lines = append(lines, fmt.Sprintf("%s %s for other reasons, which --json lists", what, counted(left, "job")))
		}
	}
	tell("skipped", &s.workload.Skipped)
	for _, r := range s.replays {
		if r.Result != nil {
			tell(r.name+" refused", &r.Refused)
			tell(r.name+" never ran", &r.Unfinished)
			tell(r.name+" changed", &r.Changed)
		}
	}
	return lines
}

func (s *simulation) printOmissions() {
	for _, line := range s.omissions() {
		notef(os.Stderr, "%s", line)
	}
}

type figuresJSON struct {
	Jobs       int     `json:"jobs"`
	Slowdown   float64 `json:"mean_bounded_slowdown"`
	MeanWait   float64 `json:"mean_wait_seconds"`
	MedianWait float64 `json:"median_wait_seconds"`
	P95Wait    float64 `json:"p95_wait_seconds"`
	MaxWait    float64 `json:"max_wait_seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
}

type userFiguresJSON struct {
	User string `json:"user"`
	figuresJSON
}

type widthFiguresJSON struct {
	Least uint64 `json:"min_cpus"`
	Most  uint64 `json:"max_cpus"`
	figuresJSON
}

type causeJSON struct {
	Jobs   int    `json:"jobs"`
	First  string `json:"first_job"`
	Reason string `json:"reason"`
}

type scenarioJSON struct {
	Policy string `json:"policy"`
	CPUs   uint64 `json:"cpus"`
	figuresJSON
	Utilization float64            `json:"utilization"`
	Refused     []causeJSON        `json:"refused"`
	Unfinished  []causeJSON        `json:"never_ran"`
	Changed     []causeJSON        `json:"changed"`
	Widths      []widthFiguresJSON `json:"widths"`
	Users       []userFiguresJSON  `json:"users"`
}

// simulationJSON has the first policy's figures at its top, whatever they are compared with.
type simulationJSON struct {
	*scenarioJSON
	Skipped  []causeJSON   `json:"skipped"`
	Second   *scenarioJSON `json:"second,omitempty"`
	Recorded *scenarioJSON `json:"recorded,omitempty"`
}

func (s *simulation) json() simulationJSON {
	out := simulationJSON{scenarioJSON: s.replays[0].json(), Skipped: causesJSON(&s.workload.Skipped)}
	if len(s.replays) > 1 {
		out.Second = s.replays[1].json()
	}
	if s.recorded != nil {
		out.Recorded = s.recorded.json()
	}
	return out
}

func (c *scenario) json() *scenarioJSON {
	figures := func(f *sim.Figures) figuresJSON {
		return figuresJSON{f.Jobs, f.MeanSlowdown, f.MeanWait.Seconds(), f.Waits[50].Seconds(), f.Waits[95].Seconds(), f.MaxWait().Seconds(), f.CPUSeconds}
	}
	out := &scenarioJSON{
		c.name, c.CPUs, figures(&c.Figures), c.Utilization,
		causesJSON(&c.Refused), causesJSON(&c.Unfinished), causesJSON(&c.Changed), []widthFiguresJSON{}, []userFiguresJSON{},
	}
	for _, w := range c.Widths {
		out.Widths = append(out.Widths, widthFiguresJSON{w.Least, w.Most, figures(&w.Figures)})
	}
	for _, u := range c.Users {
		out.Users = append(out.Users, userFiguresJSON{u.User, figures(&u.Figures)})
	}
	return out
}

func causesJSON(causes *sim.Causes) []causeJSON {
	out := []causeJSON{}
	for _, cause := range causes.List() {
		out = append(out, causeJSON{cause.Jobs, cause.First.String(), cause.Reason})
	}
	return out
}
