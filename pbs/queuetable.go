package pbs

import (
	"fmt"
	"io"
	"strconv"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// Counts are jobs, and members one by one, in each of Torque's states.
type Counts struct{ Queued, Held, Waiting, Running, Complete uint64 }

// Add counts a job of a brief listing.
func (c *Counts) Add(job *api.Job) {
	for state := api.Pending; state <= api.Cancelled; state++ {
		var n uint64
		if job.Array != nil {
			n = uint64(*job.Array.Members(state))
		} else if job.State == state {
			n = 1
		}
		switch letter := pendingLetter(job); {
		case state.Finished():
			c.Complete += n
		case state == api.Running || state == api.Suspended:
			c.Running += n
		case state == api.Held || letter == 'H':
			c.Held += n
		case letter == 'W':
			c.Waiting += n
		default:
			c.Queued += n
		}
	}
}

// Total is all the jobs counted.
func (c Counts) Total() uint64 { return c.Queued + c.Held + c.Waiting + c.Running + c.Complete }

// Counts adds total_jobs and state_count.
func (s *Sheet) Counts(c Counts) {
	s.Number("total_jobs", int64(c.Total()))
	s.Text("state_count", c.String())
}

// String is the value of state_count.
func (c Counts) String() string {
	return fmt.Sprintf("Transit:0 Queued:%d Held:%d Waiting:%d Running:%d Exiting:0 Complete:%d", c.Queued, c.Held, c.Waiting, c.Running, c.Complete)
}

// QueueRow is a queue with its jobs.
type QueueRow struct {
	*api.Queue
	Counts
}

func (q QueueRow) maxRunning() uint64 { return q.Limit.GetJobs().GetHard() }

// WriteQueues writes the table of qstat -Q.
func WriteQueues(out io.Writer, queues []QueueRow) {
	const format = "%-16s %5v %6v %5v %5v %5v %5v %5v %5v %5v %5v %-1v %5v\n"
	if len(queues) > 0 {
		fmt.Fprintf(out, format, "Queue", "Max", "Tot", "Ena", "Str", "Que", "Run", "Hld", "Wat", "Trn", "Ext", "T", "Cpt")
		fmt.Fprintf(out, format, "----------------", "---", "----", "--", "--", "---", "---", "---", "---", "---", "---", "-", "---")
	}
	for _, q := range queues {
		fmt.Fprintf(out, format, q.Name, q.maxRunning(), q.Total(), either(q.Disabled, "no", "yes"), either(q.Stopped, "no", "yes"),
			q.Queued, q.Running, q.Held, q.Waiting, 0, 0, either(len(q.Route) > 0, "R", "E"), q.Complete)
	}
}

// WriteQueueLimits writes the table of qstat -q.
func WriteQueueLimits(out io.Writer, server string, queues []QueueRow) {
	fmt.Fprintf(out, "\nserver: %s\n\n", server)
	fmt.Fprintln(out, "Queue            Memory CPU Time Walltime Node  Run Que Lm  State")
	fmt.Fprintln(out, "---------------- ------ -------- -------- ----  --- --- --  -----")
	var running, queued uint64
	for _, q := range queues {
		most, waiting := q.Max, q.Queued+q.Held+q.Waiting
		fmt.Fprintf(out, "%-16.16s %6s %8s %8s %5s %3d %3d %2s   %s %s\n", q.Name,
			either(most.GetMemBytes() > 0, fittedSize(most.GetMemBytes(), 6), "--  "), "--   ",
			either(most.GetWalltimeSeconds() > 0, string(units.AppendClock(nil, most.GetWalltimeSeconds())), "--   "),
			either(most.GetNodes() > 0, strconv.Itoa(int(most.GetNodes())), "-- "), q.Running, waiting,
			either(q.maxRunning() > 0, strconv.FormatUint(q.maxRunning(), 10), "--"), either(q.Disabled, "D", "E"), either(q.Stopped, "S", "R"))
		running, queued = running+q.Running, queued+waiting
	}
	fmt.Fprintf(out, "%47s----- -----\n%47s%5d %5d\n", "", "", running, queued)
}

// ServerState is Idle while scheduling is paused.
func ServerState(paused bool) string { return either(paused, "Idle", "Active") }

// WriteServer writes the table of qstat -B.
func WriteServer(out io.Writer, name string, c Counts, paused bool) {
	const format = "%-16s %5v %5v %5v %5v %5v %5v %5v %5v %5v %-10s\n"
	fmt.Fprintf(out, format, "Server", "Max", "Tot", "Que", "Run", "Hld", "Wat", "Trn", "Ext", "Com", "Status")
	fmt.Fprintf(out, format, "----------------", "---", "---", "---", "---", "---", "---", "---", "---", "---", "----------")
	fmt.Fprintf(out, format, name, 0, c.Total(), c.Queued, c.Running, c.Held, c.Waiting, 0, 0, c.Complete, ServerState(paused))
}
