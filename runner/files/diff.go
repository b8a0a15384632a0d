package files

import (
	"fmt"
	"math"
	"strings"

	"qalsh/events/text"
)

const (
	contextLines = 3
	// compareBytes is how much unchanged text is passed over at a time.
	compareBytes = 256
	// diffMarkBytes is room for the remarks that can end a part of a hunk.
	diffMarkBytes = 72
)

// unifiedDiff shows the change from before to after as one hunk, in at most
// maxBytes. An edit is one splice, so all lines between the first and the last
// that differ are shown as replaced.
func unifiedDiff(name, before, after string, maxBytes int) string {
	from := lineStart(before, commonPrefix(before, after))
	tail := commonSuffix(before[from:], after[from:])
	if lineStart(before, len(before)-tail) != len(before)-tail || lineStart(after, len(after)-tail) != len(after)-tail {
		tail = len(before) - skipLines(before, len(before)-tail, 1)
	}
	top := from
	for range contextLines {
		top = lineStart(before, max(top-1, 0))
	}
	to := len(before) - tail
	above, below := before[top:from], before[to:skipLines(before, to, contextLines)]
	removed, added := before[from:to], after[from:len(after)-tail]

	first, around := lineNumber(before, top), countLines(above)+countLines(below)
	header := fmt.Sprintf("--- %s\n+++ %[1]s\n@@ -%s +%s @@\n", text.Quote(name),
		hunkRange(first, around+countLines(removed)), hunkRange(first, around+countLines(added)))
	hunk := func(contextBytes, changeBytes int) string {
		return header + marked(" ", above, contextBytes) + marked("-", removed, changeBytes) + marked("+", added, changeBytes) + marked(" ", below, contextBytes)
	}
	if len(above)+len(removed)+len(added)+len(below) <= maxBytes {
		if whole := hunk(math.MaxInt, math.MaxInt); len(whole) <= maxBytes {
			return whole
		}
	}
	room := maxBytes - len(header)
	return text.Clip(hunk(room/8, room*3/8), maxBytes)
}

func commonPrefix(a, b string) (n int) {
	for _, stride := range []int{compareBytes, 1} {
		for n+stride <= min(len(a), len(b)) && a[n:n+stride] == b[n:n+stride] {
			n += stride
		}
	}
	return n
}

func commonSuffix(a, b string) (n int) {
	for _, stride := range []int{compareBytes, 1} {
		for n+stride <= min(len(a), len(b)) && a[len(a)-n-stride:len(a)-n] == b[len(b)-n-stride:len(b)-n] {
			n += stride
		}
	}
	return n
}

func lineStart(lines string, offset int) int { return strings.LastIndexByte(lines[:offset], '\n') + 1 }

func hunkRange(first int, count int64) string {
	if count == 0 {
		first--
	}
	return fmt.Sprintf("%d,%d", first, count)
}

// marked puts sign before each line, and stops near maxBytes with a count of what is left.
func marked(sign, lines string, maxBytes int) string {
	const noNewline = "\n\\ No newline at end of file\n"
	var out strings.Builder
	for line := range strings.Lines(lines) {
		room := maxBytes - out.Len() - diffMarkBytes
		if out.Len() > 0 && len(line) > room {
			fmt.Fprintf(&out, "\\ %d more lines not shown\n", countLines(lines))
			break
		}
		body, ended := strings.CutSuffix(line, "\n")
		out.WriteString(sign + text.Clip(body, room))
		if lines = lines[len(line):]; ended {
			out.WriteString("\n")
		} else {
			out.WriteString(noNewline)
		}
	}
	return out.String()
}
