package torque

import (
	"strings"

	"github.com/batchd/batchd/pbs"
)

// Options are the letters that a command line gave, each with its last value.
type Options map[byte]string

// Has reports whether any of the letters was given.
func (o Options) Has(letters string) bool {
	for _, letter := range []byte(letters) {
		if _, given := o[letter]; given {
			return true
		}
	}
	return false
}

// Options reads the command line as GNU getopt does. In letters, a colon follows each that takes a value.
func (c *Call) Options(letters string) (options Options, operands []string, err error) {
	list, operands, err := optionList(c.Args, letters, false)
	return lastOfEach(list), operands, err
}

func lastOfEach(list []pbs.Option) Options {
	options := Options{}
	for _, o := range list {
		options[o.Flag] = o.Value
	}
	return options
}

// ignore warns of each of the letters that was given.
func (c *Call) ignore(options Options, letters, why string) {
	for _, letter := range letters {
		if options.Has(string(letter)) {
			c.Notef("warning: -%c is ignored: %s", letter, why)
		}
	}
}

// optionList leaves, with inOrder, all from the first operand on unread.
func optionList(args []string, letters string, inOrder bool) (list []pbs.Option, operands []string, err error) {
	for len(args) > 0 {
		word := args[0]
		if args = args[1:]; word == "--" {
			break
		}
		if len(word) < 2 || word[0] != '-' {
			if operands = append(operands, word); inOrder {
				break
			}
			continue
		}
		for rest := word[1:]; rest != ""; {
			o := pbs.Option{Flag: rest[0]}
			at := strings.IndexByte(letters, o.Flag)
			switch rest = rest[1:]; {
			case at < 0 || o.Flag == ':':
				return nil, nil, Usagef("%q is not an option", word)
			case !strings.HasPrefix(letters[at+1:], ":"):
			case rest != "":
				o.Value, rest = rest, ""
			// An empty range, as from a variable that is not set, must not come to mean the whole array.
			case len(args) == 0, o.Flag == 't' && args[0] == "":
				return nil, nil, Usagef("-%c needs a value", o.Flag)
			default:
				o.Value, args = args[0], args[1:]
			}
			list = append(list, o)
		}
	}
	return list, append(operands, args...), nil
}
