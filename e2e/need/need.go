// Package need lets a test ask for more than Go: root, or a program. Without it
// the test skips, unless BATCHD_TEST_ALL is set, as in CI, where it fails.
package need

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Missing ends a test that lacks something, giving the reason.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("BATCHD_TEST_ALL") != "" {
		t.Fatalf("BATCHD_TEST_ALL is set, but this test %s", reason)
	}
	t.Skip(reason)
}

// Root ends the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root")
	}
}

// Program gives the path of a program, or ends the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, fmt.Sprintf("needs the program %s", name))
	}
	return path
}
