package simulation

import (
	"bytes"
	"errors"
	"io"
)

const sectorBytes = 512

var errPowerCut = errors.New("the power is cut")

// file is a file of a node's journal, as the page cache has it and as the disk does.
type file struct {
	node         *node
	name         string
	cached, safe []byte
	position     int
}

func (f *file) Name() string { return f.name }

func (f *file) Read(into []byte) (int, error) {
	if f.position >= len(f.cached) {
		return 0, io.EOF
	}
	n := copy(into, f.cached[f.position:])
	f.position += n
	return n, nil
}

func (f *file) Seek(offset int64, whence int) (int64, error) {
	f.position = [...]int{io.SeekStart: 0, io.SeekCurrent: f.position, io.SeekEnd: len(f.cached)}[whence] + int(offset)
	return int64(f.position), nil
}

func (f *file) Write(data []byte) (int, error) {
	n, err := f.WriteAt(data, int64(f.position))
	f.position += n
	return n, err
}

func (f *file) WriteAt(data []byte, offset int64) (int, error) {
	f.cached = padded(f.cached, int(offset)+len(data))
	return copy(f.cached[offset:], data), nil
}

func padded(data []byte, size int) []byte {
	return append(data, make([]byte, max(0, size-len(data)))...)
}

func (f *file) SyncData() error {
	if n := f.node; n.doomed && n.w.stormy() {
		n.w.saw("power cut during a sync", n.name)
		n.powerOff()
		return errPowerCut
	}
	f.safe = append(f.safe[:0], f.cached...)
	return nil
}

// losePower keeps any of the sectors that were written since the last sync, in no order.
func (f *file) losePower() {
	w := f.node.w
	if w.chance(0.5) {
		f.safe = padded(f.safe, len(f.cached))
	}
	kept := pick(w, 0, 0.5, 1)
	for at := 0; at < len(f.safe); at += sectorBytes {
		end := min(at+sectorBytes, len(f.safe))
		if bytes.Equal(f.safe[at:end], f.cached[at:end]) {
			continue
		}
		if w.chance(kept) {
			copy(f.safe[at:end], f.cached[at:end])
		} else {
			w.Seen["unsynced sector lost"]++
		}
	}
	f.cached = bytes.Clone(f.safe)
}
