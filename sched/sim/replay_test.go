package sim

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

// made is a line of a log. Times are seconds. Each job has a user of its own, so that its wait can be read from the result.
type made struct{ submit, cpus, request, run, queue int }

func logOf(cpus int, jobs ...made) string {
	text := fmt.Sprintf("; MaxProcs: %d\n; Queue: 1 low\n; Queue: 2 high\n", cpus)
	for i, j := range jobs {
		text += fmt.Sprintf("%d %d -1 %d %d -1 -1 -1 %d -1 1 %[1]d 1 -1 %[6]d -1 -1 -1\n", i+1, j.submit, j.run, j.cpus, j.request, cmp.Or(j.queue, -1))
	}
	return text
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(text string) *Workload { return must(ReadSWF(strings.NewReader(text), 0)) }

func example(name string) string {
	return string(must(os.ReadFile("../../docs/examples/" + name + ".toml")))
}

func run(w *Workload, policyText string) *Result {
	return must(Replay(w, must(policy.Parse(policyText)), nil))
}

// wantWaits takes each user's longest wait in seconds, in the order of their names.
func wantWaits(t *testing.T, result *Result, want ...float64) {
	t.Helper()
	var got []float64
	for _, user := range slices.SortedFunc(slices.Values(result.Users), func(a, b UserFigures) int { return cmp.Compare(a.User, b.User) }) {
		got = append(got, user.MaxWait().Seconds())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the waits are %v, want %v", got, want)
	}
}

func wantCauses(t *testing.T, causes Causes, want ...string) {
	t.Helper()
	if !slices.EqualFunc(causes.List(), want, func(c Cause, want string) bool {
		return strings.HasPrefix(fmt.Sprintf("%d from %s: %s", c.Jobs, c.First, c.Reason), want)
	}) {
		t.Errorf("the causes are %v, want %q", causes.List(), want)
	}
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// blocked has a wide job 2 that waits for job 1. Job 3 asks for too long to pass it, and job 4 does not.
var blocked = []made{{0, 3, 100, 100, 0}, {10, 4, 100, 50, 0}, {20, 1, 200, 5, 0}, {30, 1, 70, 60, 0}}

func TestEASYFigures(t *testing.T) {
	result := run(read(logOf(4, blocked...)), example("easy"))
	wantWaits(t, result, 0, 90, 130, 0)
	// Job 3 ran for less than ten seconds, and counts as ten.
	wantNear(t, "the slowdown", result.MeanSlowdown, (1+140.0/50+135.0/10+1)/4, 1e-9)
	wantNear(t, "the utilisation", result.Utilization, (300+200+5+60)/(4*155.0), 1e-9)
	got := fmt.Sprint(result.Jobs, result.MeanWait, result.Waits[50], result.Waits[51], result.MaxWait(), result.CPUSeconds)
	if want := "4 55s 0s 1m30s 2m10s 565"; got != want {
		t.Errorf("the figures are %s, want %s", got, want)
	}
	waiting := 0.0
	for _, step := range result.Timeline {
		waiting += step.Waiting * 155 / timelineSteps
	}
	wantNear(t, "the area under the waiting jobs", waiting, 90+130, 1e-9)
}

func TestFirstComeFirstServed(t *testing.T) {
	wantWaits(t, run(read(logOf(4, blocked...)), example("fcfs")), 0, 90, 130, 120)
}

func TestBackfillOnSpareCPUs(t *testing.T) {
	// Job 2 leaves one CPU spare, which the long job 3 gets and job 4 does not.
	log := logOf(4, made{0, 2, 100, 100, 0}, made{1, 3, 100, 100, 0}, made{2, 1, 900, 900, 0}, made{3, 1, 900, 900, 0})
	wantWaits(t, run(read(log), example("easy")), 0, 99, 0, 197)
}

func TestCompletionsAndArrivalsComeBeforeThePass(t *testing.T) {
	// At 100 job 1 ends and job 3 arrives, in time to go before job 2.
	log := logOf(1, made{0, 1, 100, 100, 1}, made{1, 1, 100, 100, 1}, made{100, 1, 100, 100, 2})
	wantWaits(t, run(read(log), "default_queue = 'low'\n[queue.low]\n[queue.high]\npriority = 10"), 0, 199, 0)
}

func TestScaleArrivals(t *testing.T) {
	w := read(logOf(1, made{1000, 1, 100, 100, 0}, made{1100, 1, 100, 100, 0}))
	if err := w.ScaleArrivals(0.7); err != nil {
		t.Fatal(err)
	}
	wantWaits(t, run(w, ""), 0, 30)
	if err := w.ScaleArrivals(1e12); err == nil {
		t.Error("arrivals were scaled past the end of time")
	}
}

func preempting(mode string) string {
	return "default_queue = 'low'\n[queue.low]\nqos = 'low'\n[queue.high]\nqos = 'high'\n[qos.high]\npriority = 1000\npreemptor = true\n[qos.low]\npreemptee = '" + mode + "'"
}

func TestPreemption(t *testing.T) {
	// Job 2 comes when job 1 has done 300 of its 1000 seconds, and runs for 100.
	log := logOf(4, made{0, 4, 5000, 1000, 1}, made{300, 4, 100, 100, 2})
	for mode, waits := range map[string][]float64{"requeue": {400, 0}, "suspend": {100, 0}, "checkpoint": {100, 60}} {
		t.Run(mode, func(t *testing.T) {
			wantWaits(t, run(read(log), preempting(mode)), waits...)
		})
	}
}

func TestRefusedJobsAreExplained(t *testing.T) {
	log := logOf(4, made{0, 1, 7200, 10, 0}, made{0, 1, 60, 10, 0}, made{0, 1, 9000, 10, 0}, made{0, 1, 60, 10, 0})
	result := run(read(log), "[queue.batch]\nmax = { walltime = '1h' }\nusers = ['-4', '+']")
	wantWaits(t, result, 0)
	wantCauses(t, result.Refused, "2 from 1: queue batch allows a job at most 1h of walltime", "1 from 4: user 4 may not use queue batch")
}

func TestJobsThatNeverRunAreExplained(t *testing.T) {
	log := logOf(4, made{0, 1, 60, 10, 1}, made{0, 1, 60, 10, 2}, made{0, 1, 60, 10, 7})
	result := run(read(log), "default_queue = 'low'\n[queue.low]\n[queue.high]\nstarted = false")
	wantWaits(t, result, 0, 0)
	wantCauses(t, result.Unfinished, "1 from 2: queue high is stopped")
	wantCauses(t, result.Changed, "1 from 3: the policy has no queue 7, so it goes to low")
}

func TestRecurringReservation(t *testing.T) {
	// The log starts on a Monday at 01:00 in its own zone. Job 2 fits between no two windows.
	log := "; TimeZoneString: Europe/Stockholm\n" + logOf(4, made{0, 1, 7200, 10, 0}, made{0, 1, 2 * 86400, 10, 0})
	result := run(read(log), "[reservation.nightly]\nfrom = '02:00'\nto = '03:00'")
	wantWaits(t, result, 7200)
	if left := result.Unfinished.Jobs() + result.Refused.Jobs(); left != 1 {
		t.Errorf("%d jobs did not run, want 1", left)
	}
}

func TestAPoolIgnoresWhatConcernsNodes(t *testing.T) {
	log := logOf(4, made{0, 1, 60, 60, 0}, made{0, 1, 60, 60, 0})
	wantWaits(t, run(read(log), "[queue.batch]\nsharing = 'exclusive'\nfeatures = ['ib']\ndefault = { nodes = 2, mem = '1T', gpus = 1 }"), 0, 0)
}

func TestRoutedJobsEnterByTheirRoute(t *testing.T) {
	text := "default_queue = 'other'\n[queue.other]\nmax = { walltime = '1s' }\n[queue.in]\nroute = ['low']\n[queue.low]\nroute_only = true"
	wantWaits(t, run(read(logOf(4, made{0, 1, 60, 60, 1})), text), 0)
}

func TestWidthClasses(t *testing.T) {
	for cpus, want := range map[uint64][]uint64{1: {1}, 4: {1}, 8: {1, 2}, 100: {1, 2, 5, 17, 25}, 338: {1, 2, 5, 17, 65, 85}} {
		if got := widthClasses(cpus); !slices.Equal(got, want) {
			t.Errorf("the classes of %d CPUs are %v, want %v", cpus, got, want)
		}
	}
	var got []string
	for _, w := range run(read(logOf(16, blocked...)), "").Widths {
		got = append(got, fmt.Sprint(w.Least, w.Most, w.Jobs))
	}
	if want := []string{"1 1 2", "2 3 1", "4 16 1"}; !slices.Equal(got, want) {
		t.Errorf("the widths are %q, want %q", got, want)
	}
}

func TestProgressCountsEveryJob(t *testing.T) {
	var seen []int
	must(Replay(read(logOf(4, blocked...)), must(policy.Parse("[queue.batch]\nmax = { cpus = 3 }")), func(done int) { seen = append(seen, done) }))
	if !slices.IsSorted(seen) || seen[len(seen)-1] != len(blocked) {
		t.Errorf("the progress is %v", seen)
	}
}

var epoch = time.Unix(1_800_000_000, 0)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

// past is a job as a cluster records it. An end of zero means that it still runs.
func past(number uint64, nodes uint32, eligible, start, end int) *api.Job {
	job := &api.Job{
		Number: number, State: api.Running, SubmittedAtNs: at(eligible - 5).UnixNano(), EligibleAtNs: at(eligible).UnixNano(), StartedAtNs: at(start).UnixNano(), Run: &api.Run{Started: true},
		Spec: &api.JobSpec{User: fmt.Sprint("u", number), Queue: "batch", Resources: &api.Resources{Chunks: []*api.Chunk{{Count: nodes, Cpus: 2}}}},
	}
	if end != 0 {
		job.State, job.EndedAtNs = api.Completed, at(end).UnixNano()
	}
	return job
}

// historyOf covers the seconds from 1000 to 2000 on two nodes of two CPUs.
func historyOf(jobs ...*api.Job) (*Workload, *Result) {
	facts := &api.NodeFacts{Capacity: &api.Capacity{Cpus: 2}}
	h := NewHistory([]*api.NodeStatus{{Name: "a", Facts: facts}, {Name: "b", Facts: facts}, {Name: "login"}}, at(1000), at(2000), at(3000))
	for _, job := range jobs {
		must(h.Add(job))
	}
	return h.Finish()
}

func TestHistoryKeepsToItsPeriod(t *testing.T) {
	cancelled := past(5, 1, 1500, 0, 1600)
	cancelled.State, cancelled.Run = api.Cancelled, nil
	w, recorded := historyOf(
		past(1, 2, 10, 10, 900),
		// Job 2 is running when the period opens, and job 3 waits for it.
		past(2, 1, 800, 900, 1200), past(3, 2, 1100, 1250, 1350),
		// Job 4 has not ended, and job 6 waits for the other node.
		past(4, 1, 1400, 1400, 0), cancelled, past(6, 1, 1700, 1700, 1800), past(7, 1, 1750, 1810, 1850),
		past(8, 1, 2000, 2000, 2100))
	wantWaits(t, recorded, 150, 0, 60)
	wantWaits(t, run(w, ""), 100, 0, 50)
	wantCauses(t, w.Skipped, "1 from 4: it has not ended yet", "1 from 5: it ended without starting")
	wantNear(t, "the recorded utilisation", recorded.Utilization, (2*100+4*100+2*450+2*100+2*40)/(4*750.0), 1e-9)
}

func TestHistoryKeepsAnArraysLimit(t *testing.T) {
	array := past(1, 1, 1000, 1000, 1300)
	array.Array, array.Spec.Array = &api.Array{}, &api.ArraySpec{Limit: 1}
	jobs := []*api.Job{array}
	for i := range 3 {
		member := past(1, 1, 1000, 1000+100*i, 1100+100*i)
		member.Index, jobs = new(uint32(10*i)), append(jobs, member)
	}
	w, _ := historyOf(jobs...)
	if result := run(w, ""); result.Jobs != 3 || result.MeanWait != 100*time.Second {
		t.Errorf("%d members waited for %v on average, want 3 and 100 s", result.Jobs, result.MeanWait)
	}
}

func TestHistoryUnderAShorterWalltimeAndMoreNodes(t *testing.T) {
	w, _ := historyOf(past(1, 2, 1000, 1000, 1500), past(2, 1, 1000, 1500, 1510))
	result := run(w, example("fcfs")+"[queue.batch]\ndefault = { walltime = '1m' }")
	wantWaits(t, result, 0, 60)
	wantCauses(t, result.Changed, "1 from 1: it is killed at the walltime of 1m")

	result = run(w, "[node.c]\ncpus = 2")
	if wantWaits(t, result, 0, 0); result.CPUs != 6 {
		t.Errorf("with a listed node the cluster has %d CPUs, want 6", result.CPUs)
	}
}

// busyCluster has jobs of one to four nodes, a fifth of them preemptors, that keep the nodes about nine tenths busy.
func busyCluster(seed uint64, nodes, jobs int) *Workload {
	random, w := rand.New(rand.NewPCG(seed, 0)), &Workload{}
	for i := range nodes {
		w.Nodes = append(w.Nodes, Node{fmt.Sprint("n", i), &api.Capacity{Cpus: 8}})
	}
	arrival := epoch
	for i := range jobs {
		run, queue := 1+random.Int64N(3600), [...]string{"high", "low", "low", "low", "low"}[random.IntN(5)]
		resources := &api.Resources{Chunks: []*api.Chunk{{Count: 1 + random.Uint32N(4), Cpus: 1 + random.Uint32N(8)}}, WalltimeSeconds: (run + 3599) / 3600 * 3600 * random.Int64N(4)}
		arrival = arrival.Add(time.Duration(random.Int64N(int64(5600 * time.Second / time.Duration(nodes)))))
		w.Jobs = append(w.Jobs, Job{
			ID: api.WholeJob(uint64(i + 1)), ArrivalNs: arrival.UnixNano(), Run: time.Duration(run) * time.Second,
			Spec: &api.JobSpec{Name: "job", User: fmt.Sprint("u", random.IntN(5)), Queue: queue, Resources: resources},
		})
	}
	return w
}

func TestEveryJobOfABusyClusterRunsAndReplaysAgree(t *testing.T) {
	for seed := range uint64(4) {
		for _, mode := range []string{"requeue", "suspend", "checkpoint"} {
			w := busyCluster(seed, 6, 300)
			result := run(w, preempting(mode))
			if result.Jobs != len(w.Jobs) || result.Waits[0] < 0 || result.Utilization > 1 {
				t.Errorf("seed %d, %s: %d jobs ran, the shortest wait is %v, and these are left: %v", seed, mode, result.Jobs, result.Waits[0], result.Unfinished.List())
			}
			if again := run(w, preempting(mode)); again.Figures != result.Figures {
				t.Errorf("seed %d, %s: the mean wait is %v, and then %v", seed, mode, result.MeanWait, again.MeanWait)
			}
		}
	}
}
