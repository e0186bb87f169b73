package supervisor

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

const scratchPrefix = "batchd-"

// scratch is the directory of scripts, node files and TMPDIRs. Only the supervisor
// can add, remove or list its entries; each entry belongs to one part's owner.
type scratch struct {
	path string
	// dir holds the lock that keeps systemd-tmpfiles out.
	dir       *os.File
	restoring sync.Mutex
	removing  sync.WaitGroup
	spare     spareDirs
}

// openScratch makes a new directory, and removes the one that the last supervisor used.
func openScratch(parent, last string) (*scratch, error) {
	if !filepath.IsAbs(parent) {
		return nil, fmt.Errorf("%q is not an absolute path", parent)
	}
	if _, err := os.Stat(parent); err == nil && os.Geteuid() == 0 && !allCanRun(parent) {
		// Root's TMPDIR may be private, and no job could read its script there.
		parent = "/tmp"
	}
	s := &scratch{path: filepath.Join(parent, scratchPrefix+strings.ToLower(rand.Text()[:16]))}
	if err := s.create(); err != nil {
		return nil, err
	}
	if strings.HasPrefix(filepath.Base(last), scratchPrefix) && isOwnDir(last) {
		s.removeLater(last)
	}
	return s, nil
}

func (s *scratch) create() (err error) {
	if err := os.Mkdir(s.path, 0o711); err != nil {
		return err
	}
	if err = s.lock(); err == nil {
		err = linkBinary(filepath.Join(s.path, binDir))
	}
	if err != nil {
		return errors.Join(err, removeTree(s.path))
	}
	return nil
}

func (s *scratch) lock() (err error) {
	closeFiles(s.dir)
	if s.dir, err = os.Open(s.path); err == nil {
		_, _ = tryLock(s.dir)
	}
	return err
}

// restore makes the directory again if someone has emptied /tmp.
func (s *scratch) restore() error {
	s.restoring.Lock()
	defer s.restoring.Unlock()
	if isOwnDir(s.path) {
		return nil
	}
	return s.create()
}

// isOwnDir matters because anyone can make a directory by the name of one that is gone.
func isOwnDir(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR && int(stat.Uid) == os.Geteuid()
}

// linkBinary makes a directory in which every user finds this binary.
func linkBinary(dir string) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	// A symbolic link follows upgrades, and works where the scratch is mounted noexec.
	link := filepath.Join(dir, "batchd")
	if os.Geteuid() != 0 || allCanRun(binary) {
		err = os.Symlink(binary, link)
	} else if os.Link(binary, link) != nil || !allCanRun(link) {
		err = copyBinary(link)
	}
	return errors.Join(err, os.Symlink("batchd", filepath.Join(dir, "batchd-rsh")), os.Symlink("batchd", filepath.Join(dir, "pbsdsh")))
}

func allCanRun(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o001 != 0 && (path == "/" || allCanRun(filepath.Dir(path)))
}

func copyBinary(path string) error {
	from, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer from.Close()
	_ = os.Remove(path)
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

func (s *scratch) file(placement uint64, name string) string {
	return scratchFile(s.path, placement, name)
}

func makeOwnedDir(path string, owner *api.Owner) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return pathError("chown", path, giveTo(owner, func(uid, gid int) error { return unix.Lchown(path, uid, gid) }))
}

// createOwned makes a file, in a directory that only the supervisor can change.
func createOwned(path string, mode uint32, owner *api.Owner, data []byte) (fd int, err error) {
	fd, err = unix.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
	if err != nil {
		return -1, pathError("create", path, err)
	}
	err = giveFD(owner, fd)
	for err == nil && len(data) > 0 {
		var n int
		n, err = unix.Write(fd, data)
		data = data[max(n, 0):]
	}
	if err != nil {
		unix.Close(fd)
		return -1, pathError("write", path, err)
	}
	return fd, nil
}

func giveFD(owner *api.Owner, fd int) error {
	return giveTo(owner, func(uid, gid int) error { return unix.Fchown(fd, uid, gid) })
}

// giveTo does nothing for an ordinary user's supervisor, whose files are the owner's already.
func giveTo(owner *api.Owner, chown func(uid, gid int) error) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return chown(int(owner.Uid), int(owner.Gid))
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// removeDir removes a TMPDIR: at once if it is empty, else in the background.
func (s *scratch) removeDir(path string) {
	if err := unix.Rmdir(path); err != nil && !errors.Is(err, unix.ENOENT) && isOwnDir(s.path) {
		s.removeLater(path)
	}
}

func (s *scratch) removeLater(path string) {
	s.removing.Go(func() {
		if err := removeTree(path); err != nil {
			slog.Warn("cannot remove a job's temporary files", "error", err)
		}
	})
}

// removeTree follows no link, even one that appears meanwhile.
func removeTree(path string) error {
	err := os.RemoveAll(path)
	if err == nil || os.Geteuid() == 0 {
		return err
	}
	// A read-only directory, as in a module cache, stops anyone but root.
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}

func (s *scratch) close() error {
	s.removing.Wait()
	defer s.dir.Close()
	if !isOwnDir(s.path) {
		return nil
	}
	return removeTree(s.path)
}
