package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/clipperhouse/displaywidth"

	"github.com/batchd/batchd/api"
)

const steering = "a\x1b[2J\n\u009b\u202e\xff\x7fz"

func TestStatusFitsTheTerminal(t *testing.T) {
	view := newTextView()
	for _, name := range []string{"short", strings.Repeat("long", 50), strings.Repeat("計算", 20)} {
		_ = view.row(&api.Job{
			Number: 1234567, State: api.Pending, Reason: api.ReasonResources, Detail: strings.Repeat("needs more ", 20),
			Spec: &api.JobSpec{Name: name, User: "a.long.user.name", Queue: "normal"},
		})
	}
	for _, width := range []int{70, 80, 120} {
		var out strings.Builder
		_ = view.render(&out, width, false)
		for _, line := range strings.Split(strings.TrimSpace(out.String()), "\n")[1:] {
			if displaywidth.String(line) != width || !strings.HasPrefix(line, "1234567 ") || !strings.Contains(line, "resources: needs") {
				t.Errorf("at %d columns: %q", width, line)
			}
		}
	}
	var piped strings.Builder
	_ = view.print(&piped)
	if strings.ContainsAny(piped.String(), "…\x1b") {
		t.Errorf("a pipe got cut or coloured text: %q", piped.String())
	}
}

func TestUsersTextNeverSteersTheTerminal(t *testing.T) {
	job := &api.Job{
		Number: 1, State: api.Failed, Detail: steering, Events: []*api.Event{{Text: steering}},
		Spec: &api.JobSpec{Name: steering, Args: []string{steering}, Output: steering},
	}
	var out strings.Builder
	view := newTextView()
	_ = view.row(job)
	_ = view.print(&out)
	printJobDetail(&out, job)
	voice.NoteBadEnd(&out, job)
	if n := strings.Count(out.String(), `a\x1b[2J\n\u009b\u202e\xff\x7fz`); n != 8 {
		t.Errorf("the text is shown escaped %d times, want 8:\n%s", n, out.String())
	}

	encoded, _ := encodeJSON(newJobJSON(job), "")
	var decoded struct{ Name string }
	if err := json.Unmarshal(encoded, &decoded); err != nil || decoded.Name != strings.ToValidUTF8(steering, "\ufffd") {
		t.Errorf("JSON gives the name %q, %v", decoded.Name, err)
	}
	if strings.ContainsAny(out.String()+string(encoded), "\x1b\u009b\u202e\x7f") {
		t.Errorf("raw controls in %q or %q", out.String(), encoded)
	}
}
