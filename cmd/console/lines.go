package console

import (
	"bytes"
	"io"
	"sync"
)

// maxLineBytes bounds what is held back for want of a line's end.
const maxLineBytes = 1 << 20

// lineWriter passes on whole lines, taking turns with other writers.
type lineWriter struct {
	to   io.Writer
	turn *sync.Mutex
	held []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	whole := bytes.LastIndexByte(data, '\n') + 1
	if whole == 0 && len(w.held)+len(data) > maxLineBytes {
		whole = len(data)
	}
	var err error
	if whole > 0 {
		w.turn.Lock()
		_, err = w.to.Write(append(w.held, data[:whole]...))
		w.turn.Unlock()
		w.held = nil
	}
	w.held = append(w.held, data[whole:]...)
	return len(data), err
}

// flush ends a last line that has no end, so that another's does not join it.
func (w *lineWriter) flush() {
	if len(w.held) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
}
