package api

import (
	"errors"
	"slices"
	"testing"
)

func TestTargetsAreReadInEverySpelling(t *testing.T) {
	for text, want := range map[string]string{
		"42": "42", "42[]": "42", "42.head1.example.org": "42", "42_7": "42[7]", "42[7].head1": "42[7]",
		"42[20,1-10:2]": "42[1-9:2,20]", "42[4294967295]": "42[4294967295]",
		"": "", "-1": "", "42[": "", "42_": "", "42[3-1]": "", "42[1-5,5]": "", "42[1-5:0]": "", "42[4294967296]": "",
	} {
		got := ""
		if target, err := ParseTarget(text); err == nil {
			got = target.Text()
		}
		if got != want {
			t.Errorf("%q is read as %q, want %q", text, got, want)
		}
	}
	if _, err := ParseJobID("42[1-2]"); err == nil {
		t.Error("a range is taken for one job")
	}
}

func TestIndicesEndAtTheTopOfTheirType(t *testing.T) {
	array, err := ParseArray("4294967290-4294967295:5,0%2")
	if err != nil {
		t.Fatal(err)
	}
	if got := slices.Collect(Indices(array.Ranges)); !slices.Equal(got, []uint32{0, 4294967290, 4294967295}) || array.Size() != 3 || array.Limit != 2 {
		t.Errorf("the array is %v, with the indices %v", array, got)
	}
	if !HasIndex(array.Ranges, 4294967295) || HasIndex(array.Ranges, 4294967291) || HasIndex(array.Ranges, 1) {
		t.Error("HasIndex disagrees with Indices")
	}
	for _, text := range []string{"0-4294967295", "0-10000000", "1-3%0", "1-3%"} {
		if _, err := ParseArray(text); err == nil {
			t.Errorf("the array %s is accepted", text)
		}
	}
}

func TestOnlyKnownFormatsAreRead(t *testing.T) {
	_, newer := errors.AsType[NewerFormatError](CheckFormat("it", Format+1))
	if !newer || CheckFormat("it", 0) == nil || CheckFormat("it", Format) != nil {
		t.Error("a format is misjudged")
	}
}
