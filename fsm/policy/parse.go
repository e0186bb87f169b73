// Package policy reads the policy file and applies it to requests: queues,
// their defaults and maxima, and who may administer. It does no I/O.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

const (
	firstQueue              = "batch"
	defaultMaxQueuedPerUser = 1_000_000
)

// draft is a policy while its file is read.
type draft struct {
	*api.Policy
	queues map[string]*api.Queue
}

// The three functions below are the file's whole grammar: one line for each key.

func (d *draft) keys() []key {
	return []key{
		{"default_queue", text(&d.DefaultQueue, queueName)},
		{"operators", list(&d.Operators, word)},
		{"admin_hosts", list(&d.AdminHosts, hostName)},
		{"allow_root", boolean(&d.AllowRoot)},
		{"max_queued_per_user", integer(&d.MaxQueuedPerUser, 1, math.MaxUint32)},
		{"queue", named(d.queues, queueName, queueKeys)},
	}
}

func queueKeys(q *api.Queue) []key {
	return []key{
		{"priority", integer(&q.Priority, math.MinInt32, math.MaxInt32)},
		{"features", list(&q.Features, word)},
		{"default", table(&q.Defaults, boundsKeys)},
		{"max", table(&q.Max, boundsKeys)},
	}
}

// Zero is refused where the schema would read it as no bound at all.
func boundsKeys(b *api.Bounds) []key {
	return []key{
		{"walltime", seconds(&b.WalltimeSeconds)},
		{"nodes", integer(&b.Nodes, 1, math.MaxUint32)},
		{"cpus", integer(&b.Cpus, 1, math.MaxUint32)},
		{"mem", size(&b.MemBytes)},
		{"gpus", optional(&b.Gpus, func(n *uint32) setting { return integer(n, 0, math.MaxUint32) })},
	}
}

// Parse reads a policy file. The policy's Text is the file in UTF-8 with plain line ends.
func Parse(text string) (*api.Policy, error) {
	text, err := plainText(text)
	if err != nil {
		return nil, err
	}
	d := &draft{&api.Policy{Text: text, MaxQueuedPerUser: defaultMaxQueuedPerUser}, map[string]*api.Queue{}}
	doc, err := readDocument(text, d.keys())
	if err != nil {
		return nil, err
	}
	if len(d.queues) == 0 {
		d.queues[firstQueue] = &api.Queue{}
	}
	names := slices.Sorted(maps.Keys(d.queues))
	for _, name := range names {
		q := d.queues[name]
		q.Name = name
		if key, err := checkDefaults(q.Defaults, q.Max); err != nil {
			return nil, doc.errorAtKey("queue."+pathPart(name)+".default."+key, fmt.Errorf("queue %s: %w", name, err))
		}
		d.Queues = append(d.Queues, q)
	}
	switch {
	case d.queues[d.DefaultQueue] != nil:
	case d.DefaultQueue != "":
		return nil, doc.errorAtKey("default_queue", fmt.Errorf("default_queue %q is not a queue: add [queue.%s], or name one such as %q", d.DefaultQueue, pathPart(d.DefaultQueue), nearest(d.DefaultQueue, names)))
	case len(names) == 1:
		d.DefaultQueue = names[0]
	case d.queues[firstQueue] != nil:
		d.DefaultQueue = firstQueue
	default:
		return nil, fmt.Errorf("there are %d queues and none is the default: put a line such as default_queue = %q at the top", len(names), names[0])
	}
	return d.Policy, nil
}

func plainText(text string) (string, error) {
	if len(text) > api.MaxPolicyBytes {
		return "", fmt.Errorf("the policy is larger than the limit of %d MiB", api.MaxPolicyBytes>>20)
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

// checkDefaults refuses defaults with which a job that asks for nothing would
// pass a maximum, and names the key at fault.
func checkDefaults(defaults, most *api.Bounds) (string, error) {
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	duration := func(n uint64) string { return units.FormatDuration(time.Duration(n) * time.Second) }
	nodes := uint64(cmp.Or(defaults.GetNodes(), 1))
	for _, b := range []struct {
		key                string
		value, times, most uint64
		bounded            bool
		format             func(uint64) string
	}{
		{"walltime", uint64(defaults.GetWalltimeSeconds()), 1, uint64(most.GetWalltimeSeconds()), most.GetWalltimeSeconds() > 0, duration},
		{"nodes", nodes, 1, uint64(most.GetNodes()), most.GetNodes() > 0, count},
		{"cpus", uint64(cmp.Or(defaults.GetCpus(), 1)), nodes, uint64(most.GetCpus()), most.GetCpus() > 0, count},
		{"mem", defaults.GetMemBytes(), nodes, most.GetMemBytes(), most.GetMemBytes() > 0, units.FormatSize},
		{"gpus", uint64(defaults.GetGpus()), nodes, uint64(most.GetGpus()), most != nil && most.Gpus != nil, count},
	} {
		if b.bounded && b.value > b.most/b.times {
			value := b.format(b.value)
			if b.times > 1 {
				value += fmt.Sprintf(" on each of %d nodes", b.times)
			}
			return b.key, fmt.Errorf("default %s %s is above the maximum of %s: lower the one or raise the other", b.key, value, b.format(b.most))
		}
	}
	return "", nil
}
