package agent

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestHysteresis(t *testing.T) {
	var h hysteresis
	for _, s := range []struct {
		ms            int64
		trouble, busy string
		dueMs         int64
	}{
		{0, "", "", 0},
		{100, "hot", "hot", 0},
		{200, "", "hot", 1200},
		{1100, "cold", "cold", 0},
		{1150, "", "cold", 2150},
		{2149, "", "cold", 2150},
		{2150, "", "", 0},
		// Each relapse doubles the calm spell.
		{3000, "hot", "hot", 0},
		{3000, "", "hot", 5000},
		{5000, "", "", 0},
		{6000, "hot", "hot", 0},
		{6000, "", "hot", 10_000},
		{10_000, "", "", 0},
		// A long healthy stretch is forgiven.
		{50_000, "hot", "hot", 0},
		{50_000, "", "hot", 51_000},
	} {
		busy, due := h.observe(time.UnixMilli(s.ms), s.trouble)
		if busy != s.busy || max(due.UnixMilli(), 0) != s.dueMs {
			t.Fatalf("%+v gave %q until %d", s, busy, due.UnixMilli())
		}
	}
}

func TestThresholds(t *testing.T) {
	disk := func(sizeMiB, freeMiB, inodes, freeInodes uint64) string {
		return diskTrouble("/d", &syscall.Statfs_t{Frsize: mebibyte, Blocks: sizeMiB, Bavail: freeMiB, Files: inodes, Ffree: freeInodes})
	}
	for name, trouble := range map[string]string{
		"small machine":        memoryTrouble(512*mebibyte, 40*mebibyte),
		"full large machine":   memoryTrouble(1<<40, 1<<30),
		"nearly full big disk": disk(10<<20, 500, 1000, 500),
		"small disk":           disk(16, 8, 0, 0),
		"disk of no size":      disk(0, 0, 0, 0),
		"rising load":          loadTrouble(8, 8.5, 7, false),
		"fallen load":          loadTrouble(6.9, 8.5, 7, true),
	} {
		if trouble != "" {
			t.Errorf("%s is busy: %s", name, trouble)
		}
	}
	for name, trouble := range map[string]string{
		"exhausted memory": memoryTrouble(64<<30, 100*mebibyte),
		"full disk":        disk(10<<20, 10, 1000, 500),
		"no inodes":        disk(1000, 500, 1000, 0),
		"high load":        loadTrouble(8.6, 8.5, 7, false),
		"falling load":     loadTrouble(8, 8.5, 7, true),
	} {
		if trouble == "" {
			t.Errorf("%s is not busy", name)
		}
	}
	if total, available := readMemory(); available == 0 || available > total {
		t.Errorf("this machine has %d of %d bytes", available, total)
	}
}

func TestHealthCheckGivesItsFirstLine(t *testing.T) {
	for check, want := range map[string]string{
		"echo fine": "",
		"exit 3":    "the health check exited with status 3",
		`printf '\n  disk\033[1m\tbad\r\nmore\n' >&2; false`: "disk [1m bad",
		"yes | tr -d '\\n' | head -c 1000000; false":         strings.Repeat("y", maxLineBytes),
	} {
		if got := runHealthCheck(t.Context(), check, time.Minute); got != want {
			t.Errorf("%s gave %q, want %q", check, got, want)
		}
	}
}

func TestHungHealthCheckIsKilledWithItsChildren(t *testing.T) {
	lock := filepath.Join(t.TempDir(), "lock")
	got := runHealthCheck(t.Context(), "exec 9>"+lock+"; flock 9; sleep 600 & wait", 300*time.Millisecond)
	if !strings.Contains(got, "hung") {
		t.Fatalf("got %q", got)
	}
	file, err := os.Create(lock)
	must(t, err)
	defer file.Close()
	eventually(t, "the child's death", func() bool { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil })
}
