package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

// Submitter is what a request's reading depends on beside its text.
type Submitter struct {
	Now  time.Time
	Host string
	// Dir is the current directory, absolute.
	Dir string
	Env []string
	// IsDir reports whether a path is a directory. With nil, no path is checked.
	IsDir func(path string) bool
}

// Request builds a job's spec from layers, each beating those before it: the
// spec it starts from, each call of Apply, then the Set methods and Flags.
type Request struct {
	// Spec's resources and output paths are settled by Finish. Its other fields may be set directly.
	Spec *api.JobSpec
	// Flags are batchd's own resource flags.
	Flags ResourceFlags
	// ExportAll passes the submitter's whole environment (-V).
	ExportAll bool
	// TwoStreams keeps errors in a file of their own unless -j joins them.
	TwoStreams bool
	// Quiet asks that no ID be printed (-z), and Block that the submitter wait for the job's end.
	Quiet, Block bool
	Warnings     Warnings

	from      Submitter
	resources resources
	streams   streams
	// variables are the NAME=value that -v gave.
	variables []string
	// environ indexes from.Env, once something asks for a variable.
	environ map[string]string
	// mail is the option to name in the warning about mail.
	mail *Option
}

// NewRequest starts from a copy of spec, which holds a command's defaults or a job to be altered.
func NewRequest(spec *api.JobSpec, from Submitter) *Request {
	r := &Request{Spec: proto.CloneOf(spec), from: from}
	r.resources = newResources(r.Spec.Resources, &r.Warnings)
	return r
}

// layer gathers the options of one Apply that add up, where others replace.
type layer struct {
	items        []item
	dependencies []*api.Dependency
	// depend is the origin of the layer's depend=, if it has one.
	depend *string
}

// Apply adds one layer: a script's directives, or a command line.
func (r *Request) Apply(options []Option) error {
	var l layer
	r.streams.yieldTo(options)
	for _, o := range options {
		if err := r.applyOption(o, &l); err != nil {
			return errorAt(o.Origin, fmt.Errorf("%v: %w", o, err))
		}
	}
	if l.depend != nil {
		if err := r.SetDependencies(l.dependencies); err != nil {
			return errorAt(*l.depend, err)
		}
	}
	items, err := r.takeNames(l.items)
	if err != nil {
		return err
	}
	return r.resources.apply(items)
}

// takeNames applies the items that name a QOS or a reservation, and gives the others.
func (r *Request) takeNames(items []item) (rest []item, err error) {
	for _, it := range items {
		switch it.key {
		case "qos":
			r.SetQOS(it.value)
			err = api.CheckName("the QOS", it.value)
		case "advres":
			r.Spec.Reservation = it.value
			err = api.CheckName("the reservation", it.value)
		default:
			rest = append(rest, it)
		}
		if err != nil {
			return nil, it.fault(err)
		}
	}
	return rest, nil
}

// SetQOS asks for a QOS by name. An empty name returns to the default.
func (r *Request) SetQOS(name string) { r.Spec.Qos, r.Spec.QosIsDefault = name, false }

// Walltime is what the layers so far ask for, or zero.
func (r *Request) Walltime() time.Duration { return time.Duration(r.resources.walltime) * time.Second }

// Finish settles the spec. It is called once, last.
func (r *Request) Finish() (err error) {
	if r.Spec.Resources, err = r.resources.finish(r.Flags); err != nil {
		return err
	}
	r.finishStreams()
	if r.mail != nil && !strings.ContainsAny(r.Spec.MailPoints, "np") {
		r.Warnings.add(r.mail.Origin, "%v has no effect: batchd sends no mail", r.mail)
	}
	return nil
}

func (r *Request) applyOption(o Option, l *layer) (err error) {
	spec := r.Spec
	if strings.Contains(o.Value, "\x00") {
		return errors.New("it holds a NUL byte")
	}
	if strings.IndexByte("deow", o.Flag) >= 0 && len(o.Value) > maxPathBytes {
		return fmt.Errorf("a path has at most %d bytes", maxPathBytes)
	}
	switch o.Flag {
	case 'N':
		return r.setName(o.Origin, o.Value)
	case 'q':
		if spec.Queue, _, _ = strings.Cut(o.Value, "@"); spec.Queue != "" {
			return api.CheckName("queue", spec.Queue)
		}
	case 'A':
		spec.Account = o.Value
	case 'P':
		spec.Project = o.Value
	case 'p':
		spec.Priority, err = ParsePriority(o.Value)
	case 'a':
		return r.setBegin(o)
	case 'h':
		spec.Hold = true
	case 'r':
		rerun, err := parseBool(o.Value)
		spec.NoRerun = !rerun
		return err
	case 'I':
		spec.Interactive, spec.NoRerun = true, true
	case 'z':
		r.Quiet = true
	case 'm', 'M':
		return r.setMail(o)
	case 'V':
		r.ExportAll = true
	case 'v':
		for _, variable := range splitList(o.Value) {
			if err := r.setVariable(o.Origin, variable); err != nil {
				return err
			}
		}
	case 'S':
		spec.Shell = r.forThisHost(o.Value)
	case 'F':
		spec.Args, err = splitArguments(o.Value)
	case 'd':
		spec.Dir, err = r.directory(o.Value)
	case 'w':
		spec.SubmitDir, err = r.directory(o.Value)
	case 'o', 'e', 'j', 'k':
		return r.setStreams(o)
	case 't', 'J':
		spec.Array, err = api.ParseArray(o.Value)
		spec.DottedIndex = o.Flag == 'J'
	case 'n':
		r.resources.exclusive = true
	case 'l':
		return r.addItems(o, l)
	case 'W':
		return r.setAttributes(o, l)
	case 'L':
		return errors.New("this resource syntax is not supported: use -l nodes= or -l select=")
	default:
		if o.Flag != 'c' || o.Value != "n" && o.Value != "none" {
			r.Warnings.add(o.Origin, "%v is ignored: batchd does not act on it", o)
		}
	}
	return err
}

func (r *Request) addItems(o Option, l *layer) error {
	for _, field := range splitList(o.Value) {
		it := newItem(o.Origin, field)
		if it.key != "wd" {
			l.items = append(l.items, it)
		} else if here, err := parseBool(cmp.Or(it.value, "true")); err != nil {
			return err
		} else if here && r.Spec.Dir == "" {
			r.Spec.Dir = r.from.Dir
		}
	}
	return nil
}

// JobName makes text a valid name: printable, with no spaces or slashes, and not too long.
func JobName(text string) string {
	name := strings.Map(func(r rune) rune {
		if r == ' ' || r == '/' || unprintable(r) {
			return '_'
		}
		return r
	}, text)
	return strings.ToValidUTF8(name[:min(len(name), api.MaxNameBytes)], "")
}

// SetName names the job, and warns if the name had to change to be valid.
func (r *Request) SetName(text string) error { return r.setName("", text) }

func (r *Request) setName(origin, text string) error {
	if text == "" {
		return errors.New("a job's name cannot be empty")
	}
	if r.Spec.Name = JobName(text); r.Spec.Name != text {
		r.Warnings.add(origin, "the job is named %s: a name has no spaces or slashes and at most %d bytes", show(r.Spec.Name), api.MaxNameBytes)
	}
	return nil
}

// ParsePriority reads an owner's priority for a job.
func ParsePriority(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 11)
	if err != nil {
		return 0, errors.New("a priority is a whole number from -1024 to 1023")
	}
	return int32(n), nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "y", "yes", "t", "true", "1":
		return true, nil
	case "n", "no", "f", "false", "0":
		return false, nil
	}
	return false, fmt.Errorf("write y or n, not %s", show(text))
}

func (r *Request) setMail(o Option) error {
	if r.mail == nil || o.Flag == 'm' {
		r.mail = &o
	}
	if o.Flag == 'M' {
		r.Spec.MailUsers = splitList(o.Value)
		return nil
	}
	r.Spec.MailPoints = strings.ReplaceAll(strings.ToLower(o.Value), ",", "")
	if r.Spec.MailPoints == "none" {
		r.Spec.MailPoints = "n"
	}
	if strings.Trim(r.Spec.MailPoints, "abefjnp") != "" {
		return errors.New("write n, or any of a, b, e and f")
	}
	return nil
}

// forThisHost picks from value[@host],... the entry for the submit host, else the one for any host, else the first.
func (r *Request) forThisHost(list string) string {
	entries := splitList(list)
	if len(entries) == 0 {
		return ""
	}
	i := slices.IndexFunc(entries, func(entry string) bool {
		_, host, found := strings.Cut(entry, "@")
		return found && r.isSubmitHost(host)
	})
	if i < 0 {
		i = max(0, slices.IndexFunc(entries, func(entry string) bool { return !strings.Contains(entry, "@") }))
	}
	value, _, _ := strings.Cut(entries[i], "@")
	return value
}

func (r *Request) isSubmitHost(host string) bool {
	short, _, _ := strings.Cut(host, ".")
	own, _, _ := strings.Cut(r.from.Host, ".")
	return strings.EqualFold(short, own) || short == "localhost" || strings.HasPrefix(host, "$")
}

func splitArguments(text string) ([]string, error) {
	words, err := splitWords(text, func() string { return "" })
	args := make([]string, len(words))
	for i, w := range words {
		if args[i] = w.text; w.dash != 0 {
			args[i] = string(w.dash) + w.text[1:]
		}
	}
	return args, err
}

func (r *Request) setBegin(o Option) error {
	t, passed, err := parseBegin(o.Value, r.from.Now)
	if err != nil {
		return err
	} else if passed {
		r.Warnings.add(o.Origin, "%v is %s, which has passed: the job may start at once", o, t.Format(time.DateTime))
	}
	return r.SetBegin(t)
}

// parseBegin reads [[[[CC]YY]MM]DD]hhmm[.SS]. A time or a day of the month that has passed means the next one.
func parseBegin(text string, now time.Time) (t time.Time, passed bool, err error) {
	const layout = "200601021504.05"
	digits, seconds, hasSeconds := strings.Cut(text, ".")
	if !hasSeconds {
		seconds = "00"
	}
	omitted := len("CCYYMMDDhhmm") - len(digits)
	var bases []time.Time
	switch month := now.AddDate(0, 0, 1-now.Day()); omitted {
	case len("CCYYMMDD"):
		bases = []time.Time{now, now.AddDate(0, 0, 1)}
	case len("CCYYMM"):
		bases = []time.Time{month, month.AddDate(0, 1, 0), month.AddDate(0, 2, 0)}
	case len("CCYY"), len("CC"), 0:
		bases = []time.Time{now}
	}
	for _, base := range bases {
		t, err := time.ParseInLocation(layout, base.Format(layout)[:omitted]+digits+"."+seconds, now.Location())
		if passed = t.Before(now.Truncate(time.Minute)); err == nil && (!passed || len(bases) == 1) {
			return t, passed, nil
		}
	}
	return t, false, errors.New("write the time as [[[[CC]YY]MM]DD]hhmm[.SS]")
}

// SetBegin sets the earliest start.
func (r *Request) SetBegin(t time.Time) error {
	if t.Year() > lastYear {
		return fmt.Errorf("the year %d is past the limit of %d", t.Year(), lastYear)
	}
	if r.Spec.BeginNs = 0; t.After(r.from.Now) {
		r.Spec.BeginNs = t.UnixNano()
	}
	return nil
}

// lastYear is the last that nanoseconds since 1970 cover in an int64.
const lastYear = 2261
