package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// hierarchy is one mounted cgroup file system.
type hierarchy struct {
	mount string
	// own is the directory of this process's cgroup.
	own string
	// controllers is empty for v2, and holds "name=systemd" for a named v1 hierarchy.
	controllers []string
}

func readHierarchies() []hierarchy {
	return parseHierarchies(read("/proc/self", "cgroup"), read("/proc/self", "mountinfo"))
}

func parseHierarchies(memberships, mounts string) (all []hierarchy) {
	for membership := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(membership), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers := strings.FieldsFunc(fields[1], func(r rune) bool { return r == ',' })
		for line := range strings.Lines(mounts) {
			before, after, _ := strings.Cut(line, " - ")
			mount, system := strings.Fields(before), strings.Fields(after)
			if len(mount) < 5 || len(system) < 3 {
				continue
			}
			matches := system[0] == "cgroup2"
			if len(controllers) > 0 {
				matches = system[0] == "cgroup" && slices.Contains(strings.Split(system[2], ","), controllers[0])
			}
			// A container's mount may show only a part of the hierarchy.
			if own, err := filepath.Rel(mount[3], fields[2]); matches && err == nil && filepath.IsLocal(own) {
				all = append(all, hierarchy{mount: mount[4], own: filepath.Join(mount[4], own), controllers: controllers})
				break
			}
		}
	}
	return all
}

// read gives a kernel file's text, or nothing. It and write bypass os.File, which
// would add and remove each file in the poller.
func read(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text strings.Builder
	var buffer [4096]byte
	for {
		n, _ := unix.Read(fd, buffer[:])
		if n <= 0 {
			return text.String()
		}
		text.Write(buffer[:n])
	}
}

func write(dir, name, value string) error {
	path := dir + "/" + name
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
	}
	return nil
}

func readNumber(dir, name string) uint64 { return readKey(dir, name, "") }

// readKey gives the number that follows key at the start of a line, or zero.
func readKey(dir, name, key string) (number uint64) {
	for line := range strings.Lines(read(dir, name)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			number, _ = strconv.ParseUint(digits, 10, 64)
			break
		}
	}
	return number
}

// walk visits a cgroup's descendants and then the cgroup. A job that runs as root can make some.
func walk(dir string, visit func(dir string)) {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return
	}
	if stat.Nlink > 2 {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				walk(filepath.Join(dir, entry.Name()), visit)
			}
		}
	}
	visit(dir)
}

func listProcesses(dir string) (pids []int) {
	walk(dir, func(dir string) {
		for word := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
			if pid, err := strconv.Atoi(word); err == nil && pid != os.Getpid() {
				pids = append(pids, pid)
			}
		}
	})
	return pids
}

// removeCgroup waits a moment, because a process is off the list slightly before it is out of the cgroup.
func removeCgroup(top string) (err error) {
	waitUntil(20*time.Millisecond, func() bool {
		err = nil
		walk(top, func(dir string) { err = os.NewSyscallError("rmdir "+dir, unix.Rmdir(dir)) })
		return !errors.Is(err, unix.EBUSY)
	})
	return err
}

func formatList(numbers []int) string {
	words := make([]string, len(numbers))
	for i, number := range numbers {
		words[i] = strconv.Itoa(number)
	}
	return strings.Join(words, ",")
}
