package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const sitePolicy = `default_queue = "any"

[queue.any]
route = ["short", "wide", "long"]
max = { walltime = "7d" }
groups = ["-ecu", "+"]
[queue.short]
route_only = true
max = { walltime = "1h", nodes = 3 }
[queue.wide]
min = { nodes = 4, walltime = "10m" }
users = ["alice"]
[queue.long]
max = { nodes = 3 }
groups = ["-ecu", "+"]
[queue.urgent]
qos = "high"
groups = ["staff"]
[queue.spare]
qos = "low"
[queue.capped]
qos = "capped"

[qos.high]
priority = 10
preemptor = true
[qos.paid]
priority = 5
users = ["alice"]
[qos.low]
preemptee = "requeue"
[qos.plain]
[qos.capped]
user_limit = { cpus = 4 }
[qos.eager]
expansion_target = 2

[group.chem]
account = "chemistry"
limit = { cpus = 8 }
[user.dave]
qos = "plain"
[account.chemistry]
share = 2
groups = ["chem"]
[account.physics]
users = ["alice"]
qos = "paid"
[account.teaching]
`

var groupsOf = map[string]string{"alice": "alice:staff", "bob": "bob", "carol": "carol:chem", "dave": "dave:staff", "eve": "eve:ecu"}

func mustParse(t *testing.T, text string) *api.Policy {
	t.Helper()
	p, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// overlay gives a copy of a spec with the fields of a text, written as protobuf. Resources are replaced whole.
func overlay(t *testing.T, base *api.JobSpec, text string) *api.JobSpec {
	t.Helper()
	spec, fields := proto.CloneOf(base), &api.JobSpec{}
	if err := prototext.Unmarshal([]byte(text), fields); err != nil {
		t.Fatal(err)
	}
	if fields.Resources != nil {
		spec.Resources = nil
	}
	proto.Merge(spec, fields)
	return spec
}

func requestOf(t *testing.T, user, text string) *api.JobSpec {
	t.Helper()
	return overlay(t, &api.JobSpec{Name: "job", User: user, Groups: groupsOf[user]}, text)
}

func sized(nodes, minutes int) string {
	return fmt.Sprintf(" resources:{chunks:{count:%d cpus:1} walltime_seconds:%d}", nodes, minutes*60)
}

func fitsAll(*api.JobSpec) error { return nil }

// verdict is what the policy settled, or why it refused.
func verdict(spec *api.JobSpec, err error) string {
	if err != nil {
		return "refused: " + err.Error()
	}
	return fmt.Sprintf("queue=%s qos=%s account=%s group=%s minutes=%d.", spec.Queue, spec.Qos, spec.Account, spec.ChargedGroup, spec.Resources.WalltimeSeconds/60)
}

func TestAdmit(t *testing.T) {
	p := mustParse(t, sitePolicy)
	for _, test := range []struct{ user, request, want string }{
		{"eve", ``, `refused: group ecu may not use queue any (its groups list has "-ecu")`},
		{"eve", `queue:"long" group:"eve"`, `refused: group ecu may not use queue long`},
		{"bob", `queue:"urgent"`, `refused: user bob may not use queue urgent, which is only for group staff`},
		{"bob", `queue:"nope"`, `refused: there is no queue "nope": choose from any, capped`},

		{"bob", ``, `queue=short qos= account= group=bob minutes=60.`},
		{"bob", sized(1, 61), `queue=long`},
		{"alice", sized(4, 0), `queue=wide qos= account= group=alice minutes=10080.`},
		{"bob", sized(4, 20), `[wide] user bob may not use queue wide, which is only for user alice; [long] queue long allows a job at most 3 nodes`},
		{"bob", sized(1, 8*24*60), `queue any allows a job at most 7d of walltime`},
		{"bob", `queue:"short"`, `refused: queue short takes jobs only through a routing queue, such as any`},
		{"alice", `queue:"wide"` + sized(3, 20), `takes only a job with at least 4 nodes, and this one asks for 3`},
		{"alice", `queue:"wide"` + sized(4, 5), `at least 10m of walltime`},
		{"alice", `queue:"wide" resources:{chunks:{count:4} arrangement:ARRANGEMENT_PACK}`, `at least 4 nodes, and this one asks for 1`},

		{"alice", `queue:"urgent"`, `qos=high`},
		{"alice", `queue:"urgent" qos:"high"`, `qos=high`},
		{"alice", `queue:"urgent" account:"physics"`, `qos=paid`},
		{"dave", `queue:"urgent"`, `qos=plain`},
		{"alice", `qos:"paid"`, `qos=paid`},
		{"bob", `qos:"low"`, `qos=low`},
		{"bob", `qos:"high" qos_is_default:true`, `qos= `},
		{"bob", `qos:"paid"`, `may not use QOS paid, which is only for user alice`},
		{"bob", `qos:"high"`, `may not ask for QOS high: it preempts`},
		{"bob", `qos:"eager"`, `may not ask for QOS eager: it goes ahead`},
		{"bob", `queue:"spare" qos:"plain"`, `may not ask for QOS plain: it cannot be preempted`},
		{"bob", `queue:"capped" qos:"plain"`, `it is outside the limits of QOS capped`},
		{"bob", `queue:"capped" qos:"low"`, `qos=low`},
		{"bob", `qos:"nope"`, `there is no QOS "nope"`},

		{"carol", ``, `account=chemistry group=chem`},
		{"carol", `group:"carol"`, `account=chemistry group=chem`},
		{"carol", `account:"teaching"`, `account=teaching`},
		{"carol", `account:"made-up"`, `the policy has no account "made-up": name one that it has, or leave it out to charge chemistry`},
		{"bob", `account:"grant-17"`, `account=grant-17`},
		{"bob", `account:"chemistry"`, `may not use account chemistry, which is only for group chem`},
		{"alice", `group:"staff"`, `group=staff`},
		{"bob", `group:"staff"`, `user bob is not in the group "staff"`},
		{"bob", `priority:1024`, `outside -1024 to 1023`},
	} {
		request := requestOf(t, test.user, test.request)
		before := proto.CloneOf(request)
		if got := verdict(Admit(p, request, fitsAll)); !strings.Contains(got, test.want) {
			t.Errorf("%s asks %s:\n got %s\nwant %s", test.user, test.request, got, test.want)
		}
		if !proto.Equal(request, before) {
			t.Errorf("%s asks %s: the request was changed", test.user, test.request)
		}
	}
}

func TestRoutePassesAQueueThatCannotTakeTheJob(t *testing.T) {
	spec, err := Admit(mustParse(t, sitePolicy), requestOf(t, "bob", sized(1, 5)), func(spec *api.JobSpec) error {
		if spec.Queue == "short" {
			return errors.New("it is full")
		}
		return nil
	})
	if spec.GetQueue() != "long" {
		t.Fatal(verdict(spec, err))
	}
}

func TestStarAccountClosesTheUnlisted(t *testing.T) {
	p := mustParse(t, "[account.'*']\nusers = ['-']\n[account.open]\nusers = ['+']")
	for account, want := range map[string]string{"open": "account=open", "": "account= ", "other": "admits nobody"} {
		if got := verdict(Admit(p, requestOf(t, "bob", fmt.Sprintf("account:%q", account)), fitsAll)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", account, got, want)
		}
	}
}

func TestNamedReservation(t *testing.T) {
	p := mustParse(t, sitePolicy+"[reservation.course]\ndays = 'mon'\nusers = ['-dave']\ngroups = ['staff']\naccounts = ['teaching']\n[reservation.repair]\ndays = 'tue'")
	for _, test := range []struct{ user, request, want string }{
		{"alice", `reservation:"course"`, "<nil>"},
		{"bob", `reservation:"course" account:"teaching"`, "<nil>"},
		{"bob", `reservation:"course"`, "only for group staff, account teaching"},
		{"dave", `reservation:"course" account:"teaching"`, `its users list has "-dave"`},
		{"alice", `reservation:"repair"`, "admits nobody"},
		{"alice", `reservation:"other"`, "choose from course, repair"},
	} {
		if got := fmt.Sprint(CheckNamedReservation(p.Reservations, requestOf(t, test.user, test.request))); !strings.Contains(got, test.want) {
			t.Errorf("%s asks %s: got %s, want %s", test.user, test.request, got, test.want)
		}
	}
}

func admitted(t *testing.T, p *api.Policy, user, request string) *api.Job {
	t.Helper()
	spec, err := Admit(p, requestOf(t, user, request), fitsAll)
	if err != nil {
		t.Fatal(err)
	}
	return &api.Job{Number: 1, State: api.Pending, Spec: spec}
}

func TestAlterPassesNothingThatSubmissionRefuses(t *testing.T) {
	p := mustParse(t, sitePolicy)
	const asOwner, asOperator = false, true
	for _, test := range []struct {
		user, request string
		// granted is what an operator has changed since.
		granted  string
		state    api.JobState
		operator bool
		change   string
		want     string
	}{
		{"bob", ``, ``, api.Pending, asOwner, `queue:"urgent"`, `only for group staff`},
		{"bob", ``, ``, api.Pending, asOperator, `queue:"urgent"`, `only for group staff`},
		{"bob", `queue:"long"`, ``, api.Pending, asOwner, `queue:"short"`, `only through a routing queue`},
		{"bob", sized(1, 90), ``, api.Pending, asOwner, `queue:"any"` + sized(1, 30), `queue=short `},
		{"bob", ``, ``, api.Pending, asOwner, sized(2, 60), `queue=short `},
		{"bob", ``, ``, api.Pending, asOwner, sized(1, 61), `at most 1h of walltime`},
		{"bob", ``, ``, api.Pending, asOwner, sized(4, 60), `at most 3 nodes`},
		{"alice", sized(4, 20), ``, api.Pending, asOwner, sized(1, 20), `at least 4 nodes`},
		{"alice", sized(4, 20), ``, api.Pending, asOwner, sized(4, 5), `at least 10m`},
		{"bob", ``, ``, api.Pending, asOwner, `qos:"high"`, `may not ask for QOS high`},
		{"bob", ``, ``, api.Pending, asOwner, `qos:"high" qos_is_default:true`, `may not ask for QOS high`},
		{"alice", `queue:"urgent"`, ``, api.Pending, asOwner, `queue:"long"`, `queue=long qos= `},
		{"alice", `queue:"urgent" qos:"high"`, ``, api.Pending, asOwner, `queue:"long"`, `may not ask for QOS high`},
		{"bob", `qos:"plain"`, ``, api.Pending, asOwner, `queue:"spare"`, `cannot be preempted`},
		{"bob", ``, ``, api.Pending, asOwner, `account:"physics"`, `only for user alice`},
		{"carol", ``, ``, api.Pending, asOwner, `account:"made-up"`, `no account "made-up"`},
		{"bob", ``, ``, api.Pending, asOwner, `groups:"bob:staff"`, `groups cannot be altered`},
		{"bob", ``, ``, api.Pending, asOwner, `charged_group:"chem"`, `charged group cannot be altered`},
		{"bob", ``, ``, api.Pending, asOwner, `user:"alice"`, `user cannot be altered`},

		{"bob", ``, ``, api.Pending, asOwner, `boost:1`, `only an operator can boost`},
		{"bob", ``, ``, api.Pending, asOperator, `boost:1`, `minutes=60.`},
		{"bob", ``, `boost:-1`, api.Pending, asOwner, `boost:1`, `only an operator can boost`},
		{"bob", ``, `boost:1`, api.Pending, asOwner, sized(2, 60), `an operator boosted job 1`},
		{"bob", ``, `boost:1`, api.Pending, asOwner, `retries:9`, `an operator boosted job 1`},
		{"bob", sized(1, 10), ``, api.Running, asOwner, sized(1, 20), `only an operator can extend`},
		{"bob", sized(1, 10), ``, api.Running, asOwner, sized(1, 5), `minutes=5.`},
		{"bob", sized(1, 10), ``, api.Running, asOperator, sized(1, 120), `minutes=120.`},
		{"bob", ``, sized(1, 120), api.Pending, asOwner, `priority:5 output:"elsewhere"`, `minutes=120.`},
		{"bob", ``, sized(1, 120), api.Pending, asOwner, sized(2, 120), `at most 1h`},
	} {
		job := admitted(t, p, test.user, test.request)
		job.Spec, job.State = overlay(t, job.Spec, test.granted), test.state
		spec, _, err := Alterer{p, test.operator, fitsAll}.Alter(job, nil, overlay(t, job.Spec, test.change))
		if got := verdict(spec, err); !strings.Contains(got, test.want) {
			t.Errorf("%s's %s, given %s:\n got %s\nwant %s", test.user, test.request, test.change, got, test.want)
		}
	}
}

func TestAlterJudgesAnArraysMembers(t *testing.T) {
	p := mustParse(t, sitePolicy)
	array := admitted(t, p, "bob", `queue:"spare" array:{ranges:{first:1 last:9}}`)
	array.Array = &api.Array{Pending: 9}
	member := &api.Job{Number: 1, Index: new(uint32(2)), State: api.Pending, Spec: overlay(t, array.Spec, sized(4, 0))}
	member.Spec.Array = nil
	alterer := Alterer{Policy: p, Fits: fitsAll}
	if _, _, err := alterer.Alter(array, slices.Values([]*api.Job{member}), overlay(t, array.Spec, `queue:"long"`)); !strings.Contains(fmt.Sprint(err), "member 1[2] differs from its array") {
		t.Errorf("a wide member went into a narrow queue with its array: %v", err)
	}
	if _, _, err := alterer.Alter(member, nil, overlay(t, member.Spec, `account:"teaching"`)); !strings.Contains(fmt.Sprint(err), "alter job 1 as a whole") {
		t.Errorf("a member left its array's account: %v", err)
	}
}

func TestReadmitUsesThePresentPolicy(t *testing.T) {
	p := mustParse(t, sitePolicy)
	routed, urgent := admitted(t, p, "bob", ``).Spec, admitted(t, p, "alice", `queue:"urgent"`).Spec
	for _, test := range []struct {
		spec           *api.JobSpec
		from, to, want string
	}{
		{routed, ``, ``, "<nil>"},
		{urgent, ``, ``, "<nil>"},
		{routed, `"-ecu"`, `"-bob"`, "through a routing queue"},
		{urgent, `groups = ["staff"]`, `groups = ["chem"]`, "only for group chem"},
		{urgent, `qos = "high"`, ``, "may not ask for QOS high"},
		{overlay(t, routed, `boost:1`), ``, ``, "for one run"},
	} {
		if got := fmt.Sprint(Readmit(mustParse(t, strings.Replace(sitePolicy, test.from, test.to, 1)), test.spec, fitsAll)); !strings.Contains(got, test.want) {
			t.Errorf("with %s for %s: got %s, want %s", test.to, test.from, got, test.want)
		}
	}
}
