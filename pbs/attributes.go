package pbs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/batchd/batchd/api"
)

// setAttributes reads -W key=value,..., in which a field without a key continues the value before it.
func (r *Request) setAttributes(o Option, l *layer) error {
	fields := splitList(o.Value)
	for len(fields) > 0 {
		n := 1
		for n < len(fields) && !strings.Contains(fields[n], "=") {
			n++
		}
		if err := r.setAttribute(newItem(o.Origin, strings.Join(fields[:n], ",")), l); err != nil {
			return err
		}
		fields = fields[n:]
	}
	return nil
}

func (r *Request) setAttribute(it item, l *layer) (err error) {
	switch it.key {
	case "depend":
		l.depend = &it.origin
		return r.addDependencies(it.value, l)
	case "group_list":
		r.Spec.Group = r.forThisHost(it.value)
	case "umask":
		mask, err := strconv.ParseUint(it.value, 8, 9)
		if err != nil {
			return errors.New("a umask is octal, from 000 to 777")
		}
		r.Spec.Umask = new(uint32(mask))
	case "stagein":
		r.Spec.StageIn, err = appendStaging(r.Spec.StageIn, it.value)
	case "stageout":
		r.Spec.StageOut, err = appendStaging(r.Spec.StageOut, it.value)
	case "block":
		r.Block, err = parseBool(it.value)
	case "x":
		for extension := range strings.FieldsFuncSeq(it.value, func(r rune) bool { return r == ';' || r == ',' }) {
			if i := strings.IndexAny(extension, ":="); i >= 0 {
				extension = extension[:i] + "=" + extension[i+1:]
			}
			// Maui also spells a reservation as one of a job's flags.
			if flag, name, _ := strings.Cut(extension, ":"); strings.EqualFold(flag, "flags=advres") {
				extension = "advres=" + name
			}
			l.items = append(l.items, newItem(it.origin, extension))
		}
	default:
		r.Warnings.add(it.origin, "-W %v is ignored: batchd does not act on it", it)
	}
	return err
}

// appendStaging reads node_path@host:path,...
func appendStaging(files []*api.Staging, list string) ([]*api.Staging, error) {
	for field := range strings.SplitSeq(list, ",") {
		nodePath, remote, _ := strings.Cut(field, "@")
		host, hostPath, _ := strings.Cut(remote, ":")
		if nodePath == "" || hostPath == "" {
			return nil, fmt.Errorf("%s is not a file to stage: write NODE_PATH@HOST:PATH", show(field))
		}
		files = append(files, &api.Staging{NodePath: nodePath, Host: host, HostPath: hostPath})
	}
	return files, nil
}
