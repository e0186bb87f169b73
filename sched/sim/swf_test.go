package sim

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/batchd/batchd/fsm/policy"
)

const sampleLog = `; Version: 2.2
; UnixStartTime: 1000000000
; MaxProcs: 8 (batch partition)
;
  2  50  0  30.5  2  1.50  -1  -1   60  -1  1  -1  -1  -1  -1  -1  -1  -1
  1  10  0  90    1  -1    -1   4   60  -1  0   7   3  -1   2  -1  -1  -1
`

const sampleJobs = "8 CPUs; 1 at 1000000010 for 1m0s of 60: 4 CPUs, user 7, group 3, queue 2; 2 at 1000000050 for 30.5s of 60: 2 CPUs, user unknown, group , queue "

func describe(w *Workload) string {
	text := fmt.Sprint(w.CPUs(), " CPUs")
	for _, j := range w.Jobs {
		r := j.Spec.Resources
		text += fmt.Sprintf("; %s at %d for %v of %d: %d CPUs, user %s, group %s, queue %s", j.ID, j.ArrivalNs/1e9, j.Run, r.WalltimeSeconds, r.Totals().CPUs, j.Spec.User, j.Spec.Groups, j.Spec.Queue)
	}
	return text
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return out.String()
}

func TestReadSWFAsPeopleSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"clean":      sampleLog,
		"gzip":       zipped(sampleLog),
		"CRLF":       strings.ReplaceAll(sampleLog, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(sampleLog, "\n", "\r"),
		"BOM":        "\ufeff" + sampleLog,
		"UTF-16":     must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sampleLog)),
		"Latin-1":    "; Acknowledge: \xc5ke\n" + sampleLog,
		"tabs":       strings.ReplaceAll(sampleLog, " ", "\t"),
		"upper case": strings.ToUpper(sampleLog),
		"loose ends": strings.TrimSpace(strings.ReplaceAll(sampleLog, "\n", " \n\n")),
	} {
		if w, err := ReadSWF(strings.NewReader(text), 0); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := describe(w); got != sampleJobs {
			t.Errorf("%s reads as\n%s, want\n%s", name, got, sampleJobs)
		}
	}
}

func TestReadSWFSkips(t *testing.T) {
	log := logOf(8, made{0, 1, 60, 0, 0}, made{0, 1, -1, 5, 0}, made{0, 0, 60, 5, 0}, made{0, 5, 60, 5, 0}, made{0, 9, 60, 5, 0}, made{-1, 1, 60, 5, 0}, made{0, 4, 60, 5, 0})
	w := must(ReadSWF(strings.NewReader(log+"7 0 0 2 4 -1 -1 -1 60 -1 2 7 1 -1 -1 -1 -1 -1"), 4))
	wantCauses(t, w.Skipped, "2 from 4: it needs 5 processors, and the machine has 4", "1 from 1: it has no run time", "1 from 2: it has no requested time",
		"1 from 3: it has no processors", "1 from 6: it has no submit time", "1 from 7: the line is only one part")
	if len(w.Jobs) != 1 {
		t.Errorf("the jobs are %s", describe(w))
	}
}

func TestReadSWFErrors(t *testing.T) {
	edited := func(from, to string) string { return strings.Replace(sampleLog, from, to, 1) }
	whole := zipped(sampleLog)
	for _, test := range []struct{ text, want string }{
		{"", "the log has no jobs"},
		{edited("MaxProcs", "MaxNodes"), "line 5: no header line before the first job gives MaxProcs"},
		{edited(": 8", ": many"), `line 3: MaxProcs is "many"`},
		{edited("1000000000", "1e99"), `line 2: UnixStartTime is "1e99"`},
		{edited("30.5", "30,5"), `line 5: field 4, the run time, is "30,5", which is not a number`},
		{edited("30.5", "NaN"), `line 5: field 4, the run time, is "NaN", which is not a number`},
		{edited("30.5", "1e12"), "over the limit of 50 years"},
		{edited("  50 ", " 4e9 "), "line 5: the submit time 4000000000"},
		{edited(" 4 ", " 4.5 "), `line 6: field 8, the requested processors, is "4.5", which is not a whole number`},
		{edited(" 90 ", " "), "line 6: a job has 18 numbers"},
		{edited("-1\n", "-1 "), "has 36 fields"},
		{sampleLog + strings.Repeat("1", maxLineBytes), "line 7: the line is longer than the limit of 64 KiB"},
		{whole[:len(whole)-20], "the compressed file is cut short"},
		{whole[:5], "the compressed file is cut short"},
	} {
		if _, err := ReadSWF(strings.NewReader(test.text), 0); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("the error is %v, want %s", err, test.want)
		}
	}
}

// FuzzReadSWF holds that whatever is read can be replayed, and that each job of it runs.
func FuzzReadSWF(f *testing.F) {
	f.Add(sampleLog)
	f.Add(zipped(sampleLog))
	f.Add(logOf(4, blocked...))
	f.Fuzz(func(t *testing.T, text string) {
		w, err := ReadSWF(strings.NewReader(text), 0)
		if err != nil {
			return
		}
		result, err := Replay(w, must(policy.Parse("")), nil)
		if err != nil && strings.Contains(err.Error(), "past the year 2099") {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		if result.Jobs != len(w.Jobs) || result.Waits[0] < 0 || !(result.Utilization >= 0 && result.Utilization < 1+1e-6) {
			t.Errorf("of %s, %d ran, with a shortest wait of %v and a utilisation of %v", describe(w), result.Jobs, result.Waits[0], result.Utilization)
		}
	})
}
