package joblog

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"qalsh/events"
	"qalsh/events/text"
)

// segment is one file of a log: plain text, whole runes, named by the offset
// of its first byte. So the files alone say what is kept, even after a crash.
type segment struct {
	start, size int64
	written     time.Time // known only from a listing
}

const segmentSuffix = ".log"

func (s segment) end() int64 { return s.start + s.size }

// path pads the offset, so that names sort in the log's order.
func (s segment) path(folder string) string {
	return filepath.Join(folder, fmt.Sprintf("%019d%s", s.start, segmentSuffix))
}

func listSegments(folder string) ([]segment, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var segments []segment
	for _, entry := range entries {
		digits, ok := strings.CutSuffix(entry.Name(), segmentSuffix)
		start, err := strconv.ParseInt(digits, 10, 64)
		if !ok || err != nil {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		if info.Size() > 0 {
			segments = append(segments, segment{start: start, size: info.Size(), written: info.ModTime()})
		}
	}
	return segments, nil
}

func endOf(segments []segment) int64 {
	if len(segments) == 0 {
		return 0
	}
	return segments[len(segments)-1].end()
}

func sizeOf(segments []segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}

func readPage(folder string, segments []segment, offset int64, maxBytes int) (events.Page, error) {
	end := endOf(segments)
	if offset < 0 {
		offset = max(end+offset, 0)
	}
	if offset >= end {
		return events.Page{Next: end}, nil
	}
	segments = segments[slices.IndexFunc(segments, func(s segment) bool { return s.end() > offset }):]
	start := max(offset, segments[0].start)
	limit := int(min(int64(max(maxBytes, utf8.UTFMax)), end-start))
	// The extra bytes leave room to move both ends to a rune's start.
	data, err := readRun(folder, segments, start, limit+utf8.UTFMax)
	if err != nil {
		return events.Page{}, err
	}
	from := 0
	for from < min(len(data), utf8.UTFMax-1) && !utf8.RuneStart(data[from]) {
		from++
	}
	to := min(from+limit, len(data))
	for least := to - utf8.UTFMax + 1; to > max(least, from) && to < len(data) && !utf8.RuneStart(data[to]); {
		to--
	}
	return events.Page{
		Text:    text.SanitiseFile(string(data[from:to])), // the files are not synced, so a power cut can leave anything in them
		Skipped: start - offset,
		Next:    start + int64(to),
	}, nil
}

// readRun reads up to size bytes from start on, and stops at a gap.
func readRun(folder string, segments []segment, start int64, size int) ([]byte, error) {
	data := make([]byte, 0, size)
	for _, s := range segments {
		at := start + int64(len(data))
		if len(data) == size || at < s.start || at >= s.end() {
			break
		}
		file, err := os.Open(s.path(folder))
		if err != nil {
			return nil, err
		}
		n, err := file.ReadAt(data[len(data):min(int64(size), s.end()-start)], at-s.start)
		file.Close()
		if err != nil {
			return nil, fmt.Errorf("cannot read the job's log: %w", err)
		}
		data = data[:len(data)+n]
	}
	return data, nil
}
