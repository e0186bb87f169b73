package site

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/pbs/qmgr"
)

var update = flag.Bool("update", false, "rewrite testdata/imported.toml and testdata/remarks.txt")

// files are the texts of a qmgr dump, maui.cfg, the nodes file and the node daemon's config.
type files [4]string

var fileNames = files{"qmgr.txt", "maui.cfg", "nodes", "mom.config"}

func sample(t testing.TB) (texts files) {
	for i, name := range fileNames {
		data, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		texts[i] = string(data)
	}
	return texts
}

func (texts files) try() (*Result, error) {
	var in Inputs
	for i, kind := range []*[]Input{&in.Qmgr, &in.Maui, &in.Nodes, &in.Mom} {
		if texts[i] != "" {
			*kind = []Input{{fileNames[i], []byte(texts[i])}}
		}
	}
	file, _ := policy.ReadFile("")
	return Import(file, in)
}

func (texts files) must(t *testing.T) *Result {
	t.Helper()
	result, err := texts.try()
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func report(result *Result) string {
	var text strings.Builder
	for _, r := range result.Remarks {
		if r.Fate != qmgr.Carried {
			fmt.Fprintf(&text, "%s:%d: %s: %v\n", r.File, r.Line, r.Setting, r.Verdict)
		}
	}
	return text.String()
}

func settingsOf(t *testing.T, text string) *api.Policy {
	t.Helper()
	p, err := policy.Parse(text)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	p.Text = ""
	return p
}

func TestASiteIsImported(t *testing.T) {
	result := sample(t).must(t)
	for path, got := range map[string]string{"testdata/imported.toml": result.Text, "testdata/remarks.txt": report(result)} {
		if *update {
			_ = os.WriteFile(path, []byte(got), 0o644)
		}
		if want, _ := os.ReadFile(path); got != string(want) {
			t.Errorf("%s differs, which -update shows to git:\n%s", path, got)
		}
	}
}

func TestEveryLineIsAccountedFor(t *testing.T) {
	texts := sample(t)
	result := texts.must(t)
	for i, text := range texts {
		lines := strings.Split(text, "\n")
		for n, line := range lines {
			continued := n > 0 && strings.HasSuffix(lines[n-1], `\`)
			remarked := slices.ContainsFunc(result.Remarks, func(r Remark) bool { return r.File == fileNames[i] && r.Line == n+1 })
			if line != "" && line[0] != '#' && !continued && !remarked {
				t.Errorf("%s:%d has no remark", fileNames[i], n+1)
			}
		}
	}
}

func TestMauiOutOfTheBoxIsEasyBackfill(t *testing.T) {
	easy, _ := os.ReadFile("../../docs/examples/easy.toml")
	got, want := settingsOf(t, files{1: "SERVERHOST head"}.must(t).Text), settingsOf(t, string(easy))
	// The example has no queue or party to weigh.
	want.Weights.Queue, want.Weights.Qos, want.Weights.User, want.Weights.Group, want.Weights.Account = 0, 0, 0, 0, 0
	if !proto.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func wrap(text string, width int) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		column := 0
		for word := range strings.FieldsSeq(line) {
			if column > 0 && column+1+len(word) > width {
				out.WriteString("\n")
				column = 0
			} else if column > 0 {
				out.WriteString(" ")
				column++
			}
			out.WriteString(word)
			column += len(word)
		}
		out.WriteString("\n")
	}
	return out.String()
}

func TestMailedAndWindowsFilesReadTheSame(t *testing.T) {
	replacing := func(old, replacement string) func(string) string {
		return func(text string) string { return strings.ReplaceAll(text, old, replacement) }
	}
	changes := map[string]func(string) string{
		"CRLF": replacing("\n", "\r\n"), "CR": replacing("\n", "\r"), "tabs": replacing(" ", "\t"), "no-break spaces": replacing(" ", "\u00a0"),
		"BOM": func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
		"quoted in a reply": func(text string) string { return "> " + strings.ReplaceAll(wrap(text, 70), "\n", "\n> ") },
		"flowed":            func(text string) string { return strings.ReplaceAll(wrap(text, 72), "\n", " \r\n") },
	}
	for width := narrowestMail; width <= 80; width++ {
		changes[fmt.Sprint("wrapped at ", width)] = func(text string) string { return wrap(text, width) }
	}
	want := sample(t).must(t).Text
	for name, change := range changes {
		for i := range fileNames {
			texts := sample(t)
			texts[i] = change(texts[i])
			if result := texts.must(t); result.Text != want {
				got, wanted := strings.Split(result.Text, "\n"), strings.Split(want, "\n")
				t.Errorf("%s, %s: got the lines %q", fileNames[i], name, slices.DeleteFunc(got, func(line string) bool { return slices.Contains(wanted, line) }))
			}
		}
	}
}

func TestAListingReadsAsADump(t *testing.T) {
	listing := `Max open servers: 9
Qmgr: list queue @default
Queue work
	queue_type = Execution
	total_jobs = 3
	state_count = Transit:0 Queued:3 Held:0 Waiting:0 Running:0 Exiting:0 
	acl_user_enable = True
	acl_users = ann,bob,
	            cy
	mtime = Tue Nov 30 18:04:11 2010
	resources_default.nodes = 1:ppn=2
	enabled = True

Server head
	server_state = Active
	default_queue = work

Node n1
	state = free
	np = 4
	properties = a,b
	status = opsys=linux,uname=Linux n1 2.6,
	         ncpus=4,loadave=0.00
`
	script := `qmgr -c "create queue work queue_type=execution"
qmgr -c 'set queue work acl_users = "ann,bob,cy", acl_user_enable = true, resources_default.nodes = 1:ppn=2'
s q work enabled = 1; s s default_queue = work
create node n1 np=4,properties=a,b`
	got, want := files{listing}.must(t), files{script}.must(t)
	if said := report(got) + report(want); got.Text != want.Text || strings.Contains(said, "not supported") || !strings.Contains(got.Text, `users = ["ann", "bob", "cy"]`) {
		t.Errorf("got\n%s\nwant\n%s\n%s", got.Text, want.Text, said)
	}
}

func TestSettings(t *testing.T) {
	for _, test := range []struct {
		files
		has, said string
	}{
		{files{1: "PREEMPTOIONPOLICY SUSPEND\nQOSCFG[a] QFLAGS=PREEMPTEE"}, `preemptee = "requeue"`, "did you mean PREEMPTPOLICY?"},
		{files{1: "FSPOLICY PSDEDICATED\nFSUSERWEIGHT 1\nUSERCFG[DEFAULT] FSTARGET=25"}, "{ user = 0,", "did you mean DEDICATEDPS?"},
		{files{1: "TARGWEIGHT 5"}, "target = 0", "did you mean TARGETWEIGHT?"},
		{files{1: "BACKFILLPOLICY = NONE"}, "first-fit", "takes no ="},
		{files{1: "backfillpolicy none\nreservationpolicy never"}, "order = \"none\"\ndepth = 0", ""},
		{files{1: "QUEUETIMEWEIGHT -1"}, "wait = 1", "not supported"},
		{files{1: "RMCFG[x] TYPE=PBS\nNMPORT=1 TIMEOUT=2\nQUEUETIMEWEIGHT 2"}, "wait = 2", "maui.cfg:2: NMPORT=1 TIMEOUT=2: no longer needed"},
		{files{1: "#INCLUDE limits.cfg"}, "", "another --maui"},
		{files{1: "CLASSCFG[a] MAXPROCS=2"}, "[queue.a]", "did you mean MAXPROC?"},
		{files{1: "CLASSCFG[DEFAULT] MAXPROC[USER]=2\nCLASSCFG[a] MAXPROCPERUSER=9"}, "user_limit = { cpus = 9 }", ""},
		{files{1: "CLASSCFG[a] JOBFLAGS=PREEMPTEE"}, "[qos.queue-a]\npreemptee", ""},
		{files{1: "QOSCFG[DEFAULT] MAXJOB=3"}, "[queue.batch]\nqos = \"DEFAULT\"", ""},
		{files{1: "NODECFG[n1] PARTITION=p\nCLASSCFG[a] PDEF=p", 2: "n1\nn2"}, "[node.n2]\ncpus = 1\nfeatures = [\"partition=DEFAULT\"]", ""},
		{files{1: "SRCFG[r] HOSTLIST=n1 RESOURCES=PROCS:1 USERLIST=ann"}, "overdue = \"never\"\n\x00", "left out, because of its RESOURCES"},
		{files{0: "set server auto_node_np = True", 2: "n1 ib"}, "[node.n1]\nfeatures", "no longer needed"},
		{files{0: "s q a route_destinations = b\ns q b route_destinations = a"}, "enabled = false", "circle"},
		{files{0: "s q a Priority = 1\ns q b enabled = 1\ns s default_queue = gone"}, `default_queue = "a"`, "is not a queue"},
		{files{2: "n1 np=many\nbad/name np=2\nn2 np = 3"}, "[node.n2]\ncpus = 3", "bad/name"},
		{files{3: "$ideal_load 7.0\n$tmpdir /it's; here"}, `--max-load 7 --ideal-load 7 --scratch-dir '/it'\''s; here'`, ""},
	} {
		result := test.must(t)
		if said := report(result); !strings.Contains(result.Text+"\x00", test.has) || !strings.Contains(said, test.said) || test.said == "" && said != "" {
			t.Errorf("%q: want %q and %q, got\n%s\n%s", test.files, test.has, test.said, result.Text, said)
		}
	}
}

func TestAFileOfAnotherKindIsRefused(t *testing.T) {
	for want, texts := range map[string]files{
		"not plain text":                  {2: "\x7fELF\x00"},
		"larger than the limit":           {strings.Repeat("#", api.MaxPolicyBytes+1)},
		"settings that are not supported": {strings.Repeat("what is this\n", 2*maxUnsupported)},
	} {
		if _, err := texts.try(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// FuzzImport checks that any text gives a valid policy, or is refused for not being text.
func FuzzImport(f *testing.F) {
	texts := sample(f)
	for kind, text := range texts {
		for lines := range slices.Chunk(strings.SplitAfter(text, "\n"), 4) {
			f.Add(uint8(kind), strings.Join(lines, ""))
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		texts := files{0: "set queue short enabled = True", 2: "n01\nn02"}
		texts[kind%4] = text
		result, err := texts.try()
		if err != nil {
			if !strings.Contains(err.Error(), "not plain text") {
				t.Fatal(err)
			}
			return
		}
		settingsOf(t, result.Text)
	})
}
