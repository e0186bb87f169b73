package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const samplePolicy = `# Café cluster
default_queue = "normal"
operators = ["alice", "bob"]
admin_hosts = ["login1"]
allow_root = true
max_queued_per_user = 5_000
lost_after = "90s"

[queue.normal]
priority = -250
features = ["opteron"]
default = { walltime = "1h", mem = "2G" }
max = { walltime = "7d", nodes = 64, gpus = 0 }

[queue.gpu]
default.gpus = 1

[queue.gpu.max]
cpus = 16
`

func TestParseReadsAFileHoweverItWasSaved(t *testing.T) {
	want := &api.Policy{
		DefaultQueue: "normal", Operators: []string{"alice", "bob"}, AdminHosts: []string{"login1"}, AllowRoot: true, MaxQueuedPerUser: 5000, KeepCompletedSeconds: 300, LostAfterSeconds: 90,
		Queues: []*api.Queue{
			{Name: "gpu", Defaults: &api.Bounds{Gpus: new(uint32(1))}, Max: &api.Bounds{Cpus: 16}},
			{
				Name: "normal", Priority: -250, Features: []string{"opteron"},
				Defaults: &api.Bounds{WalltimeSeconds: 3600, MemBytes: 2 << 30},
				Max:      &api.Bounds{WalltimeSeconds: 7 * 86400, Nodes: 64, Gpus: new(uint32(0))},
			},
		},
	}
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(samplePolicy)
		return text
	}
	for name, text := range map[string]string{
		"clean":     samplePolicy,
		"BOM":       "\ufeff" + samplePolicy,
		"CRLF":      strings.ReplaceAll(samplePolicy, "\n", "\r\n"),
		"CR":        strings.ReplaceAll(samplePolicy, "\n", "\r"),
		"UTF-16 LE": utf16(unicode.LittleEndian),
		"UTF-16 BE": utf16(unicode.BigEndian),
		"Latin-1":   strings.ReplaceAll(samplePolicy, "é", "\xe9"),
		"capitals":  strings.NewReplacer("queue", "Queue", "walltime", "WALLTIME").Replace(samplePolicy),
	} {
		got, err := Parse(text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if !strings.HasPrefix(got.Text, "# Caf") || strings.Contains(got.Text, "\r") {
			t.Errorf("%s: the text is kept as %q", name, got.Text)
		}
		if got.Text, got.Weights, got.Fairshare, got.Backfill = "", nil, nil, nil; !proto.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestParseChoosesTheDefaultQueue(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "batch",
		"allow_root = true":        "batch",
		"[queue.only]":             "only",
		"[queue.a]\n[queue.batch]": "batch",
		"queue = { one = {} }":     "one",
	} {
		got, err := Parse(text)
		if err != nil || got.DefaultQueue != want || got.MaxQueuedPerUser != 1_000_000 || got.Queues[len(got.Queues)-1].Name != want {
			t.Errorf("%q: got %v, %v, want the default queue %s", text, got, err, want)
		}
	}
}

func TestParseReadsLostAfter(t *testing.T) {
	for text, want := range map[string]int64{"": 300, "lost_after = 'Never'": 0, "lost_after = '5s'": 5} {
		if got, warnings, err := Review(text); err != nil || got.LostAfterSeconds != want || len(warnings) > 0 {
			t.Errorf("%q: got %v, %q, %v, want %d", text, got, warnings, err, want)
		}
	}
	for _, value := range []string{"'4s'", "300", "'soon'", "false"} {
		if _, err := Parse("lost_after = " + value); err == nil || !strings.Contains(err.Error(), `5s or more, such as "5m", or "never"`) {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"\noperator = []":                                 `line 2: unknown key "operator": the nearest known key is "operators"`,
		"[queues.a]":                                      `line 1: unknown key "queues": the nearest known key is "queue"`,
		"[queue.a]\nmax = { waltime = '1h' }":             `line 2: unknown key "waltime" in queue.a.max: the nearest known key is "walltime"`,
		"[queue.a]\nallow_root = true":                    `line 2: unknown key "allow_root" in queue.a: move it above`,
		"[queue.a]\nmax.walltime = 'soon'":                `line 2: queue.a.max.walltime = 'soon': write a duration`,
		"[queue.a]\nmax.walltime = 48":                    `line 2: queue.a.max.walltime = 48: write a duration`,
		"[queue.a]\nmax.walltime = 1h":                    "line 2: `max.walltime = 1h` is not TOML",
		"[queue.a]\nmax = { mem = 4096 }":                 `line 2: queue.a.max.mem = 4096: write a size`,
		"[queue.a]\nmax.cpus = 0":                         `line 2: queue.a.max.cpus = 0: write a whole number from 1`,
		"[queue.a]\nmax.cpus = 4294967296":                `line 2: queue.a.max.cpus = 4294967296: write a whole number`,
		"[queue.a]\nmax = 3":                              `line 2: queue.a.max = 3: this key takes a table`,
		"[queue.a]\npriority = 1\nPriority = 2":           `line 3: queue.a.priority is already given on line 2`,
		"[queue.a]\n[queue.a]":                            `line 2: queue.a is already given on line 1`,
		"[[queue.a]]":                                     `line 1: [[queue.a]] has double brackets`,
		"[operators]":                                     `line 1: operators is not a table`,
		"allow_root.x = 1":                                `line 1: allow_root is not a table`,
		"[queue.'a b']":                                   `line 1: the queue name "a b" must be`,
		"allow_root = 'false'":                            `line 1: allow_root = 'false': write true or false`,
		"operators = 'alice'":                             `line 1: operators = 'alice': write a list`,
		"operators = ['alice, bob']":                      `"alice, bob" is not one name`,
		"operators = [":                                   "line 1: `operators = [` is not TOML",
		"x\x1b[2J":                                        "line 1: `x\\x1b[2J` is not TOML",
		"default_queue = 'nromal'\n[queue.normal]":        `line 1: default_queue "nromal" is not a queue: add [queue.nromal], or name one such as "normal"`,
		"[queue.a]\n[queue.b]":                            `there are 2 queues and none is the default`,
		"[queue.a]\nmax.gpus = 0\ndefault.gpus = 1":       `line 3: queue a: default gpus 1 is above the maximum of 0`,
		"[queue.a]\nmax.mem = '1G'\ndefault.mem='2G'":     `line 3: queue a: default mem 2G`,
		"[queue.a]\nmax.cpus=7\ndefault={nodes=2,cpus=4}": `default cpus 4 on each of 2 nodes is above the maximum of 7`,
		strings.Repeat("#", api.MaxPolicyBytes+1):         "larger than the limit of 16 MiB",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func TestParseTakesManyQueues(t *testing.T) {
	var text strings.Builder
	text.WriteString("[queue.batch]\n")
	for i := range 50_000 {
		fmt.Fprintf(&text, "[queue.q%d]\nmax = { cpus = %d }\n", i, i+1)
	}
	if got, err := Parse(text.String()); err != nil || len(got.Queues) != 50_001 {
		t.Fatalf("got %d queues, %v", len(got.GetQueues()), err)
	}
}

func TestParseAcceptsTheExamples(t *testing.T) {
	paths, _ := filepath.Glob("../../docs/examples/*.toml")
	if len(paths) == 0 {
		t.Fatal("no examples found")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err == nil {
			_, err = Parse(string(text))
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(samplePolicy)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Fatalf("the error is not one plain line: %q", err)
			}
			return
		}
		if again, err := Parse(first.Text); err != nil || !proto.Equal(first, again) {
			t.Fatalf("the kept text reads differently: %v", err)
		}
	})
}
