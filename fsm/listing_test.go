package fsm

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

func TestListedNodesFollowThePolicy(t *testing.T) {
	r := newRig(t, "n1")
	apply := func(text string) {
		p, err := policy.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		r.must(&api.Command{Op: &api.Command_SetPolicy{SetPolicy: p}})
	}
	expect := func(name string, down bool, want *api.Capacity) {
		t.Helper()
		if node := r.m.state.Node(name); node == nil || node.Down != down || !proto.Equal(node.Facts.Capacity, want) {
			t.Fatalf("%s is %v, want down=%v with %v", name, node, down, want)
		}
	}
	remove := func(name string) error {
		request := &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_REMOVE, Names: []string{name}}
		return r.apply(&api.Command{Op: &api.Command_ControlNodes{ControlNodes: request}}).Err
	}
	ib := []string{"ib"}
	apply("[node.'n[1-3]']\ncpus = 16\nfeatures = ['ib']\n[node.n2]\ngpus = 0")
	expect("n1", false, &api.Capacity{Cpus: 16, MemBytes: 4 << 30, Gpus: 2, Features: ib})
	expect("n2", true, &api.Capacity{Cpus: 16, Features: ib})
	if r.m.state.Node("n2").Total().MemBytes < 1<<40 {
		t.Error("memory that nobody has stated would refuse a job")
	}

	r.must(&api.Command{Op: &api.Command_Enrol{Enrol: &api.EnrolOp{Role: api.Role_ROLE_AGENT, Name: "n2", KeyId: "n2"}}})
	r.register("n2")
	expect("n2", false, &api.Capacity{Cpus: 16, MemBytes: 4 << 30, Features: ib})

	if remove("n3") == nil || remove("n2") != nil || r.m.state.Node("n2").KeyId != "" {
		t.Error("remove must refuse a node that is only listed, and lock out one that has joined")
	}
	expect("n2", true, &api.Capacity{Cpus: 16, Features: ib})

	apply("")
	expect("n1", false, &api.Capacity{Cpus: 4, MemBytes: 4 << 30, Gpus: 2})
	if r.m.state.Node("n2") != nil || r.m.state.Node("n3") != nil {
		t.Error("a node that is neither listed nor enrolled is still there")
	}
}
