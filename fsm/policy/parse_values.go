package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/units"
)

// table is a table with fixed keys, made when the file first mentions it.
func table[T any](to **T, keys func(*T) []key) setting {
	return setting{keys: func() []key {
		if *to == nil {
			*to = new(T)
		}
		return keys(*to)
	}}
}

// named is a table of tables whose names the file chooses.
func named[T any](to map[string]*T, check func(string) error, keys func(*T) []key) setting {
	return setting{member: func(name string) (setting, error) {
		if to[name] == nil {
			to[name] = new(T)
		}
		return table(new(to[name]), keys), check(name)
	}}
}

// optional is a value whose zero differs from its absence.
func optional[T any](to **T, value func(*T) setting) setting {
	return setting{read: func(n *unstable.Node) error {
		*to = new(T)
		return value(*to).read(n)
	}}
}

func boolean(to *bool) setting {
	return setting{read: func(n *unstable.Node) error {
		if n.Kind != unstable.Bool {
			return errors.New("write true or false, without quotes")
		}
		*to = string(n.Data) == "true"
		return nil
	}}
}

func integer[T int64 | uint32](to *T, least, most int64) setting {
	return setting{read: func(n *unstable.Node) error {
		value, err := strconv.ParseInt(string(n.Data), 0, 64)
		if n.Kind != unstable.Integer || err != nil || value < least || value > most {
			return fmt.Errorf("write a whole number from %d to %d without quotes, or leave the key out", least, most)
		}
		*to = T(value)
		return nil
	}}
}

func text(to *string, check func(string) error) setting {
	return setting{read: func(n *unstable.Node) error {
		if n.Kind != unstable.String {
			return errors.New(`write text in "quotes"`)
		}
		*to = string(n.Data)
		return check(*to)
	}}
}

func list(to *[]string, check func(string) error) setting {
	return setting{read: func(n *unstable.Node) error {
		if n.Kind != unstable.Array {
			return errors.New(`write a list such as ["one", "two"]`)
		}
		var item string
		read := text(&item, check).read
		for items := n.Children(); items.Next(); *to = append(*to, item) {
			if err := read(items.Node()); err != nil {
				return err
			}
		}
		return nil
	}}
}

// seconds takes no bare number, which one site means as seconds and the next as hours.
func seconds(to *int64) setting {
	return setting{read: func(n *unstable.Node) error {
		duration, err := units.ParseDuration(string(n.Data))
		if n.Kind != unstable.String || err != nil || duration < time.Second {
			return errors.New(`write a duration of a second or more, such as "90m", "7d" or "48:00:00", or leave the key out`)
		}
		*to = int64(duration / time.Second)
		return nil
	}}
}

func size(to *uint64) setting {
	return setting{read: func(n *unstable.Node) (err error) {
		*to, err = units.ParseSize(string(n.Data))
		if n.Kind != unstable.String || err != nil || *to == 0 || !strings.ContainsFunc(string(n.Data), unicode.IsLetter) {
			return errors.New(`write a size above zero with its unit, such as "512M" or "4G", or leave the key out`)
		}
		return nil
	}}
}

func queueName(name string) error { return api.CheckName("the queue name", name) }

func hostName(name string) error { return api.CheckName("the host name", name) }

// word admits the name of a user or a feature.
func word(name string) error {
	odd := func(r rune) bool { return r == ' ' || r == ',' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }
	if name == "" || len(name) > api.MaxNameBytes || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%.60q is not one name: give each its own quotes, with no space or comma inside", name)
	}
	return nil
}
