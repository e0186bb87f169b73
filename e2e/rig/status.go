package rig

import (
	"slices"
	"time"
)

// Job is a row of status --json.
type Job struct {
	ID, Name, User, Queue, State, Reason string
	Attempt                              int
	Nodes                                []string
	ExitCode                             int       `json:"exit_code"`
	TotalCPUs                            int       `json:"total_cpus"`
	WalltimeSeconds                      int       `json:"walltime_seconds"`
	ArraySize                            int       `json:"array_size"`
	StartedAt                            time.Time `json:"started_at"`
}

// Finished reports whether the job is in one of its last states.
func (j Job) Finished() bool {
	return slices.Contains([]string{"completed", "failed", "cancelled"}, j.State)
}

// Node is a row of nodes --json.
type Node struct {
	Name, State, Reason, Containment string
	CPUsUsed                         int `json:"cpus_used"`
}

// Status is cluster status --json.
type Status struct {
	Leader  string
	Servers []ServerStatus
	Paused  string
	Unheard []string `json:"unheard_nodes"`
	Strays  []struct{ ID, User, Node string }
}

// ServerStatus is a server in Status.
type ServerStatus struct {
	Name           string
	Voter, Healthy bool
}

// Jobs lists jobs as status does with those arguments.
func (u Client) Jobs(args ...string) []Job {
	u.cluster.t.Helper()
	return JSON[[]Job](u, append([]string{"status"}, args...)...)
}

// Job gives one job, array or member.
func (u Client) Job(id string) Job {
	u.cluster.t.Helper()
	jobs := u.Jobs(id)
	if len(jobs) != 1 {
		u.cluster.t.Fatalf("status %s gave %+v, want one job", id, jobs)
	}
	return jobs[0]
}

// AwaitJob waits until a job is in a state. It gives up when the job finishes in another.
func (u Client) AwaitJob(id, state string) (job Job) {
	u.cluster.t.Helper()
	u.cluster.Await("job "+id+" to be "+state, func() bool {
		job = u.Job(id)
		return job.State == state || job.Finished()
	})
	if job.State != state {
		u.cluster.t.Fatalf("job %s is %s, want %s:\n%s", id, job.State, state, u.Run("status", id))
	}
	return job
}

// AwaitIdle waits until every job has finished.
func (u Client) AwaitIdle() {
	u.cluster.t.Helper()
	u.cluster.Await("all jobs to finish", func() bool { return len(u.Jobs()) == 0 })
}

// Node gives a node as the cluster sees it, or the zero Node if it knows none of that name.
func (c *Cluster) Node(name string) Node {
	c.t.Helper()
	for _, node := range JSON[[]Node](c.Admin, "nodes") {
		if node.Name == name {
			return node
		}
	}
	return Node{}
}

// AwaitNode waits until a node is in a state.
func (c *Cluster) AwaitNode(name, state string) (node Node) {
	c.t.Helper()
	c.Await("node "+name+" to be "+state, func() bool {
		node = c.Node(name)
		return node.State == state
	})
	return node
}

// Status gives the servers as the leader sees them.
func (c *Cluster) Status() Status {
	c.t.Helper()
	return JSON[Status](c.Admin, "cluster", "status")
}

// AwaitVoter waits until a server votes and is healthy.
func (c *Cluster) AwaitVoter(server *Daemon) {
	c.t.Helper()
	c.Await(server.Name+" to be a healthy voter", func() bool {
		return slices.Contains(c.Status().Servers, ServerStatus{server.Name, true, true})
	})
}

// Leader waits until a running server leads, and gives it.
func (c *Cluster) Leader() *Daemon {
	c.t.Helper()
	var at int
	c.Await("a leader", func() bool {
		name := c.Status().Leader
		at = slices.IndexFunc(c.Servers, func(d *Daemon) bool { return d.Name == name && d.wanted && !d.paused })
		return at >= 0
	})
	return c.Servers[at]
}
