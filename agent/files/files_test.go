package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/e2e/need"
)

func TestMain(m *testing.M) {
	if os.Args[0] == Program {
		os.Exit(Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// home gives the test's own user a new home with these files.
func home(t *testing.T, files map[string]string) (Host, string) {
	user := *must(account.ByUID(uint32(os.Geteuid())))
	user.Home = t.TempDir()
	for name, text := range files {
		path := filepath.Join(user.Home, name)
		must(0, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o640)))
	}
	return Local(&user, ""), user.Home
}

func read(t *testing.T, files Host, path string) (string, error) {
	var out strings.Builder
	err := files.Read(t.Context(), &api.ReadFileRequest{Path: path}, &out)
	return out.String(), err
}

func text(data string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, data)
		return err
	}
}

func TestResumedAppendWritesEachByteOnce(t *testing.T) {
	data := strings.Repeat("0123456789", 20_000)
	for name, c := range map[string]struct{ found, want string }{
		"nothing":        {"", data},
		"a part":         {data[:70_001], data},
		"all":            {data, data},
		"all, then more": {data + "other", data + "other"},
		"another's":      {"other", "other" + data},
		"a part, broken": {data[:70_001] + "other", data[:70_001] + "other" + data},
	} {
		files, _ := home(t, map[string]string{"out": "old" + c.found})
		must(0, files.Write(t.Context(), &api.FileTarget{Path: "out", ResumeAt: new(int64(len("old")))}, text(data)))
		if got := must(read(t, files, "out")); got != "old"+c.want {
			t.Errorf("after %s the file has %d bytes, want %d", name, len(got), len("old"+c.want))
		}
	}
}

func TestFailuresGiveTheirCause(t *testing.T) {
	files, dir := home(t, nil)
	must(0, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for path, want := range map[string]string{"no/out": "no such file", "pipe": "pipe", "/dev/zero": "not a regular file"} {
		err := files.Write(t.Context(), &api.FileTarget{Path: path}, text(strings.Repeat("x", 1<<20)))
		if err == nil || !strings.Contains(client.Message(err), want) || Transient(err) {
			t.Errorf("writing %s gave %v", path, err)
		}
	}
	for _, endless := range []string{"pipe", "/dev/zero"} {
		if got, err := read(t, files, endless); got != "" || err != nil {
			t.Errorf("reading %s gave %d bytes, %v", endless, len(got), err)
		}
	}
}

func TestStuckChildStallsOnlyItsCall(t *testing.T) {
	files, dir := home(t, map[string]string{"out": ""})
	locked := must(os.Open(filepath.Join(dir, "out")))
	defer locked.Close()
	must(0, syscall.Flock(int(locked.Fd()), syscall.LOCK_EX))
	ctx, cancel := context.WithCancel(t.Context())
	err := files.Write(ctx, &api.FileTarget{Path: "out"}, func(io.Writer) error {
		defer cancel()
		return files.Write(t.Context(), &api.FileTarget{Path: "other", Mode: 0o600}, text("fine"))
	})
	if !errors.Is(err, context.Canceled) || must(read(t, files, "other")) != "fine" {
		t.Fatalf("got %v", err)
	}
}

func TestCopyActsLikeCp(t *testing.T) {
	for _, c := range []struct{ source, target, appears string }{
		{"a.txt", "new", "new"},
		{"a.txt", "a.txt", "a.txt"},
		{"a.txt", "into", "into/a.txt"},
		{"*.txt", "into/", "into/a.txt"},
		{"tree", "into", "into/tree/deep/a"},
		{"tree/", "into/tree", "into/tree/deep/a"},
		{"tree", "tree", "tree/deep/a"},
		{"*.txt", "new", ""},
		{"a.txt", "absent/", ""},
		{"absent", "new", ""},
		{"a.txt", "/dev/null", ""},
	} {
		files, dir := home(t, map[string]string{"a.txt": "a", "b.txt": "b", "tree/deep/a": "a", "into/x": ""})
		must(0, os.Symlink("deep", filepath.Join(dir, "tree/link")))
		for range 2 {
			err := Copy(t.Context(), files, &api.ReadFileRequest{Path: c.source, Archive: true}, files, &api.FileTarget{Path: c.target, Archive: true})
			if (err == nil) != (c.appears != "") {
				t.Fatalf("%+v gave %v", c, err)
			}
		}
		if c.appears == "" {
			continue
		}
		if got := must(read(t, files, c.appears)); got != "a" || must(os.Stat(filepath.Join(dir, c.appears))).Mode() != 0o640 {
			t.Errorf("%+v made a file with %q", c, got)
		}
		if _, err := os.Stat(filepath.Join(dir, "into/tree/tree")); err == nil {
			t.Errorf("%+v nested the directory", c)
		}
	}
}

func TestUserGetsOnlyTheirOwnFiles(t *testing.T) {
	need.Root(t)
	_, dir := home(t, map[string]string{"secret": "secret", "spool/theirs": "theirs", "spool/own": "own"})
	nobody := *must(account.ByName("nobody"))
	nobody.Home = dir
	must(0, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Chmod(dir+"/spool", 0o700),
		os.Chown(dir+"/spool/own", int(nobody.UID), -1), os.Symlink("secret", dir+"/link")))
	files := Local(&nobody, dir+"/spool")
	for _, path := range []string{"secret", "link", dir + "/spool/theirs", dir + "/spool/../secret", dir + "/spool/.."} {
		if got, err := read(t, files, path); err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("read %q from %s: %v", got, path, err)
		}
		if files.Write(t.Context(), &api.FileTarget{Path: path}, text("x")) == nil {
			t.Errorf("wrote to %s", path)
		}
	}
	if got := must(read(t, files, dir+"/spool/own")); got != "own" {
		t.Errorf("the user's spooled output reads %q", got)
	}
}

func TestWhoMaySpeakForWhom(t *testing.T) {
	need.Root(t)
	for _, c := range []struct {
		role       api.Role
		peer, user string
		allowed    bool
	}{
		{api.Role_ROLE_AGENT, "n2", "nobody", true},
		{api.Role_ROLE_AGENT, "n2", "root", false},
		{api.Role_ROLE_AGENT, "n2", "daemon", false},
		{api.Role_ROLE_AGENT, "n2", "0", false},
		{api.Role_ROLE_AGENT, "n2", "", false},
		{api.Role_ROLE_AGENT, "n1", "root", true},
		{api.Role_ROLE_SERVER, "head", "root", true},
	} {
		caller := host.Caller{Peer: pki.Peer{Role: c.role, Name: c.peer}, User: host.User{Name: c.user}}
		if _, err := (service{self: "agent/n1"}).open(host.WithCaller(t.Context(), caller)); (err == nil) != c.allowed {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	if _, err := (service{}).open(t.Context()); err == nil {
		t.Error("a caller with no certificate was served")
	}
}
