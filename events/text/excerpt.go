package text

import (
	"bytes"
	"fmt"
	"unicode/utf8"
)

// maxTrimBytes is the most that an excerpt gives up to cut between lines.
const maxTrimBytes = 256

// excerpt keeps as much of a stream of sanitised text as its limit allows.
type excerpt struct {
	limit    int
	withTail bool
	closed   bool // without a tail: nothing more is kept

	// kept is the stream's start. With a tail, all after limit/2 is the stream's end.
	kept  []byte
	total int64
}

func (e *excerpt) overflowed() bool { return e.total > int64(e.limit) }

func (e *excerpt) add(p []byte) {
	e.total += int64(len(p))
	if e.withTail {
		e.kept = append(e.kept, p...)
		// Sliding only at twice the limit keeps the copying linear.
		if head := e.limit / 2; len(e.kept) > 2*e.limit {
			e.kept = append(e.kept[:head], e.kept[len(e.kept)-(e.limit-head):]...)
		}
		return
	}
	if e.closed {
		return
	}
	if room := e.limit - len(e.kept); len(p) > room {
		p, e.closed = p[:runeStart(p, room)], true
	}
	e.kept = append(e.kept, p...)
}

// text returns at most limit bytes, and how many of the stream's are not among them.
func (e *excerpt) text() (text string, dropped int64) {
	if !e.withTail || !e.overflowed() {
		return string(e.kept), e.total - int64(len(e.kept))
	}
	// The count cannot be longer than the total, and the head may need a newline.
	room := e.limit - len(droppedLine(e.total)) - 1
	if room < 0 { // too small a limit even for the count
		tail := lastBytes(e.kept, (e.limit-1)/2)
		return string(tail), e.total - int64(len(tail))
	}
	head := firstBytes(e.kept, room/2)
	tail := lastBytes(e.kept, room-room/2)
	dropped = e.total - int64(len(head)+len(tail))
	note := droppedLine(dropped)
	if len(head) > 0 && head[len(head)-1] != '\n' {
		note = "\n" + note
	}
	return string(head) + note + string(tail), dropped
}

func droppedLine(count int64) string { return fmt.Sprintf("[%d bytes dropped]\n", count) }

// firstBytes returns up to n bytes from the start of p: whole lines if that
// costs little, else whole runes.
func firstBytes(p []byte, n int) []byte {
	if end := bytes.LastIndexByte(p[:n], '\n') + 1; end > 0 && n-end <= maxTrimBytes {
		return p[:end]
	}
	return p[:runeStart(p, n)]
}

// lastBytes is firstBytes from the other end. Both look at one byte more than n.
func lastBytes(p []byte, n int) []byte {
	if n == 0 {
		return nil
	}
	start := len(p) - n
	if skip := bytes.IndexByte(p[start-1:len(p)-1], '\n'); 0 <= skip && skip <= maxTrimBytes {
		return p[start+skip:]
	}
	for start < len(p) && !utf8.RuneStart(p[start]) {
		start++
	}
	return p[start:]
}
