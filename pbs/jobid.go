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

// ServerOf is the server's name in a job ID, or empty.
func ServerOf(text string) string {
	id, _, _ := strings.Cut(text, "@")
	_, server, _ := strings.Cut(id, ".")
	return server
}

// IsFrom reports whether a job ID may be one of server's: with or without a domain, or cut short as qstat -a cuts it.
// While an old system runs beside this one, the same number names a job in each.
func IsFrom(text, server string) bool {
	named := ServerOf(text)
	short, _, _ := strings.Cut(named, ".")
	own, _, _ := strings.Cut(server, ".")
	return named == "" || strings.EqualFold(short, own) || len(text) == cutIDWidth && strings.HasPrefix(server, named)
}
