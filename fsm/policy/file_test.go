package policy

import (
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
)

func TestFileKeepsCommentsAndLayout(t *testing.T) {
	// An edit is "path=a,b" to set, "path" to unset and "path={}" to add.
	for _, test := range []struct{ before, edits, after string }{
		{"", "queue/a/max/walltime=1h queue/a/max/nodes=4 allow_root=True", "allow_root = true\n\n[queue.a]\nmax = { walltime = \"1h\", nodes = 4 }\n"},
		{"# Ours.\n\n[queue.a]", "dialect=pbspro", "# Ours.\n\ndialect = \"pbspro\"\n\n[queue.a]\n"},
		{"[Queue.a] # one\n  Priority   = 1 # low\n# off\n\n# QOS\n[qos.x]\n", "queue/a/priority=2 queue/a/features=7 queue/b.c={}",
			"[Queue.a] # one\n  Priority   = 2 # low\nfeatures = [\"7\"]\n# off\n\n[queue.\"b.c\"]\n\n# QOS\n[qos.x]\n"},
		{"[queue.a]\nmax.cpus = 4\n", "queue/a/max/nodes=2", "[queue.a]\nmax.cpus = 4\nmax.nodes = 2\n"},
		{"[queue.a.max]\ncpus = 4\n", "queue/a/max/nodes=2 queue/a/priority=1", "[queue.a.max]\ncpus = 4\nnodes = 2\n\n[queue.a]\npriority = 1\n"},
		{"queue = { a = { priority=1 } }\n", "queue/b/priority=2", "queue = { a = { priority=1 }, b = { priority = 2 } }\n"},
		{"[queue.a]\nlimit = { jobs=1, cpus = 80 } # why\n", "queue/a/limit/cpus/soft=30", "[queue.a]\nlimit = { jobs=1, cpus = { hard = 80, soft = 30 } } # why\n"},
		{"[queue.a]\nlimit.cpus = { soft = 3, hard = 8 }\n", "queue/a/limit/cpus=5", "[queue.a]\nlimit.cpus = 5\n"},
		{"[queue.a]\n# kept\nlimit = { jobs = 1 }\nqos = 'x'\n", "queue/a/limit/jobs", "[queue.a]\n# kept\nqos = 'x'\n"},
		{"queue.a.priority = 1\n", "queue/a/priority", "[queue.a]\n"},
		{"[queue.a]\n\n# b's\n[queue.b]\npriority = 1\n[queue.b.max]\ncpus = 1\n", "queue/b", "[queue.a]\n"},
		{"operators = [\n  'a#', # boss\n]\n", "operators=a,b\"", "# boss\noperators = [\"a\", \"b\\\"\"]\n"},
	} {
		f, err := ReadFile(test.before)
		if err != nil || strings.TrimSpace(f.String()) != strings.TrimSpace(test.before) {
			t.Fatalf("%q is read as %q, %v", test.before, f, err)
		}
		for edit := range strings.FieldsSeq(test.edits) {
			key, value, _ := strings.Cut(edit, "=")
			switch path := strings.Split(key, "/"); value {
			case "":
				f.Unset(path...)
			case "{}":
				err = f.Add(path...)
			default:
				err = f.Set(path, strings.Split(value, ",")...)
			}
			if err != nil {
				t.Errorf("%s: %v", edit, err)
			}
		}
		if f.String() != test.after {
			t.Errorf("%q with %s:\n got %q\nwant %q", test.before, test.edits, f, test.after)
		}
	}
}

func TestFileNamesABadValue(t *testing.T) {
	for edit, want := range map[string]string{
		"queue/a/priority=high":     "write a whole number",
		"queue/a/max/walltime=soon": "write a duration",
		"queue/a/users=a b":         "is not one name",
		"dialect=slurm":             `"pbspro"`,
		"time_zone=1":               "not a time zone",
		"queue/a/priorty=1":         `the nearest known key is "priority"`,
	} {
		f, _ := ReadFile("")
		key, value, _ := strings.Cut(edit, "=")
		if err := f.Set(strings.Split(key, "/"), value); err == nil || !strings.Contains(err.Error(), want) || f.String() != "" {
			t.Errorf("%s: got %v and %q, want %s", edit, err, f, want)
		}
	}
}

func TestFileSplitsATableOfNodes(t *testing.T) {
	f, _ := ReadFile("# Rack 1\n[node.\"n[1-4]\"] # old\ncpus = 4\n\n# GPUs\n[node.g1]\ngpus = 1 # K80\n")
	err := f.ListNodes(map[string]*api.ListedNode{"n2": {Cpus: new(uint32(8))}, "n3": nil, "g1": {Gpus: new(uint32(2))}})
	if want := "# Rack 1\n[node.\"n[1,4]\"] # old\ncpus = 4\n\n# GPUs\n[node.g1]\ngpus = 2 # K80\n\n[node.n2]\ncpus = 8\n"; err != nil || f.String() != want {
		t.Errorf("got %q, %v", f, err)
	}
}

func TestQueuesInheritTheClustersBounds(t *testing.T) {
	p := mustParse(t, "default.walltime = '2h'\nmax = { walltime = '1d', nodes = 4 }\n[queue.batch]\n[queue.short]\nmax.walltime = '1h'")
	batch, short := Queue(p, "batch"), Queue(p, "short")
	if usualWalltime(batch) != 7200 || batch.Max.WalltimeSeconds != 86400 || usualWalltime(short) != 3600 || short.Max.Nodes != 4 {
		t.Errorf("got %v and %v", batch, short)
	}
}
