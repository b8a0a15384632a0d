// Package text makes what commands print and callers send safe to show: it
// sanitises, redacts and caps output, quotes words for people, and matches
// the `*` patterns of policies.
package text

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

const (
	escape     = 0x1b
	escapeMark = "<ESC>"
	oddMark    = "\uFFFD"

	// maxDrawingBytes is how much of a line is held back in case it is redrawn.
	// Anything longer is no progress bar, and is kept whatever follows it.
	maxDrawingBytes = 64 << 10
)

// Sanitise disarms output. ESC becomes "<ESC>". Other controls, invalid UTF-8,
// bidirectional overrides and tag characters become U+FFFD. Newline and tab
// stay, and a CR at either end of a line goes. A line that is redrawn more than
// once with CR keeps its last drawing, followed by a line that counts the rest.
func Sanitise(raw string) string { return sanitiseWhole(raw, false) }

// SanitiseFile is Sanitise for a file's content, where every line must keep
// its number and its text: a CR that is not part of a CRLF becomes U+FFFD.
func SanitiseFile(raw string) string { return sanitiseWhole(raw, true) }

// IsSanitised reports whether sanitising would leave s as it is.
func IsSanitised(s string) bool { return harmlessPrefix([]byte(s)) == len(s) }

func sanitiseWhole(raw string, markReturns bool) string {
	if IsSanitised(raw) {
		return raw
	}
	s := sanitiser{markReturns: markReturns, out: make([]byte, 0, len(raw)+len(escapeMark))}
	s.write([]byte(raw))
	s.end()
	return string(s.out)
}

// harmlessPrefix counts the bytes at the start of p that need no change.
func harmlessPrefix(p []byte) int {
	i := 0
	for i < len(p) {
		if p[i] < utf8.RuneSelf {
			plain := plainPrefix(p[i:])
			if plain == 0 {
				break
			}
			i += plain
			continue
		}
		r, size := utf8.DecodeRune(p[i:])
		if size == 1 || harmful(r) {
			break
		}
		i += size
	}
	return i
}

// plainPrefix counts the printable ASCII, newlines and tabs at the start of p.
// Most output is nothing else, and each party reads all of it, so it takes eight bytes at a step.
func plainPrefix(p []byte) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(p); i += 8 {
		// Adding 0x80-n to an ASCII byte sets its top bit if it is at least n, and carries into no other byte.
		word := binary.LittleEndian.Uint64(p[i:])
		printable := (word + (0x80-' ')*ones) &^ (word + (0x80-0x7f)*ones)
		tabOrNewline := (word + (0x80-'\t')*ones) &^ (word + (0x80-'\n'-1)*ones)
		if (printable|tabOrNewline)&^word&tops != tops {
			break
		}
	}
	for i < len(p) && (p[i]-' ' <= '~'-' ' || p[i] == '\n' || p[i] == '\t') {
		i++
	}
	return i
}

// harmful judges a rune beyond ASCII. Joiners and directional marks pass, as
// emoji, Persian and Hebrew need them.
func harmful(r rune) bool {
	return r <= 0x9f || // C1 controls
		0x202a <= r && r <= 0x202e || // embeddings and overrides
		0x2066 <= r && r <= 0x2069 || // isolates, which reorder text just as well
		0xe0000 <= r && r <= 0xe007f // tags
}

// sanitiser turns a stream into sanitised text. What it produces does not
// depend on where the stream is split into writes.
type sanitiser struct {
	markReturns bool // a CR redraws nothing
	// capAt, if positive, is the length of out that passes a cap. A drawing
	// that reaches it is not held back, so that the cap is seen at once.
	capAt int

	out     []byte
	settled int // out[:settled] is final; a redraw may yet replace the rest

	split    [utf8.UTFMax]byte // the start of a rune that the last write cut
	splitLen int

	// The current line.
	returned bool  // a CR came last, and what follows decides its meaning
	spilled  bool  // this drawing is not being held back
	first    int   // the length of a first drawing and its mark, still held before the second
	dropped  int64 // drawings replaced so far
}

func (s *sanitiser) write(p []byte) {
	for s.splitLen > 0 && len(p) > 0 {
		joined, n := s.split, s.splitLen
		joined[n], p, s.splitLen = p[0], p[1:], 0
		s.scan(joined[:n+1])
	}
	s.scan(p)
	s.spillIfLong()
}

func (s *sanitiser) scan(p []byte) {
	for len(p) > 0 {
		size := 1
		switch c := p[0]; {
		case c == '\n':
			s.endLine()
			s.out = append(s.out, '\n')
			s.settled = len(s.out)
		case c == '\r':
			if s.markReturns {
				s.resolveReturn()
			}
			s.returned = true
		case c == escape:
			s.mark(escapeMark)
		case c < ' ' && c != '\t':
			s.mark(oddMark)
		case !utf8.FullRune(p):
			s.splitLen = copy(s.split[:], p)
			return
		default:
			if size = s.copyHarmless(p); size == 0 {
				_, size = utf8.DecodeRune(p)
				s.mark(oddMark)
			}
		}
		p = p[size:]
	}
}

// copyHarmless takes what it can of p, which starts with no newline, unchanged.
func (s *sanitiser) copyHarmless(p []byte) int {
	run := p[:harmlessPrefix(p)]
	if len(run) == 0 {
		return 0
	}
	s.resolveReturn()
	end := bytes.IndexByte(run, '\n')
	if end < 0 {
		s.out = append(s.out, run...)
		return len(run)
	}
	s.out = append(s.out, run[:end]...)
	s.endLine()
	s.settled += bytes.LastIndexByte(run, '\n') + 1 - end
	s.out = append(s.out, run[end:]...)
	return len(run)
}

func (s *sanitiser) mark(with string) {
	s.resolveReturn()
	s.out = append(s.out, with...)
}

// resolveReturn acts on a waiting CR, now that more of its line has come.
func (s *sanitiser) resolveReturn() {
	if !s.returned {
		return
	}
	s.returned = false
	s.spillIfLong()
	switch {
	case s.spilled || s.markReturns:
		s.out = append(s.out, oddMark...)
		s.settled, s.spilled, s.first = len(s.out), false, 0
	case len(s.out) == s.settled: // nothing to draw over
	case s.first > 0:
		s.out, s.first, s.dropped = s.out[:s.settled], 0, 2
	case s.dropped > 0:
		s.out = s.out[:s.settled]
		s.dropped++
	default: // one CR is more likely a stray, or an attempt to hide text, than a progress bar
		s.out = append(s.out, oddMark...)
		s.first = len(s.out) - s.settled
	}
}

func (s *sanitiser) spillIfLong() {
	end := len(s.out) - s.first
	if s.spilled || end-s.settled > maxDrawingBytes || s.settled < s.capAt && s.capAt <= end {
		s.settled, s.spilled, s.first = len(s.out), true, 0
	}
}

// endLine settles the line, up to its newline. The count has a line of its
// own so that a redact pattern sees the drawing as it was printed.
func (s *sanitiser) endLine() {
	if s.dropped > 0 {
		s.out = fmt.Appendf(s.out, "\n[%d earlier drawings of the line above dropped]", s.dropped)
	}
	s.settled = len(s.out)
	s.returned, s.spilled, s.first, s.dropped = false, false, 0, 0
}

// end settles all that is left when the stream ends.
func (s *sanitiser) end() {
	for ; s.splitLen > 0; s.splitLen-- {
		s.mark(oddMark)
	}
	if s.markReturns {
		s.resolveReturn()
	}
	s.endLine()
}

// discardSettled forgets the settled text, once it has been passed on.
func (s *sanitiser) discardSettled() {
	if s.settled > 0 {
		s.out, s.settled = s.out[:copy(s.out, s.out[s.settled:])], 0
	}
}
