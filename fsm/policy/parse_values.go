package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pelletier/go-toml/v2/unstable"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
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
func named[T any](to *map[string]*T, check func(string) error, keys func(*T) []key) setting {
	*to = map[string]*T{}
	return setting{member: func(name string) (setting, error) {
		if (*to)[name] == nil {
			(*to)[name] = new(T)
		}
		return table(new((*to)[name]), keys), check(name)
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

// negated is a key that is true unless the file says otherwise.
func negated(to *bool) setting {
	return setting{read: func(n *unstable.Node) error {
		err := boolean(to).read(n)
		*to = !*to
		return err
	}}
}

func integer[T int64 | uint32 | uint64](to *T, least, most int64) setting {
	return setting{read: func(n *unstable.Node) error {
		value, err := strconv.ParseInt(string(n.Data), 0, 64)
		if n.Kind != unstable.Integer || err != nil || value < least || value > most {
			return fmt.Errorf("write a whole number from %d to %d without quotes, or leave the key out", least, most)
		}
		*to = T(value)
		return nil
	}}
}

func number(to *float64, least, most float64) setting {
	return setting{read: func(n *unstable.Node) (err error) {
		*to, err = strconv.ParseFloat(strings.ReplaceAll(string(n.Data), "_", ""), 64)
		if inRange := *to >= least && *to <= most; !inRange || err != nil || n.Kind != unstable.Integer && n.Kind != unstable.Float {
			return fmt.Errorf("write a number from %s to %.0f without quotes, or leave the key out", strconv.FormatFloat(least, 'f', -1, 64), most)
		}
		return nil
	}}
}

// choice is a value of an enum, by its word.
func choice[T interface {
	~int32
	protoreflect.Enum
}](to *T) setting {
	return setting{read: func(n *unstable.Node) error {
		var words []string
		for value := range T((*to).Descriptor().Values().Len()) {
			if n.Kind == unstable.String && strings.EqualFold(strings.ReplaceAll(string(n.Data), "_", "-"), Word(value)) {
				*to = value
				return nil
			}
			words = append(words, strconv.Quote(Word(value)))
		}
		return fmt.Errorf("write one of %s", strings.Join(words, ", "))
	}}
}

// Word is how the policy file spells a value of one of its enums.
func Word(value protoreflect.Enum) string {
	enum := value.Descriptor()
	known := enum.Values().ByNumber(value.Number())
	if known == nil {
		return fmt.Sprint(value.Number())
	}
	// A value's name starts with its enum's, which has a word for each capital.
	skip := 1 + len(strings.FieldsFunc(string(enum.Name()), unicode.IsLower))
	return strings.ToLower(strings.ReplaceAll(strings.SplitN(string(known.Name()), "_", skip)[skip-1], "_", "-"))
}

// orWord lets a word stand in for a value.
func orWord(value setting, word string, set func()) setting {
	read := value.read
	value.read = func(n *unstable.Node) error {
		if n.Kind == unstable.String && strings.EqualFold(string(n.Data), word) {
			set()
		} else if err := read(n); err != nil {
			return fmt.Errorf("%w, or write %q", err, word)
		}
		return nil
	}
	return value
}

func signal(to *uint32) setting {
	return setting{read: func(n *unstable.Node) (err error) {
		*to, err = units.ParseSignal(string(n.Data))
		return err
	}}
}

// moment is a date or a time of day, in quotes or in TOML's own notation.
func moment(to *string, check func(string) error) setting {
	return setting{read: func(n *unstable.Node) error {
		*to = string(n.Data)
		return check(*to)
	}}
}

// commaList is text with commas in it, or a list of such texts.
func commaList(to *[]string, check func(string) error) setting {
	return setting{read: func(n *unstable.Node) error {
		if n.Kind == unstable.Array {
			return list(to, check).read(n)
		}
		*to = []string{""}
		return text(&(*to)[0], check).read(n)
	}}
}

// readable checks text by parsing it.
func readable[T any](parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		_, err := parse(text)
		return err
	}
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
func seconds(to *int64) setting { return secondsFrom(to, time.Second, "a second") }

func secondsFrom(to *int64, least time.Duration, word string) setting {
	return setting{read: func(n *unstable.Node) error {
		duration, err := units.ParseDuration(string(n.Data))
		if n.Kind != unstable.String || err != nil || duration < least {
			return fmt.Errorf(`write a duration of %s or more, such as "90m", "7d" or "48:00:00", or leave the key out`, word)
		}
		*to = int64(duration / time.Second)
		return nil
	}}
}

func lostAfter(to *int64) setting {
	return setting{read: func(n *unstable.Node) error {
		if n.Kind == unstable.String && strings.EqualFold(string(n.Data), "never") {
			*to = 0
		} else if seconds(to).read(n) != nil || *to < int64(lease.MinLostAfter/time.Second) {
			return fmt.Errorf(`write a duration of %v or more, such as "5m", or "never"`, lease.MinLostAfter)
		}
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

func qosName(name string) error { return api.CheckName("the QOS name", name) }

func reservationName(name string) error { return api.CheckName("the reservation name", name) }

// groupName admits spaces inside, as in a directory's "domain users".
func groupName(name string) error {
	if strings.TrimSpace(name) == name && word(strings.ReplaceAll(name, " ", "_")) == nil {
		return nil
	}
	return word(name)
}

// accessEntry admits name, +name, -name, + and -.
func accessEntry(check func(string) error) func(string) error {
	return func(entry string) error {
		name := strings.TrimLeft(entry, "+-")
		switch {
		case name == anyone || len(entry)-len(name) > 1:
			return fmt.Errorf(`%.60q is not an entry: write "name" to admit, "-name" to refuse, and "+" or "-" for everyone else`, entry)
		case name == "" && entry != "":
			return nil
		}
		return check(name)
	}
}

func hostName(name string) error { return api.CheckName("the host name", name) }

// word admits the name of a user, group, account or feature.
func word(name string) error {
	odd := func(r rune) bool { return r == ' ' || r == ',' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }
	if name == "" || len(name) > api.MaxNameBytes || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%.60q is not one name: give each its own quotes, with no space or comma inside", name)
	}
	return nil
}
