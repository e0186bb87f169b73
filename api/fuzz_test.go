package api

import (
	"slices"
	"testing"
)

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"42", "42[7]", "42_7", "42[1-9:2,20]", "42[]", "42[4294967295]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseJobID(text); err == nil {
			if again, err := ParseJobID(id.String()); err != nil || again != id {
				t.Fatalf("%q is read as %v, which is read as %v: %v", text, id, again, err)
			}
		}
		if target, err := ParseTarget(text); err == nil {
			if again, err := ParseTarget(target.Text()); err != nil || again.Text() != target.Text() {
				t.Fatalf("%q is read as %v, which is read as %v: %v", text, target, again, err)
			}
		}
	})
}

func FuzzArray(f *testing.F) {
	for _, seed := range []string{"1-1000%50", "0", "5,1-3", "1-99:7,4294967295", "3-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		array, err := ParseArray(text)
		if err != nil {
			return
		}
		size := CountIndices(array.Ranges)
		if size == 0 || size > MaxArrayMembers {
			t.Fatalf("%q has %d members", text, size)
		}
		again, err := ParseArray(FormatIndexRanges(array.Ranges))
		if err != nil || CountIndices(again.Ranges) != size {
			t.Fatalf("%q is read as %v, which is read as %v: %v", text, array, again, err)
		}
		if size > 10_000 {
			return
		}
		indices := slices.Collect(Indices(array.Ranges))
		missing := func(index uint32) bool { return !HasIndex(again.Ranges, index) }
		if !slices.IsSorted(indices) || uint64(len(slices.Compact(indices))) != size || slices.ContainsFunc(indices[:size], missing) {
			t.Fatalf("%q has %d members, but yields %v", text, size, indices)
		}
	})
}

func FuzzEnvironment(f *testing.F) {
	f.Add([]byte("A=1\x00B=\x00"))
	f.Fuzz(func(t *testing.T, blob []byte) {
		env := SplitEnv(JoinEnv(SplitEnv(blob)))
		if again := SplitEnv(JoinEnv(env)); !slices.Equal(env, again) {
			t.Fatalf("%q became %q", env, again)
		}
	})
}
