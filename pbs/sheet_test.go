package pbs

import (
	"encoding/json"
	"encoding/xml"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

func sheetOf(format Format, job *api.Job, env ...string) string {
	var out strings.Builder
	sheet := NewSheet(&out, Jobs, format, &api.Site{Name: "head"}, time.Unix(0, 0))
	_, _, _ = sheet.Job(job, api.JoinEnv(env)), sheet.Job(&api.Job{Number: 2, Spec: &api.JobSpec{Name: "next"}}, nil), sheet.End()
	return out.String()
}

func awkwardText() *rapid.Generator[string] {
	pieces := []string{"a", " ", ",", "\n", "\t", "\r", `"`, `\`, "&", "<", "]]>", "{", "é", "日本", "\x1b", "\u0085", "\u2028", "\nJob Id: 9.head\n", "() { echo $1; }", strings.Repeat("x", 70)}
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 20), func(parts []string) string { return strings.Join(parts, "") })
}

func TestAnyValueStaysOneValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := awkwardText().Draw(t, "text")
		job := &api.Job{Number: 1, Detail: text, Spec: &api.JobSpec{Name: "j", Resources: &api.Resources{Others: []string{"a b=1", "1x=2", "nodect=3", "file=" + text}}}}
		variable := "BASH_FUNC_f.g%%=" + text

		var fromJSON struct {
			Jobs map[string]struct {
				Comment   string
				Variables map[string]string `json:"Variable_List"`
			}
		}
		err := json.Unmarshal([]byte(sheetOf(JSON, job, variable)), &fromJSON)
		if got := fromJSON.Jobs["1.head"]; err != nil || len(fromJSON.Jobs) != 2 || got.Comment != text || got.Variables["BASH_FUNC_f.g%%"] != text {
			t.Fatalf("JSON gives %+v, %v", fromJSON, err)
		}

		var fromXML struct {
			Job []struct {
				Comment string `xml:"comment"`
			}
		}
		document := sheetOf(XML, job, variable, "BAD=\xff\ufffe")
		err = xml.Unmarshal([]byte(document), &fromXML)
		if err != nil || len(fromXML.Job) != 2 || fromXML.Job[0].Comment != strings.ReplaceAll(text, "\x1b", "\ufffd") || strings.Count(document, "\n") != 2 {
			t.Fatalf("XML gives %+v, %v: %s", fromXML, err, document)
		}

		wrapped, unwrapped := sheetOf(Wrapped, job, variable), sheetOf(Unwrapped, job, variable)
		if strings.ReplaceAll(wrapped, "\n\t", "") != unwrapped || strings.Count(unwrapped, "\nJob Id:") != 1 || !strings.Contains(unwrapped, "    comment = "+units.Escape(text, "")+"\n") {
			t.Fatalf("the text is\n%s", wrapped)
		}
		for line := range strings.Lines(wrapped) {
			if len(line) > lineSize+1 || !utf8.ValidString(line) {
				t.Fatalf("the line %q is too long, or splits a character", line)
			}
		}
	})
}

func TestTablesHaveTorquesColumns(t *testing.T) {
	job := &api.Job{Number: 1234, State: api.Running, StartedAtNs: 1e9, Run: &api.Run{Parts: []*api.Part{{Node: "n1", Cpus: 4}, {Node: "n2", Cpus: 1}}}, Spec: &api.JobSpec{
		Name: "a-long-name-that-ends-in-é", User: "first last", Queue: "interactive",
		Resources: &api.Resources{Chunks: []*api.Chunk{{Count: 2, Cpus: 4, MemBytes: 3<<30 + 1}}, WalltimeSeconds: 100 * 3600},
	}}
	for style, want := range map[TableStyle]string{
		{}: briefHeading + "1234.head.cluster.example.org ...hat-ends-in-é first_last             0 R interactive    \n",
		{Wide: true, Hosts: true}: "\nhead.cluster.example.org: \n" + wideHeading +
			"1234.head.cluster.exam  first_last  interact a-long-name-that    --      2      8 6291457kb 100:00:00 R  00:01:01\n   n1/0-3+n2/0\n",
	} {
		var out strings.Builder
		if err := NewJobTable(&out, style, &api.Site{Name: "head.cluster.example.org"}, time.Unix(62, 0)).Job(job); err != nil || out.String() != want {
			t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
		}
	}
}

func TestOnlyACompletedJobHasStatusZero(t *testing.T) {
	ended := func(state api.JobState, outcome *api.Outcome) *api.Job {
		return &api.Job{State: state, Run: &api.Run{Outcome: outcome}}
	}
	for name, test := range map[string]struct {
		job         *api.Job
		torque, pro int64
	}{
		"completed":                {ended(api.Completed, &api.Outcome{}), 0, 0},
		"exit 3":                   {ended(api.Failed, &api.Outcome{ExitCode: new(int32(3))}), 3, 3},
		"walltime":                 {ended(api.Failed, &api.Outcome{Ending: api.Ending_ENDING_WALLTIME, Signal: 15}), -11, -29},
		"memory":                   {ended(api.Failed, &api.Outcome{Ending: api.Ending_ENDING_MEMORY}), -10, -10},
		"terminated":               {ended(api.Cancelled, &api.Outcome{Signal: 15}), 271, 271},
		"cancelled, and exited 0":  {ended(api.Cancelled, &api.Outcome{}), 271, 265},
		"cancelled before a start": {&api.Job{State: api.Cancelled}, 271, 265},
		"failed before a start":    {&api.Job{State: api.Failed}, -1, -1},
	} {
		if torque, pro := ExitStatus(test.job, false), ExitStatus(test.job, true); torque != test.torque || pro != test.pro {
			t.Errorf("%s: got %d and %d, want %d and %d", name, torque, pro, test.torque, test.pro)
		}
	}
}

func TestAJobIDNamesItsServer(t *testing.T) {
	for text, want := range map[string]bool{
		"42": true, "42.head-of-the-whole-cluster": true, "42[].HEAD-of-the-whole-cluster.example.org@other": true, "42.head-of-the-whole-c": true,
		"42.head": false, "42.old": false,
	} {
		if api.IsFrom(text, "head-of-the-whole-cluster") != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}
