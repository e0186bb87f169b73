package pbs

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func submitter() Submitter {
	return Submitter{
		Now: time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC), Host: "login1.example.org", Dir: "/proj", Env: []string{"HOME=/home/u", "SEED=7"},
		IsDir: func(path string) bool {
			return slices.Contains([]string{"/proj", "/proj/logs", "/home/u", "/dev"}, path)
		},
	}
}

// reading is a request and how it must be read.
type reading struct {
	// header is the options of each directive, a line each. script, if set, is the whole file.
	header, script string
	// line is qsub's command line, and flags batchd's own.
	line  string
	flags ResourceFlags
	// shares is as describe writes it, and spec the rest in protobuf's text format.
	shares, spec string
	// warns and fails are a part of the one warning, and of the error.
	warns, fails string
}

func (c reading) read() (*Request, error) {
	text := c.script
	if text == "" {
		text = "#!/bin/sh\n#PBS " + strings.ReplaceAll(c.header, "\n", "\n#PBS ") + "\ntrue\n"
	}
	script, err := ReadScript("job", []byte(text), DefaultPrefix)
	if err != nil {
		return nil, err
	}
	r := NewRequest(&api.JobSpec{SubmitDir: "/proj"}, submitter())
	r.Warnings, r.Flags = script.Warnings, c.flags
	options, _, err := ParseOptions(strings.Fields(c.line))
	for _, layer := range [][]Option{script.Options, options} {
		if err == nil {
			err = r.Apply(layer)
		}
	}
	if err == nil {
		err = r.Finish()
	}
	return r, err
}

// describe writes chunks as COUNTxCPUS and what else is set. It is empty for a request that says nothing.
func describe(r *api.Resources) string {
	var words []string
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	for i, c := range r.Chunks {
		add(i > 0, "+")
		add(c.Count+c.Cpus > 0, "%dx%d", c.Count, c.Cpus)
		add(c.MemBytes > 0, "%s", units.FormatSize(c.MemBytes))
		add(c.Gpus != nil, "gpus=%d", c.GetGpus())
		add(c.Slots+c.OmpThreads > 0, "mpi=%d omp=%d", c.Slots, c.OmpThreads)
		add(c.Host != "", "@%s", c.Host)
		add(len(c.Features)+len(c.Attributes) > 0, "%v", slices.Concat(c.Features, c.Attributes))
	}
	add(r.Arrangement == free, "free")
	add(r.Arrangement == pack, "pack")
	add(r.Exclusive, "exclusive")
	add(r.SingleUser, "single-user")
	add(r.NodeSet != "", "set=%s", r.NodeSet)
	add(r.WalltimeSeconds > 0, "%ds", r.WalltimeSeconds)
	add(len(r.Others) > 0, "others%v", r.Others)
	return strings.Join(words, " ")
}

func (c reading) check(t *testing.T) {
	t.Helper()
	input := fmt.Sprintf("%.200q %s", c.header+c.script, c.line)
	r, err := c.read()
	if err != nil || c.fails != "" {
		if err == nil || c.fails == "" || !strings.Contains(err.Error(), c.fails) {
			t.Errorf("%s: got error %v, want %q", input, err, c.fails)
		}
		return
	}
	if got := describe(r.Spec.Resources); got != c.shares {
		t.Errorf("%s: got resources %q, want %q", input, got, c.shares)
	}
	if got := strings.Join(r.Warnings, "\n"); len(r.Warnings) != min(len(c.warns), 1) || !strings.Contains(got, c.warns) {
		t.Errorf("%s: got warnings %q, want %q", input, got, c.warns)
	}
	want := &api.JobSpec{}
	if err := prototext.Unmarshal([]byte(c.spec), want); err != nil {
		t.Fatal(err)
	}
	if r.Spec.Resources = nil; r.Spec.SubmitDir == "/proj" {
		r.Spec.SubmitDir = ""
	}
	if !proto.Equal(r.Spec, want) {
		t.Errorf("%s: got spec {%v}, want {%v}", input, r.Spec, want)
	}
}

func checkAll(t *testing.T, kinds map[string][]reading) {
	for kind, readings := range kinds {
		t.Run(kind, func(t *testing.T) {
			for _, c := range readings {
				c.check(t)
			}
		})
	}
}
