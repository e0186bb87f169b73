package maui

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func written(write func(Page)) string {
	var text strings.Builder
	p := Page{bufio.NewWriter(&text), noon}
	write(p)
	_ = p.Out.Flush()
	return text.String()
}

func job(number uint64, state api.JobState, walltime time.Duration) *api.Job {
	j := &api.Job{Number: number, State: state, SubmittedAtNs: noon.Add(-time.Hour).UnixNano(), Spec: &api.JobSpec{
		Name: "job", User: "alice", ChargedGroup: "domain users", Queue: "batch",
		Resources: &api.Resources{WalltimeSeconds: int64(walltime.Seconds()), Chunks: []*api.Chunk{{Count: 1, Cpus: 2}}},
	}}
	if state.Placed() {
		j.StartedAtNs, j.Run = noon.Add(-10*time.Minute).UnixNano(), &api.Run{Parts: []*api.Part{{Node: "n1", Cpus: 2}}}
	}
	return j
}

func nodes(names ...string) (all []*api.NodeStatus) {
	for _, name := range names {
		all = append(all, &api.NodeStatus{Name: name, State: "up", Facts: &api.NodeFacts{Capacity: &api.Capacity{Cpus: 4}}})
	}
	return all
}

func TestShowQ(t *testing.T) {
	var line Line
	for _, entry := range []*api.LineEntry{
		{Job: job(1, api.Running, 3*day)},
		{Job: job(2, api.Running, time.Hour)},
		{Job: job(5, api.Pending, 90*time.Minute), Members: []uint32{0, 7}, Priority: 12.7},
		{Job: job(3, api.Held, 0), Blocked: true},
	} {
		line.Add(entry)
	}
	cluster := nodes("n1", "n2", "n3")
	cluster[0].CpusUsed, cluster[0].Jobs, cluster[2].State = 4, []*api.JobRef{{Number: 1}, {Number: 2}}, "down"
	const want = `ACTIVE JOBS--------------------
JOBNAME            USERNAME      STATE  PROC   REMAINING            STARTTIME

2                     alice    Running     2    00:50:00  Mon Jan  4 11:50:00
1                     alice    Running     2  2:23:50:00  Mon Jan  4 11:50:00

     2 Active Jobs       4 of    8 Processors Active (50.00%)
                         1 of    2 Nodes Active      (50.00%)

IDLE JOBS----------------------
JOBNAME            USERNAME      STATE  PROC     WCLIMIT            QUEUETIME

5[0]                  alice       Idle     2     1:30:00  Mon Jan  4 11:00:00
5[7]                  alice       Idle     2     1:30:00  Mon Jan  4 11:00:00

2 Idle Jobs

BLOCKED JOBS----------------
JOBNAME            USERNAME      STATE  PROC     WCLIMIT            QUEUETIME

3                     alice       Hold     2 99:23:59:59  Mon Jan  4 11:00:00

Total Jobs: 5   Active Jobs: 2   Idle Jobs: 2   Blocked Jobs: 1
`
	if got := written(func(p Page) { p.ShowQ(line, cluster) }); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	got := written(func(p Page) { p.ShowIdle(line, cluster); p.ShowActive(line, cluster) })
	for _, want := range []string{
		"              5[7]          12      1.7 DE     alice domain_users      2     1:30:00     batch  Mon Jan  4 11:00:00\n",
		"Jobs: 2  Total Backlog:  6.00 ProcHours  (0.75 Hours)\n",
		"                 2  R DEF ------      1.8 DE     alice domain_users       n1     2    00:50:00  Mon Jan  4 11:50:00\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from\n%s", want, got)
		}
	}
}

func TestUsersTextStaysOnItsLine(t *testing.T) {
	j := job(1, api.Pending, time.Hour)
	j.Spec.Dir, j.Spec.Account, j.Reason, j.Detail = "/a\nState: Running", "a b", api.ReasonStartFailed, "no\x1b[2J\nState: Running"
	got := written(func(p Page) { p.CheckJob(&api.Explanation{Job: j}, true) })
	if strings.Count(got, "\nState:") != 1 || strings.Contains(got, "\x1b") || !strings.Contains(got, "account:a_b  class:batch") {
		t.Fatal(got)
	}
}

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "00:00:00", -time.Millisecond: "00:00:00", -5 * time.Minute: "-00:05:00", time.Hour: "1:00:00", 10 * time.Hour: "10:00:00",
		day + time.Second: "1:00:00:01", 100 * day: "INFINITY", -10 * day: "-INFINITY",
	} {
		if got := Duration(d); got != want {
			t.Errorf("%v: got %s, want %s", d, got, want)
		}
	}
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]string{
		"14": "2027-01-04 14:00:00", "8:05": "2027-01-04 08:05:00", "14:30_06/20": "2027-06-20 14:30:00", "_2": "2027-02-04 00:00:00",
		"1:2:3_12/31/28": "2028-12-31 01:02:03", "0_1/1/2030": "2030-01-01 00:00:00", "+1:00:00:00": "2027-01-05 12:00:00", "+30": "2027-01-04 12:00:30",
		"": "", "25": "", "8_2/30": "", "8_1/2/3/4": "", "soon": "", "+": "",
	} {
		if got, err := ParseTime(text, noon); (err != nil) != (want == "") || err == nil && got.Format(time.DateTime) != want {
			t.Errorf("%q: got %v, %v, want %q", text, got, err, want)
		}
	}
}

func TestParseHosts(t *testing.T) {
	for text, want := range map[string]string{
		"ALL": "[] 0 false", "TASKS==3": "[] 3 false", "n1": "[n1] 0 false", "n1,gpu1,": "[n1 gpu1] 0 false", "^n1.*": "[n1 n10] 0 false", "n[2-9]": "[n2] 0 false",
		"TASKS==0": "[] 0 true", "n7": "[] 0 true", "n[": "[] 0 true", "": "[] 0 true",
	} {
		names, count, err := ParseHosts(text, nodes("n1", "n10", "n2", "gpu1"))
		if got := fmt.Sprint(names, count, err != nil); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
