package cli

import (
	"bytes"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
	"github.com/batchd/batchd/sched/sim"
)

func TestUsersNamesStayTextInThePage(t *testing.T) {
	p, _ := policy.Parse("")
	s := &simulation{source: "log", replays: []*scenario{{name: "default", policy: p}}, workload: &sim.Workload{
		Nodes: []sim.Node{{Name: "n", Capacity: &api.Capacity{Cpus: 1}}},
		Jobs:  []sim.Job{{Spec: &api.JobSpec{Name: "job", User: `"><img %d>`}, ArrivalNs: 1e18, Run: time.Minute}},
	}}
	if err := s.replay(); err != nil {
		t.Fatal(err)
	}
	// The name is a bar's label and title, and a table's cell.
	if page := s.page(); bytes.Contains(page, []byte("<img")) || bytes.Count(page, []byte("&#34;&gt;&lt;img %d&gt;")) != 3 {
		t.Errorf("the page is\n%s", page)
	}
}
