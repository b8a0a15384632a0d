package runner

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/codec"
)

// frameKind is a frame's first byte. A four-byte length and the payload follow.
type frameKind byte

const (
	// From the daemon. It cancels a task by closing its half of the lane.
	frameTask      frameKind = iota + 1 // a Task
	frameVerdict                        // a verdict on the last step
	frameUpload                         // bytes
	frameUploadEnd                      // an uploadEnd

	// From the worker.
	frameStdout   // bytes
	frameStderr   // bytes
	frameStep     // a shell.Step
	frameSize     // a download's length
	frameDownload // bytes
	frameResult   // a Result, which ends the task
)

const (
	headerBytes = 5
	// chunkBytes is the most raw data that goes in one frame, and the largest buffer that a lane keeps.
	chunkBytes = events.CopyChunkBytes
	// maxFrameBytes leaves room for the longest text of a file operation.
	maxFrameBytes = events.MaxOutputBytes + events.MaxCallBytes
)

type verdict struct{ Refusal *events.Refusal }

type uploadEnd struct {
	Sum     events.Hash
	Failure string
}

// lane is one end of a socket that carries one task at a time. With a lane for
// each live task, nothing has to sort frames, and a slow task holds up no other.
type lane struct {
	conn    *net.UnixConn
	reader  *bufio.Reader
	buffer  []byte
	sending sync.Mutex
}

func newLane(conn *net.UnixConn) *lane { return &lane{conn: conn, reader: bufio.NewReader(conn)} }

// receive returns the next frame. Its payload is good until the next call.
func (l *lane) receive() (frameKind, []byte, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(l.reader, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrameBytes {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrameBytes)
	}
	payload := slices.Grow(l.buffer[:0], int(size))[:size]
	if size <= chunkBytes {
		l.buffer = payload
	}
	_, err := io.ReadFull(l.reader, payload)
	return frameKind(header[0]), payload, err
}

func (l *lane) send(kind frameKind, payload []byte) error {
	frame := net.Buffers{binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload))), payload}
	l.sending.Lock()
	defer l.sending.Unlock()
	_, err := frame.WriteTo(l.conn)
	return err
}

func sendValue[T any](l *lane, kind frameKind, value *T) error {
	return l.send(kind, codec.Encode(value))
}

// frameWriter sends what is written to it as frames of one kind.
type frameWriter struct {
	lane *lane
	kind frameKind
}

func (w frameWriter) Write(data []byte) (int, error) {
	sent := 0
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := w.lane.send(w.kind, chunk); err != nil {
			return sent, err
		}
		sent += len(chunk)
	}
	return sent, nil
}

// socketPair returns a connection, and its other end as a file for another process.
func socketPair(socketType int) (*net.UnixConn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket for the worker: %w", err)
	}
	near, err := connect(ends[0])
	if err != nil {
		unix.Close(ends[1])
		return nil, nil, err
	}
	return near, os.NewFile(uintptr(ends[1]), "socket"), nil
}

// connect takes over the descriptor of a Unix socket.
func connect(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// memoryFile returns a file that holds data and is on no disk, open at its start.
func memoryFile(name string, data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := file.WriteAt(data, 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
