package fsm

import (
	"bytes"
	"testing"

	"github.com/batchd/batchd/api"
)

func TestASnapshotKeepsTheNumbersThatWerePassedOver(t *testing.T) {
	r := newRig(t)
	r.submit(&api.JobSpec{})
	p := api.Shallow(r.m.state.Policy)
	p.NextJobNumber = 10
	r.must(&api.Command{Op: &api.Command_SetPolicy{SetPolicy: p}})
	r.submit(&api.JobSpec{})
	restored, err := ReadSnapshot(bytes.NewReader(snapshotOf(r.m.View())))
	if err != nil {
		t.Fatal(err)
	}
	for number := range uint64(12) {
		if got := restored.View().Unissued(number); got != (number != 1 && number != 10) {
			t.Errorf("Unissued(%d) is %v", number, got)
		}
	}
}
