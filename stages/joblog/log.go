package joblog

import (
	"os"
	"sync"
	"time"
	"unicode/utf8"

	"qalsh/events"
)

// A log keeps its last maxSegments files, so between 4 and 5 MiB of a long one.
const (
	segmentBytes = 1 << 20
	maxSegments  = 5
)

// Log is the log of a job that has not ended. It is safe for concurrent use.
type Log struct {
	dir    *Dir
	folder string

	mu       sync.Mutex
	segments []segment
	file     *os.File // the last segment, if it takes more
	end      int64    // the offset of the next byte
	changed  chan struct{}
	closed   bool
}

// Append adds sanitised text. A job does not fail with its log: what the disk
// will not take is left out, and readers are told of the gap.
func (l *Log) Append(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || text == "" {
		return
	}
	for text != "" {
		room := segmentBytes
		if l.file != nil {
			room -= int(l.segments[len(l.segments)-1].size)
		}
		n := min(len(text), room)
		for n < len(text) && n > 0 && n > room-utf8.UTFMax && !utf8.RuneStart(text[n]) {
			n--
		}
		if n > 0 && !l.write(text[:n]) || n < len(text) {
			l.closeFile()
		}
		l.end += int64(n)
		text = text[n:]
	}
	l.wake()
}

// write adds text to the open segment or a new one, whole or not at all.
func (l *Log) write(text string) bool {
	if l.file == nil {
		return l.startSegment(text)
	}
	last := &l.segments[len(l.segments)-1]
	if _, err := l.file.WriteString(text); err != nil {
		_ = l.file.Truncate(last.size)
		return false
	}
	last.size += int64(len(text))
	return true
}

func (l *Log) startSegment(text string) bool {
	next := segment{start: l.end, size: int64(len(text))}
	file, err := os.OpenFile(next.path(l.folder), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return false
	}
	l.file = file
	if _, err := file.WriteString(text); err != nil {
		_ = os.Remove(file.Name())
		return false
	}
	l.segments = append(l.segments, next)
	for len(l.segments) > maxSegments {
		_ = os.Remove(l.segments[0].path(l.folder))
		l.segments = l.segments[1:]
	}
	return true
}

func (l *Log) closeFile() {
	if l.file != nil {
		l.file.Close()
		l.file = nil
	}
}

// read holds the lock so that it meets no half-written text and no removed segment.
func (l *Log) read(offset int64, maxBytes int) (events.Page, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return readPage(l.folder, l.segments, offset, maxBytes)
}

// Changed returns a channel that is closed at the next Append or Close, or
// already if the log is closed. Take it before reading, so as to miss nothing.
func (l *Log) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed := l.changed
	if l.closed {
		l.wake()
	}
	return changed
}

func (l *Log) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Close ends the log, which stays readable for Retention. Further calls do nothing.
func (l *Log) Close() {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return
	}
	l.closed = true
	l.closeFile()
	now := time.Now()
	_ = os.Chtimes(l.folder, now, now) // failing that, the last write counts as the end
	size := sizeOf(l.segments)
	l.wake()
	l.mu.Unlock()
	l.dir.ended(l.folder, size)
}
