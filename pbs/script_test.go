package pbs

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
)

func utf16Text(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, code := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, code)
	}
	return string(data)
}

func TestCleaning(t *testing.T) {
	const clean = "#!/bin/sh\n# é\n\necho x\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	const png, pdf = "\x89PNG\r\n\x1a\n\x00\r\n\r", "%PDF\r\n\x00\r\n"
	for text, want := range map[string]string{
		"\ufeff" + crlf + "\x1a":                    clean,
		strings.ReplaceAll(clean, "\n", "\r"):       clean,
		strings.ReplaceAll(clean, "\n", "\r\r\n"):   clean,
		strings.Replace(clean, "\n", "\r", 1):       clean,
		utf16Text(crlf, binary.LittleEndian):        clean,
		utf16Text(crlf, binary.BigEndian):           clean,
		crlf + "tr -d '\r'\r\n":                     clean + "tr -d '\r'\n",
		crlf + "cut -d\x01\r\nls\r\n":               clean + "cut -d\x01\nls\n",
		"# caf\xe9\r\n" + crlf + png:                "# caf\xe9\n" + clean + png,
		crlf + "BZ\r\x00":                           clean + "BZ\r\x00",
		clean + pdf:                                 clean + pdf,
		strings.ReplaceAll(clean, "\n", "\r") + png: clean + png,
	} {
		if s, err := ReadScript("job", []byte(text), DefaultPrefix); err != nil || string(s.Text) != want {
			t.Errorf("%q: got %q, %v", text, s, err)
		}
	}
	for text, want := range map[string]string{
		"\x7fELF\x02\x01\x01\x00": "is an executable", "#\x00!\x00": "not plain text", `{\rtf1 echo}`: "not plain text",
		"\ufeff \r\n": "is empty", strings.Repeat("#", api.MaxScriptBytes+1): "limit of 4 MiB",
	} {
		reading{script: text, fails: want}.check(t)
	}
}

func TestAnotherPrefix(t *testing.T) {
	for prefix, want := range map[string]int{"#Q": 2, DefaultPrefix: 1, "": 0} {
		if s, err := ReadScript("job", []byte("#Q -h -V\n#PBS -h\n"), prefix); err != nil || len(s.Options) != want {
			t.Errorf("%q: got %v, %v", prefix, s, err)
		}
	}
}

// drawItems makes resources with different keys.
func drawItems(t *rapid.T) []string {
	var items []string
	for _, format := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{
		"nodes=%d:ppn=3+2:ib", "select=%d:ncpus=2:mem=1gb", "procs=%d", "ncpus=%d", "tpn=%d", "ppn=%d", "mem=%dgb", "pmem=%dmb",
		"ngpus=%d", "gpus=%d", "walltime=%d:00", "feature=f%d", "vmem=%d", "cput=%d", "place=pack:group=g%d", "host=n%d",
	}), 1, 6, rapid.ID).Draw(t, "formats") {
		items = append(items, fmt.Sprintf(format, rapid.IntRange(1, 9).Draw(t, "n")))
	}
	return items
}

func TestNeitherOrderNorSpellingMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := drawItems(t)
		want, wantErr := reading{header: "-l " + strings.Join(items, ",")}.read()
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "spelling") }
		text, end := "", pick("\n", "\r\n", "\r")
		for _, item := range rapid.Permutation(items).Draw(t, "order") {
			quote := pick("", `"`, "'")
			text += pick("", " ") + "#PBS" + pick(" ", "\t", "\u00a0") + "-l" + pick("", " ", " \\"+end) + quote + item + quote + pick("", " ", " # it's") + end
		}
		got, err := reading{script: pick(text, "\ufeff"+text, utf16Text(text, binary.LittleEndian))}.read()
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got.Spec, want.Spec) {
			t.Fatalf("%q: got %v, %v; want %v, %v", text, got.Spec, err, want.Spec, wantErr)
		}
	})
}

func TestSharesAddUpToWhatWasAsked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.Uint64Range(1, 40).Draw(t, "a"), rapid.Uint64Range(1, 40).Draw(t, "b")
		shapes := map[string]uint64{"nodes=%d:ppn=%d": a * b, "select=%d:ncpus=3+1:ncpus=%d": 3*a + b, "procs=%d,tpn=%d": a, "nodes=%d+%d:ppn=2": a + 2*b}
		mem, gpus := rapid.Uint64Range(1<<20, math.MaxUint64/2).Draw(t, "mem"), rapid.Uint64Range(0, 64).Draw(t, "gpus")
		for shape, cpus := range shapes {
			r, err := reading{header: fmt.Sprintf("-l "+shape+",mem=%d,ngpus=%d", a, b, mem, gpus)}.read()
			if err != nil {
				t.Fatal(err)
			}
			got := r.Spec.Resources.Totals()
			if got.CPUs != cpus || got.GPUs != gpus || got.MemBytes < mem || got.MemBytes >= mem+got.Chunks || mem%cpus == 0 && got.MemBytes != mem {
				t.Fatalf("%s: got %+v", shape, got)
			}
		}
	})
}

func FuzzScript(f *testing.F) {
	f.Add("#!/bin/sh\r\n#PBS -N “a” -l nodes=2:ppn=4:gpus=1+n1,mem=3gb \\\r\n -t 1-9%2 -o h:$HOME/x\r\nls\r\n\x00", "-l ncpus=2", uint8(0))
	f.Add("#PBS -lselect=2:ncpus=3:k=v,place=pack -W depend=afterokarray:1[][2],x=QOS:a -v A='1,2' -a 0900 -F 'a b'\n", "-l pmem=1g -j eo", uint8(3))
	f.Add("#PBS -l procs=7,tpn=2,ngpus=3,feature=a -k oe -d ~/x -W stagein=a@h:b\n", "-l gpus=1", uint8(2))
	f.Fuzz(func(t *testing.T, script, line string, nodes uint8) {
		c := reading{script: script, line: line}
		if nodes > 0 {
			c.flags.Nodes = new(uint32(nodes))
		}
		r, err := c.read()
		var messages []string
		if err != nil {
			messages = []string{err.Error()}
		} else {
			messages = r.Warnings
			if total := r.Spec.Resources.Totals(); total.Chunks > api.MaxChunks || total.CPUs < total.Chunks || r.Spec.Name != JobName(r.Spec.Name) {
				t.Fatalf("got %v", r.Spec)
			}
			// An alteration that names nothing changes nothing.
			again := NewRequest(r.Spec, submitter())
			if err := again.Finish(); err != nil || !proto.Equal(again.Spec, r.Spec) {
				t.Fatalf("%v became %v, %v", r.Spec, again.Spec, err)
			}
		}
		if slices.ContainsFunc(messages, func(m string) bool { return strings.ContainsAny(m, "\n\r\x1b\x00") }) {
			t.Fatalf("a message is not one plain line: %q", messages)
		}
	})
}
