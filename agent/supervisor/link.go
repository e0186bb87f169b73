package supervisor

import (
	"bufio"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
)

const (
	flushTimeout       = 2 * time.Second
	maxFilesPerMessage = 6
)

// link carries length-prefixed messages and file descriptors over a unix socket.
// Sending never blocks, so a stalled agent cannot hold up a job's limits; what
// queues up is a few states for each part. One goroutine at a time receives.
type link struct {
	conn     *net.UnixConn
	reader   *bufio.Reader
	control  []byte
	received []int
	wake     chan struct{}
	flushed  chan struct{}

	mu     sync.Mutex
	queue  []packet
	closed bool
}

// packet is one write. Its descriptors arrive no later than its first byte.
type packet struct {
	data []byte
	fds  []int
}

func newLink(conn *net.UnixConn) *link {
	l := &link{conn: conn, control: make([]byte, unix.CmsgSpace(4*maxFilesPerMessage)), wake: make(chan struct{}, 1), flushed: make(chan struct{})}
	l.reader = bufio.NewReaderSize(l, 64<<10)
	go l.write()
	return l
}

// send queues a message, and takes over the descriptors that go with it.
func (l *link) send(message proto.Message, fds ...int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		closeFDs(fds...)
		return
	}
	if len(l.queue) == 0 || len(fds) > 0 {
		l.queue = append(l.queue, packet{fds: fds})
	}
	last := &l.queue[len(l.queue)-1]
	last.data = appendMessage(protowire.AppendVarint(last.data, uint64(proto.Size(message))), message)
	nudge(l.wake)
}

// appendMessage cannot fail, because the schema has no required fields and does not check UTF-8.
func appendMessage(data []byte, message proto.Message) []byte {
	data, _ = proto.MarshalOptions{}.MarshalAppend(data, message)
	return data
}

func (l *link) write() {
	defer close(l.flushed)
	for closed := false; !closed; {
		<-l.wake
		l.mu.Lock()
		queue := l.queue
		l.queue, closed = nil, l.closed
		l.mu.Unlock()
		for _, p := range queue {
			if l.writePacket(p) != nil {
				// Nothing may follow half a message. What the peer sent can still be read.
				_ = l.conn.CloseWrite()
			}
			closeFDs(p.fds...)
		}
	}
}

func (l *link) writePacket(p packet) (err error) {
	sent := 0
	if len(p.fds) > 0 {
		sent, _, err = l.conn.WriteMsgUnix(p.data, unix.UnixRights(p.fds...), nil)
	}
	if err == nil && sent < len(p.data) {
		_, err = l.conn.Write(p.data[sent:])
	}
	return err
}

func (l *link) receive(message proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: api.MaxMessageBytes}.UnmarshalFrom(l.reader, message)
}

// Read sets aside the descriptors that come with the bytes.
func (l *link) Read(data []byte) (int, error) {
	n, controlBytes, _, _, err := l.conn.ReadMsgUnix(data, l.control)
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(l.control[:controlBytes])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		l.received = append(l.received, fds...)
	}
	return n, err
}

// takeFiles gives the descriptors of the message just received. A process at its limit of open files gets fewer.
func (l *link) takeFiles(count int) (files []*os.File) {
	count = min(count, len(l.received))
	for _, fd := range l.received[:count] {
		files = append(files, os.NewFile(uintptr(fd), "task"))
	}
	l.received = l.received[count:]
	return files
}

// close sends what is queued, and then ends any receive.
func (l *link) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(flushTimeout))
	nudge(l.wake)
	<-l.flushed
	l.conn.Close()
}

func closeFDs(fds ...int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
