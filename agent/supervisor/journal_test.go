package supervisor

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/batchd/batchd/api"
)

func openTestJournal(t testing.TB, dir string) *journal {
	t.Helper()
	home, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer home.Close()
	j, err := openJournal(home)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeFiles(j.files[0].(diskFile).File, j.files[1].(diskFile).File) })
	return j
}

func TestJournalKeepsAllButATornTail(t *testing.T) {
	seeds := rapid.SliceOfN(rapid.IntRange(0, 9999), 300, 300)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, want := t.TempDir(), map[uint64]int{}
	for seed := range 20 {
		j := openTestJournal(t, dir)
		got := map[uint64]int{}
		for placement, part := range j.parts {
			got[placement] = len(part.Note)
		}
		if !maps.Equal(got, want) {
			t.Fatalf("round %d: the journal has %v, want %v", seed, got, want)
		}
		check(j.begin(&api.Footprint{}, nil))
		steps := seeds.Example(seed)
		for _, n := range steps {
			if placement := uint64(n % 7); n%5 == 0 {
				check(j.forget(placement))
				delete(want, placement)
			} else {
				check(j.put(&api.PartState{Report: &api.Report{Placement: placement}, Note: make([]byte, n)}))
				want[placement] = n
			}
		}
		// The last write, a record or a snapshot, loses one byte.
		generation, start := j.generation, j.offset
		check(j.put(&api.PartState{Report: &api.Report{Placement: 99}, Note: make([]byte, 1+seed%2*(minJournalBytes-80000))}))
		if j.generation != generation {
			start = 0
		}
		file, at, torn := j.files[j.generation%2].(diskFile), start+int64(steps[0])%(j.offset-start), []byte{0}
		if at-start < 8 {
			at = j.offset - 1
		}
		_, err := file.ReadAt(torn, at)
		check(err)
		_, err = file.WriteAt([]byte{^torn[0]}, at)
		check(err)
	}
}

func TestJournalOfANewerFormatIsRefused(t *testing.T) {
	body := appendMessage(nil, &api.SupervisorRecord{Format: api.Format + 1})
	frame := binary.LittleEndian.AppendUint64(nil, uint64(len(body)))
	frame = append(binary.LittleEndian.AppendUint32(frame, crc32.ChecksumIEEE(body)), body...)
	if err := new(journal).replay("journal.0", frame); err == nil || !strings.Contains(err.Error(), "run a newer batchd") {
		t.Errorf("error: %v", err)
	}
}

func TestJournalTellsDamageFromATornTail(t *testing.T) {
	for _, generations := range []int{1, 2, 3} {
		// The snapshot and three records are synced one by one. A power cut may keep the fifth record and lose the fourth.
		for spoilt := range 6 {
			dir := t.TempDir()
			j := openTestJournal(t, dir)
			for range generations {
				_ = j.begin(&api.Footprint{}, nil)
			}
			var ends []int64
			for i := range uint64(5) {
				ends = append(ends, j.offset)
				if _ = j.put(&api.PartState{Report: &api.Report{Placement: i}}); i < 3 {
					_ = j.sync()
				}
			}
			file := j.files[j.generation%2]
			if _, err := file.WriteAt([]byte{0xff}, append(ends, j.offset)[spoilt]-1); err != nil {
				t.Fatal(err)
			}
			found := openTestJournal(t, dir)
			if damaged := found.damage != nil && strings.Contains(found.damage.Error(), file.Name()); damaged != (spoilt < 4) || !damaged && len(found.parts) != spoilt-1 {
				t.Errorf("with record %d of generation %d spoilt: %v, and %d parts", spoilt, generations, found.damage, len(found.parts))
			}
		}
	}
}
