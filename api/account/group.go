package account

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

var groupNames cache[string]

// GroupName is a group's name, or else its number.
func GroupName(gid uint32) string {
	name, _ := groupNames.get(strconv.FormatUint(uint64(gid), 10), func(number string) (string, error) {
		fields, err := getent("group", number, 4)
		if err != nil {
			return number, err
		}
		return fields[0], nil
	})
	return name
}

var memberships cache[string]

// GroupNames lists a user's groups, the primary one first, joined by colons. A group with no name goes by its number.
func (u *User) GroupNames() (string, error) {
	numbers := []string{strconv.FormatUint(uint64(u.GID), 10)}
	for _, gid := range u.Groups {
		if gid != u.GID {
			numbers = append(numbers, strconv.FormatUint(uint64(gid), 10))
		}
	}
	return memberships.get(strings.Join(numbers, ":"), func(string) (string, error) {
		// Unlike id -Gn, getent keeps apart names that have spaces.
		out, err := run("getent", append([]string{"--", "group"}, numbers...)...)
		if err != nil && !isNotFound(err) {
			return "", fmt.Errorf("name the groups of %q: %w", u.Name, err)
		}
		known := map[string]string{}
		for line := range strings.Lines(out) {
			if fields := strings.SplitN(line, ":", 4); len(fields) == 4 {
				known[fields[2]] = fields[0]
			}
		}
		for i, number := range numbers {
			numbers[i] = cmp.Or(known[number], number)
		}
		return strings.Join(numbers, ":"), nil
	})
}
