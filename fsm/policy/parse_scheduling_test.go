package policy

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/batchd/batchd/api"
)

func TestParseReadsTheSchedulingKeys(t *testing.T) {
	// Each text must give exactly the top-level fields beside it.
	for text, fields := range map[string]string{
		`[priority]
		queue = 1
		qos = 2
		user = 3
		group = 4
		account = 5
		wait = 6
		expansion = 7.5
		target = 8
		size = -9
		slowdown = 1_000
		fairshare = { user = 11, group = 12, account = 13 }`: `weights:{queue:1 qos:2 user:3 group:4 account:5 wait:6 expansion:7.5 target:8 size:-9 slowdown:1000
			user_fairshare:11 group_fairshare:12 account_fairshare:13}`,

		`time_zone = "Europe/Stockholm"
		fairshare = { half_life = "2d", gpu_weight = 0 }
		backfill = { order = "Best_Fit", depth = 3, predict = false, overdue = "never" }
		placement = { order = "smallest", sharing = "single-user", node_sets = ["switch"] }`: `time_zone:"Europe/Stockholm" fairshare:{half_life_seconds:172800}
			backfill:{order:BACKFILL_ORDER_BEST_FIT depth:3} packing:PACKING_SMALLEST sharing:SHARING_SINGLE_USER node_sets:"switch"`,

		`[queue.batch]
		route = ["x"]
		[queue.x]
		route_only = true
		min = { cpus = 2 }
		limit = { jobs = 0, cpus = { soft = 30, hard = 80 }, gpus = { soft = 2 }, mem = "1K" }
		user_limit.queued = 5
		groups = ["-domain guests", "+"]
		sharing = "exclusive"
		qos = "low"
		[qos.low]
		preemptee = "checkpoint"
		checkpoint_signal = "USR2"
		expansion_target = 4`: `queues:[{name:"batch" route:"x"}, {name:"x" route_only:true min:{cpus:2} qos:"low" sharing:SHARING_EXCLUSIVE
			limit:{jobs:{hard:0} cpus:{soft:30 hard:80} gpus:{soft:2} mem_bytes:{soft:1024 hard:1024}} user_limit:{queued:{soft:5 hard:5}} access:{groups:["-domain guests","+"]}}]
			qos:{name:"low" preemptee:PREEMPTION_CHECKPOINT checkpoint_signal:12 checkpoint_grace_seconds:60 expansion_target:4}`,

		`[user.bob]
		priority = 0
		limit = { jobs = "none", gpus = 1 }
		[user."*"]
		priority = 5
		account = "all"
		limit = { jobs = 2, cpus = 3 }`: `users:[{name:"*" priority:5 account:"all" limit:{jobs:{soft:2 hard:2} cpus:{soft:3 hard:3}}},
			{name:"bob" account:"all" limit:{cpus:{soft:3 hard:3} gpus:{soft:1 hard:1}}}]`,

		`time_zone = "Europe/Stockholm"
		[reservation.nights]
		nodes = ["n[2-3]", "n1,n2"]
		days = "fri-sun"
		from = 18:00:00
		to = "08:00"
		accounts = ["a"]
		by_name = true
		[reservation.once]
		start = "2027-07-01 02:00"
		end = 2027-07-01T01:00:00Z`: `reservations:[{name:"nights" nodes:["n1","n2","n3"] recurrence:{weekdays:97 from_seconds:64800 to_seconds:115200} accounts:"a" by_name:true},
			{name:"once" start_ns:1814400000000000000 end_ns:1814403600000000000}]`,
	} {
		want := &api.Policy{}
		if err := prototext.Unmarshal([]byte(fields), want); err != nil {
			t.Fatal(err)
		}
		got := mustParse(t, text).ProtoReflect()
		got.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
			if !want.ProtoReflect().Has(field) {
				got.Clear(field)
			}
			return true
		})
		if !proto.Equal(got.Interface(), want) {
			t.Errorf("%s:\n got %v\nwant %v", text, got.Interface(), want)
		}
	}
}

func TestGroupsAndAccountsCountForFairshareOnlyOnceOneHasAShare(t *testing.T) {
	for text, want := range map[string][3]bool{
		"":                             {true, false, false},
		"account.a.share = 40":         {true, false, true},
		"group.'*'.share = 1":          {true, true, false},
		"priority.fairshare.group = 5": {true, true, false},
		"priority.fairshare = 0\naccount.a.share = 40": {},
	} {
		w := mustParse(t, text).Weights
		if got := [3]bool{w.UserFairshare > 0, w.GroupFairshare > 0, w.AccountFairshare > 0}; got != want {
			t.Errorf("%q: users, groups and accounts count: %v, want %v", text, got, want)
		}
	}
}

func TestParseNamesASchedulingFault(t *testing.T) {
	for text, want := range map[string]string{
		"time_zone = 'Mars'":                                        `"Mars" is not a time zone`,
		"priority.wait = -1":                                        `write a number from 0`,
		"priority.size = nan":                                       `write a number from`,
		"backfill.order = 'fast'":                                   `"first-fit"`,
		"backfill.overdue = 3":                                      `or write "never"`,
		"user.a.share = 0":                                          `write a number from 0.001`,
		"user.a.limit.cpus = { soft = 9, hard = 8 }":                `user.a.limit.cpus has its soft limit above its hard one`,
		"user.a.limit.cpus = '30,80'":                               `write a whole number`,
		"user.a.qos = 'hihg'\n[qos.high]":                           `line 1: user.a.qos "hihg" is not a QOS: add [qos.hihg], or name one such as "high"`,
		"queue.a.users = ['*']":                                     `"*" is not an entry`,
		"queue.a.route = ['b']":                                     `queue.a.route "b" is not a queue`,
		"queue.a.route = ['b']\nqueue.b.route = ['a']":              `line 2: the routes go in a circle, a to b to a`,
		"queue.a.route_only = true":                                 `the default queue a is route_only`,
		"queue.a = { min.nodes = 4, max.nodes = 2 }":                `min nodes 4 is above the maximum of 2`,
		"[reservation.r]":                                           `reservation r needs a start and an end`,
		"[reservation.r]\nstart = '18:00'":                          `line 2: reservation.r.start = '18:00': write a date`,
		"[reservation.r]\nstart = '2027-03-02'\nend = '2027-03-01'": `must end after it starts`,
		"[reservation.r]\ndays = 'someday'":                         `is not a list of days`,
		"[reservation.r]\ndays = 'mon'\nnodes = []":                 `reservation.r.nodes is empty`,
		"[reservation.r]\ndays = 'mon'\nqueues = ['x']":             `"x" is not a queue`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestReviewWarnsOfDeadSettings(t *testing.T) {
	for text, want := range map[string]string{
		"queue.a.groups = ['-ecu']":                                  `line 1: queue.a.groups admits nobody`,
		"qos.a.preemptor = true":                                     `no QOS is a preemptee`,
		"qos.a.checkpoint_grace = '1m'":                              `has no effect without preemptee = "checkpoint"`,
		"account.a.priority = 1":                                     `anyone may charge it`,
		"queue.batch = { route = ['a'], limit.jobs = 1 }\n[queue.a]": `a routing queue holds no jobs`,
		"[queue.batch]\n[queue.a]\nroute_only = true":                `keeps every job out`,
	} {
		if _, warnings, err := Review(text); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%q: got %q, %v, want %s", text, warnings, err, want)
		}
	}
}
