package rsh

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for words, want := range map[string]string{
		"n1 ls -l":                          "{ n1 [ls -l] false false}",
		"-x -o A=b -oC=d -p 22 -i key n1 a": "{ n1 [a] false false}",
		"-qnl alice n1 a":                   "{alice n1 [a] false true}",
		"a@b@n1 -tt -n c -n":                "{a@b n1 [c -n] true true}",
		"-t -T -- n1 -a":                    "{ n1 [-a] false false}",
		"n1 -- -a":                          "{ n1 [-a] false false}",
		"n1":                                "it needs a node and a command",
		"alice@ a":                          "the node's name is empty",
		"n1 -o":                             "-o needs a value",
		"--help":                            `"--help" is not an option of ssh`,
	} {
		line, err := parse(strings.Fields(words))
		got := fmt.Sprint(line)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", words, got, want)
		}
	}
}
