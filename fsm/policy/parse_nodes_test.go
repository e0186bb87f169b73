package policy

import (
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
)

func TestNodeTablesNameTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"[node.'n[1-4]']\ncpus = 4\n[node.n2]\ncpus = 8": "another [node] table gives n2 different cpus",
		"[node.'n[1-']":        "is not a list of names",
		"[node.'a b']":         `the node name "a b" must be`,
		"[node.n1]\ngpus = 65": "from 0 to 64",
		"[node.'a[1-60000]']\n[node.'b[1-60000]']": "more than the limit of 100000 nodes",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAQueueThatIsNotEnabledTakesNoJobs(t *testing.T) {
	p, err := Parse("[queue.batch]\nroute = ['shut', 'open']\n[queue.shut]\nenabled = false\n[queue.open]\nenabled = true\nstarted = false")
	if err != nil {
		t.Fatal(err)
	}
	fits := func(*api.JobSpec) error { return nil }
	if _, err := Admit(p, &api.JobSpec{Name: "j", Queue: "shut"}, fits); err == nil || !strings.Contains(err.Error(), "queue shut is not enabled") {
		t.Errorf("got %v", err)
	}
	if spec, err := Admit(p, &api.JobSpec{Name: "j"}, fits); err != nil || spec.Queue != "open" || !Queue(p, "open").Stopped {
		t.Errorf("got %v, %v, want the route to reach the stopped queue", spec, err)
	}
	if _, err := admit(p, &api.JobSpec{Name: "j", Queue: "shut"}, "shut", fits); err != nil {
		t.Errorf("a job in the queue cannot be altered: %v", err)
	}
}
