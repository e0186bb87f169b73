package pbs

import (
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
)

// AppendJobID appends 42.server, 42[].server for an array or 42[7].server for a member. With no server it ends before the dot.
func AppendJobID(to []byte, id api.JobID, array bool, server string) []byte {
	to = strconv.AppendUint(to, id.Number, 10)
	if id.IsMember() {
		to = append(strconv.AppendInt(append(to, '['), id.Index, 10), ']')
	} else if array {
		to = append(to, "[]"...)
	}
	if server == "" {
		return to
	}
	return append(append(to, '.'), server...)
}

// JobID is a job's ID as AppendJobID spells it.
func JobID(job *api.Job, server string) string {
	return string(AppendJobID(nil, job.ID(), job.Array != nil, server))
}

// ParseTarget reads what api.ParseTarget does, with or without a final @server.
func ParseTarget(text string) (*api.Target, error) {
	id, _, _ := strings.Cut(text, "@")
	return api.ParseTarget(id)
}
