package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
)

// MatchAttributes turns the site keys of a resolved request into features where
// some node defines the key, and warns of the others.
func MatchAttributes(v *fsm.View, resources *api.Resources) (warnings []string) {
	var defined map[string]bool
	for _, c := range resources.Chunks {
		for _, attribute := range c.Attributes {
			if defined == nil {
				defined = featureKeys(v)
			}
			key, value, _ := strings.Cut(attribute, "=")
			switch feature := cmp.Or(flagFeature(key, value, defined), attribute); {
			case defined[key+"="] || feature == key:
				if !slices.Contains(c.Features, feature) {
					c.Features = slices.Concat(c.Features, []string{feature})
				}
			case len(warnings) < 10:
				warnings = append(warnings, fmt.Sprintf("no node has a feature %.100s=..., so %.200s does not limit where the job runs", key, attribute))
			}
		}
	}
	return slices.Compact(warnings)
}

// flagFeature reads PBS Pro's ib=true as the plain feature ib, if a node has that.
func flagFeature(key, value string, defined map[string]bool) string {
	if defined[key] && strings.EqualFold(value, "true") {
		return key
	}
	return ""
}

// featureKeys holds each plain feature, and "key=" for each key=value.
func featureKeys(v *fsm.View) map[string]bool {
	keys := map[string]bool{}
	for node := range v.Nodes() {
		for _, feature := range node.Facts.GetCapacity().GetFeatures() {
			if key, _, valued := strings.Cut(feature, "="); valued {
				feature = key + "="
			}
			keys[feature] = true
		}
	}
	return keys
}
