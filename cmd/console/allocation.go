package console

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

const (
	// firstTaskNumber follows the script's PBS_TASKNUM.
	firstTaskNumber = 2
	maxNodesNamed   = 8
	redialPause     = 50 * time.Millisecond
)

// OwnJob gives the job that this process runs in, and its node.
func OwnJob() (job api.JobID, node string, err error) {
	id, node := os.Getenv("BATCHD_JOB_ID"), os.Getenv("BATCHD_NODE")
	if id == "" || node == "" {
		return job, "", errors.New("this is not inside a job, since BATCHD_JOB_ID or BATCHD_NODE is not set")
	}
	if job, err = api.ParseJobID(id); err != nil {
		return job, "", fmt.Errorf("BATCHD_JOB_ID: %w", err)
	}
	return job, node, nil
}

// DialInJob connects to the agent of a job's node. One that is restarting has no socket for a moment, so it waits.
func DialInJob(socket string, patience time.Duration) (*client.Client, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(redialPause) {
		daemon, err := client.Dial(socket)
		if err == nil {
			daemon.Patience = patience
		}
		if err == nil || time.Now().After(deadline) {
			return daemon, err
		}
	}
}

// Allocation is the nodes that a job runs on.
type Allocation struct {
	Job   api.JobID
	Parts []*api.Part
}

// find gives the position of a node. Launchers shorten and lengthen host names, so a name with a domain matches one without.
func (a Allocation) find(name string) (int, error) {
	if i := slices.IndexFunc(a.Parts, func(part *api.Part) bool { return part.Node == name }); i >= 0 {
		return i, nil
	}
	var found []int
	var nodes []string
	for i, part := range a.Parts {
		node, wanted := strings.ToLower(part.Node)+".", strings.ToLower(name)+"."
		if strings.HasPrefix(node, wanted) || strings.HasPrefix(wanted, node) {
			found = append(found, i)
		}
		nodes = append(nodes, part.Node)
	}
	if len(found) == 1 {
		return found[0], nil
	}
	if len(nodes) > maxNodesNamed {
		nodes = append(nodes[:maxNodesNamed], fmt.Sprintf("and %d more", len(nodes)-maxNodesNamed))
	}
	return 0, fmt.Errorf("%q is not a node of job %s, which has %s", name, a.Job, strings.Join(nodes, ", "))
}

// Spread makes copies(i) tasks of a command on the node at each position i.
func (a Allocation) Spread(command *api.TaskCommand, copies func(i int) uint32) (commands []Command) {
	firstCPU := uint32(0)
	for i, part := range a.Parts {
		for n := range copies(i) {
			own := api.Shallow(command)
			own.CpuIndex, own.Number = firstCPU+n, firstTaskNumber+uint32(len(commands))
			commands = append(commands, Command{part.Node, &api.TaskTarget{Job: a.Job.Ref(), Id: client.NewKey(), Start: &api.TaskTarget_Command{Command: own}}})
		}
		firstCPU += part.Cpus
	}
	return commands
}

// On makes one task of a command, on the node of that name.
func (a Allocation) On(name string, command *api.TaskCommand) ([]Command, error) {
	at, err := a.find(name)
	if err != nil {
		return nil, err
	}
	return a.Spread(command, func(i int) uint32 {
		if i == at {
			return 1
		}
		return 0
	}), nil
}
