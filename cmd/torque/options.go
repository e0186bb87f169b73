package torque

import (
	"strings"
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
	return parseOptions(c.Args, letters, false)
}

// parseOptions leaves, with inOrder, all from the first operand on unread.
func parseOptions(args []string, letters string, inOrder bool) (options Options, operands []string, err error) {
	options = Options{}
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
			letter := rest[0]
			at := strings.IndexByte(letters, letter)
			switch rest = rest[1:]; {
			case at < 0 || letter == ':':
				return nil, nil, Usagef("%q is not an option", word)
			case !strings.HasPrefix(letters[at+1:], ":"):
				options[letter] = ""
			case rest != "":
				options[letter], rest = rest, ""
			case len(args) == 0:
				return nil, nil, Usagef("-%c needs a value", letter)
			default:
				options[letter], args = args[0], args[1:]
			}
		}
	}
	return options, append(operands, args...), nil
}
