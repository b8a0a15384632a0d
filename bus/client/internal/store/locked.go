// Package store keeps what an agent's client remembers between processes: the
// checkpoints that it has seen, what it has spent, its receipts, and the chats
// that it has opened. All of it is written on every call, so none of it is synced.
package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A lock is held for microseconds, so a longer wait means that its holder is suspended.
const (
	lockWait         = 10 * time.Second
	firstLockPause   = 50 * time.Microsecond
	longestLockPause = 5 * time.Millisecond
)

// lockedFile is a small file that is rewritten in place, by one goroutine of one process at a time.
type lockedFile struct {
	path     string
	maxBytes int

	mu     sync.Mutex
	file   *os.File
	buffer []byte
	closed bool
}

// update gives change the file's content, and writes what it returns, unless
// nil, over the start. The file is not shortened, so a format must know its own length.
func (f *lockedFile) update(change func(content []byte) ([]byte, error)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	if f.file == nil {
		file, err := openCreating(f.path, os.O_RDWR)
		if err != nil {
			return err
		}
		f.file, f.buffer = file, make([]byte, f.maxBytes)
	}
	fd := int(f.file.Fd())
	if err := lock(fd); err != nil {
		return fmt.Errorf("cannot lock %s: %w", f.path, err)
	}
	err := f.rewrite(change)
	return errors.Join(err, syscall.Flock(fd, syscall.LOCK_UN))
}

func (f *lockedFile) rewrite(change func([]byte) ([]byte, error)) error {
	n, err := f.file.ReadAt(f.buffer, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	next, err := change(f.buffer[:n])
	if err != nil || next == nil {
		return err
	}
	_, err = f.file.WriteAt(next, 0)
	return err
}

func lock(fd int) error {
	start := time.Now()
	for pause := firstLockPause; ; pause = min(2*pause, longestLockPause) {
		if err := syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		if time.Since(start) > lockWait {
			return errors.New("another qalsh process holds it, and may be suspended: resume or end that process")
		}
		time.Sleep(pause)
	}
}

// Close releases the file.
func (f *lockedFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.file
	f.file, f.closed = nil, true
	if file == nil {
		return nil
	}
	return file.Close()
}

// Release closes the file until its next use.
func (f *lockedFile) Release() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

// openCreating opens a private file, making it and its folder if need be.
func openCreating(path string, flag int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, flag|os.O_CREATE, 0o600)
}
