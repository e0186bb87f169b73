package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// The binary is built once for each process, in a directory that every user can read.
var (
	buildOnce sync.Once
	binDir    string
	errBuild  error
)

// Binary gives the path of batchd, built from this checkout. Its links, such as qsub, are beside it.
func Binary(t T) string {
	t.Helper()
	buildOnce.Do(func() { errBuild = build() })
	if errBuild != nil {
		t.Fatalf("build batchd: %v", errBuild)
	}
	return filepath.Join(binDir, "batchd")
}

// RemoveBinary deletes what Binary built. Call it when the last cluster is gone, as from TestMain.
func RemoveBinary() { _ = os.RemoveAll(binDir) }

// ModuleRoot gives the top directory of this checkout.
func ModuleRoot() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
}

func build() error {
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	// go test reuses a result until a directory that the test listed changes, and cannot see what a child reads.
	err = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
	if err != nil {
		return err
	}
	if binDir, err = publicTempDir("batchd-bin"); err != nil {
		return err
	}
	binary := filepath.Join(binDir, "batchd")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./cmd/batchd")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if out, err := exec.Command(binary, "links", binDir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return os.Chmod(binary, 0o755)
}

// publicTempDir ignores TMPDIR, which may be closed to other users or too long for a socket's path.
func publicTempDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/tmp", prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
