package qmgr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batchd/batchd/api/units"
)

// codec turns an attribute's values into a key's, and back.
type codec struct {
	// read gives nothing for a value that means the same as leaving the key out.
	read func(values []string) ([]string, error)
	// write gives nothing for a value that Torque cannot say.
	write  func(items []string) []string
	isList bool
}

// single is the codec of an attribute with one value. Its functions give "" for nothing.
func single(read func(string) (string, error), write func(string) string) codec {
	return codec{
		read: func(values []string) ([]string, error) {
			if len(values) != 1 {
				return nil, errors.New("it takes one value")
			}
			item, err := read(values[0])
			return without([]string{item}, ""), err
		},
		write: func(items []string) []string { return without([]string{write(strings.Join(items, ","))}, "") },
	}
}

func word() codec {
	return single(func(value string) (string, error) { return value, nil }, func(item string) string { return item })
}

func readInteger(value string) (string, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return "", errors.New("write a whole number")
	}
	return strconv.FormatInt(n, 10), nil
}

// writeInteger reads TOML's notations, such as 5_000.
func writeInteger(item string) string {
	if n, err := strconv.ParseInt(item, 0, 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	return ""
}

func integer() codec { return single(readInteger, writeInteger) }

// limit is a number of which zero means no limit.
func limit() codec {
	unlessZero := func(text string) string { return strings.TrimPrefix(text, "0") }
	return single(func(value string) (string, error) {
		item, err := readInteger(value)
		return unlessZero(item), err
	}, func(item string) string { return unlessZero(writeInteger(item)) })
}

// Truth reads True or False in any of their spellings.
func Truth(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("write True or False")
}

func writeTruth(on bool) string {
	if on {
		return "True"
	}
	return "False"
}

// truth leaves out the value that is the key's default.
func truth(usual bool) codec {
	return single(func(value string) (string, error) {
		on, err := Truth(value)
		if on == usual {
			return "", err
		}
		return strconv.FormatBool(on), err
	}, func(item string) string { return writeTruth(item == "true") })
}

func size() codec {
	read := func(value string) (string, error) {
		bytes, err := units.ParseSize(value)
		if bytes == 0 {
			return "", err
		}
		return units.ExactSize(bytes), err
	}
	return single(read, func(item string) string { value, _ := read(item); return value })
}

func duration() codec {
	return single(func(value string) (string, error) {
		d, err := units.ParseDuration(value)
		if d < time.Second {
			return "", err
		}
		return units.FormatDuration(d.Truncate(time.Second)), err
	}, func(item string) string {
		d, _ := units.ParseDuration(item)
		return fmt.Sprintf("%02d:%02d:%02d", d/time.Hour, d/time.Minute%60, d/time.Second%60)
	})
}

// seconds is a duration that Torque writes as a bare number, and that may be zero.
func seconds() codec {
	return single(func(value string) (string, error) {
		d, err := units.ParseDuration(value)
		return units.FormatDuration(d), err
	}, func(item string) string {
		d, _ := units.ParseDuration(item)
		return fmt.Sprint(int64(d / time.Second))
	})
}

// features are joined by colons. A count or a ppn among them is no feature, and Maui passes over it too.
func features() codec {
	read := func(values []string) ([]string, error) {
		return Union(nil, slices.DeleteFunc(strings.Split(strings.Join(values, ":"), ":"), func(part string) bool {
			return strings.Trim(part, "0123456789") == "" || strings.HasPrefix(part, "ppn=") || strings.HasPrefix(part, "gpus=")
		})...), nil
	}
	return codec{isList: true, read: read, write: func(items []string) []string {
		if back, _ := read(items); len(items) > 0 && slices.Equal(back, items) {
			return []string{strings.Join(items, ":")}
		}
		return nil
	}}
}

// destinations are taken to be this server's, whatever server they name.
func destinations() codec {
	return codec{isList: true, write: slices.Clone[[]string], read: func(values []string) (names []string, _ error) {
		for _, value := range values {
			name, _ := cutHost(value)
			names = append(names, name)
		}
		return Union(nil, names...), nil
	}}
}

// cutHost parts user@host at the last @, since a user's own name may have one.
func cutHost(entry string) (name, host string) {
	if at := strings.LastIndexByte(entry, '@'); at >= 0 {
		return entry[:at], entry[at+1:]
	}
	return entry, ""
}

func withAnyHost(names []string) (entries []string) {
	for _, name := range names {
		if strings.Contains(name, "@") {
			name += "@*"
		}
		entries = append(entries, name)
	}
	return entries
}

// operators leaves out root@host, since root on a server needs no entry.
func operators() codec {
	return codec{isList: true, write: withAnyHost, read: func(values []string) (names []string, _ error) {
		for _, value := range values {
			switch name, host := cutHost(strings.TrimPrefix(value, "+")); {
			case name == "" || strings.Contains(name, "*") || name[0] == '-':
				return nil, Unsupported.Because("operators are named one by one")
			case name != "root" || host == "":
				names = append(names, name)
			}
		}
		return Union(nil, names...), nil
	}}
}

// accessList moves a lone + or - to the end: for Torque it is the default wherever it stands, and for the policy the first match decides.
func accessList(hasHosts bool) codec {
	read := func(values []string) (entries []string, _ error) {
		others := ""
		for _, entry := range values {
			if hasHosts {
				entry, _ = cutHost(entry)
			}
			if name := strings.TrimLeft(entry, "+-"); name == "" || name == "*" {
				others = (strings.TrimSuffix(entry, "*") + "+")[:1]
			} else {
				entries = append(entries, entry)
			}
		}
		if others == "+" || others == "-" && entries == nil {
			entries = append(entries, others)
		}
		return Union(nil, entries...), nil
	}
	return codec{isList: true, read: read, write: func(items []string) []string {
		values := items
		if hasHosts {
			values = withAnyHost(items)
		}
		if back, _ := read(values); !slices.Equal(back, items) {
			return nil
		}
		return values
	}}
}
