// Package damage names a server's file that cannot be trusted, and the way to recover from it.
package damage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime/debug"
	"syscall"

	bolterrors "go.etcd.io/bbolt/errors"
)

// Error is a file that is missing, or does not hold what was written to it.
type Error struct {
	Path  string
	Cause error
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s is damaged (%v): if a majority of the servers is sound, move this data directory aside and join them again with a token; if not, use batchd cluster recover or batchd cluster restore", e.Path, e.Cause)
}

// Errorf says what is wrong with a file.
func Errorf(path, format string, args ...any) error {
	return &Error{path, fmt.Errorf(format, args...)}
}

// Is reports whether an error is of damage.
func Is(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

// Catch runs a use of a bbolt file. bbolt meets a damaged page with a panic, or with a fault on its memory map.
func Catch(path string, use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = Errorf(path, "%v", cause)
		}
	}()
	return use()
}

// OfOpening tells what bbolt found wrong with a file from what the system refused.
func OfOpening(path string, err error) error {
	if err == nil {
		return nil
	}
	if _, refused := errors.AsType[syscall.Errno](err); refused || errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("open %s: %w", path, err)
	}
	return &Error{path, err}
}

// SumBytes is the length of a Sum.
const SumBytes = crc32.Size

// Sum is the checksum of a numbered record. bbolt keeps none of its own.
func Sum(number uint64, data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(uint32(number), crc32.IEEETable, data))
}
