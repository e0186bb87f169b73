package torque

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
)

const qstatUsage = `[-f [-1] [-F json]] [-x | -H] [-t] [-c] [job... | queue...]
       qstat [-a | -i | -r] [-u users] [-n [-1]] [-s] [-t] [-G] [job... | queue...]
       qstat {-Q [-f] | -q} [queue...]
       qstat -B [-f]`

// jobPrinter is a table or a sheet.
type jobPrinter interface {
	Job(*api.Job) error
	Unanswered(id string) error
	End() error
}

// jobSheet finds each job's environment in the page that it came in.
type jobSheet struct {
	*pbs.Sheet
	call *Call
}

func (s jobSheet) Job(job *api.Job) error {
	return s.Sheet.Job(job, s.call.environments[string(job.Spec.EnvHash)])
}

// jobStatus is one run of qstat on jobs.
type jobStatus struct {
	call    *Call
	options Options
	format  pbs.Format
	style   pbs.TableStyle
	// full asks for attributes and not a table, and history for finished jobs of any age.
	full, history bool
	users         []string
	printer       jobPrinter
}

func qstat(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("1aBcCeE:fF:GHiJlMnpqQrRstTu:wW:x")
	if err != nil {
		return err
	}
	c.ignore(options, "ElMpRTW", "batchd has no such view")
	format := pbs.Wrapped
	switch {
	case options.Has("F") && !strings.EqualFold(options['F'], "json"):
		return Usagef("-F takes only json")
	case options.Has("F"):
		format, options['f'] = pbs.JSON, ""
	case options.Has("1w"):
		format = pbs.Unwrapped
	}
	switch {
	case options.Has("B") && options.Has("Qq"), options.Has("q") && options.Has("fQ"), options.Has("i") && options.Has("r"):
		return Usagef("conflicting options")
	case options.Has("B"):
		return showServer(ctx, c, options.Has("f"), format)
	case options.Has("Qq"):
		return showQueues(ctx, c, options, format, operands)
	}
	s := &jobStatus{call: c, options: options, format: format, full: options.Has("f"), history: options.Has("xH")}
	s.style = pbs.TableStyle{Wide: !s.full && options.Has("ainrsuGHMR"), Hosts: options.Has("n"), Comments: options.Has("s"), OneLine: options.Has("1"), Gigabytes: options.Has("G")}
	if options.Has("u") {
		s.users = pbs.UserNames(options['u'])
	}
	return s.run(ctx, operands)
}

func (s *jobStatus) run(ctx context.Context, operands []string) error {
	c := s.call
	// With JSON or the wide table, -x cannot be Torque's request for XML.
	xml := s.options.Has("x") && s.format != pbs.JSON && !s.style.Wide
	if xml {
		site, err := c.Site(ctx)
		if err != nil {
			return err
		}
		if xml = !site.PbsPro; xml {
			s.format, s.full = pbs.XML, true
		}
	}
	var ids, destinations []string
	for _, operand := range operands {
		if _, err := pbs.ParseTarget(operand); err == nil {
			ids = append(ids, operand)
		} else {
			destinations = append(destinations, operand)
		}
	}
	if len(ids) > 0 {
		if err := s.listNamed(ctx, ids); err != nil {
			return err
		}
	}
	if len(destinations) > 0 || len(ids) == 0 {
		if err := s.listQueued(ctx, destinations, s.history && !xml); err != nil {
			return err
		}
	}
	return s.print().End()
}

// print gives the printer, which needs the site that comes with a listing.
func (s *jobStatus) print() jobPrinter {
	switch site := cmp.Or(s.call.site, &api.Site{}); {
	case s.printer != nil:
	case s.full:
		s.printer = jobSheet{pbs.NewSheet(s.call.Out, pbs.Jobs, s.format, site, time.Now()), s.call}
	default:
		s.printer = pbs.NewJobTable(s.call.Out, s.style, site, time.Now())
	}
	return s.printer
}

func (s *jobStatus) request(filter *api.JobFilter) *api.ListJobsRequest {
	return &api.ListJobsRequest{Filter: filter, Members: s.options.Has("t"), Brief: !s.full && !s.style.Wide, Environments: s.full}
}

// chooser makes the step that prints a job, if the options choose it.
func (s *jobStatus) chooser() func(*api.Job) error {
	o := s.options
	running, idle, live, ended, arrays := o.Has("r"), o.Has("i"), o.Has("c"), o.Has("H"), o.Has("J")
	return func(job *api.Job) error {
		finished, placed := job.State.Finished(), job.State == api.Running || job.State == api.Suspended || job.Array.GetRunning() > 0
		switch {
		case running && !placed, idle && (placed || finished), live && finished, ended && !finished:
		case arrays && job.Array == nil && job.Index == nil, s.users != nil && !slices.Contains(s.users, job.Spec.User):
		default:
			return s.print().Job(job)
		}
		return nil
	}
}

func (s *jobStatus) listQueued(ctx context.Context, destinations []string, all bool) error {
	filter := &api.JobFilter{Users: s.users}
	if len(destinations) > 0 {
		queues, err := namedQueues(ctx, s.call, destinations)
		if err != nil {
			return err
		} else if len(queues) == 0 {
			_, err := s.call.Site(ctx)
			return err
		}
		for _, queue := range queues {
			filter.Queues = append(filter.Queues, queue.Name)
		}
	}
	request := s.request(filter)
	request.All, request.Recent = all, !s.options.Has("cir")
	return s.call.EachJob(ctx, request, s.chooser())
}

// verdict is what a listing said of a job that was named.
type verdict int

const (
	missing verdict = iota
	tooOld
	listed
)

// listNamed makes one call, however many jobs are named.
func (s *jobStatus) listNamed(ctx context.Context, operands []string) error {
	c, choose := s.call, s.chooser()
	verdicts, filter := make(map[api.JobID]verdict, len(operands)), &api.JobFilter{}
	keys := make([]api.JobID, len(operands))
	for i, operand := range operands {
		target, _ := pbs.ParseTarget(operand)
		filter.Ids = append(filter.Ids, target.Text())
		if keys[i] = api.WholeJob(target.Number); api.CountIndices(target.Ranges) == 1 {
			keys[i], _ = target.Single()
		}
	}
	request := s.request(filter)
	request.SkipUnknown = true
	var ours map[uint64]bool
	err := c.EachJob(ctx, request, func(job *api.Job) error {
		if ours == nil {
			ours = numbersFrom(operands, keys, c.site.Name)
		}
		v := listed
		if !s.history && job.State.Finished() && (c.site.PbsPro || job.EndedBy(c.site.RecentNs)) {
			v = tooOld
		}
		for _, id := range [...]api.JobID{job.ID(), api.WholeJob(job.Number)} {
			verdicts[id] = max(verdicts[id], v)
		}
		if v == tooOld || !ours[job.Number] {
			return nil
		}
		return choose(job)
	})
	for i, operand := range operands {
		switch v := verdicts[keys[i]]; {
		case err != nil:
			// Some programs ignore the exit status, and take a job that has no row for finished.
			if v == missing && IsOutage(err) && s.format != pbs.JSON && s.format != pbs.XML {
				_ = s.print().Unanswered(operand)
			}
		case v == missing, v == tooOld && !c.site.PbsPro, !api.IsFrom(operand, c.site.Name):
			c.Fail(fmt.Errorf("%w %s", pbs.ErrUnknownJob, c.fullID(operand)))
		case v == tooOld:
			c.Fail(fmt.Errorf("%s %w", c.fullID(operand), pbs.ErrFinished))
		}
	}
	return err
}

// numbersFrom has the numbers of the operands that name no other server.
func numbersFrom(operands []string, ids []api.JobID, server string) map[uint64]bool {
	numbers := map[uint64]bool{}
	for i, operand := range operands {
		if api.IsFrom(operand, server) {
			numbers[ids[i].Number] = true
		}
	}
	return numbers
}
