package account

import "strconv"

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
