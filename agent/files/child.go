package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
)

// Program is the name by which a daemon calls its own binary to reach a user's files.
const Program = "batchd-files"

// The operations look like flags, so that a binary which does not call Main refuses them.
const (
	opRead   = "--read"
	opStat   = "--stat"
	opAppend = "--append"
	opPack   = "--pack"
	opUnpack = "--unpack"

	noResume   = -1
	exitNoFile = 3
)

// Main is the child process. It takes the arguments after the program's name, and gives the exit status.
func Main(args []string) int {
	err := perform(args)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, fs.ErrNotExist) {
		return exitNoFile
	}
	return 1
}

func perform(args []string) error {
	var words [4]string
	copy(words[:], args)
	path := words[1]
	offset, _ := strconv.ParseInt(words[2], 10, 64)
	mode, _ := strconv.ParseUint(words[3], 10, 32)
	switch words[0] {
	case opRead:
		return client.CopyFile(os.Stdout, path, max(offset, 0))
	case opStat:
		return printStatus(path)
	case opAppend:
		syscall.Umask(0)
		return appendOnce(path, fs.FileMode(mode).Perm(), offset, os.Stdin)
	case opPack:
		return pack(os.Stdout, path)
	case opUnpack:
		syscall.Umask(0)
		return unpack(os.Stdin, path)
	}
	return errors.New(Program + " is for batchd's own use")
}

func printStatus(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	status, err := proto.Marshal(&api.FileStatus{Size: info.Size(), Directory: info.IsDir()})
	if err == nil {
		_, err = os.Stdout.Write(status)
	}
	return err
}

// appendOnce appends data to a file, less what an earlier try left there from resumeAt on.
func appendOnce(path string, mode fs.FileMode, resumeAt int64, data io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK|syscall.O_NOCTTY, mode)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// The lock keeps deliveries apart, and makes a retry wait for the try before. Not every file system has locks.
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	info, err := file.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	if resumeAt >= 0 && resumeAt < info.Size() {
		earlier, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = earlier.Close() }()
		if data, err = unwritten(io.NewSectionReader(earlier, resumeAt, info.Size()-resumeAt), data); err != nil {
			return err
		}
	}
	if _, err := io.Copy(file, data); err != nil {
		return err
	}
	return file.Sync()
}

// unwritten gives what is left of data after the start that tail already holds.
// If tail holds something else, another writer came between, and all of data is due.
func unwritten(tail *io.SectionReader, data io.Reader) (io.Reader, error) {
	ours, theirs := make([]byte, 64<<10), make([]byte, 64<<10)
	for matched := int64(0); matched < tail.Size(); {
		n, err := io.ReadFull(data, ours[:min(int64(len(ours)), tail.Size()-matched)])
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		if _, err := io.ReadFull(tail, theirs[:n]); err != nil {
			return nil, err
		}
		if !bytes.Equal(ours[:n], theirs[:n]) {
			return io.MultiReader(io.NewSectionReader(tail, 0, matched), bytes.NewReader(ours[:n]), data), nil
		}
		matched += int64(n)
	}
	return data, nil
}
