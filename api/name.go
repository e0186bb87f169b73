package api

import (
	"fmt"
	"strings"
)

// maxLabelBytes is the longest name that fits in gossip and in a certificate.
const maxLabelBytes = 128

// CheckName verifies the name of a node, server or queue. what says which, for the error.
func CheckName(what, name string) error {
	odd := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	if name == "" || len(name) > maxLabelBytes || strings.ContainsFunc(name, odd) || name[0] == '-' || name[0] == '.' {
		return fmt.Errorf("%s %.200q must be 1 to %d letters, digits, dots, hyphens and underscores, and not start with a dot or hyphen", what, name, maxLabelBytes)
	}
	return nil
}
