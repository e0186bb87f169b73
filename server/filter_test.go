package server

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/server/history"
)

// mixedRecords has jobs 1 and 4 in the history alone, and array 2 and job 3 waiting. The history is empty unless archived.
func mixedRecords(t *testing.T, archived bool) records {
	m, store := fsm.New(), must(history.Open(filepath.Join(t.TempDir(), "history.db")))
	t.Cleanup(func() { _ = store.Close() })
	apply := func(commands ...*api.Command) {
		m.Apply(m.View().Index+1, &api.Entry{TimeNs: 1, Commands: commands})
	}
	cancel := &api.ControlOp{Action: api.JobAction_JOB_ACTION_CANCEL, Targets: []*api.Target{{Number: 4}, {Number: 1}}}
	plain := submitCommand(&api.JobSpec{})
	apply(foundCommand(), plain, submitCommand(&api.JobSpec{Array: must(api.ParseArray("1-6"))}), plain, plain, &api.Command{Op: &api.Command_Control{Control: cancel}})
	if archived {
		if err := (&server{history: store}).catchUpHistory(t.Context(), m.View()); err != nil {
			t.Fatal(err)
		}
	}
	apply(&api.Command{Op: &api.Command_Evict{Evict: &api.EvictOp{HistoryNumber: 2}}})
	return records{m.View(), store}
}

func listed(r records, ids string, members, finished bool) (string, error) {
	var got []string
	err := r.list(must(parseFilter(&api.JobFilter{Ids: strings.Fields(ids)})), members, finished, func(job *api.Job) error {
		got = append(got, job.ID().String())
		return nil
	})
	return strings.Join(got, " "), err
}

func TestListingsHaveEachJobOnceAndInOrder(t *testing.T) {
	r := mixedRecords(t, true)
	for _, test := range []struct {
		ids               string
		members, finished bool
		want              string
	}{
		{"", false, false, "2 3"},
		{"", false, true, "1 2 3 4"},
		{"4 1 4", false, true, "1 4"},
		{"2[2-6:2] 3 2[1-5:4] 2[4-99]", false, true, "2[1] 2[2] 2[4] 2[5] 2[6] 3"},
		{"2[3] 2", false, true, "2 2[3]"},
		{"2[3] 2", true, true, "2[1] 2[2] 2[3] 2[4] 2[5] 2[6]"},
	} {
		if got, err := listed(r, test.ids, test.members, test.finished); got != test.want || err != nil {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
	for _, ids := range []string{"5", "2[7]", "3[1]"} {
		if _, err := listed(r, ids, false, true); err == nil {
			t.Errorf("%s is listed", ids)
		}
	}
}

func TestAGapInTheHistoryIsNotAnUnknownJob(t *testing.T) {
	r := mixedRecords(t, false)
	for _, ids := range []string{"", "1"} {
		if _, err := listed(r, ids, false, true); !errors.Is(err, errHistoryBehind) {
			t.Errorf("%q gives %v", ids, err)
		}
	}
}
