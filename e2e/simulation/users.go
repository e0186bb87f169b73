package simulation

import (
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/server"
)

// users is the machine on which jobs are submitted, and what its users have asked for.
type users struct {
	machine
	process process
	// orders holds each submission under its name, which is its key too.
	orders map[string]*order
	// acknowledged is those that have their number.
	acknowledged []*order
	// calls counts the keys used, and unanswered the calls that are planned or under way.
	calls, unanswered int
}

// order is one submission, and all that its owner has done to it.
type order struct {
	user   string
	spec   *api.JobSpec
	length time.Duration
	// failures is how many more runs of the script exit with 1.
	failures int
	// number is from the acknowledgement.
	number uint64
	asked  []api.JobAction
}

func (o *order) wasAsked(action api.JobAction) bool { return slices.Contains(o.asked, action) }

const (
	cancel  = api.JobAction_JOB_ACTION_CANCEL
	hold    = api.JobAction_JOB_ACTION_HOLD
	release = api.JobAction_JOB_ACTION_RELEASE
	requeue = api.JobAction_JOB_ACTION_REQUEUE
)

func (w *world) planWork(within time.Duration) {
	w.users.orders = map[string]*order{}
	for range 4 + w.rand.IntN(7) {
		w.later(w.between(0, within), w.submit)
	}
}

func (w *world) later(delay time.Duration, act func()) {
	w.users.unanswered++
	w.after(delay, nil, func() { w.users.unanswered--; act() })
}

func (w *world) newKey() string {
	w.users.calls++
	return fmt.Sprint("k", w.users.calls)
}

func (w *world) newOrder() *order {
	chunk := &api.Chunk{Count: 1, Cpus: pick[uint32](w, 1, 1, 2, 3, 4), MemBytes: pick[uint64](w, 1, 1, 3) << 30, Gpus: new(pick[uint32](w, 0, 0, 1, 2))}
	spec := &api.JobSpec{
		Name: w.newKey(), SubmitDir: "/", Qos: pick(w, "", "spare", "spare", "urgent"), NoRerun: w.chance(0.15), Retries: pick[uint32](w, 0, 0, 1),
		Resources: &api.Resources{Chunks: []*api.Chunk{chunk}, WalltimeSeconds: pick[int64](w, 600, 3600)},
	}
	switch w.rand.IntN(10) {
	case 0, 1, 2:
		chunk.Count = uint32(min(len(w.nodes), pick(w, 2, 2, 3)))
	case 3:
		spec.Array, _ = api.ParseArray(pick(w, "1-3", "1-4%2"))
	case 4:
		spec.BeginNs = w.users.Now().Add(w.between(0, w.lostAfter)).UnixNano()
	case 5, 6:
		if earlier := w.users.acknowledged; len(earlier) > 0 {
			condition := pick(w, api.Condition_CONDITION_COMPLETED, api.Condition_CONDITION_ENDED)
			spec.Dependencies = []*api.Dependency{{Condition: condition, Job: api.WholeJob(pick(w, earlier...).number).Ref()}}
		}
	}
	return &order{user: pick(w, "ann", "bob"), spec: spec, length: w.between(0, pick(w, 10*ms, w.lostAfter/4, w.lostAfter, w.lostAfter, 2*w.lostAfter)), failures: pick(w, 0, 0, 0, 1, 2)}
}

func (w *world) submit() {
	o, impossible := w.newOrder(), w.chance(0.05)
	if name := o.spec.Name; impossible {
		o.spec.Resources.Chunks[0].Cpus = 5
	} else {
		w.users.orders[name] = o
	}
	request := &api.SubmitRequest{Key: o.spec.Name, Spec: o.spec, Script: []byte(pick(w, "work", "rest"))}
	call(w, func(t *server.SimulatedTerm) (*api.SubmitResponse, error) {
		return t.Submit(o.user, proto.CloneOf(request))
	}, func(response *api.SubmitResponse, err error) {
		switch {
		case impossible != (err != nil):
			w.fail("promise 7: %v is answered with the error %v", o.spec, err)
		case impossible:
			w.saw("impossible request refused", o.spec.Name)
		default:
			o.number, w.users.acknowledged = response.Number, append(w.users.acknowledged, o)
			w.say("%s is job %d: %v", o.spec.Name, o.number, o.spec)
			w.ledger.changed = true
			if action := pick(w, cancel, hold, requeue); w.chance(0.3) && (action != requeue || o.spec.Array == nil) {
				w.later(w.between(0, pick(w, 10*ms, w.lostAfter)), func() { w.control(o, action) })
			}
		}
	})
}

func (w *world) control(o *order, action api.JobAction) {
	o.asked = append(o.asked, action)
	w.say("job %d: %v", o.number, action)
	request := &api.ControlJobsRequest{Key: w.newKey(), Action: action, Filter: &api.JobFilter{Ids: []string{fmt.Sprint(o.number)}}}
	call(w, func(t *server.SimulatedTerm) (*api.ControlJobsResponse, error) {
		return t.ControlJobs(o.user, request)
	}, func(response *api.ControlJobsResponse, err error) {
		if err != nil || slices.ContainsFunc(response.Problems, func(p *api.Problem) bool { return p.Cause == api.Cause_CAUSE_UNKNOWN_JOB }) {
			w.fail("promise 1: %v of job %d is answered with %v, %v", action, o.number, response, err)
		} else if action == hold {
			w.later(w.between(0, w.lostAfter/2), func() { w.control(o, release) })
		}
	})
}

// call repeats a request, as the client does, until a leader gives a final answer.
func call[Response any](w *world, serve func(*server.SimulatedTerm) (Response, error), answered func(Response, error)) {
	u, done := &w.users, false
	u.unanswered++
	var try func()
	try = func() {
		if done {
			return
		}
		w.after(w.between(200*ms, 2*time.Second), nil, try)
		h := w.seekLeader()
		w.packet(&u.machine, &h.machine, h.process, func() {
			t := h.term
			if t == nil {
				return
			}
			t.Go(func() {
				response, err := serve(t.leader)
				if h.process.dead || connect.CodeOf(err) == connect.CodeUnavailable {
					return
				}
				w.packet(&h.machine, &u.machine, &u.process, func() {
					if !done {
						done = true
						u.unanswered--
						answered(response, err)
					}
				})
			})
		})
	}
	try()
}
