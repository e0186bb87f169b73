package supervisor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const saltOffset = 4

// readFrame gives the record that data begins with and its size, or nil if there is none with that salt.
func readFrame(data []byte, salt uint32) (*api.SupervisorRecord, int) {
	if len(data) < frameHeaderBytes {
		return nil, 0
	}
	length := uint64(binary.LittleEndian.Uint32(data))
	if length == 0 || length > uint64(len(data)-frameHeaderBytes) {
		return nil, 0
	}
	body, record := data[frameHeaderBytes:][:length], &api.SupervisorRecord{}
	if binary.LittleEndian.Uint32(data[8:]) != crc32.Update(salt, crc32.IEEETable, body) || proto.Unmarshal(body, record) != nil {
		return nil, 0
	}
	return record, frameHeaderBytes + len(body)
}

func firstSalt(data []byte) uint32 {
	if len(data) < frameHeaderBytes {
		return 0
	}
	return binary.LittleEndian.Uint32(data[saltOffset:])
}

// replay takes a file's records up to the first that cannot be read, unless the other file is the later one.
func (j *journal) replay(name string, data []byte) error {
	salt := firstSalt(data)
	for offset := 0; ; {
		record, size := readFrame(data[offset:], salt)
		if record == nil {
			return nil
		} else if err := api.CheckFormat(name, record.Format); err != nil {
			return err
		} else if offset == 0 && record.GetSnapshot().GetGeneration() <= j.generation {
			return nil
		}
		j.apply(record)
		offset += size
		j.salt, j.offset = salt, int64(offset)
	}
}

// findDamage tells a torn tail from a loss. A power cut may keep later writes and lose
// earlier ones, but never bytes that a later record knows to have been on disk.
func (j *journal) findDamage(contents [2][]byte) error {
	current, next, nextSalt := j.generation%2, (j.generation+1)%2, j.salt+1
	damaged := func(file uint64, offset int64) error {
		return fmt.Errorf("%s is damaged at byte %d", j.files[file].Name(), offset)
	}
	if j.generation == 0 {
		nextSalt = firstSalt(contents[next])
	}
	switch {
	case j.generation == 0 && len(bytes.Trim(contents[current], "\x00")) > 0:
		return damaged(current, 0)
	case j.generation != 0 && syncedPast(contents[current], j.salt, j.offset):
		return damaged(current, j.offset)
	case (j.generation != 0 || nextSalt != 0) && syncedPast(contents[next], nextSalt, 0):
		return damaged(next, 0)
	}
	return nil
}

// syncedPast reports whether a record behind an offset was written when more than that was on disk.
func syncedPast(data []byte, salt uint32, offset int64) bool {
	mark := binary.LittleEndian.AppendUint32(nil, salt)
	for data = data[offset:]; len(data) > frameHeaderBytes; data = data[1:] {
		at := bytes.Index(data[saltOffset:], mark)
		if at < 0 {
			break
		}
		data = data[at:]
		if record, _ := readFrame(data, salt); record.GetSyncedBytes() > offset {
			return true
		}
	}
	return false
}
