// Package account looks up this host's users and groups through getent and id,
// because os/user without cgo misses LDAP and SSSD. Answers are cached briefly.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	cacheFor      = 30 * time.Second
	lookupTimeout = 10 * time.Second
	firstUserUID  = 1000
)

// ErrUnknown means that the host has no such user or group.
var ErrUnknown = errors.New("not known on this host")

// User is an account. Its fields must not be changed.
type User struct {
	Name     string
	UID, GID uint32
	// Groups holds every group of the user's, GID included.
	Groups      []uint32
	Home, Shell string
}

// IsSystem reports whether a uid is root's or a system account's.
func IsSystem(uid uint32) bool { return uid < firstUserUID }

// ByUID finds a user by number.
func ByUID(uid uint32) (*User, error) {
	return users.get(strconv.FormatUint(uint64(uid), 10), findUser)
}

// ByName finds the user of exactly that name: getent would also take a number, or another letter case.
func ByName(name string) (*User, error) {
	user, err := users.get(name, findUser)
	if err == nil && user.Name != name {
		return nil, fmt.Errorf("user %q is %w", name, ErrUnknown)
	}
	return user, err
}

// GroupID finds a group's number.
func GroupID(name string) (uint32, error) {
	return groups.get(name, func(name string) (uint32, error) {
		fields, err := getent("group", name, 4)
		if err != nil {
			return 0, fmt.Errorf("group %q is %w", name, err)
		}
		return parseID(fields[2])
	})
}

func findUser(key string) (*User, error) {
	fields, err := getent("passwd", key, 7)
	if errors.Is(err, ErrUnknown) && key == strconv.Itoa(os.Geteuid()) {
		// Containers run under a uid that has no entry. It goes by its number.
		gid := uint32(os.Getegid())
		return &User{Name: key, UID: uint32(os.Geteuid()), GID: gid, Groups: []uint32{gid}, Home: os.Getenv("HOME"), Shell: "/bin/sh"}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("user %q is %w", key, err)
	}
	memberships, err := run("id", "-G", "--", fields[0])
	if err != nil {
		return nil, fmt.Errorf("list the groups of %q: %w", key, err)
	}
	var ids []uint32
	for _, text := range append([]string{fields[2], fields[3]}, strings.Fields(memberships)...) {
		id, err := parseID(text)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", key, err)
		}
		ids = append(ids, id)
	}
	user := &User{Name: fields[0], UID: ids[0], GID: ids[1], Groups: ids[2:], Home: fields[5], Shell: fields[6]}
	if user.Shell == "" {
		user.Shell = "/bin/sh"
	}
	return user, nil
}

func getent(database, key string, fieldCount int) ([]string, error) {
	out, err := run("getent", "--", database, key)
	if isNotFound(err) {
		return nil, ErrUnknown
	}
	if err != nil {
		return nil, fmt.Errorf("not readable: getent %s: %w", database, err)
	}
	fields := strings.Split(strings.TrimSuffix(out, "\n"), ":")
	if len(fields) != fieldCount {
		return nil, fmt.Errorf("not readable: getent %s gave %q", database, out)
	}
	return fields, nil
}

// isNotFound reports whether getent lacked one of the keys.
func isNotFound(err error) bool {
	const notFound = 2
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == notFound
}

func run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "/usr/bin/"+program, args...).Output()
	return string(out), err
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}

var (
	users  cache[*User]
	groups cache[uint32]
)

// cache remembers what was found, and lets callers of one key share a lookup.
type cache[V any] struct {
	entries sync.Map
	flight  singleflight.Group
}

type entry[V any] struct {
	value V
	at    time.Time
}

func (c *cache[V]) get(key string, find func(string) (V, error)) (V, error) {
	if e, ok := c.entries.Load(key); ok && time.Since(e.(entry[V]).at) < cacheFor {
		return e.(entry[V]).value, nil
	}
	value, err, _ := c.flight.Do(key, func() (any, error) {
		value, err := find(key)
		if err == nil {
			c.entries.Store(key, entry[V]{value, time.Now()})
		}
		return value, err
	})
	return value.(V), err
}
