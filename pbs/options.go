package pbs

import (
	"fmt"
	"strings"
)

const (
	switchFlags = "fhInVxXz"
	valueFlags  = "aAbcCdDeFijJkKlLmMNopPqrRStTuvwW"
	// listFlags take values that splitList reads.
	listFlags = "lvW"
)

// Option is one of qsub's options, from a directive or a command line.
type Option struct {
	Flag  byte
	Value string
	// Origin names the line of a directive. It is empty on a command line.
	Origin string
}

func (o Option) String() string {
	if strings.IndexByte(switchFlags, o.Flag) >= 0 {
		return "-" + string(o.Flag)
	}
	return "-" + string(o.Flag) + " " + show(o.Value)
}

// ParseOptions reads qsub's command line, in which options and operands may mix until a "--".
func ParseOptions(args []string) (options []Option, operands []string, err error) {
	words := make([]word, len(args))
	for i, arg := range args {
		words[i] = word{text: arg, list: arg}
	}
	return parseWords("", words)
}

func parseWords(origin string, words []word) (options []Option, operands []string, err error) {
	ended := false
	for len(words) > 0 {
		w := words[0]
		words = words[1:]
		if w.text == "--" && !ended {
			ended = true
			continue
		}
		if ended || len(w.text) < 2 || w.text[0] != '-' {
			operands = append(operands, w.text)
			continue
		}
		for i := 1; i < len(w.text); i++ {
			flag := w.text[i]
			if strings.IndexByte(switchFlags, flag) >= 0 {
				options = append(options, Option{Flag: flag, Origin: origin})
				continue
			}
			var value word
			switch {
			case strings.IndexByte(valueFlags, flag) < 0:
				return nil, nil, errorAt(origin, fmt.Errorf("%s is not a qsub option: correct or remove it", show(w.text)))
			case i+1 < len(w.text):
				value = word{text: strings.TrimPrefix(w.text[i+1:], "="), list: strings.TrimPrefix(w.list[i+1:], "=")}
			case len(words) == 0 || flag != 'F' && looksLikeOption(words[0].text):
				return nil, nil, errorAt(origin, fmt.Errorf("-%c needs a value", flag))
			default:
				value, words = words[0], words[1:]
			}
			if strings.IndexByte(listFlags, flag) >= 0 {
				value.text = value.list
			}
			options = append(options, Option{flag, value.text, origin})
			break
		}
	}
	return options, operands, nil
}

func looksLikeOption(text string) bool {
	return len(text) == 2 && text[0] == '-' && strings.IndexByte(switchFlags+valueFlags, text[1]) >= 0
}
