package sim

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// The fields of a record that a replay uses, counted from 0.
const (
	fieldNumber, fieldSubmit, fieldRun, fieldAllocated = 0, 1, 3, 4
	fieldProcessors, fieldRequest, fieldStatus         = 7, 8, 10
	fieldUser, fieldGroup, fieldQueue                  = 11, 12, 14
)

var fieldNames = [...]string{
	"job number", "submit time", "wait time", "run time", "allocated processors", "CPU time", "used memory", "requested processors", "requested time",
	"requested memory", "status", "user", "group", "executable", "queue", "partition", "preceding job", "think time",
}

const (
	// MaxCPUs bounds the machine of a log.
	MaxCPUs      = 100_000_000
	maxLineBytes = 64 << 10
	// maxLines leaves room for as many comments as jobs.
	maxLines   = 2 * MaxJobs
	maxSeconds = 50 * 365 * 24 * 3600
	// usualStart is Monday, 1 January 2001, for a log that does not say when it begins.
	usualStart = 978_307_200
)

// ErrNoSize means that a log does not say how large its machine is.
var ErrNoSize = errors.New("no header line before the first job gives MaxProcs")

type record [len(fieldNames)]float64

// swfReader is a log that is being read.
type swfReader struct {
	Workload
	cpus         uint32
	startSeconds int64
	records      int
	specs        map[swfRequest]*api.JobSpec
}

// swfRequest is all that tells one job's spec from another's.
type swfRequest struct{ user, group, queue, cpus, walltimeSeconds int64 }

// ReadSWF reads a log in Standard Workload Format, plain or gzipped. Its machine is one pool of cpus processors or, for zero, of the header's MaxProcs.
func ReadSWF(in io.Reader, cpus uint32) (*Workload, error) {
	in, err := unzipped(in)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	lines.Split(scanLine)
	r := swfReader{Workload: Workload{pool: true, queueNames: map[string]string{}}, cpus: cpus, startSeconds: usualStart, specs: map[swfRequest]*api.JobSpec{}}
	line := 1
	for ; lines.Scan(); line++ {
		if line > maxLines {
			return nil, fmt.Errorf("the log has more lines than the limit of %d", maxLines)
		}
		if err := r.line(strings.TrimSpace(lines.Text())); err != nil {
			// A failed read leaves half a line, which is not the fault to name.
			return nil, fmt.Errorf("line %d: %w", line, cmp.Or(readError(lines.Err()), err))
		}
	}
	if err := readError(lines.Err()); err != nil {
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	if r.records == 0 {
		return nil, errors.New("the log has no jobs")
	}
	r.Nodes = []Node{{"pool", &api.Capacity{Cpus: r.cpus, MemBytes: ampleMemBytes}}}
	r.sort()
	return new(r.Workload), nil
}

func unzipped(in io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(in)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		return buffered, nil
	}
	plain, err := gzip.NewReader(buffered)
	return plain, readError(err)
}

func readError(err error) error {
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("the line is longer than the limit of %d KiB", maxLineBytes>>10)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the compressed file is cut short")
	}
	return err
}

// scanLine also ends a line at a lone carriage return.
func scanLine(data []byte, atEOF bool) (int, []byte, error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 && end+1 < len(data) && data[end] == '\r' && data[end+1] != '\n' {
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}

func (r *swfReader) line(text string) error {
	if comment, ok := strings.CutPrefix(text, ";"); ok && r.records == 0 {
		return r.header(comment)
	} else if ok || text == "" {
		return nil
	}
	values, err := parseRecord(text)
	switch r.records++; {
	case err != nil:
		return err
	case r.cpus == 0:
		return ErrNoSize
	case r.records > MaxJobs:
		return fmt.Errorf("the log has more jobs than the limit of %d", MaxJobs)
	}
	return r.add(&values)
}

// header takes what it needs from a comment such as "MaxProcs: 338 (batch partition)".
func (r *swfReader) header(comment string) error {
	key, rest, _ := strings.Cut(comment, ":")
	words := strings.Fields(rest)
	if len(words) == 0 {
		return nil
	}
	number, err := strconv.ParseInt(words[0], 10, 64)
	switch strings.ToLower(strings.TrimSpace(key)) {
	case "maxprocs":
		if r.cpus == 0 && (err != nil || number < 1 || number > MaxCPUs) {
			return fmt.Errorf("MaxProcs is %.40q, which is not a number from 1 to %d", words[0], MaxCPUs)
		}
		r.cpus = cmp.Or(r.cpus, uint32(number))
	case "unixstarttime":
		if err != nil || number > endOfTime/int64(time.Second) {
			return fmt.Errorf("UnixStartTime is %.40q, which is not a time in seconds since 1970", words[0])
		} else if number > 0 {
			r.startSeconds = number
		}
	case "timezonestring":
		if _, err := units.LoadZone(words[0]); err == nil {
			r.zoneName = words[0]
		}
	case "queue":
		if err == nil && len(words) > 1 {
			r.queueNames[strconv.FormatInt(number, 10)] = words[1]
		}
	}
	return nil
}

func parseRecord(text string) (values record, err error) {
	n := 0
	for field := range strings.FieldsSeq(text) {
		if n < len(values) && err == nil {
			values[n], err = parseField(n, field)
		}
		n++
	}
	if n != len(values) {
		return values, fmt.Errorf("a job has %d numbers with spaces between them, and a comment starts with a semicolon, but %.40q has %d fields", len(values), text, n)
	}
	return values, err
}

func parseField(n int, field string) (float64, error) {
	const largest = 1 << 53
	value, err := strconv.ParseFloat(field, 64)
	fault := ""
	switch {
	case err != nil || math.IsNaN(value) || math.Abs(value) > largest:
		fault = "not a number: write -1 for a value that is unknown"
	case n == fieldSubmit || n == fieldRun || n == fieldRequest:
		if value > maxSeconds && n != fieldSubmit {
			fault = "over the limit of 50 years"
		}
	case n == fieldNumber || n == fieldAllocated || n == fieldProcessors || n >= fieldStatus && n <= fieldQueue:
		if value != math.Trunc(value) {
			fault = "not a whole number"
		}
	}
	if fault != "" {
		return 0, fmt.Errorf("field %d, the %s, is %.40q, which is %s", n+1, fieldNames[n], field, fault)
	}
	return value, nil
}

func (r *swfReader) add(values *record) error {
	id, cpus := api.WholeJob(uint64(max(values[fieldNumber], 0))), values[fieldProcessors]
	if cpus <= 0 {
		cpus = values[fieldAllocated]
	}
	if reason := r.unusable(values, cpus); reason != "" {
		r.Skipped.add(id, reason)
		return nil
	}
	if values[fieldSubmit] > float64(endOfTime/int64(time.Second)-r.startSeconds) {
		return fmt.Errorf("the submit time %.0f, counted in seconds from the start of the log, is after the year 2099", values[fieldSubmit])
	}
	request := swfRequest{int64(values[fieldUser]), int64(values[fieldGroup]), int64(values[fieldQueue]), int64(cpus), int64(math.Ceil(values[fieldRequest]))}
	if r.specs[request] == nil {
		r.specs[request] = request.spec()
	}
	r.Jobs = append(r.Jobs, Job{
		ID: id, Spec: r.specs[request], ArrivalNs: r.startSeconds*int64(time.Second) + int64(seconds(values[fieldSubmit])),
		Run: seconds(min(values[fieldRun], values[fieldRequest])),
	})
	return nil
}

func (r *swfReader) unusable(values *record, cpus float64) string {
	switch status := values[fieldStatus]; {
	case status >= 2 && status <= 4:
		return "the line is only one part of a job that was swapped out"
	case values[fieldSubmit] < 0:
		return "it has no submit time"
	case values[fieldRun] <= 0:
		return "it has no run time"
	case values[fieldRequest] <= 0:
		return "it has no requested time"
	case cpus <= 0:
		return "it has no processors"
	case cpus > float64(r.cpus):
		return fmt.Sprintf("it needs %.0f processors, and the machine has %d", cpus, r.cpus)
	}
	return ""
}

// seconds is exact for a whole number.
func seconds(value float64) time.Duration {
	whole, fraction := math.Modf(value)
	return time.Duration(whole)*time.Second + time.Duration(fraction*float64(time.Second)).Round(time.Microsecond)
}

func (r swfRequest) spec() *api.JobSpec {
	name := func(number int64) string {
		if number < 0 {
			return ""
		}
		return strconv.FormatInt(number, 10)
	}
	return &api.JobSpec{
		Name: "job", User: cmp.Or(name(r.user), "unknown"), Groups: name(r.group), Queue: name(r.queue),
		Resources: &api.Resources{Chunks: []*api.Chunk{{Count: 1, Cpus: uint32(r.cpus), Gpus: new(uint32)}}, WalltimeSeconds: r.walltimeSeconds},
	}
}
