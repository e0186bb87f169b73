package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/batchd/batchd/api"
)

// jobJSON is a job as scripts read it. The fields without omitempty are always present.
type jobJSON struct {
	ID              string   `json:"id"`
	Name            string   `json:"name"`
	User            string   `json:"user"`
	Queue           string   `json:"queue"`
	State           string   `json:"state"`
	Reason          string   `json:"reason"`
	Detail          string   `json:"detail"`
	ExitCode        *int32   `json:"exit_code"`
	Attempt         uint32   `json:"attempt"`
	Nodes           []string `json:"nodes"`
	NodeCount       uint64   `json:"node_count"`
	TotalCPUs       uint64   `json:"total_cpus"`
	TotalGPUs       uint64   `json:"total_gpus"`
	TotalMemBytes   uint64   `json:"total_mem_bytes"`
	WalltimeSeconds int64    `json:"walltime_seconds"`
	ArraySize       uint32   `json:"array_size"`
	SubmittedAt     jsonTime `json:"submitted_at"`
	StartedAt       jsonTime `json:"started_at"`
	EndedAt         jsonTime `json:"ended_at"`

	Chunks      []chunkJSON `json:"chunks"`
	Arrangement string      `json:"arrangement"`
	Exclusive   bool        `json:"exclusive"`
	SingleUser  bool        `json:"single_user,omitempty"`
	NodeSet     string      `json:"node_set,omitempty"`
	Features    []string    `json:"features"`
	Rerunnable  bool        `json:"rerunnable"`

	Account        string            `json:"account,omitempty"`
	Project        string            `json:"project,omitempty"`
	Group          string            `json:"group,omitempty"`
	QOS            string            `json:"qos,omitempty"`
	Reservation    string            `json:"reservation,omitempty"`
	Boost          int32             `json:"boost,omitempty"`
	Priority       int32             `json:"priority,omitempty"`
	Retries        uint32            `json:"retries,omitempty"`
	Interactive    bool              `json:"interactive,omitempty"`
	BeginAt        jsonTime          `json:"begin_at,omitempty"`
	OtherResources []string          `json:"other_resources,omitempty"`
	Dependencies   []string          `json:"dependencies,omitempty"`
	Array          string            `json:"array,omitempty"`
	ArrayIndex     *uint32           `json:"array_index,omitempty"`
	ArrayCounts    map[string]uint32 `json:"array_counts,omitempty"`
	Args           []string          `json:"args,omitempty"`
	Dir            string            `json:"dir,omitempty"`
	Output         string            `json:"output,omitempty"`
	Error          string            `json:"error,omitempty"`
	OutputHost     string            `json:"output_host,omitempty"`
	CPUSeconds     float64           `json:"cpu_seconds,omitempty"`
	PeakMemBytes   uint64            `json:"peak_mem_bytes,omitempty"`
	Events         []eventJSON       `json:"events,omitempty"`
}

type chunkJSON struct {
	Count      uint32   `json:"count"`
	CPUs       uint32   `json:"cpus"`
	MemBytes   uint64   `json:"mem_bytes"`
	GPUs       uint32   `json:"gpus"`
	Features   []string `json:"features,omitempty"`
	Host       string   `json:"host,omitempty"`
	Slots      uint32   `json:"mpi_procs,omitempty"`
	OMPThreads uint32   `json:"omp_threads,omitempty"`
	Attributes []string `json:"attributes,omitempty"`
}

type eventJSON struct {
	Time  jsonTime `json:"time"`
	State string   `json:"state"`
	Text  string   `json:"text"`
	Actor string   `json:"actor,omitempty"`
}

// newJobJSON also takes a job that is only a Spec, which then has an empty ID.
func newJobJSON(job *api.Job) jobJSON {
	spec, run := job.GetSpec(), job.GetRun()
	resources := spec.GetResources()
	totals := resources.Totals()
	j := jobJSON{
		ID: textIf(job.Number != 0, job.ID().String()), Name: spec.GetName(), User: spec.GetUser(), Queue: spec.GetQueue(),
		State: shownState(job).Word(), Reason: job.Reason, Detail: job.Detail, ExitCode: job.ExitCode, Attempt: job.Attempt,
		Nodes: jobNodes(job), NodeCount: totals.Chunks, TotalCPUs: totals.CPUs, TotalGPUs: totals.GPUs, TotalMemBytes: totals.MemBytes,
		WalltimeSeconds: resources.GetWalltimeSeconds(), ArraySize: spec.GetArray().Size(),
		SubmittedAt: jsonTime(job.SubmittedAtNs), StartedAt: jsonTime(job.StartedAtNs), EndedAt: jsonTime(job.EndedAtNs),
		Chunks: []chunkJSON{}, Arrangement: arrangementWord(resources.GetArrangement()), Exclusive: resources.GetExclusive(),
		Features: []string{}, Rerunnable: !spec.GetNoRerun(),
		Account: spec.GetAccount(), Project: spec.GetProject(), Group: groupOf(spec), Priority: spec.GetPriority(),
		QOS: spec.GetQos(), Reservation: spec.GetReservation(), Boost: spec.GetBoost(), SingleUser: resources.GetSingleUser(), NodeSet: resources.GetNodeSet(),
		Retries: spec.GetRetries(), Interactive: spec.GetInteractive(), BeginAt: jsonTime(spec.GetBeginNs()),
		OtherResources: resources.GetOthers(), Dependencies: dependencyTexts(spec),
		Array: arrayText(spec.GetArray()), ArrayIndex: job.Index,
		Args: spec.GetArgs(), Dir: spec.GetDir(), Output: spec.GetOutput(), Error: spec.GetError(),
		CPUSeconds: time.Duration(run.GetCpuTimeNs()).Seconds(), PeakMemBytes: run.GetPeakMemBytes(),
	}
	if len(j.Nodes) > 0 {
		j.NodeCount = uint64(len(j.Nodes))
	}
	if at := run.GetOutput(); at != nil {
		j.Output, j.Error, j.OutputHost = at.Path, run.GetError().GetPath(), api.HostName(at.Host)
	}
	listed := map[string]bool{}
	for _, c := range resources.GetChunks() {
		j.Chunks = append(j.Chunks, chunkJSON{max(c.Count, 1), max(c.Cpus, 1), c.MemBytes, c.GetGpus(), c.Features, c.Host, c.Slots, c.OmpThreads, c.Attributes})
		for _, feature := range c.Features {
			if !listed[feature] {
				listed[feature], j.Features = true, append(j.Features, feature)
			}
		}
	}
	if job.Array != nil {
		j.ArrayCounts = map[string]uint32{}
		for state := api.Pending; state <= api.Cancelled; state++ {
			j.ArrayCounts[state.Word()] = *job.Array.Members(state)
		}
	}
	for _, e := range job.Events {
		j.Events = append(j.Events, eventJSON{jsonTime(e.TimeNs), e.State.Word(), e.Text, e.Actor})
	}
	return j
}

// shownState is the job's state or, for a bare request, the one that it would begin in.
func shownState(job *api.Job) api.JobState {
	switch {
	case job.State != api.JobState_JOB_STATE_UNSPECIFIED:
		return job.State
	case job.GetSpec().GetHold():
		return api.Held
	}
	return api.Pending
}

// jobNodes names the nodes that a job holds or ended on. The last run of a job that waits again does not count.
func jobNodes(job *api.Job) []string {
	nodes := []string{}
	if !job.State.Waiting() {
		for _, part := range job.GetRun().GetParts() {
			nodes = append(nodes, part.Node)
		}
	}
	return nodes
}

func arrangementWord(a api.Arrangement) string {
	return strings.ToLower(strings.TrimPrefix(a.String(), "ARRANGEMENT_"))
}

// arrayText is the array as --array takes it.
func arrayText(array *api.ArraySpec) string {
	if array.GetLimit() > 0 {
		return fmt.Sprintf("%s%%%d", api.FormatIndexRanges(array.Ranges), array.Limit)
	}
	return api.FormatIndexRanges(array.GetRanges())
}

// dependencyTexts spells dependencies as PBS does: afterok:42.
func dependencyTexts(spec *api.JobSpec) (texts []string) {
	for _, d := range spec.GetDependencies() {
		text := "after"
		if d.Before {
			text = "before"
		}
		switch d.Condition {
		case api.Condition_CONDITION_COMPLETED:
			text += "ok"
		case api.Condition_CONDITION_FAILED:
			text += "notok"
		case api.Condition_CONDITION_ENDED:
			text += "any"
		}
		switch d.Members {
		case 0:
			text += ":" + d.Job.ID().String()
		case api.EveryMember:
			text += fmt.Sprintf("array:%s[]", d.Job.ID())
		default:
			text += fmt.Sprintf("array:%s[][%d]", d.Job.ID(), d.Members)
		}
		texts = append(texts, text)
	}
	if spec.GetAwaited() > 0 {
		texts = append(texts, fmt.Sprintf("on:%d", spec.Awaited))
	}
	return texts
}
