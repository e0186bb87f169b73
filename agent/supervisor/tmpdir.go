package supervisor

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

const (
	maxSpareDirs = 64
	// maxSpareBytes passes over a directory that many files have made large.
	maxSpareBytes = 4096
)

// spareDirs is TMPDIRs that their jobs left empty. Another job of the same owner gets one by
// a new name, since making and removing a directory is a quarter of the work of a short job.
type spareDirs struct {
	mu   sync.Mutex
	dirs []spareDir
}

type spareDir struct {
	path     string
	uid, gid uint32
}

func (s *scratch) makeTmp(path string, owner *api.Owner) error {
	if spare := s.spare.take(owner); spare != "" && unix.Rename(spare, path) == nil {
		return nil
	}
	return makeOwnedDir(path, owner)
}

func (s *spareDirs) take(owner *api.Owner) (path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.dirs, func(d spareDir) bool { return d.uid == owner.Uid && d.gid == owner.Gid }); i >= 0 {
		path, s.dirs = s.dirs[i].path, slices.Delete(s.dirs, i, i+1)
	}
	return path
}

// removeTmp takes a TMPDIR from its job.
func (s *scratch) removeTmp(path string) {
	spare, ok := asMade(path)
	if ok && unix.Rename(path, spare.path) == nil {
		if path = s.spare.add(spare); path == "" {
			return
		}
	}
	s.removeDir(path)
}

// add gives the oldest directory if there are now too many.
func (s *spareDirs) add(dir spareDir) (surplus string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dirs = append(s.dirs, dir); len(s.dirs) > maxSpareDirs {
		surplus, s.dirs = s.dirs[0].path, s.dirs[1:]
	}
	return surplus
}

// asMade reports whether a directory is empty, private and without ACLs.
func asMade(path string) (spareDir, bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return spareDir{}, false
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	var entries [512]byte
	if unix.Fstat(fd, &stat) != nil || stat.Mode&0o7777 != 0o700 || stat.Size > maxSpareBytes {
		return spareDir{}, false
	}
	if size, _ := unix.Flistxattr(fd, nil); size > 0 {
		return spareDir{}, false
	}
	// The buffer holds the two entries that every directory has, and any third.
	n, err := unix.Getdents(fd, entries[:])
	_, found, _ := unix.ParseDirent(entries[:max(n, 0)], 1, nil)
	return spareDir{path + ".spare", stat.Uid, stat.Gid}, err == nil && found == 0
}
