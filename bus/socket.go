package bus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	pumpBufferBytes = 64 << 10 // the most that the server reads or writes at once
	acceptPause     = 50 * time.Millisecond
	lastWordsWait   = time.Second
)

// socket carries a Unix socket's connections to the server, which listens only on TCP.
type socket struct {
	path     string
	listener *net.UnixListener
	pumps    sync.WaitGroup
	hangUp   context.CancelFunc
}

// DialSocket connects to a server's Unix socket.
func DialSocket(ctx context.Context, path string) (net.Conn, error) {
	return byShortName(path, func(name string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", name)
	})
}

// byShortName names a path through its open folder, since a socket's address holds only 107 bytes.
func byShortName[T any](path string, use func(name string) (T, error)) (T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		var none T
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

func listenSocket(path string, pipe func() (net.Conn, error)) (*socket, error) {
	os.Remove(path) // left by a crash: the store's lock shows that nobody listens on it
	private := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		// Set before bind, so that the file never has a wider mode.
		controlErr := raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := byShortName(path, func(name string) (net.Listener, error) {
		return private.Listen(context.Background(), "unix", name)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	ctx, hangUp := context.WithCancel(context.Background())
	s := &socket{path: path, listener: listener.(*net.UnixListener), hangUp: hangUp}
	s.listener.SetUnlinkOnClose(false) // the short name means nothing by then
	s.pumps.Go(func() { s.accept(ctx, pipe) })
	return s, nil
}

func (s *socket) accept(ctx context.Context, pipe func() (net.Conn, error)) {
	for {
		outer, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, for now
			time.Sleep(acceptPause)
			continue
		}
		inner, err := pipe()
		if err != nil {
			outer.Close()
			continue
		}
		s.pumps.Go(func() {
			pump(inner, outer)
			inner.Close()
		})
		s.pumps.Go(func() {
			defer context.AfterFunc(ctx, func() { outer.Close() })()
			pump(outer, inner)
			outer.Close()
		})
	}
}

// pump copies until from ends. It outlasts a failed write, so that what a peer
// said just before it hung up still gets through in the other direction.
func pump(to io.Writer, from io.Reader) {
	buffer := make([]byte, pumpBufferBytes)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			to = io.Discard
		}
	}
}

func (s *socket) stopListening() {
	os.Remove(s.path)
	s.listener.Close()
}

// finish waits for what the stopped server last wrote, unless a peer does not take it.
func (s *socket) finish() {
	defer s.hangUp()
	defer time.AfterFunc(lastWordsWait, s.hangUp).Stop()
	s.pumps.Wait()
}
