package sim

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

// TestArchiveLogs holds the example EASY policy to the figures of a separate simulator, and the default policy to its promise.
func TestArchiveLogs(t *testing.T) {
	dir := os.Getenv("BATCHD_TEST_TRACES")
	if dir == "" {
		t.Skip("needs BATCHD_TEST_TRACES, a directory with three logs of the Parallel Workloads Archive: see docs/simulate.md")
	}
	logs := []struct {
		name                          string
		jobs                          int
		slowdown, meanHours, maxHours float64
	}{
		{"KTH-SP2-1996-2.1-cln", 28_467, 92.7, 1.90, 72.8},
		{"CTC-SP2-1996-3.1-cln", 77_199, 48.8, 3.87, 84.4},
		{"HPC2N-2002-2.2-cln", 202_871, 89.0, 3.00, 323.1},
	}
	slowdown, longest := 1.0, 1.0
	for _, log := range logs {
		w := read(string(must(os.ReadFile(filepath.Join(dir, log.name+".swf.gz")))))
		easy, usual := run(w, example("easy")), run(w, "")
		if easy.Jobs != log.jobs || usual.Jobs != log.jobs {
			t.Errorf("%s: %d and %d jobs ran, want %d", log.name, easy.Jobs, usual.Jobs, log.jobs)
		}
		wantNear(t, log.name+": EASY's slowdown", easy.MeanSlowdown, log.slowdown, 0.01)
		wantNear(t, log.name+": EASY's mean wait", easy.MeanWait.Hours(), log.meanHours, 0.01)
		wantNear(t, log.name+": EASY's longest wait", easy.MaxWait().Hours(), log.maxHours, 0.01)
		t.Logf("%s: slowdown %.1f and %.1f, mean wait %.2f and %.2f h, longest %.1f and %.1f h", log.name,
			easy.MeanSlowdown, usual.MeanSlowdown, easy.MeanWait.Hours(), usual.MeanWait.Hours(), easy.MaxWait().Hours(), usual.MaxWait().Hours())
		slowdown *= math.Pow(usual.MeanSlowdown/easy.MeanSlowdown, 1/float64(len(logs)))
		longest *= math.Pow(usual.MaxWait().Hours()/easy.MaxWait().Hours(), 1/float64(len(logs)))
	}
	t.Logf("the default has %.2f times EASY's slowdown, and %.2f times its longest wait", slowdown, longest)
	if slowdown > 0.5 || longest > 1.5 {
		t.Error("want at most 0.5 and 1.5")
	}
}
