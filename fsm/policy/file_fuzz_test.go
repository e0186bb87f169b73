package policy

import (
	"testing"

	"google.golang.org/protobuf/proto"
)

// FuzzFile holds the editor to the parser: a policy that is read for editing and written again means the same.
func FuzzFile(f *testing.F) {
	f.Add(samplePolicy)
	f.Add("queue.a = { max = { nodes = 2 } } # one\nqueue.\"b\".priority = 1")
	f.Fuzz(func(t *testing.T, text string) {
		before, err := Parse(text)
		if err != nil {
			return
		}
		file, err := ReadFile(before.Text)
		if err != nil {
			t.Fatalf("a policy cannot be edited: %v", err)
		}
		after, err := Parse(file.String())
		if err != nil {
			t.Fatalf("%q was written, which is refused: %v", file, err)
		}
		if after.Text = before.Text; !proto.Equal(before, after) {
			t.Fatalf("%q was written, which means something else", file)
		}
	})
}
