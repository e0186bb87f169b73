// Package policy reads the policy file and applies it to requests: which queue,
// QOS and account a job gets, and whether it may have them. It does no I/O.
package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batchd/batchd/api"
)

// draft is a policy while its file is read.
type draft struct {
	*api.Policy
	doc                     *document
	queues                  map[string]*api.Queue
	qos                     map[string]*api.Qos
	users, groups, accounts map[string]*api.Party
	reservations            map[string]*reservationDraft
	nodes                   map[string]*api.ListedNode
	// nodeNames has what the name of each [node] table expands to, and nodeCount their sum.
	nodeNames map[string][]string
	nodeCount int
	// usualQos has the settings of a QOS that gives none.
	usualQos *api.Qos
	// usualQueue has the defaults and maxima of a queue that gives none.
	usualQueue api.Queue
	warnings   []string
}

// newDraft holds every default.
func newDraft(text string) *draft {
	const hour, usr1 = 3600, 10
	return &draft{
		Policy: &api.Policy{
			Text: text, MaxQueuedPerUser: 1_000_000,
			KeepCompletedSeconds: 300, LostAfterSeconds: 300,
			Weights: &api.Weights{
				Queue: 1000, Qos: 1000, User: 1000, Group: 1000, Account: 1000,
				Slowdown: 10, Target: 1,
				// The last two hold only where some group, or some account, has a share.
				UserFairshare: 200, GroupFairshare: 200, AccountFairshare: 200,
			},
			Fairshare: &api.Fairshare{HalfLifeSeconds: 24 * hour, GpuWeight: 8},
			Backfill:  &api.Backfill{Order: api.BackfillOrder_BACKFILL_ORDER_FIRST_FIT, Depth: 2, Predict: true, OverdueSeconds: 48 * hour},
		},
		usualQos: &api.Qos{CheckpointSignal: usr1, CheckpointGraceSeconds: 60},
	}
}

// Parse reads a policy file. The policy's Text is the file in UTF-8 with plain line ends.
func Parse(text string) (*api.Policy, error) {
	p, _, err := Review(text)
	return p, err
}

// Review is Parse, and also tells of settings that will not do what they seem to.
func Review(text string) (_ *api.Policy, warnings []string, err error) {
	if text, err = plainText(text); err != nil {
		return nil, nil, err
	}
	d := newDraft(text)
	if d.doc, err = readDocument(text, d.keys()); err != nil {
		return nil, nil, err
	}
	for _, step := range []func() error{d.finishQos, d.finishQueues, d.checkRoutes, d.chooseDefaultQueue, d.finishParties, d.finishNodes, d.finishReservations} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	return d.Policy, d.warnings, nil
}

func plainText(text string) (string, error) {
	if len(text) > api.MaxPolicyBytes {
		return "", fmt.Errorf("the policy is larger than the limit of %d MiB", api.MaxPolicyBytes>>20)
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

// warnOf adds a warning about a key, if the file gives it.
func (d *draft) warnOf(path, text string) {
	const most = 20
	switch {
	case !d.doc.has(path):
	case len(d.warnings) < most:
		d.warnings = append(d.warnings, d.doc.errorAtKey(path, fmt.Errorf("%s %s", path, text)).Error())
	case len(d.warnings) == most:
		d.warnings = append(d.warnings, "there are more warnings after these")
	}
}

func sortedNames[T any](tables map[string]*T) []string { return slices.Sorted(maps.Keys(tables)) }

// checkKnown refuses names, given at path, for which the file has no [kind.NAME].
func checkKnown[T any](d *draft, path, kind string, tables map[string]*T, names ...string) error {
	for _, name := range names {
		if name == "" || tables[name] != nil {
			continue
		}
		advice := fmt.Sprintf("add [%s.%s]", kind, pathPart(name))
		if len(tables) > 0 {
			advice += fmt.Sprintf(", or name one such as %q", nearest(name, sortedNames(tables)))
		}
		return d.doc.errorAtKey(path, fmt.Errorf("%s %q is not a %s: %s", path, name, strings.Replace(kind, "qos", "QOS", 1), advice))
	}
	return nil
}
