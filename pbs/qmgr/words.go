package qmgr

import (
	"slices"
	"strings"
)

const blanks = " \t"

// cut parts text at its first separator outside quotes and brackets, and trims both sides.
func cut(text, separators string) (before, after string, found bool) {
	text = strings.TrimSpace(text)
	var closing byte
	for i := range len(text) {
		switch char := text[i]; {
		case closing != 0:
			if char == closing {
				closing = 0
			}
		case strings.IndexByte(separators, char) >= 0:
			return strings.TrimSpace(text[:i]), strings.TrimSpace(text[i+1:]), true
		case char == '"' || char == '\'':
			closing = char
		case char == '[':
			closing = ']'
		}
	}
	return text, "", false
}

func split(text, separators string) (fields []string) {
	for more := true; more; {
		var field string
		field, text, more = cut(text, separators)
		fields = append(fields, field)
	}
	return fields
}

// unquote drops the quotation marks, as a shell does.
func unquote(text string) string {
	var plain strings.Builder
	for {
		at := strings.IndexAny(text, `"'`)
		if at < 0 {
			return plain.String() + text
		}
		inside, rest, _ := strings.Cut(text[at+1:], text[at:at+1])
		plain.WriteString(text[:at] + inside)
		text = rest
	}
}

// quote writes text so that it is read back as one word. special is what else would end it.
func quote(text, special string) string {
	if text != "" && !strings.ContainsAny(text, blanks+`,;#"'[\=`+special) && (special == "" || !strings.HasSuffix(text, "-") && !strings.HasSuffix(text, "+")) {
		return text
	}
	return `"` + strings.ReplaceAll(text, `"`, `"'"'"`) + `"`
}

// Values splits a value at the commas that are not in a range of names.
func Values(text string) (values []string) {
	start, inside := 0, false
	for i, char := range text + "," {
		if inside = char == '[' || inside && char != ']'; char == ',' && (!inside || i == len(text)) {
			values, start = append(values, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// Union adds to a list what it lacks of some more.
func Union(list []string, more ...string) []string {
	list = slices.Clip(list)
	has := make(map[string]bool, len(list))
	for _, item := range list {
		has[item] = true
	}
	for _, item := range more {
		if !has[item] {
			has[item], list = true, append(list, item)
		}
	}
	return list
}

func without(list []string, some ...string) []string {
	gone := make(map[string]bool, len(some))
	for _, item := range some {
		gone[item] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return gone[item] })
}
