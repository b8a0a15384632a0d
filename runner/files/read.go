package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/text/transform"

	"qalsh/events"
	"qalsh/events/text"
)

// clippedLineBytes is what is shown of a line that would not fit on a page of its own.
const clippedLineBytes = 4 << 10

func (t *task) read(ctx context.Context) (Result, error) {
	return t.withFile(ctx, func(source handle, stat *unix.Stat_t) (Result, error) {
		page := &pager{first: max(t.op.Offset, 1), limit: t.op.Limit, maxBytes: t.maxBytes}
		page.text = make([]byte, 0, min(stat.Size, int64(t.maxBytes+clippedLineBytes)))
		decoded := transform.NewWriter(page, decoder())
		size, hash, err := pump(ctx, decoded, source)
		if err := errors.Join(err, decoded.Close()); err != nil {
			return Result{}, err
		}
		page.finish()
		file := &events.FileResult{Size: size, Mode: modeOf(stat), Hash: hash, Binary: page.binary}
		if page.binary {
			return Result{File: file, Notes: []string{fmt.Sprintf("the file is binary (%d bytes), so it is not shown: `qalsh cp` copies it", size)}}, nil
		}
		file.First, file.Count, file.Total = page.first, page.count, page.lines
		notes := endPage(file, "file", "line")
		if page.clipped {
			notes = append(notes, "a line longer than a page is clipped, and marked with its length: `qalsh cp` copies the whole file")
		}
		if !utf8.Valid(page.text) {
			notes = append(notes, "the file is not UTF-8, and the bytes that are not show as U+FFFD: an edit of other text leaves them as they are")
		}
		return Result{File: file, Text: string(page.text), Notes: notes}, nil
	})
}

// withFile opens the task's file for reading.
func (t *task) withFile(ctx context.Context, use func(handle, *unix.Stat_t) (Result, error)) (Result, error) {
	return at(t.scope, "read", t.path, reading, func(r *route) (Result, error) {
		source, err := r.openFile(os.O_RDONLY | unix.O_NONBLOCK)
		if errors.Is(err, errFolder) {
			return Result{}, fmt.Errorf("%w, not a regular file: list it instead", err)
		}
		if err != nil {
			return Result{}, err
		}
		defer source.Close()
		// Some of the kernel's files wait for news. No other kind takes a deadline, or needs one.
		if local, ok := source.(*os.File); ok {
			defer context.AfterFunc(ctx, func() { _ = local.SetReadDeadline(time.Now()) })()
		}
		return use(source, &r.last().stat)
	})
}

// pager keeps one page of the text written to it, and counts all the lines.
type pager struct {
	first, limit int64
	maxBytes     int

	text            []byte
	count, lines    int64 // whole lines: on the page, and in all
	full            bool
	clipped, binary bool

	written   int64
	midLine   bool
	lineStart int   // where in text the unfinished line begins
	lineBytes int64 // its whole length so far
}

var newline = []byte{'\n'}

func (p *pager) Write(chunk []byte) (int, error) {
	if len(chunk) == 0 {
		return 0, nil
	}
	p.binary = p.binary || isBinary(chunk, p.written)
	p.written += int64(len(chunk))
	p.midLine = chunk[len(chunk)-1] != '\n'
	if ends := int64(bytes.Count(chunk, newline)); p.full || p.binary || p.lines+ends < p.first-1 {
		p.lines += ends
		return len(chunk), nil
	}
	for piece := range bytes.Lines(chunk) {
		if p.onPage() {
			p.text = append(p.text, piece[:min(len(piece), p.lineStart+p.maxBytes-len(p.text))]...)
			p.lineBytes += int64(len(piece))
		}
		if piece[len(piece)-1] == '\n' {
			p.endLine()
		}
	}
	return len(chunk), nil
}

func (p *pager) onPage() bool { return !p.full && p.lines >= p.first-1 }

func (p *pager) finish() {
	if p.midLine {
		p.endLine()
	}
}

func (p *pager) endLine() {
	onPage := p.onPage()
	p.lines++
	if !onPage {
		return
	}
	tooLong := p.lineBytes > int64(p.maxBytes)
	if tooLong {
		mark := fmt.Sprintf("[clipped: the line has %d bytes]\n", p.lineBytes)
		line := text.Clip(string(p.text[p.lineStart:]), min(clippedLineBytes, p.maxBytes-len(mark))) + mark
		p.text = append(p.text[:p.lineStart], text.Clip(line, p.maxBytes)...)
	}
	if len(p.text) > p.maxBytes {
		p.text, p.full = p.text[:p.lineStart], true
		return
	}
	p.count++
	p.full, p.clipped = p.count == p.limit, p.clipped || tooLong
	p.lineStart, p.lineBytes = len(p.text), 0
}
